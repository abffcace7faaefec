"""Find the folders from which each library will read its kernel database, on this machine."""

import os
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from kpack.binary.fatbin import read_image
from kpack.commands.doctor.subjects import Subject
from kpack.errors import KpackError
from kpack.formats.reader_note import ReaderNote
from kpack.gpus.databases import Database, database_folders, find_databases, tensile_gaps
from kpack.gpus.registry import Registry
from kpack.io.data import FileAt
from kpack.loaders.native.readers import note_of
from kpack.validate.gpu_warnings import tensile_folders_beside


@dataclass(frozen=True)
class Reader:
    """A library that reads a kernel database.

    Attributes:
        name: The library's file.
        library: The database's name, such as `rocblas`.
        note: If a split has moved the database, what the library says about that.
        sites: The folders that the note's paths start from, as opened and with symlinks resolved.
        mirrors: The folders that kpack's loader shows the library in place of those.
    """

    name: str
    library: str
    note: ReaderNote | None = None
    sites: Sequence[Path] = ()
    mirrors: Sequence[Path] = ()

    def moved(self, path: Path) -> list[Path]:
        """Return what the library gets for `path`: its moved copies, or else nothing."""
        real = Path(os.path.realpath(path))
        inside = [real.relative_to(site) for site in self.sites if real.is_relative_to(site)]
        copies = (mirror / rest for rest in inside for mirror in self.mirrors)
        return list(dict.fromkeys(filter(os.path.exists, copies)))


@dataclass(frozen=True)
class TensileFolder:
    """The place where a library such as rocBLAS looks for its kernels.

    Attributes:
        title: What messages call it.
        paths: The folders that it consists of. kpack's loader merges several.
        variable: The variable that names it, if one does.
        note: The reader's note, if this is a database that a split has moved.
    """

    title: str
    library: str
    paths: Sequence[Path]
    variable: str = ""
    note: ReaderNote | None = None

    @cached_property
    def files(self) -> list[str]:
        """What is in it now. Given its variable, rocBLAS does not look in a GPU's subfolder."""
        is_flat = self.variable and self.library == "rocblas"
        patterns = ["*"] if is_flat else ["*", "*/*"]
        found = ((top, file) for top in self.paths for text in patterns for file in top.glob(text))
        return [file.relative_to(top).as_posix() for top, file in found if os.path.isfile(file)]

    def lacking(self, gpus: Collection[str], registry: Registry, was_thinned: bool) -> list[str]:
        """Return those of `gpus` that find no kernels here. An old database has one index only."""
        folder = f"{self.library}/library"
        names = [f"{folder}/{file}" for file in self.files]
        databases = find_databases(names, registry)
        if was_thinned or (self.variable and not any("/TensileLibrary." in n for n in names)):
            databases[f"{folder}/"] = Database("", self.library, (), folder)
        return [gap.gpu for gap in tensile_gaps(names, databases, gpus, registry)]


def find_readers(subject: Subject) -> list[Reader]:
    inventory, readers = subject.inventory, []
    names = [name for name in inventory.files if ".so" in name or name.endswith(".dll")]
    for library, layout in inventory.registry.layouts.items():
        for name in names:
            if layout.reader and layout.reader.is_reader(name):
                readers.append(_reader(subject, name, library))
    return readers


def _reader(subject: Subject, name: str, library: str) -> Reader:
    path = subject.inventory.location(name)
    # The check of its bytes reports a library that is damaged or gone.
    with suppress(KpackError, OSError):
        image = read_image(FileAt(Path(path))) if os.path.isfile(path) else None
        if image and (note := note_of(image)):
            marker = note.marker
            folders = [Path(path).parent, Path(os.path.realpath(path)).parent]
            beside = [
                Path(os.path.realpath(folder / marker.folder_from_binary)) for folder in folders
            ]
            depth = len(Path(marker.folder_from_site).parts)
            sites = [Path(os.path.normpath(mirror.joinpath(*[".."] * depth))) for mirror in beside]
            on_path = [folder / marker.folder_from_site for folder in subject.search_path(name)]
            mirrors = list(filter(os.path.isdir, dict.fromkeys([*beside, *on_path])))
            # Only on Linux can the loader merge folders.
            return Reader(name, library, note, sites, mirrors[:1] if image.is_windows else mirrors)
    return Reader(name, library)


def named_places(variable: str, readers: Sequence[Reader]) -> list[Path]:
    """Return what `variable` leads `readers` to. Empty if it is not set."""
    if not (value := os.environ.get(variable)):
        return []
    return [path for reader in readers for path in reader.moved(Path(value))] or [Path(value)]


def find_tensile_folders(subject: Subject, readers: Sequence[Reader]) -> list[TensileFolder]:
    folders = []
    for library, layout in subject.inventory.registry.layouts.items():
        if not (layout.is_tensile and layout.reader):
            continue
        own = [reader for reader in readers if reader.library == library]
        usual = [*_moved_folders(own)] or _shipped_folders(subject, library, own)
        (variable,) = (name for name in layout.reader.variables if name.endswith("_LIBPATH"))
        places = named_places(variable, own)
        if places and (own or usual):
            usual = [TensileFolder(os.environ[variable], library, places, variable)]
        folders += usual
    return folders


def _moved_folders(readers: Sequence[Reader]) -> Iterator[TensileFolder]:
    for reader in readers:
        if note := reader.note:
            for folder in note.folders:
                paths = [mirror / folder for mirror in reader.mirrors]
                title = f"{note.marker.folder_from_site}/{folder}"
                yield TensileFolder(title, reader.library, paths, note=note)


def _shipped_folders(
    subject: Subject, library: str, readers: Sequence[Reader]
) -> list[TensileFolder]:
    """Find the subject's own folders for `library` or, if it has none, those beside `readers`."""
    inventory = subject.inventory
    names = [name for name in subject.file_names if "library/" in name]
    databases = {
        *database_folders(names, inventory.registry).values(),
        *inventory.databases.values(),
    }
    titles = {database.tensile_folder for database in databases if database.library == library}
    paths = {title: Path(inventory.location(title)) for title in sorted(filter(None, titles))}
    if not paths:
        for reader in readers:
            beside = tensile_folders_beside(Path(inventory.location(reader.name)), library)
            paths.update((os.path.normpath(path), path) for path in beside[:1])
    return [TensileFolder(title, library, [path]) for title, path in paths.items()]
