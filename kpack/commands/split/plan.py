"""Plan one wheel's split: which wrappers get a marker, and which bundles go into packs."""

import posixpath
import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass

from kpack import hazards
from kpack.binary import rewrite
from kpack.binary.fatbin import FatBinary
from kpack.binary.rewrite import Payloads
from kpack.commands.split.options import SplitOptions
from kpack.diagnostics.notices import Notice, notice
from kpack.errors import KpackError
from kpack.formats.bundle import Bundle
from kpack.formats.marker import PLACEHOLDER, Marker
from kpack.gpus.registry import Registry
from kpack.gpus.target_id import SPIRV, TargetId
from kpack.scan.choice import match_choice
from kpack.scan.inventory import Inventory
from kpack.scan.refusals import refuse_if_split, refuse_invalid_targets
from kpack.sizes import counted
from kpack.wheels.names import installed_path
from kpack.wheels.reader import Wheel

_SPIRV_REASON = "SPIR-V serves GPUs that have no other code, and packs cannot hold it"


@dataclass(frozen=True)
class SplitPlan:
    """What will happen to one fat wheel.

    Attributes:
        gpus: The GPUs that its outputs serve.
        chosen: The same, if the user chose them. The code of other GPUs is then dropped.
        binaries: For each binary that changes, what each of its wrappers will point to.
        bundles: The bundles that markers replace, by their key in the packs.
        pack_path: Where the packs are installed, with a placeholder for the GPU.
        notices: The warnings so far.
    """

    gpus: tuple[str, ...]
    chosen: tuple[str, ...] | None
    binaries: Mapping[str, Payloads]
    bundles: Mapping[str, Bundle]
    pack_path: str
    notices: tuple[Notice, ...]


@dataclass(frozen=True)
class _LeftWhole:
    reason: str


def plan_split(
    inventory: Inventory[Wheel],
    kernel_names: Mapping[str, str],
    pack_file_name: str,
    options: SplitOptions,
) -> SplitPlan:
    """Raises if the wheel cannot be split. `kernel_names` covers the binaries that can be."""
    refuse_invalid_targets(inventory)
    refuse_if_split(inventory)
    chosen, notices = None, []
    if options.choice and inventory.has_gpu_code:
        chosen, choice_notices = match_choice(inventory, options.choice)
        notices += [*choice_notices, *hazards.missing_kernels(inventory, chosen)]
    root = _overlay_root(inventory, options.overlay_root)
    pack_path = posixpath.join(root, ".kpack", pack_file_name)

    binaries = {}
    for name, binary in inventory.fat_libraries.items():
        outcome = _payloads(name, binary, kernel_names, pack_path, chosen, options.registry)
        if isinstance(outcome, _LeftWhole):
            notices.append(hazards.left_whole(name, outcome.reason))
        else:
            binaries[name] = outcome
            notices += [*hazards.rewrite_notes(name, binary), *_spirv_notes(name, outcome)]

    gpus = chosen or inventory.gpus
    if binaries or inventory.databases:
        _refuse_contradictory_name(inventory.wheel)
        if options.variant_label and inventory.wheel.name.variant:
            raise KpackError(f"{inventory.name} is a variant wheel already: drop --variant-label")
        notices += hazards.missing_tensile_files(inventory, gpus)
    if binaries:
        _refuse_files_in_the_way(inventory, pack_path)
        notices += hazards.old_shipped_runtimes(inventory)
        notices += hazards.old_runtime({name: inventory.binaries[name] for name in binaries})
        notices += hazards.untried_generic_code(inventory, gpus)
    notices += hazards.vendored_split_libraries(inventory)
    bundles = _bundles_by_key(binaries, inventory)
    return SplitPlan(gpus, chosen, binaries, bundles, pack_path, tuple(notices))


