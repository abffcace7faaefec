"""Find the kernel database that each library will open, and check that it has the GPU's files."""

import os
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from kpack.binary.fatbin import read_image
from kpack.commands.doctor.subjects import Subject
from kpack.diagnostics.notices import about
from kpack.errors import KpackError
from kpack.formats.reader_note import ReaderNote
from kpack.gpus.databases import (
    Database,
    TensileGap,
    database_folders,
    find_databases,
    tensile_gaps,
)
from kpack.gpus.layouts import ReaderRule
from kpack.io.data import FileAt
from kpack.loaders.native.readers import note_of, sign_name
from kpack.scan.coverage import Kernels
from kpack.sizes import some_of
from kpack.validate.gpu_warnings import gap_warnings, input_faults, tensile_folders_beside


class _Reader:
    """A library's file, `name`, that reads the database `library`, such as `rocblas`.

    Attributes:
        note: If a split has moved the database, what the library says about that.
        sites: The folders that the note's paths start from, as opened and with symlinks resolved.
        mirrors: The folders that kpack's loader shows the library in place of those.
    """

    def __init__(self, subject: Subject, name: str, library: str, rule: ReaderRule) -> None:
        self.name, self.library, self.variables = name, library, rule.variables
        self.note: ReaderNote | None = None
        path = subject.inventory.location(name)
        # The check of its bytes reports a library that is damaged or gone.
        with suppress(KpackError, OSError):
            image = read_image(FileAt(Path(path))) if os.path.isfile(path) else None
            self.note = note_of(image) if image else None
        self.sites: list[Path] = []
        self.mirrors: list[Path] = []
        if self.note and image:
            marker = self.note.marker
            folders = [Path(path).parent, Path(os.path.realpath(path)).parent]
            beside = [Path(os.path.realpath(own / marker.folder_from_binary)) for own in folders]
            up = [".."] * len(Path(marker.folder_from_site).parts)
            self.sites = [Path(os.path.normpath(mirror.joinpath(*up))) for mirror in beside]
            on_path = [folder / marker.folder_from_site for folder in subject.search_path(name)]
            mirrors = list(filter(os.path.isdir, dict.fromkeys([*beside, *on_path])))
            # Only on Linux can the loader merge folders.
            self.mirrors = mirrors[:1] if image.is_windows else mirrors


def _named_places(value: str, readers: Sequence[_Reader]) -> list[Path]:
    """Return what `readers` open for a variable's `value`: its moved copies, or else itself."""
    real, copies = Path(os.path.realpath(value)), []
    for reader in readers:
        for site in filter(real.is_relative_to, reader.sites):
            copies += [mirror / real.relative_to(site) for mirror in reader.mirrors]
    return list(filter(os.path.exists, dict.fromkeys(copies))) or [Path(value)]


@dataclass(frozen=True)
class _TensileFolder:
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


