"""Check that each moved database is whole, and that each library that reads it is shown the way."""

from collections.abc import Iterator

from kpack.binary.second_parser import disagreements
from kpack.errors import KpackError
from kpack.formats.reader_note import ReaderNote
from kpack.gpus.databases import find_databases, whole_database
from kpack.io.streams import sha256
from kpack.loaders.native.faults import link_faults
from kpack.loaders.native.readers import unlinked
from kpack.validate.report import Report
from kpack.validate.wheels.additions import added_members
from kpack.validate.wheels.subject import Subject
from kpack.wheels.names import installed_like, installed_path


def check_readers(subject: Subject, report: Report) -> None:
    host, original = subject.wheels.host, subject.original
    for name, (image, note) in subject.readers.items():
        place = host.members[name].place
        report.add_each("binary", place, link_faults(note.marker, name, image, host))
        report.add_each("missing-file", place, _missing_files(subject, name, note))
        if name in subject.split:
            continue  # `check_binaries` accounts for all of its bytes
        report.add_each("binary", place, [*image.faults(), *disagreements(image)])
        try:
            restored = sha256(unlinked(image).chunks())
        except KpackError as error:
            report.add("host-code" if original else "binary", place, error.lines[0])
            continue
        if original and restored != original.sha256.get(name):
            report.add("host-code", place, "it has changed in more than its link to its database")
    for note in {note.library: note for note in subject.links.readers.values()}.values():
        report.add_each("missing-file", subject.name, _out_of_reach(subject, note))


def _missing_files(subject: Subject, reader: str, note: ReaderNote) -> Iterator[str]:
    for listing in note.marker.packs:
        path = f"{note.marker.folder_from_site}/{listing.file_name}"
        if installed_like(path, reader) not in subject.files:
            yield f"it reads {path}, which is in none of the wheels"


def _out_of_reach(subject: Subject, note: ReaderNote) -> Iterator[str]:
    """Find the database's files that are in another folder, and its readers that look in one."""
    layout, folder = subject.registry.layouts.get(note.library), note.marker.folder_from_site
    if layout is None or layout.reader is None:
        yield f"kpack does not move the database of {note.library}"
        return
    names = sorted(subject.files.keys() - added_members(subject))
    databases = find_databases(names, subject.registry)
    for name in whole_database(note.library, names, databases, subject.registry)[0]:
        if not (installed_path(name) or "").startswith(f"{folder}/"):
            yield f"{name} is not in {folder}, where {layout.reader.name} reads its database"
    for name in filter(layout.reader.is_reader, names):
        own = subject.links.readers.get(name)
        is_linked = own is not None and own.marker.folder_from_site == folder
        if not is_linked and not subject.files[name].member.is_link:
            yield f"{name} does not look in {folder} for its database"
