"""Warnings about GPU code, shared so that all commands word them alike."""

import glob
import os
import posixpath
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from kpack.binary.fatbin import FatBinary
from kpack.diagnostics.notices import Notice, notice
from kpack.formats.marker import pack_paths
from kpack.gpus.databases import TensileGap, is_tensile_file, tensile_gaps
from kpack.gpus.target_id import SPIRV, TargetId
from kpack.loaders.lookup import packs_sought, search_folder, was_built_for
from kpack.loaders.rocm.settings import LoaderSettings
from kpack.scan.coverage import offers
from kpack.scan.inventory import Inventory
from kpack.sizes import counted, some_of
from kpack.wheels.installed import Package
from kpack.wheels.record import usual_spelling

# The libraries that cannot work without a Tensile folder, which is their kernel database.
_NEEDS_TENSILE = ("rocblas", "hipblaslt")
# Where they look for it, relative to their own folder. Debian's builds put a version in between.
_TENSILE_PLACES = (
    "{}/library",
    "{}/*/library",
    "../{}/library",
    "../../Tensile/library",
    "library",
)
# The generic targets of the GPUs without the matrix instructions that hipBLASLt is made for.
_WITHOUT_MATRIX_UNITS = ("gfx9-generic", "gfx10-1-generic", "gfx10-3-generic")
_COPIED = "the wheel was copied unchanged"
NO_DEVICE_CODE = notice("unchanged", f"{_COPIED}: it has no device code that kpack can take out")


def input_faults(inventory: Inventory[object]) -> list[Notice]:
    """Warn of each library that cannot work as it is. Messages start with the library's name."""
    notices = []
    for name, binary in inventory.libraries.items():
        if fault := binary.image.mapping_fault():
            notices.append(notice("broken-library", f"{name}: {fault}, so it cannot be loaded"))
    kept = inventory.manifest.gpus if inventory.manifest and inventory.manifest.partial else ()
    for (_, library), name in _tensile_users(inventory).items():
        gaps = [TensileGap("", library, gpu) for gpu in inventory.registry.ordered(kept)]
        if gaps and all(_is_by_design(gap, inventory) for gap in gaps):
            continue  # It supports none of the GPUs that were kept, so all its kernels are gone.
        if not _finds_tensile_folder(inventory, name, library):
            outcome = "abort" if library == "rocblas" else "fail"
            message = f"{name}: no {library}/library folder has its kernels, so it will {outcome}"
            notices.append(notice("missing-database", message))
    # With no fat library and no manifest, it is a host wheel of AMD's, whose packs are elsewhere.
    if inventory.fat_libraries or inventory.manifest:
        for name in inventory.split_libraries:
            if not _has_packs(inventory, name):
                message = (
                    f"{name}: it is already split and its packs are missing, so no kernel loads"
                )
                notices.append(notice("split-without-packs", message))
    return notices


def misspelled_hashes(package: Package, names: Iterable[str]) -> list[Notice]:
    """Warn of the files in `names` whose `RECORD` hash is not encoded as wheels require."""
    rows = (package.rows_by_path[name] for name in names if name in package.rows_by_path)
    wrong = [row.path for row in rows if usual_spelling(row) != row]
    if not wrong:
        return []
    message = f"{package.name}: RECORD is wrong about {some_of(wrong)}: it misspells the hash"
    return [notice("wrong-record", message)]


def _tensile_users(inventory: Inventory[object]) -> dict[tuple[str, str], str]:
    """Find the libraries that need a Tensile folder: one file for each (folder, library)."""
    users = {}
    for library in _NEEDS_TENSILE:
        rule = inventory.registry.layouts[library].reader
        assert rule is not None
        for name in filter(rule.is_reader, inventory.files):
            # Some builds of hipBLASLt hold no device code of their own.
            is_there = not inventory.folder or os.path.isfile(inventory.location(name))
            if name in inventory.libraries or (library == "hipblaslt" and is_there):
                users[posixpath.dirname(name), library] = name
    return users


def _finds_tensile_folder(inventory: Inventory[object], name: str, library: str) -> bool:
    """Whether the binary `name`, a build of `library`, has a Tensile folder with kernels."""
    if inventory.folder:
        is_named = os.path.isdir(os.environ.get(f"{library.upper()}_TENSILE_LIBPATH", ""))
        if is_named or tensile_folders_beside(Path(inventory.location(name)), library):
            return True
        if isinstance(inventory.source, Path):
            return False
    # A Python package can keep the folder anywhere, and set *_TENSILE_LIBPATH on import.
    inside = re.compile(rf"(?:^|/)(?:{library}(?:/[\d.]+)?|torch/lib)/library/(.+)")
    matches = (inside.search(file) for file in inventory.files if "library/" in file)
    return any(match and is_tensile_file(match[1]) for match in matches)


def tensile_folders_beside(path: Path, library: str) -> list[Path]:
    """Find the folders with kernels in which the file `path`, a build of `library`, looks."""
    folders = []
    for own_folder in (path.parent, Path(os.path.realpath(path)).parent):
        for place in _TENSILE_PLACES:
            for file in glob.iglob(f"{place.format(library)}/*", root_dir=own_folder):
                if is_tensile_file(os.path.basename(file)):
                    folders.append(own_folder / os.path.dirname(file))
                    break
    return folders