class Databases:
    """The kernel databases that one subject's libraries will open.

    Attributes:
        moved: The databases that a split has moved into a folder of its release's own.
    """

    def __init__(self, subject: Subject) -> None:
        self._subject = subject
        self._readers: list[_Reader] = []
        self._folders: list[_TensileFolder] = []
        names = [name for name in subject.inventory.files if ".so" in name or name.endswith(".dll")]
        layouts = subject.registry.layouts
        rules = {library: layout.reader for library, layout in layouts.items() if layout.reader}
        for library, rule in rules.items():
            own = filter(rule.is_reader, names)
            self._readers += [_Reader(subject, name, library, rule) for name in own]
        self.moved = {reader.library for reader in self._readers if reader.note}
        self._has_libraries = bool(self._readers or subject.inventory.libraries)
        for library, rule in rules.items():
            if self._has_libraries and layouts[library].is_tensile:
                self._folders += self._tensile_folders(library, rule)

    def _tensile_folders(self, library: str, rule: ReaderRule) -> list[_TensileFolder]:
        """Find the folder that a variable names, or else the moved ones, or else the shipped."""
        readers = [reader for reader in self._readers if reader.library == library]
        folders = []
        for reader in readers:
            if note := reader.note:
                for folder in note.folders:
                    paths = [mirror / folder for mirror in reader.mirrors]
                    title = f"{note.marker.folder_from_site}/{folder}"
                    folders.append(_TensileFolder(title, library, paths, note=note))
        folders = folders or self._shipped_folders(library, readers)
        (variable,) = (name for name in rule.variables if name.endswith("_LIBPATH"))
        if (readers or folders) and (value := os.environ.get(variable)):
            return [_TensileFolder(value, library, _named_places(value, readers), variable)]
        return folders

    def _shipped_folders(self, library: str, readers: Sequence[_Reader]) -> list[_TensileFolder]:
        """Find the subject's folders for `library` or, if it has none, those beside `readers`."""
        inventory = self._subject.inventory
        names = [name for name in self._subject.file_names if "library/" in name]
        databases = {*database_folders(names, inventory.registry).values()}
        databases.update(inventory.databases.values())
        titles = {database.tensile_folder for database in databases if database.library == library}
        paths = {title: Path(inventory.location(title)) for title in sorted(filter(None, titles))}
        if not paths:
            for reader in readers:
                if beside := tensile_folders_beside(Path(inventory.location(reader.name)), library):
                    paths[os.path.normpath(beside[0])] = beside[0]
        return [_TensileFolder(title, library, [path]) for title, path in paths.items()]

    def _gaps(self, folder: _TensileFolder, gpus: Collection[str]) -> list[TensileGap]:
        """Find the `gpus` without kernels in `folder`."""
        subject, place = self._subject, f"{folder.library}/library"
        names = [f"{place}/{file}" for file in folder.files]
        databases = find_databases(names, subject.registry)
        # A folder without any GPU's files may have lost them, or have one old index for all.
        is_judged = bool(folder.note or subject.manifest or subject.inventory.split_libraries)
        if folder.variable:
            is_judged = not any("/TensileLibrary." in name for name in names)
        if is_judged:
            databases[f"{place}/"] = Database("", folder.library, (), place)
        gaps = tensile_gaps(names, databases, gpus, subject.registry)
        return [gap._replace(folder=folder.title) for gap in gaps]

    def users_own(self, gpus: Sequence[str]) -> set[str]:
        """Return the databases that the user supplies, by a variable or by copying files in."""
        subject, own = self._subject, set()
        for folder in self._folders:
            real = (Path(os.path.realpath(path)) for path in folder.paths)
            is_inside = any(path.is_relative_to(subject.inventory.location("")) for path in real)
            if folder.variable and not is_inside:
                own.add(folder.library)
            elif subject.package:
                # Any package may add to another's database.
                others = (row.path for _, row in subject.site.gpu_files.values())
                listed = [*subject.file_names, *others]
                names = {os.path.basename(name) for name in listed if f"{folder.library}/" in name}
                for gpu in gpus:
                    found = {os.path.basename(file) for file in folder.files if gpu in file}
                    if found and names.isdisjoint(found):
                        own.add(folder.library)
        return own

    def kernels(self, gpus: Collection[str]) -> Iterator[Kernels]:
        """Yield which of `gpus` each Tensile folder serves, or would with their device wheels."""
        for folder in self._folders:
            served = set(gpus) - {gap.gpu for gap in self._gaps(folder, gpus)}
            if folder.note:
                served.update(gpu for listing in folder.note.marker.packs for gpu in listing.gpus)
            yield Kernels(folder.title, frozenset(served))

    def check(self, gpus: Sequence[str]) -> None:
        """Report the libraries that cannot work on `gpus` though they have kernels for them."""
        subject, report = self._subject, self._subject.report
        if not (gpus and self._has_libraries):
            return
        for folder in self._folders:
            for warning in gap_warnings(self._gaps(folder, gpus), subject.inventory):
                if not (folder.variable and warning.serious):
                    report.notices += about(subject.name, [warning])
                    continue
                fact = warning.message
                if not any(map(os.path.isdir, folder.paths)):
                    fact = f"{folder.title} is not a folder, so {folder.library} finds no kernels"
                mend = "correct the variable, or unset it"
                report.add("database-path", folder.variable, f"{fact}; {mend}")
        # These do not look beside themselves, where `input_faults` would.
        led_away = self.moved.union(folder.library for folder in self._folders if folder.variable)
        judged = {reader.name for reader in self._readers if reader.library in led_away}
        names = [name for name in subject.file_names if name not in judged]
        report.notices += about(subject.name, input_faults(replace(subject.inventory, files=names)))
        self._warn_of_other_variables()

    def _warn_of_other_variables(self) -> None:
        """Warn of each variable that names no file, where the library can do without one."""
        judged = {folder.variable for folder in self._folders}
        for reader in self._readers:
            for variable in reader.variables.keys() - judged:
                value = os.environ.get(variable)
                if value and not all(map(os.path.exists, _named_places(value, [reader]))):
                    message = f"{reader.name}: {variable} names {value}, which does not exist"
                    self._subject.report.warn("missing-database", message, harmless=True)

    def warn_of_unread_files(self) -> None:
        """Warn of files that lie where the fat wheel had a database that has moved."""
        for reader in self._readers:
            if reader.note is None:
                continue
            marker, site = reader.note.marker, reader.sites[0]
            for folder in reader.note.folders:
                names = sorted({path.name for path in (site / folder).glob("*")})
                if unread := [name for name in names if name != sign_name(marker.project)]:
                    fact = f"nothing reads {some_of(unread)} in {site / folder}"
                    place = site / marker.folder_from_site / folder
                    self._subject.warn("unread-files", f"{fact}; such files belong in {place}")
