"""Recognise kernel databases: the per-GPU files that libraries keep outside their binaries."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

from kpack.errors import KpackError
from kpack.gpus.layouts import DatabaseLayout
from kpack.gpus.registry import Registry
from kpack.gpus.toml_file import read_table

# The file that rocBLAS opens first. It lists the kernels of one GPU or, with no name, of all.
_INDEX = re.compile(r"TensileLibrary(?:(?:_lazy)?_(gfx[^.]*))?\.(?:dat|dat\.zlib|yaml)")
_FEATURES = re.compile(r"[-:](?:xnack|sramecc)[+-]")


@dataclass(frozen=True)
class Database:
    """The kernel database that a per-GPU file belongs to. Equal instances are shared.

    Attributes:
        key: The registered GPU, generic target or group; if unknown, the name in the path.
        library: The library that reads the file, as `--databases` names it.
        gpus: Every GPU that reads the file: the key's members, and those that borrow from it.
            Empty if the key is unknown.
        tensile_folder: The `.../library` folder, if Tensile generated the file.
        is_optional: Whether no library needs the file in order to run, as with a tuning file.
    """

    key: str
    library: str
    gpus: tuple[str, ...]
    tensile_folder: str | None
    is_optional: bool = False

    @property
    def title(self) -> str:
        """What messages call the whole database."""
        return self.tensile_folder or f"{self.library}'s database"


class TensileGap(NamedTuple):
    """A Tensile `.../library` folder that supports other GPUs, but not `gpu`.

    The `library` that reads the folder, such as `rocblas`, will fail on that GPU.
    """

    folder: str
    library: str
    gpu: str


def preset(name: str) -> list[str]:
    """Return the database names for a `--wheel-type` of AMD's splitter."""
    presets: dict[str, list[str]] = read_table("databases")["presets"]
    if name not in presets:
        raise KpackError(f"unknown wheel type '{name}'; known: {', '.join(presets)}")
    return presets[name]


def find_databases(
    paths: Iterable[str], registry: Registry, names: Iterable[str] | None = None
) -> dict[str, Database]:
    """Find the per-GPU files among `paths`, keeping their order.

    Args:
        paths: Files, with `/` between folders. A path that ends in `/` is a folder, which
            matches if everything in it belongs to one key.
        names: The libraries whose rules apply. `None` means all of them.
    """

    @cache
    def key_and_gpus(spelled: str, borrowers: tuple[str, ...]) -> tuple[str, tuple[str, ...]]:
        node = registry.find(spelled)
        if node is None:
            return spelled, ()
        return node.key, registry.ordered({*registry.members(node.key), *borrowers})

    found, layouts, shared = {}, chosen_layouts(names, registry), cache(Database)
    for path in paths:
        if "gfx" not in path:  # every rule needs it, and this rules out most paths
            continue
        for library, layout in layouts.items():
            if spelled := layout.key_of(path):
                key, gpus = key_and_gpus(spelled, layout.borrowers(path, spelled))
                is_optional = any(glob.match(path) for glob in layout.optional)
                found[path] = shared(key, library, gpus, layout.tensile_folder(path), is_optional)
                break
    return found


def database_folders(paths: Iterable[str], registry: Registry) -> dict[str, Database]:
    """Find the database folders that `paths` are in, even if only shared files are left there.

    The values have no key and no GPUs.
    """
    folders = {}
    for folder in dict.fromkeys(path.rpartition("/")[0] for path in paths):
        for library, layout in registry.layouts.items():
            if layout.fills(folder):
                folders[folder] = Database("", library, (), layout.tensile_folder(f"{folder}/"))
    return folders


