"""Warnings about GPU code that several commands give, each in one wording."""

import posixpath
from collections.abc import Iterable, Mapping, Sequence

from kpack.binary.fatbin import FatBinary
from kpack.binary.hip_runtime import lacks_pack_loader, linked_runtime, runtime_major
from kpack.diagnostics.notices import Notice, notice
from kpack.gpus.databases import TensileGap, tensile_gaps
from kpack.gpus.target_id import SPIRV, TargetId
from kpack.runtime import FIRST_WITH_PACKS
from kpack.scan.inventory import Inventory
from kpack.sizes import counted, some_of

# A runtime of this major version or a lower one never has the pack loader.
_LAST_MAJOR_WITHOUT_PACKS = 6


def old_runtime(binaries: Mapping[str, FatBinary]) -> list[Notice]:
    """A warning for each runtime, linked by `binaries`, that cannot load them once split."""
    names_by_runtime: dict[str, list[str]] = {}
    for name, binary in binaries.items():
        runtime = linked_runtime(binary.image)
        major = runtime_major(runtime) if runtime else None
        if runtime and major is not None and major <= _LAST_MAJOR_WITHOUT_PACKS:
            names_by_runtime.setdefault(runtime, []).append(name)
    notices = []
    for runtime, names in names_by_runtime.items():
        message = (
            f"{runtime} never reads kernel packs, so {some_of(names)} will crash at the first"
            f" launch once split. Use `kpack thin`, or build against {FIRST_WITH_PACKS} or later"
        )
        notices.append(notice("old-runtime", message))
    return notices


def old_shipped_runtimes(inventory: Inventory[object]) -> list[Notice]:
    """A warning for each HIP runtime among the files that cannot read packs."""
    notices = []
    for name, runtime in inventory.runtimes.items():
        if lacks_pack_loader(runtime):
            message = (
                f"{name} lacks the pack loader of {FIRST_WITH_PACKS} and later, so no kernel would"
                " load. Use `kpack thin`, whose output runs on any runtime"
            )
            notices.append(notice("old-runtime", message))
    return notices


def missing_tensile_files(
    inventory: Inventory[object], gpus: Iterable[str], in_packs: Iterable[TargetId] = ()
) -> list[Notice]:
    """A warning for each Tensile database without a file for one of `gpus` that has kernels."""
    registry = inventory.registry
    with_kernels = registry.gpus_running([*inventory.targets, *in_packs])
    asked = [gpu for gpu in gpus if gpu in with_kernels]
    lacking: dict[tuple[str, str, bool], list[str]] = {}
    for gap in tensile_gaps(inventory.files, inventory.databases, asked, registry):
        place = gap.folder, gap.library, _is_by_design(gap, inventory)
        lacking.setdefault(place, []).append(gap.gpu)
    notices = []
    for (folder, library, is_by_design), without in lacking.items():
        fact = f"{folder} has no file for {', '.join(without)}"
        if is_by_design:
            message = f"{fact}, which {library} was not built for"
            notices.append(notice("missing-database", message, harmless=True))
        else:
            outcome = "rocBLAS will abort" if library == "rocblas" else f"{library} will fail"
            notices.append(notice("missing-database", f"{fact}, so {outcome} there"))
    return notices


def _is_by_design(gap: TensileGap, inventory: Inventory[object]) -> bool:
    """Whether an optional library is shipped, and has no kernels for the GPU either.

    hipBLASLt and hipSPARSELt support only some GPUs. On the others, PyTorch does without them.
    """
    if gap.library == "rocblas":
        return False
    own_counts = []
    for name in inventory.fat_libraries:
        stem = posixpath.basename(name).removeprefix("lib")
        if stem.startswith((f"{gap.library}.", f"{gap.library}-")):
            own_counts.append(inventory.target_counts[name])
    built_for = inventory.registry.gpus_running(target for one in own_counts for target in one)
    return bool(own_counts) and gap.gpu not in built_for


def missing_kernels(inventory: Inventory[object], gpus: Iterable[str]) -> list[Notice]:
    """A warning for each of `gpus` for which some bundle has no code, in any feature mode."""
    notices = []
    for gpu in gpus:
        usable = {gpu, inventory.registry.nodes[gpu].generic, SPIRV}
        names = []
        for name, binary in inventory.fat_libraries.items():
            if any(usable.isdisjoint(offer) for offer in _offers(binary)):
                names.append(name)
        if names:
            message = f"{gpu} lacks some or all of the kernels of {', '.join(names)}"
            notices.append(notice("missing-kernels", message))
    return notices


def untried_generic_code(inventory: Inventory[object], gpus: Sequence[str]) -> list[Notice]:
    """A warning for those of `gpus` that depend on generic code that HIP 7.14 does not try."""
    registry = inventory.registry
    offers: set[frozenset[str]] = set()
    for binary in inventory.fat_libraries.values():
        offers |= _offers(binary)
    depending: dict[str, list[str]] = {}
    for gpu in gpus:
        generic = registry.nodes[gpu].generic
        if not generic or registry.runtime_tries_generic(gpu):
            continue
        if any(generic in offer and offer.isdisjoint((gpu, SPIRV)) for offer in offers):
            depending.setdefault(generic, []).append(gpu)
    notices = []
    for generic, unserved in depending.items():
        message = (
            f"some kernels have only {generic} code for {', '.join(unserved)}."
            " HIP 7.14 does not try it there, so they need a later runtime"
        )
        # Code that other GPUs do use was most likely built for those.
        users = [gpu for gpu in gpus if registry.nodes[gpu].generic == generic]
        is_used = any(map(registry.runtime_tries_generic, users))
        notices.append(notice("generic-only", message, harmless=is_used))
    return notices


def _offers(binary: FatBinary) -> set[frozenset[str]]:
    """The distinct sets of processors for which the binary's bundles have code."""
    offers = set()
    for bundle in binary.bundles.values():
        offers.add(frozenset(target.processor for target in bundle.code_objects))
    return offers


def vendored_split_libraries(inventory: Inventory[object]) -> list[Notice]:
    """A note for each library that was split before it was put into a fat package."""
    outcome = "so it and its packs stay as they are"
    names = inventory.split_libraries
    return [notice("already-split", f"{name} is already split, {outcome}") for name in names]


def rewrite_notes(name: str, binary: FatBinary) -> list[Notice]:
    """What rewriting the binary `name` drops, or has to keep."""
    notices = []
    if binary.image.signed:
        message = f"{name} loses its Authenticode signature; sign it afterwards"
        notices.append(notice("signature-dropped", message))
    if size := sum(map(len, binary.pinned)):
        kept = f"kept {counted(size, 'byte')} of device code"
        notices.append(notice("code-kept", f"{name}: {kept} that may be used without a wrapper"))
    return notices


def left_whole(name: str, reason: str) -> Notice:
    return notice("left-whole", f"{name} was left whole: {reason}")


def copied_unchanged(inventory: Inventory[object]) -> Notice:
    reason = "it has no device code that kpack can take out"
    if inventory.binaries:
        reason = "none of its device code can be taken out"
    return notice("unchanged", f"the wheel was copied unchanged: {reason}")
