"""Plan one wheel's split: which wrappers get a marker, and which bundles go into packs."""

import posixpath
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

from kpack.binary.fatbin import FatBinary
from kpack.diagnostics.notices import Notice, notice
from kpack.errors import KpackError
from kpack.formats.bundle import Bundle
from kpack.gpus.registry import Registry
from kpack.gpus.target_id import SPIRV, TargetId
from kpack.loaders.compression import (
    FIRST_WITH_COMPRESSION,
    Support,
    compression_support,
    compression_warnings,
)
from kpack.loaders.interface import MovingBundles, SplitRequest, Splitter
from kpack.output.writer import Writer
from kpack.release.layout import measure_and_plan
from kpack.results import Layout
from kpack.scan.choice import match_choice
from kpack.scan.inventory import Inventory
from kpack.scan.refusals import refuse_if_split, refuse_invalid_targets
from kpack.sizes import counted
from kpack.splitting.databases import DatabasePlan, database_warnings, plan_databases
from kpack.splitting.measuring import wheel_sizes
from kpack.splitting.naming import release_tag
from kpack.splitting.options import SplitOptions
from kpack.validate import gpu_warnings
from kpack.wheels.names import installed_path
from kpack.wheels.reader import Wheel

_SPIRV_REASON = "SPIR-V serves GPUs that have no other code, and packs cannot hold it"


class Choice(NamedTuple):
    """The GPUs of one wheel that `--gpus` keeps, or None for all, and the warnings about them."""

    gpus: tuple[str, ...] | None
    notices: tuple[Notice, ...]


@dataclass(frozen=True)
class SplitPlan:
    """What will happen to one fat wheel.

    Attributes:
        gpus: The GPUs that its outputs support.
        chosen: The GPUs that the user chose, if any. The code of other GPUs is then dropped.
        binaries: For each binary that changes, the bundles that go into packs.
        left_whole: Why each of the other binaries cannot be split.
        databases: Where its kernel databases go.
        layout: Which of its GPUs share a pack, with all else that is settled for its release.
        oldest_runtime: The oldest ROCm that loads the outputs, if the input takes an older one.
    """

    gpus: tuple[str, ...]
    chosen: tuple[str, ...] | None
    binaries: Mapping[str, MovingBundles]
    left_whole: Mapping[str, str]
    databases: DatabasePlan
    layout: Layout
    oldest_runtime: str | None
    splitter: Splitter
    notices: tuple[Notice, ...]


def check_wheel(inventory: Inventory[Wheel], options: SplitOptions) -> Choice:
    """Raise if the wheel cannot be split. Otherwise, match `--gpus` with the code that it has."""
    refuse_invalid_targets(inventory)
    refuse_if_split(inventory)
    if not (options.gpus and inventory.has_gpu_code):
        return Choice(None, ())
    chosen, notices = match_choice(inventory, options.gpus)
    return Choice(chosen, (*notices, *gpu_warnings.missing_kernels(inventory, chosen)))


def plan_split(
    inventory: Inventory[Wheel], choice: Choice, kept: Layout, options: SplitOptions, writer: Writer
) -> SplitPlan:
    """Choose the binaries to split, and their packs. `kept` is what the release has settled."""
    gpus = choice.gpus or inventory.gpus
    databases = plan_databases(inventory, options, writer.scratch)
    request = _request(inventory, choice, databases, options, writer)
    splitter = options.loader.splitter(request, writer)
    binaries, left_whole = movable_code(inventory, choice.gpus)

    size = sum(inventory.binaries[name].unpacked_size for name in binaries)
    writer.workers.begin(f"packing {inventory.wheel.name.distribution}", size)
    is_plain = not (request.level and any(name in request.compressed for name in binaries))
    sizes = wheel_sizes(inventory, binaries, databases.leaving(inventory), gpus, is_plain)
    processors = request.kept_processors()
    sizes = replace(sizes, code={name: n for name, n in sizes.code.items() if name in processors})
    measure = partial(splitter.measure, binaries)
    layout, _ = measure_and_plan(sizes, measure, options.layout_rules, kept)

    for name, moving in list(binaries.items()):
        if obstacle := splitter.obstacle(name, moving, layout.packs):
            left_whole[name] = obstacle
            del binaries[name]
    if binaries or inventory.databases:
        _refuse_unusable_name(inventory.wheel, options)
    forced = _compressed_without_evidence(inventory, binaries, options)
    oldest_runtime = options.loader.oldest_runtime if binaries else None
    if any(support.may_be_too_old for support in forced.values()):
        oldest_runtime = FIRST_WITH_COMPRESSION
    plan = SplitPlan(
        gpus, choice.gpus, binaries, left_whole, databases, layout, oldest_runtime, splitter, ()
    )
    return replace(plan, notices=(*choice.notices, *_warnings(inventory, plan, forced, options)))


