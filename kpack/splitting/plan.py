"""Plan one wheel's split: which wrappers get a marker, and which bundles go into packs."""

import posixpath
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from kpack.binary.fatbin import FatBinary
from kpack.diagnostics.notices import Notice, notice
from kpack.errors import KpackError
from kpack.formats.bundle import Bundle
from kpack.gpus.division import Division
from kpack.gpus.registry import Registry
from kpack.gpus.target_id import SPIRV, TargetId
from kpack.loaders.compression import (
    FIRST_WITH_COMPRESSION,
    compression_support,
    compression_warnings,
)
from kpack.loaders.interface import MovingBundles, SplitRequest, Splitter
from kpack.output.writer import Writer
from kpack.release.versions import device_version
from kpack.scan.choice import match_choice
from kpack.scan.inventory import Inventory
from kpack.scan.refusals import refuse_if_split, refuse_invalid_targets
from kpack.sizes import counted
from kpack.splitting.dividing import choose_division
from kpack.splitting.family_sizes import Packing
from kpack.splitting.naming import PackNames, fingerprint
from kpack.splitting.options import SplitOptions
from kpack.validate import gpu_warnings
from kpack.wheels.names import escaped, installed_path
from kpack.wheels.reader import Wheel

_SPIRV_REASON = "SPIR-V serves GPUs that have no other code, and packs cannot hold it"


@dataclass(frozen=True)
class SplitPlan:
    """What will happen to one fat wheel.

    Attributes:
        gpus: The GPUs that its outputs support.
        chosen: The GPUs that the user chose, if any. The code of other GPUs is then dropped.
        binaries: For each binary that changes, the bundles that go into packs.
        left_whole: Why each of the other binaries cannot be split.
        division: Which of its GPUs should share a device wheel.
        oldest_runtime: The oldest ROCm that loads the outputs, if the input takes an older one.
    """

    gpus: tuple[str, ...]
    chosen: tuple[str, ...] | None
    binaries: Mapping[str, MovingBundles]
    left_whole: Mapping[str, str]
    division: Division
    oldest_runtime: str | None
    splitter: Splitter
    notices: tuple[Notice, ...]


def plan_split(
    inventory: Inventory[Wheel], fingerprints: Sequence[str], options: SplitOptions, writer: Writer
) -> SplitPlan:
    """Plan a wheel's split, or raise if it cannot be split. `Source` explains `fingerprints`."""
    refuse_invalid_targets(inventory)
    refuse_if_split(inventory)
    chosen, notices = None, []
    if options.choice and inventory.has_gpu_code:
        chosen, choice_notices = match_choice(inventory, options.choice)
        notices += [*choice_notices, *gpu_warnings.missing_kernels(inventory, chosen)]
    gpus = chosen or inventory.gpus
    level = writer.zstd_level if options.compression_level is None else options.compression_level
    support = {
        name: compression_support(binary, inventory)
        for name, binary in inventory.fat_libraries.items()
    }
    compressed = {name for name in support if options.compress or support[name].is_safe}
    packing = Packing(level, compressed, options.loader.is_part_of_runtime)
    division = choose_division(inventory, gpus, packing, options, writer.workers)
    if options.max_size and not fingerprints:
        fingerprints = [fingerprint(inventory.wheel)]
    request = SplitRequest(
        inventory=inventory,
        root=_overlay_root(inventory, options.overlay_root),
        release_tag=PackNames.of(inventory.wheel.name, fingerprints, division, options).tag,
        chosen=chosen,
        division=division,
        max_size=options.max_size,
        level=level,
        compressed=compressed,
        is_shared=options.share,
        index_url=options.index_url,
        device_prefix=escaped(options.project(inventory.wheel.name.project, "")),
        device_version=device_version(inventory.wheel.name),
    )
    splitter = options.loader.splitter(request, writer)

    binaries, left_whole = {}, {}
    for name, binary in inventory.fat_libraries.items():
        moving = [
            None if _needs_spirv(bundle, chosen, options.registry) else bundle
            for bundle in binary.bundle_of_each_wrapper
        ]
        if obstacle := _obstacle(name, binary, moving) or splitter.obstacle(name, moving):
            left_whole[name] = obstacle
            notices.append(gpu_warnings.left_whole(name, obstacle))
        else:
            binaries[name] = moving
            notices += [*gpu_warnings.rewrite_notes(name, binary), *_spirv_notes(name, moving)]

    if binaries or inventory.databases:
        _refuse_contradictory_name(inventory.wheel)
        if options.variant_label and inventory.wheel.name.variant:
            raise KpackError(f"{inventory.name} is a variant wheel already: drop --variant-label")
        notices += gpu_warnings.missing_tensile_files(inventory, gpus)
    oldest_runtime = options.loader.oldest_runtime if binaries else None
    # AMD's loader decompresses its packs itself.
    forced = [name for name in binaries if options.compress and not support[name].is_safe]
    for name in () if options.loader.is_part_of_runtime else forced:
        notices += compression_warnings(name, support[name])
        if support[name].may_be_too_old:
            oldest_runtime = FIRST_WITH_COMPRESSION
    if binaries:
        split = {name: inventory.binaries[name] for name in binaries}
        notices += options.loader.runtime_warnings(split, inventory.runtimes)
        notices += gpu_warnings.untried_generic_code(inventory, gpus)
    notices += [
        *gpu_warnings.vendored_split_libraries(inventory),
        *gpu_warnings.input_faults(inventory),
    ]
    return SplitPlan(
        gpus, chosen, binaries, left_whole, division, oldest_runtime, splitter, tuple(notices)
    )


