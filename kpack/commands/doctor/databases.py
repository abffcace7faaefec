"""Check that each library can be loaded, and finds a kernel database that has the GPU's files."""

import os
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from kpack.commands.doctor.readers import (
    TensileFolder,
    find_readers,
    find_tensile_folders,
    named_places,
)
from kpack.commands.doctor.subjects import Subject
from kpack.diagnostics.notices import about
from kpack.gpus.databases import TensileGap
from kpack.loaders.native.readers import sign_name
from kpack.scan.coverage import Kernels
from kpack.sizes import some_of
from kpack.validate.gpu_warnings import gap_warnings, input_faults
from kpack.validate.report import Report


class Databases:
    """The kernel databases that one subject's libraries will open."""

    def __init__(self, subject: Subject) -> None:
        self._subject, self._registry = subject, subject.inventory.registry
        self._readers = find_readers(subject)
        has_libraries = self._readers or subject.inventory.libraries
        self._folders = find_tensile_folders(subject, self._readers) if has_libraries else []

    @property
    def moved(self) -> set[str]:
        """The databases that a split has moved into a folder of its release's own."""
        return {reader.library for reader in self._readers if reader.note}

    def users_own(self, gpus: Sequence[str]) -> set[str]:
        """Return the databases that the user supplies, by a variable or by copying files in."""
        subject, own = self._subject, set()
        for folder in self._folders:
            if folder.variable and not any(map(self._is_in_subject, folder.paths)):
                own.add(folder.library)
            elif subject.site:
                listed = [*subject.file_names, *subject.site.per_gpu_files]
                names = {os.path.basename(name) for name in listed if f"{folder.library}/" in name}
                for gpu in gpus:
                    found = {os.path.basename(file) for file in folder.files if gpu in file}
                    if found and names.isdisjoint(found):
                        own.add(folder.library)
        return own

    def _is_in_subject(self, path: Path) -> bool:
        top = self._subject.inventory.folder
        return top is not None and Path(os.path.realpath(path)).is_relative_to(top)

    def kernels(self, gpus: Collection[str]) -> Iterator[Kernels]:
        """Yield which of `gpus` each Tensile folder serves, or would with their device wheels."""
        for folder in self._folders:
            served = set(gpus).difference(self._lacking(folder, gpus))
            if folder.note:
                served.update(gpu for listing in folder.note.marker.packs for gpu in listing.gpus)
            yield Kernels(folder.title, frozenset(served))

    def _lacking(self, folder: TensileFolder, gpus: Collection[str]) -> list[str]:
        subject = self._subject
        was_thinned = bool(folder.note or subject.manifest or subject.inventory.split_libraries)
        return folder.lacking(gpus, self._registry, was_thinned and not folder.variable)

    def check(self, gpus: Sequence[str], report: Report) -> None:
        """Report the libraries that cannot work on `gpus` though they have kernels for them."""
        subject = self._subject
        if not (gpus and (self._readers or subject.inventory.libraries)):
            return
        for folder in self._folders:
            gaps = [
                TensileGap(folder.title, folder.library, gpu) for gpu in self._lacking(folder, gpus)
            ]
            for warning in gap_warnings(gaps, subject.inventory):
                if folder.variable and warning.serious:
                    _report_variable(folder, warning.message, report)
                else:
                    report.notices += about(subject.name, [warning])
        # These do not look beside themselves, where `input_faults` would.
        led_away = self.moved.union(folder.library for folder in self._folders if folder.variable)
        judged = {reader.name for reader in self._readers if reader.library in led_away}
        names = [name for name in subject.file_names if name not in judged]
        report.notices += about(subject.name, input_faults(replace(subject.inventory, files=names)))
        self._warn_of_other_variables(report)

    def _warn_of_other_variables(self, report: Report) -> None:
        """Warn of each variable that names no file, where the library can do without one."""
        judged = {folder.variable for folder in self._folders}
        for reader in self._readers:
            rule = self._registry.layouts[reader.library].reader
            assert rule is not None
            for variable in rule.variables.keys() - judged:
                if not all(map(os.path.exists, named_places(variable, [reader]))):
                    message = f"{variable} names {os.environ[variable]}, which does not exist"
                    report.warn("missing-database", f"{reader.name}: {message}", harmless=True)

    def warn_of_unread_files(self, report: Report) -> None:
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
                    message = f"{self._subject.name}: {fact}; such files belong in {place}"
                    report.warn("unread-files", message)


def _report_variable(folder: TensileFolder, gap: str, report: Report) -> None:
    if not any(map(os.path.isdir, folder.paths)):
        gap = f"{folder.title} is not a folder, so {folder.library} finds no kernels"
    report.add("database-path", folder.variable, f"{gap}; correct the variable, or unset it")
