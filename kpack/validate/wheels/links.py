"""Check what ties a host to kpack's loader: markers, moved databases and the added files.

This covers the fields that guide the loader's choices, which no kernel lookup tests.
"""

import posixpath
from collections.abc import Iterator

from kpack import limits
from kpack.binary.elf.image import Elf
from kpack.binary.fatbin import FatBinary
from kpack.binary.image import Image
from kpack.binary.second_parser import disagreements
from kpack.errors import KpackError
from kpack.formats.marker import ENTRY_POINT, NativeMarker, pack_paths
from kpack.formats.reader_note import ReaderNote
from kpack.gpus.databases import find_databases, whole_database
from kpack.gpus.target_id import TargetId, parse_target_id
from kpack.io.streams import sha256
from kpack.loaders.lookup import processors_of
from kpack.loaders.native import additions
from kpack.loaders.native.hook import collector_name
from kpack.loaders.native.library import is_released, link_of, loader_member
from kpack.loaders.native.listings import majors_of, users_by_processor
from kpack.loaders.native.places import LoaderPlaces
from kpack.loaders.native.readers import unlinked
from kpack.validate.wheels.files import file_faults
from kpack.validate.wheels.subject import Subject
from kpack.wheels import entry_points
from kpack.wheels.names import installed_folder, installed_like, installed_path, relative_path


def marker_faults(subject: Subject, name: str, original: FatBinary | None) -> Iterator[str]:
    """Compare the marker of the split library `name` with its release."""
    binary = subject.split[name]
    for marker in binary.markers:
        if isinstance(marker, NativeMarker):
            yield from _link_faults(subject, name, binary.image, marker)
            yield from _gpu_faults(subject, name, marker, original)


def _link_faults(subject: Subject, name: str, image: Image, marker: NativeMarker) -> Iterator[str]:
    """Check what a split library's marker and a reader's have in common."""
    host, manifest = subject.wheels.host, subject.manifest
    if (marker.project, marker.version) != (host.name.project, host.name.version):
        yield "its marker names another release"
    is_normal = marker.folder_from_site == posixpath.normpath(marker.folder_from_site).lstrip("/")
    if not is_normal or marker.folder_from_binary != relative_path(marker.folder_from_site, name):
        yield "its marker names two different folders for its packs"
    path = loader_member(name, marker)
    loader = host.members.get(path)
    if loader is None or loader.is_link:
        yield f"its loader, {path}, is missing"
    elif loader.size >= limits.MIB or not is_released(b"".join(loader.chunks()), image, marker):
        yield f"{path} is not a loader that this kpack or an earlier one writes"
    if manifest is None or marker.is_first_generation:
        return
    if marker.index_url != manifest.index_url:
        yield "its marker names another package index"
    served = set(marker.release_gpus.served)
    # A database, whose files have no identity, may be for a GPU that no library has code for.
    with_packs = {gpu for listing in marker.packs if listing.identity for gpu in listing.gpus}
    if served and not with_packs <= served <= set(manifest.gpus):
        yield "its marker is wrong about the GPUs that the release serves"


def _gpu_faults(
    subject: Subject, name: str, marker: NativeMarker, original: FatBinary | None
) -> Iterator[str]:
    registry, gpus = subject.registry, subject.extras.gpus(subject.registry)
    paths = pack_paths(marker, installed_folder(name))
    if not all(path in subject.all_packs for path in paths):
        return  # a missing pack is reported elsewhere
    packs = [subject.all_packs[path] for path in paths]
    offers: dict[str, set[TargetId]] = {}
    for pack in packs:
        for entry, by_target in pack.kernels.items():
            index = entry.rpartition("#")[2]
            offers.setdefault(index, set()).update(map(parse_target_id, by_target))
    users = users_by_processor(offers.values(), gpus, registry)
    for listing, processors in zip(marker.packs, map(processors_of, packs), strict=True):
        needing = set().union(*(users.get(processor, ()) for processor in processors))
        if listing.majors != majors_of(processors) or set(listing.gpus) != needing:
            yield f"its marker names the wrong GPUs for {listing.file_name}"
    if original:
        pairs = zip(original.wrappers, subject.split[name].wrappers, strict=False)
        moved = {old.content for old, new in pairs if new.content == marker}
        bundles = [bundle for bundle in original.bundles.values() if bundle in moved]
        targets = [target for bundle in bundles for target in bundle.code_objects]
        # A later registry may know more GPUs that run the generic code.
        most = set(registry.gpus_running(targets)).difference(gpus)
        least = most.intersection(target.processor for target in targets)
        if not least <= set(marker.dropped_gpus) <= most:
            yield "its marker is wrong about the GPUs that were left out"


def check_readers(subject: Subject) -> None:
    """Check that each moved database is whole, and that each library that reads it finds it."""
    original, report = subject.original, subject.report
    for name, (image, note) in subject.readers.items():
        place = subject.wheels.host.members[name].place
        report.add_each("binary", place, _link_faults(subject, name, image, note.marker))
        for listing in note.marker.packs:
            path = f"{note.marker.folder_from_site}/{listing.file_name}"
            if installed_like(path, name) not in subject.files:
                message = f"it reads {path}, which is in none of the wheels"
                report.add("missing-file", place, message)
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
        subject.add_each("missing-file", _out_of_reach(subject, note))


def _out_of_reach(subject: Subject, note: ReaderNote) -> Iterator[str]:
    """Find the database's files that are in another folder, and its readers that look in one."""
    layout, folder = subject.registry.layouts.get(note.library), note.marker.folder_from_site
    if layout is None or layout.reader is None:
        yield f"kpack does not move the database of {note.library}"
        return
    names = sorted(subject.files.keys() - subject.additions)
    databases = find_databases(names, subject.registry)
    for name in whole_database(note.library, names, databases, subject.registry)[0]:
        if not (installed_path(name) or "").startswith(f"{folder}/"):
            yield f"{name} is not in {folder}, where {layout.reader.name} reads its database"
    for name in filter(layout.reader.is_reader, names):
        own = subject.links.readers.get(name)
        is_linked = own is not None and own.marker.folder_from_site == folder
        if not is_linked and not subject.files[name].member.is_link:
            yield f"{name} does not look in {folder} for its database"


def check_additions(subject: Subject) -> None:
    """Check `subject.additions`, which the other passes leave out, and where each loader is."""
    host, original, markers = subject.host, subject.original, subject.links.markers
    if subject.host_manifest is None or subject.is_copy or not markers:
        return
    own, version = additions.own_entry_points(host.wheel), subject.host_manifest.kpack_version
    if original and own != additions.entry_points_of(original.wheel):
        message = f"its {entry_points.FILE_NAME} is not the fat wheel's, with kpack's hook added"
        subject.add("metadata", message)
    expected = additions.added_files(host, subject.links, own, host.sha256, version)
    faults = file_faults(host.wheel, subject.additions, expected)
    is_earlier = any(marker.generation != ENTRY_POINT for marker in markers.values())
    collector = collector_name(host.wheel.name.project)
    if is_earlier and collector in subject.additions and collector in faults:
        del faults[collector]
        subject.report.skip("the text of an earlier kpack's PyInstaller hook")
    subject.add_each("metadata", faults.values())
    subject.add_each("host-code", _misplaced_loaders(subject))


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