def _payloads(
    name: str,
    binary: FatBinary,
    kernel_names: Mapping[str, str],
    pack_path: str,
    chosen: tuple[str, ...] | None,
    registry: Registry,
) -> Payloads | _LeftWhole:
    """What each wrapper will point to: the marker, or the bundle that it has."""
    installed = installed_path(name)
    if binary.obstacle:
        return _LeftWhole(binary.obstacle)
    if installed is None:
        return _LeftWhole(
            "the installer decides where it goes, so no search path could lead to the packs"
        )
    # Both are made absolute, or relpath would consult the working directory.
    search_path = posixpath.relpath(f"/{pack_path}", posixpath.dirname(f"/{installed}"))
    marker = Marker(kernel_names[name], (search_path,))
    payloads = [
        bundle.data if _needs_spirv(bundle, chosen, registry) else marker
        for bundle in binary.bundle_of_each_wrapper
    ]
    if marker not in payloads:
        return _LeftWhole(_SPIRV_REASON)
    if not rewrite.fits(binary, payloads):
        return _LeftWhole("it has no room for the marker")
    return payloads


def _needs_spirv(bundle: Bundle, chosen: tuple[str, ...] | None, registry: Registry) -> bool:
    """Whether some GPU that is kept would get this bundle's SPIR-V."""
    offer, spirv = bundle.code_objects, TargetId(SPIRV)
    if spirv not in offer or chosen is None:
        return spirv in offer
    for gpu in chosen:
        if any(registry.pick(offer, device) == spirv for device in registry.devices(gpu, offer)):
            return True
    return False


def _spirv_notes(name: str, payloads: Payloads) -> list[Notice]:
    staying = [payload for payload in payloads if not isinstance(payload, Marker)]
    if not staying:
        return []
    wrappers = counted(len(staying), "wrapper")
    return [notice("code-kept", f"{name}: {wrappers} stayed in the host: {_SPIRV_REASON}")]


def _bundles_by_key(
    binaries: Mapping[str, Payloads], inventory: Inventory[Wheel]
) -> dict[str, Bundle]:
    bundles = {}
    for name, payloads in binaries.items():
        pairs = zip(payloads, inventory.binaries[name].bundle_of_each_wrapper, strict=True)
        for index, (payload, bundle) in enumerate(pairs):
            if isinstance(payload, Marker):
                bundles[payload.key(index)] = bundle
    return bundles


def _refuse_contradictory_name(wheel: Wheel) -> None:
    if not wheel.agrees_with_its_name:
        raise KpackError(
            f"{wheel.path.name}: METADATA and the file name disagree on the name or version",
            "no installer could match the device wheels to this host",
        )


def _refuse_files_in_the_way(inventory: Inventory[Wheel], pack_path: str) -> None:
    start = pack_path.rpartition(PLACEHOLDER)[0]
    for name in inventory.files:
        if start in name and (installed_path(name) or "").startswith(start):
            raise KpackError(f"{inventory.name} already has a file {name}, where a pack would go")


def _overlay_root(inventory: Inventory[Wheel], given: str | None) -> str:
    """The folder that gets `.kpack/`: by default, the package that has the most device code."""
    members = inventory.wheel.members
    if given is not None:
        root = posixpath.normpath(given.replace("\\", "/").strip("/") or ".")
        if root == ".":
            return ""
        if not any((installed_path(name) or "").startswith(f"{root}/") for name in members):
            raise KpackError(f"{inventory.name} has no folder '{given}' to be the overlay root")
        return root
    total: Counter[str] = Counter()
    device: Counter[str] = Counter()
    for name, member in members.items():
        top, slash, _ = (installed_path(name) or "").partition("/")
        if slash:
            total[top] += member.size + 1
        if slash and name in inventory.binaries:
            device[top] += member.size
    # auditwheel's NAME.libs serves only where there is no real package.
    packages = [top for top in total if re.fullmatch(r"\w+(\.libs)?", top)]
    return max(packages, key=lambda top: ("." not in top, device[top], total[top]), default="")