def _has_packs(inventory: Inventory[object], name: str) -> bool:
    """Whether the split library `name` has a pack for any GPU, here or in its release."""
    binary = inventory.binaries[name]
    listed = inventory.manifest.sha256 if inventory.manifest else {}
    if packs_sought({name: binary}, [*inventory.files, *listed]):
        return True
    if name not in inventory.paths:
        return False
    settings = LoaderSettings.of(os.environ)
    if settings.instead or settings.first:
        return True  # The user keeps packs elsewhere, and `doctor` follows those variables.
    folder = glob.escape(search_folder(binary, inventory.paths[name]))
    patterns = [path for marker in binary.markers for path in pack_paths(marker, folder, ["gfx*"])]
    return any(map(glob.glob, patterns))


def missing_tensile_files(
    inventory: Inventory[object], gpus: Iterable[str], in_packs: Iterable[TargetId] = ()
) -> list[Notice]:
    """Warn of each Tensile database that lacks a file for one of `gpus` that has kernels."""
    registry = inventory.registry
    with_kernels = registry.gpus_running([*inventory.targets, *in_packs])
    asked = [gpu for gpu in gpus if gpu in with_kernels]
    gaps = tensile_gaps(inventory.files, inventory.databases, asked, registry)
    return gap_warnings(gaps, inventory)


def gap_warnings(gaps: Iterable[TensileGap], inventory: Inventory[object]) -> list[Notice]:
    """Warn of `gaps` in the databases of the libraries in `inventory`."""
    lacking: dict[tuple[str, str, bool], list[str]] = {}
    for gap in gaps:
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
    registry = inventory.registry
    rule = registry.layouts[gap.library].reader
    if gap.library == "rocblas" or rule is None:
        return False
    own = [name for name in inventory.libraries if rule.is_reader(name)]
    if not own:
        # Some builds have all their kernels in the database.
        is_shipped = any(map(rule.is_reader, inventory.files))
        return is_shipped and registry.nodes[gap.gpu].generic in _WITHOUT_MATRIX_UNITS
    built_for = registry.gpus_running(t for name in own for t in inventory.target_counts[name])
    in_packs = any(was_built_for(inventory.libraries[name], gap.gpu) for name in own)
    return not in_packs and gap.gpu not in built_for


def missing_kernels(inventory: Inventory[object], gpus: Iterable[str]) -> list[Notice]:
    """Warn of each of `gpus` for which some bundle has no code in any feature mode."""
    notices = []
    for gpu in gpus:
        names = []
        for name, binary in inventory.fat_libraries.items():
            if not all(inventory.registry.can_run(gpu, offer) for offer in offers(binary)):
                names.append(name)
        if names:
            message = f"{gpu} lacks some or all of the kernels of {', '.join(names)}"
            notices.append(notice("missing-kernels", message))
    return notices


def untried_generic_code(inventory: Inventory[object], gpus: Sequence[str]) -> list[Notice]:
    """Warn of the `gpus` that depend on generic code that HIP 7.14 does not try on them."""
    registry = inventory.registry
    offered = {offer for binary in inventory.fat_libraries.values() for offer in offers(binary)}
    depending: dict[str, list[str]] = {}
    for gpu in gpus:
        generic = registry.nodes[gpu].generic
        if not generic or registry.runtime_tries_generic(gpu):
            continue
        if any(generic in offer and offer.isdisjoint((gpu, SPIRV)) for offer in offered):
            depending.setdefault(generic, []).append(gpu)
    notices = []
    for generic, unserved in depending.items():
        # Code that other GPUs do use was most likely built for those.
        users = [gpu for gpu in gpus if registry.nodes[gpu].generic == generic]
        is_used = any(map(registry.runtime_tries_generic, users))
        notices.append(generic_only(generic, unserved, harmless=is_used))
    return notices


def generic_only(generic: str, gpus: Iterable[str], harmless: bool = False) -> Notice:
    fact = f"some kernels have only {generic} code for {', '.join(gpus)}"
    outcome = "HIP 7.14 does not try it there, so they need a later runtime"
    return notice("generic-only", f"{fact}. {outcome}", harmless)


def vendored_split_libraries(inventory: Inventory[object]) -> list[Notice]:
    """Return a notice for each library that was already split when the package was built."""
    outcome = "so it and its packs stay as they are"
    names = inventory.split_libraries
    return [notice("already-split", f"{name} is already split, {outcome}") for name in names]


def rewrite_notes(name: str, binary: FatBinary) -> list[Notice]:
    """Return notices of what rewriting the binary `name` drops, or has to keep."""
    notices = []
    if binary.image.signed:
        notices.append(signature_dropped(name))
    if size := sum(map(len, binary.pinned)):
        kept = f"kept {counted(size, 'byte')} of device code"
        notices.append(notice("code-kept", f"{name}: {kept} that may be used without a wrapper"))
    return notices


def signature_dropped(name: str) -> Notice:
    return notice(
        "signature-dropped", f"{name} loses its Authenticode signature; sign it afterwards"
    )


def left_whole(name: str, reason: str) -> Notice:
    return notice("left-whole", f"{name} was left whole: {reason}")


def copied_unchanged(inventory: Inventory[object]) -> Notice:
    if not inventory.binaries:
        return NO_DEVICE_CODE
    return notice("unchanged", f"{_COPIED}: none of its device code can be taken out")
