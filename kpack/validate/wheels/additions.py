"""Check what a host gains with kpack's loader, and where the loader is."""

import posixpath
from collections.abc import Iterator

from kpack.binary.elf.image import Elf
from kpack.formats.marker import ENTRY_POINT
from kpack.io.streams import sha256
from kpack.loaders.native import additions
from kpack.loaders.native.hook import collector_name
from kpack.loaders.native.library import link_of
from kpack.loaders.native.places import LoaderPlaces
from kpack.validate.report import Report
from kpack.validate.wheels.subject import Subject
from kpack.wheels import entry_points


def added_members(subject: Subject) -> set[str]:
    """Return the members that `check_additions` checks, so that no other pass has to."""
    if not _has_additions(subject):
        return set()
    host = subject.wheels.host
    return {name for name in host.members if additions.is_addition(name, host)}


def check_additions(subject: Subject, report: Report) -> None:
    if _has_additions(subject):
        report.add_each("metadata", subject.name, _file_faults(subject, report))
        report.add_each("host-code", subject.name, _misplaced_loaders(subject))


def _has_additions(subject: Subject) -> bool:
    return bool(subject.host_manifest and not subject.is_copy and subject.links.markers)


def _file_faults(subject: Subject, report: Report) -> Iterator[str]:
    host, original, manifest = subject.host, subject.original, subject.host_manifest
    assert manifest is not None
    own = additions.own_entry_points(host.wheel)
    if original and own != additions.entry_points_of(original.wheel):
        yield f"its {entry_points.FILE_NAME} is not the fat wheel's, with kpack's hook added"
    expected = additions.added_files(host, subject.links, own, host.sha256, manifest.kpack_version)
    is_earlier = any(marker.generation != ENTRY_POINT for marker in subject.links.markers.values())
    for name in sorted({*expected, *added_members(subject)}):
        if name not in host.wheel.members:
            yield f"{name} is missing"
        elif name not in expected:
            yield f"kpack does not write {name}"
        elif host.wheel.members[name].is_link or host.sha256[name] != sha256([expected[name]]):
            if is_earlier and name == collector_name(host.wheel.name.project):
                report.skip("the text of an earlier kpack's PyInstaller hook")
            else:
                yield f"{name} is not as kpack writes it"


def _misplaced_loaders(subject: Subject) -> Iterator[str]:
    if subject.original is None:
        return
    places = LoaderPlaces(subject.original.wheel)
    for name, marker in subject.links.markers.items():
        fat = subject.original.binaries.get(name)
        # Earlier generations added a folder wherever the wheel's own files seemed harmless.
        if marker.generation != ENTRY_POINT or link_of(marker).is_by_path or fat is None:
            continue
        folder = posixpath.dirname(marker.loader_path) or "."
        if isinstance(fat.image, Elf) and places.exposes_other_files(folder, name, fat.image):
            yield f"{name} may find other libraries than before, in the folder of its loader"