def _request(
    inventory: Inventory[Wheel],
    choice: Choice,
    databases: DatabasePlan,
    options: SplitOptions,
    writer: Writer,
) -> SplitRequest:
    compressed = {
        name
        for name, binary in inventory.fat_libraries.items()
        if options.compress or compression_support(binary, inventory).is_safe
    }
    level, root = options.compression_level, options.overlay_root
    return SplitRequest(
        inventory=inventory,
        writer=writer,
        root=root and given_overlay_root(inventory.wheel, root),
        databases=databases.moved,
        release_tag=partial(release_tag, inventory.wheel.name, options),
        chosen=choice.gpus,
        level=writer.zstd_level if level is None else level,
        compressed=compressed,
        is_shared=options.share,
        index_url=options.published_at,
    )


def movable_code(
    inventory: Inventory[Wheel], chosen: tuple[str, ...] | None
) -> tuple[dict[str, MovingBundles], dict[str, str]]:
    """Return the bundles that may leave each binary, and why none may leave the other binaries."""
    binaries: dict[str, MovingBundles] = {}
    left_whole = {}
    for name, binary in inventory.fat_libraries.items():
        moving = [
            None if _needs_spirv(bundle, chosen, inventory.registry) else bundle
            for bundle in binary.bundle_of_each_wrapper
        ]
        if obstacle := _obstacle(name, binary, moving):
            left_whole[name] = obstacle
        else:
            binaries[name] = moving
    return binaries, left_whole


def _compressed_without_evidence(
    inventory: Inventory[Wheel], binaries: Iterable[str], options: SplitOptions
) -> dict[str, Support]:
    """Find the `binaries` whose packs only `--compress` compresses."""
    if not options.compress or options.loader.is_part_of_runtime:
        return {}  # AMD's loader decompresses its packs itself
    found = {name: compression_support(inventory.binaries[name], inventory) for name in binaries}
    return {name: support for name, support in found.items() if not support.is_safe}


def _warnings(
    inventory: Inventory[Wheel],
    plan: SplitPlan,
    forced: Mapping[str, Support],
    options: SplitOptions,
) -> Iterator[Notice]:
    for name, binary in inventory.fat_libraries.items():
        if name in plan.left_whole:
            yield gpu_warnings.left_whole(name, plan.left_whole[name])
        else:
            yield from gpu_warnings.rewrite_notes(name, binary)
            yield from _spirv_notes(name, plan.binaries[name])
    if plan.binaries or inventory.databases:
        yield from gpu_warnings.missing_tensile_files(inventory, plan.gpus)
    yield from database_warnings(plan.databases, inventory, plan.gpus, options)
    for name, support in forced.items():
        yield from compression_warnings(name, support)
    if plan.binaries:
        split = {name: inventory.binaries[name] for name in plan.binaries}
        yield from options.loader.runtime_warnings(split, inventory.runtimes)
        yield from gpu_warnings.untried_generic_code(inventory, plan.gpus)
    yield from gpu_warnings.vendored_split_libraries(inventory)
    yield from gpu_warnings.input_faults(inventory)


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


def _refuse_unusable_name(wheel: Wheel, options: SplitOptions) -> None:
    if options.variant_label and wheel.name.variant:
        raise KpackError(f"{wheel.path.name} is a variant wheel already: drop --variant-label")
    if not wheel.agrees_with_its_name:
        raise KpackError(
            f"{wheel.path.name}: METADATA and the file name disagree on the name or version",
            "no installer could match the device wheels to this host",
        )


def given_overlay_root(wheel: Wheel, given: str) -> str:
    """Normalize the value of `--overlay-root`. Raise if the wheel has no such folder."""
    root = posixpath.normpath(given.replace("\\", "/").strip("/") or ".")
    if root == ".":
        return ""
    if not any((installed_path(name) or "").startswith(f"{root}/") for name in wheel.members):
        raise KpackError(f"{wheel.path.name} has no folder '{given}' to be the overlay root")
    return root