def whole_database(
    library: str, paths: Iterable[str], databases: Mapping[str, Database], registry: Registry
) -> tuple[tuple[str, ...], list[str]]:
    """Find all files of a library's database, shared ones too, and the folders that they fill.

    `databases` has the per-GPU files among `paths`.
    """
    layout = registry.layouts[library]
    shared = layout.reader.shared if layout.reader else ()

    @cache
    def top_folder(folder: str) -> str:
        """Return the outermost folder around `folder` that holds only this database, or ""."""
        if not layout.fills(folder):
            return ""
        return top_folder(folder.rpartition("/")[0]) or folder

    files, folders = [], set()
    for path in paths:
        top = top_folder(path.rpartition("/")[0])
        if path in databases:
            is_own = databases[path].library == library
        else:
            is_own = bool(top) or any(glob.match(path) for glob in shared)
        if is_own:
            files.append(path)
            folders.add(top)
    return tuple(files), sorted(folders - {""})


def is_tensile_file(name: str) -> bool:
    """Whether `name`, in a Tensile folder, is an index or some GPU's own file or folder."""
    return "gfx" in name or bool(_INDEX.fullmatch(name))


def tensile_gaps(
    paths: Iterable[str], databases: Mapping[str, Database], gpus: Iterable[str], registry: Registry
) -> list[TensileGap]:
    """Find each Tensile folder that has per-GPU files, but no files or no index for one of `gpus`.

    `paths` are all files, shared ones included, and `databases` is what `find_databases` found
    among them. A folder's gaps are in the registry's order.
    """
    folders: dict[tuple[str, str], dict[str, Database]] = {}
    for path, database in databases.items():
        if database.tensile_folder is not None:
            files = folders.setdefault((database.tensile_folder, database.library), {})
            files[path] = database
    if not folders:
        return []
    indexes = _indexes(paths)
    wanted = registry.ordered(set(gpus))
    gaps = []
    for (folder, library), files in sorted(folders.items()):
        for gpu in wanted:
            own = [path for path, database in files.items() if gpu in database.gpus]
            # This file marks a layout that needs an index, even if every index is gone.
            is_flat = any(path.startswith(f"{folder}/Kernels.so-000-{gpu}") for path in own)
            has_indexes = any(f"{place}/".startswith(f"{folder}/") for place in indexes)
            needs_index = is_flat or (library == "rocblas" and has_indexes)
            if not own or (needs_index and _lacks_index(folder, gpu, own, indexes)):
                gaps.append(TensileGap(folder, library, gpu))
    return gaps


def chosen_layouts(names: Iterable[str] | None, registry: Registry) -> Mapping[str, DatabaseLayout]:
    """Return the rules of the databases `names`, or of all if None. Raises on an unknown name."""
    if names is None:
        return registry.layouts
    chosen, aliases = {}, read_table("databases")["aliases"]
    for typed in names:
        name = typed if typed in registry.layouts else aliases.get(typed, typed)
        if name not in registry.layouts:
            raise KpackError(f"unknown database '{name}'; known: {', '.join(registry.layouts)}")
        chosen[name] = registry.layouts[name]
    return chosen


def _indexes(paths: Iterable[str]) -> dict[str, set[str | None]]:
    """Map each folder to the GPUs that have an index there. `None` is the index for all GPUs."""
    indexes: dict[str, set[str | None]] = {}
    for path in paths:
        folder, _, name = path.rpartition("/")
        if match := _INDEX.fullmatch(name):
            gpu = _FEATURES.sub("", match[1]) if match[1] else None
            indexes.setdefault(folder, set()).add(gpu)
    return indexes


def _lacks_index(
    folder: str, gpu: str, own_files: list[str], indexes: Mapping[str, set[str | None]]
) -> bool:
    """Whether there is no index in the GPU's subfolder or, if it has no subfolder, in `folder`."""
    places = set()
    for path in own_files:
        name, separator, _ = path.removeprefix(f"{folder}/").partition("/")
        if separator and _FEATURES.sub("", name) == gpu:
            places.add(f"{folder}/{name}")
    return all(indexes.get(place, set()).isdisjoint((gpu, None)) for place in places or [folder])