def _obstacle(name: str, binary: FatBinary, moving: MovingBundles) -> str | None:
    """Return why no loader can split the binary `name`, or None if one may."""
    if binary.obstacle:
        return binary.obstacle
    if installed_path(name) is None:
        return "the installer decides where it goes, so no search path could lead to the packs"
    return None if any(moving) else _SPIRV_REASON


def _needs_spirv(bundle: Bundle, chosen: tuple[str, ...] | None, registry: Registry) -> bool:
    """Whether some GPU that is kept would get this bundle's SPIR-V."""
    offer, spirv = bundle.code_objects, TargetId(SPIRV)
    if spirv not in offer or chosen is None:
        return spirv in offer
    return any(spirv in registry.picks(gpu, offer) for gpu in chosen)


def _spirv_notes(name: str, moving: MovingBundles) -> list[Notice]:
    staying = [bundle for bundle in moving if bundle is None]
    if not staying:
        return []
    wrappers = counted(len(staying), "wrapper")
    return [notice("code-kept", f"{name}: {wrappers} stayed in the host: {_SPIRV_REASON}")]


def _refuse_contradictory_name(wheel: Wheel) -> None:
    if not wheel.agrees_with_its_name:
        raise KpackError(
            f"{wheel.path.name}: METADATA and the file name disagree on the name or version",
            "no installer could match the device wheels to this host",
        )


def _overlay_root(inventory: Inventory[Wheel], given: str | None) -> str:
    """Choose the folder for the packs: by default, the package with the most device code."""
    if given is not None:
        return given_overlay_root(inventory.wheel, given)
    members = inventory.wheel.members
    total: Counter[str] = Counter()
    device: Counter[str] = Counter()
    for name, member in members.items():
        top, slash, _ = (installed_path(name) or "").partition("/")
        if slash:
            total[top] += member.size + 1
        if slash and name in inventory.binaries:
            device[top] += member.size
    # auditwheel's NAME.libs is used only if there is no real package.
    packages = [top for top in total if re.fullmatch(r"\w+(\.libs)?", top)]
    return max(packages, key=lambda top: ("." not in top, device[top], total[top]), default="")


def given_overlay_root(wheel: Wheel, given: str) -> str:
    """Normalize the value of `--overlay-root`. Raise if the wheel has no such folder."""
    root = posixpath.normpath(given.replace("\\", "/").strip("/") or ".")
    if root == ".":
        return ""
    if not any((installed_path(name) or "").startswith(f"{root}/") for name in wheel.members):
        raise KpackError(f"{wheel.path.name} has no folder '{given}' to be the overlay root")
    return root
