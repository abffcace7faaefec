"""Write and read the link between a library and its moved database. `databases.py` plans it."""

import posixpath
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from typing import NamedTuple

from kpack.binary.annex import note_in, with_annex, without_annex
from kpack.binary.fatbin import read_image
from kpack.binary.image import Image, Link
from kpack.errors import KpackError, located
from kpack.formats.marker import NativeMarker, PackListing
from kpack.formats.reader_note import ReaderNote
from kpack.gpus.databases import Database
from kpack.io.data import Data, are_equal
from kpack.io.scratch import Scratch
from kpack.loaders.interface import MovedDatabase
from kpack.loaders.native.databases import member_image
from kpack.scan.inventory import Inventory
from kpack.wheels.names import escaped, installed_folder, installed_like, installed_path
from kpack.wheels.reader import Wheel

_SIGN = """\
kpack has split {project}. Each GPU's kernel databases are in a device wheel, which installs them
in site-packages/{folder}, under their old paths. The libraries read them there.
"""


class LinkedReader(NamedTuple):
    """A library in a host wheel whose database has moved."""

    image: Image
    note: ReaderNote


def reader_note(
    name: str,
    moved: MovedDatabase,
    marker: NativeMarker,
    inventory: Inventory[Wheel],
    gpus: Collection[str],
) -> ReaderNote:
    """Write the note of the reader `name`, from a `marker` that lists nothing, for `gpus`."""
    first_files: dict[Database, str] = {}
    for file in sorted(inventory.databases.keys() & moved.files):
        first_files.setdefault(inventory.databases[file], installed_path(file) or file)
    listings, dropped = [], set[str]()
    for database, file in first_files.items():
        dropped.update(gpu for gpu in database.gpus if gpu in inventory.gpus and gpu not in gpus)
        if users := tuple(gpu for gpu in database.gpus if gpu in gpus):
            listings.append(PackListing(file, "", (), users))
    marker = replace(
        marker, packs=tuple(listings), dropped_gpus=inventory.registry.ordered(dropped)
    )
    own_file = posixpath.join(installed_folder(name), sign_name(marker.project))
    reader = moved.readers[name]
    return ReaderNote(
        moved.library, own_file, reader.variables, marker, reader.imports, moved.folders
    )


def linked(image: Image, note: ReaderNote) -> Data:
    """Return the library, changed to find its database as `note` says."""
    link = Link(note.marker.loader_path, note.marker.generation)
    return with_annex(image, note.encode(), link, note.imports)


def note_of(image: Image) -> ReaderNote | None:
    """Return the library's note, or None if its database has not moved."""
    content = note_in(image)
    return None if content is None else ReaderNote.read(content)


def unlinked(image: Image) -> Data:
    """Undo `linked`, if that made the file. Raise if it is not as `linked` writes it."""
    note = note_of(image)
    if note is None:
        return image.data
    restored = read_image(without_annex(image.data))
    if restored is None or not are_equal(linked(restored, note), image.data):
        raise KpackError("its link to its database is not as kpack writes it")
    return restored.data


def linked_readers(host: Inventory[Wheel], scratch: Scratch) -> dict[str, LinkedReader]:
    """Find the readers among the files that a split has rewritten."""
    manifest, members = host.manifest, host.wheel.members
    if manifest is None or manifest.role != "host":
        return {}
    readers = {}
    for name in filter(members.__contains__, manifest.sha256):
        if image := member_image(name, host, scratch):
            with located(members[name].place):
                if note := note_of(image):
                    readers[name] = LinkedReader(image, note)
    return readers


def moved_name(member: str, folder: str) -> str:
    """Return the name of the fat wheel's `member` in a database's `folder`."""
    return installed_like(f"{folder}/{installed_path(member)}", member)


def fat_names(members: Iterable[str], notes: Iterable[ReaderNote]) -> dict[str, str]:
    """Map each of `members` that is in the folder of a moved database to its old name."""
    folders = {f"{note.marker.folder_from_site}/" for note in notes}
    names = {}
    for member in members:
        path = installed_path(member) or member
        for folder in folders:
            if path.startswith(folder):
                names[member] = installed_like(path.removeprefix(folder), member)
    return names


def sign_name(project: str) -> str:
    return f"kpack-{escaped(project)}.txt"


def signs(notes: Mapping[str, ReaderNote]) -> dict[str, bytes]:
    """Return the text files that keep a host's folders in being, by member name.

    A package may test for its database's old folder before it sets a variable to that. And a reader
    must find its new folders even without a device wheel, or it would go on to look elsewhere.
    """
    files = {}
    for name, note in notes.items():
        project, folder = note.marker.project, note.marker.folder_from_site
        text = _SIGN.format(project=project, folder=folder).encode()
        old = [posixpath.join(emptied, sign_name(project)) for emptied in note.folders]
        for path in [*old, *(f"{folder}/{path}" for path in (*old, note.own_file))]:
            files[installed_like(path, name)] = text
    return files
