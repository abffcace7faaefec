"""Find the package managers whose checksums a change makes wrong. Their files are only read."""

import json
import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from kpack.commands.thin.in_place.changes import Change
from kpack.commands.thin.in_place.survey import Survey
from kpack.commands.thin.links import follow
from kpack.diagnostics.notices import Notice, notice
from kpack.wheels.record import read_record

_RPM_FOLDERS = ("var/lib/rpm", "usr/lib/sysimage/rpm")
_RPM_FILES = ("rpmdb.sqlite", "Packages", "Packages.db")

# A package's name, and the paths that it lists.
_Listed = tuple[str, list[str]]


def stale_checksum_notes(survey: Survey, changes: Sequence[Change]) -> list[Notice]:
    """A warning for each package manager that has recorded a file that `changes` alter."""
    changed: set[Path] = set()
    for change in changes:
        changed.update(change.part.paths[name] for name in change.new_files)
        changed.update(path for path in change.removed if path in change.before)
    # A manager's root may be any folder above the files: within the tree, or above it.
    bases = set[Path]()
    for folder in {path.parent for path in changed}:
        bases.update((folder, *folder.parents))
    file_names = {path.name for path in changed}

    def owners(base: Path, packages: Iterator[_Listed]) -> list[str]:
        names = []
        for name, listed in packages:
            for path in listed:
                folder, _, file_name = path.rpartition("/")
                if file_name not in file_names:
                    continue
                if Path(follow(f"{base}/{folder}")[-1], file_name) in changed:
                    names.append(name)
                    break
        return names

    notices = []
    for base in sorted(bases):
        found = {
            "dpkg": owners(base, _dpkg_packages(base)),
            "conda": owners(base, _conda_packages(base)),
        }
        if not base.is_relative_to(survey.root):
            found["pip"] = owners(base, _python_packages(base))
        for manager, names in found.items():
            if names:
                message = (
                    f"{manager}'s checksums no longer match for {', '.join(names)};"
                    " to reinstall or upgrade brings the full files back"
                )
                notices.append(notice("stale-checksums", message))
        if _has_rpm_database(base):
            message = "rpm's checksums no longer match for any changed file that rpm installed"
            notices.append(notice("stale-checksums", message))
    return notices


def _files(folder: Path, pattern: str) -> Iterator[tuple[Path, bytes]]:
    """The files that match `pattern` and can be read, each with its content."""
    with suppress(OSError):
        for path in sorted(folder.glob(pattern)):
            with suppress(OSError):
                if path.is_file():
                    yield path, path.read_bytes()


def _dpkg_packages(base: Path) -> Iterator[_Listed]:
    for path, content in _files(base / "var/lib/dpkg/info", "*.md5sums"):
        yield path.stem, [line.partition("  ")[2] for line in os.fsdecode(content).split("\n")]


def _conda_packages(base: Path) -> Iterator[_Listed]:
    for path, content in _files(base / "conda-meta", "*.json"):
        with suppress(ValueError, RecursionError):
            match json.loads(content):
                case {"files": list(files)}:
                    yield path.stem, [str(file).replace("\\", "/") for file in files]


def _python_packages(base: Path) -> Iterator[_Listed]:
    """For a tree that is only a part of a package, whose `RECORD` is out of reach."""
    for path, content in _files(base, "*.dist-info/RECORD"):
        yield path.parent.stem, [row.path for row in read_record(content)]


def _has_rpm_database(base: Path) -> bool:
    return any(
        os.path.isfile(base / folder / name) for folder in _RPM_FOLDERS for name in _RPM_FILES
    )
