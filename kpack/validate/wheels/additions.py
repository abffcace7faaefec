"""Check what a host gains with kpack's loader, and where the loader is."""

import posixpath
from collections.abc import Iterator, Mapping

from kpack.formats.marker import NativeMarker
from kpack.io.streams import sha256
from kpack.loaders.native import additions
from kpack.loaders.native.library import link_of
from kpack.loaders.native.places import LoaderPlaces
from kpack.validate.report import Report
from kpack.validate.wheels.subject import Subject
from kpack.wheels import entry_points


def added_members(subject: Subject) -> set[str]:
    """Return the members that `check_additions` checks, so that no other pass has to."""
    if not _markers(subject):
        return set()
    host = subject.wheels.host
    return {name for name in host.members if additions.is_addition(name, host)}


def check_additions(subject: Subject, report: Report) -> None:
    if markers := _markers(subject):
        report.add_each("metadata", subject.name, _file_faults(subject, markers))
        report.add_each("host-code", subject.name, _misplaced_loaders(subject, markers))


def _markers(subject: Subject) -> Mapping[str, NativeMarker]:
    if subject.host_manifest is None or subject.is_copy:
        return {}
    return additions.markers_with_additions(subject.split)


def _file_faults(subject: Subject, markers: Mapping[str, NativeMarker]) -> Iterator[str]:
    host, original, manifest = subject.host, subject.original, subject.host_manifest
    assert manifest is not None
    own = additions.own_entry_points(host.wheel)
    if original and own != additions.entry_points_of(original.wheel):
        yield f"its {entry_points.FILE_NAME} is not the fat wheel's, with kpack's hook added"
    expected = additions.added_files(host, markers, own, host.sha256, manifest.kpack_version)
    for name in sorted({*expected, *added_members(subject)}):
        if name not in host.wheel.members:
            yield f"{name} is missing"
        elif name not in expected:
            yield f"kpack does not write {name}"
        elif host.wheel.members[name].is_link or host.sha256[name] != sha256([expected[name]]):
            yield f"{name} is not as kpack writes it"


def _misplaced_loaders(subject: Subject, markers: Mapping[str, NativeMarker]) -> Iterator[str]:
    if subject.original is None:
        return
    places = LoaderPlaces(subject.original)
    for name, marker in markers.items():
        if link_of(marker).is_by_path:
            continue  # Its run path is as it was.
        folder = posixpath.dirname(marker.loader_path) or "."
        if name in subject.original.binaries and folder not in places.folders_for(name):
            yield f"{name} may find other libraries than before, in the folder of its loader"
