"""Link one wheel's binaries to kpack's loader: give each its marker, and add the loader's files."""

import posixpath
from collections.abc import Mapping
from dataclasses import replace

from kpack.binary import redirect, rewrite
from kpack.binary.fatbin import FatBinary, read_image
from kpack.binary.ranges import span
from kpack.errors import KpackError, located
from kpack.formats.marker import NativeMarker, PackListing
from kpack.io.data import Data, Memory
from kpack.io.streams import sha256
from kpack.loaders.interface import MovedDatabase, MovingBundles, SplitRequest
from kpack.loaders.native.additions import HostLinks, added_files, entry_points_of, is_addition
from kpack.loaders.native.library import OWN_FOLDER, link_of, loader_for, loader_member
from kpack.loaders.native.listings import release_gpus
from kpack.loaders.native.places import NO_FOLDER, LoaderPlaces
from kpack.loaders.native.readers import linked, moved_name, reader_note
from kpack.output.writer import PendingMember
from kpack.version import __version__
from kpack.wheels import entry_points
from kpack.wheels.names import escaped, installed_like, installed_path, relative_path

_NO_ROOM = "it has no room for the marker"
Listings = tuple[PackListing, ...]


class Linker:
    """Decides how each binary reaches the loader, and then writes the host's changed files."""

    def __init__(self, request: SplitRequest) -> None:
        self._request, self._inventory = request, request.inventory
        self._wheel = request.inventory.wheel
        # Outside the package, so that what device wheels leave behind cannot be imported.
        self._folder = f"{escaped(self._wheel.name.project)}.kpack"
        if request.root is not None:
            self._folder = posixpath.join(request.root, OWN_FOLDER)
        # The new name of each member of a moved database, once `start_host_files` has run.
        self.new_names: dict[str, str] = {}
        self._places = LoaderPlaces(self._wheel)
        self._gpus = request.chosen or self._inventory.gpus
        self._release = release_gpus(self._inventory.targets, self._gpus, self._inventory.registry)
        # For each binary that can be split, its marker, with a stand-in for the list of packs.
        self._markers: dict[str, NativeMarker] = {}
        # The loader binary that will be written under each member name.
        self._loaders: dict[str, bytes] = {}

    def obstacle(self, name: str, moving: MovingBundles, most_listings: Listings) -> str | None:
        """Return why the binary cannot be linked with a marker that long, or None if it can."""
        binary = self._inventory.binaries[name]
        try:
            if loader_for(binary.image, "") is None:
                return "kpack's loader is not built for its platform; --loader rocm splits it"
            places = self._places.for_split(name, binary)
        except KpackError as error:
            return error.lines[0]
        # Any other binary can stay whole, which works with every tool.
        if name in self._wheel.joined_binaries and not binary.image.is_windows:
            places.append(self._places.by_path(name, binary.image))
        problems = []
        for place in places:
            marker = self._split_marker(name, moving, place)
            try:
                fitting = _with_room(binary, moving, replace(marker, packs=most_listings))
                problem = _NO_ROOM
            except KpackError as error:
                fitting, problem = None, f"{error.lines[0]}; --loader rocm may split it"
            problems.append(problem)
            loader = loader_for(binary.image, posixpath.basename(place)) or b""
            # Binaries for two CPU architectures may share a folder, but need different loaders.
            if fitting and self._loaders.setdefault(loader_member(name, marker), loader) == loader:
                self._markers[name] = fitting
                return None
        # A place that only lacks room for the marker has come furthest.
        return _NO_ROOM if _NO_ROOM in problems else next(iter(problems), NO_FOLDER)

    def _split_marker(self, name: str, moving: MovingBundles, loader_path: str) -> NativeMarker:
        entries = {
            (t, entry.id) for bundle in moving if bundle for t, entry in bundle.code_objects.items()
        }
        built_for = self._inventory.registry.gpus_running(target for target, _ in entries)
        kept = self._request.kept_processors()
        return replace(
            self._marker(name, self._folder, loader_path),
            dropped_gpus=tuple(gpu for gpu in built_for if gpu not in self._gpus),
            entry_ids=tuple(sorted({id for target, id in entries if target.processor in kept})),
        )

    def _marker(self, name: str, folder: str, loader_path: str) -> NativeMarker:
        return NativeMarker(
            project=self._wheel.name.project,
            version=self._wheel.name.version,
            folder_from_binary=relative_path(folder, name),
            folder_from_site=folder,
            dropped_gpus=(),
            loader_path=loader_path,
            room=0,
            packs=(),
            index_url=self._request.index_url,
            release_gpus=self._release,
        )

    def start_host_files(
        self, binaries: Mapping[str, MovingBundles], listings: Mapping[str, Listings]
    ) -> dict[str, PendingMember]:
        """Start compressing the rewritten binaries, and the files that the host gains."""
        contents, markers, notes = {}, {}, {}
        for name, moving in binaries.items():
            markers[name] = replace(self._markers[name], packs=listings[name])
            with located(self._wheel.members[name].place):
                contents[name] = _rewritten(self._inventory.binaries[name], moving, markers[name])
        for moved in self._request.databases:
            folder = self._move(moved)
            for name, reader in moved.readers.items():
                image = read_image(contents[name]) if name in contents else reader.image
                assert image is not None
                place = markers[name].loader_path if name in markers else reader.loader_path
                marker = self._marker(name, folder, place)
                notes[name] = reader_note(name, moved, marker, self._inventory, self._gpus)
                with located(self._wheel.members[name].place):
                    contents[name] = linked(image, notes[name])
                loader = loader_for(image, posixpath.basename(place)) or b""
                self._loaders.setdefault(loader_member(name, marker), loader)
        if contents:
            added = self._additions(HostLinks(markers, notes))
            contents |= {name: Memory(content) for name, content in added.items()}
        files = {}
        for name, content in contents.items():
            replaced = self._wheel.members.get(name)
            stamp = replaced.stamp if replaced else self._wheel.new_stamp
            files[name] = self._request.writer.start(name, stamp, content)
        return files

    def _move(self, moved: MovedDatabase) -> str:
        """Give the database's files their new names, and return their folder."""
        hashes = self._inventory.sha256
        content = sha256(name.encode() + b"\0" + hashes[name] for name in sorted(moved.files))
        folder = f"{self._folder}/{self._request.release_tag([content.hex()])}"
        for name in moved.files:
            self.new_names[name] = self._unless_taken(moved_name(name, folder))
        return folder

    def _additions(self, links: HostLinks) -> dict[str, bytes]:
        wheel = self._wheel
        for name, member in wheel.members.items():
            is_extended = name == wheel.dist_info + entry_points.FILE_NAME and not member.is_link
            if is_addition(installed_path(name) or name, wheel) and not is_extended:
                raise self._taken(name)
        loaders = {self._unless_taken(name): self._loaders[name] for name in links.loaders}
        hashes = {name: sha256([content]) for name, content in loaders.items()}
        own_entry_points = entry_points_of(wheel)
        return loaders | added_files(self._inventory, links, own_entry_points, hashes, __version__)

    def pack_member(self, file_name: str, binary: str) -> str:
        """Return the member name for a pack of `binary`. Raise if it is taken."""
        return self._unless_taken(installed_like(f"{self._folder}/{file_name}", binary))

    def _unless_taken(self, member: str) -> str:
        if member in self._wheel.members:
            raise self._taken(member)
        return member

    def _taken(self, member: str) -> KpackError:
        wheel = self._inventory.name
        return KpackError(f"{wheel} already has a file {member}, where one of kpack's would go")


def _with_room(
    binary: FatBinary, moving: MovingBundles, marker: NativeMarker
) -> NativeMarker | None:
    """Return `marker` with the best room that fits into `binary`, or None if none does."""
    for room in redirect.room_sizes(binary.image, link_of(marker)):
        sized = replace(marker, room=room)
        if rewrite.fits(binary, rewrite.with_marker(binary, moving, sized)):
            return sized
    return None


def _rewritten(binary: FatBinary, moving: MovingBundles, marker: NativeMarker) -> Data:
    payloads = rewrite.with_marker(binary, moving, marker)
    image = read_image(rewrite.shrunk(binary, payloads))
    assert image is not None
    room = span(rewrite.address_of(marker, binary, payloads) + len(marker.text()), marker.room)
    return redirect.redirected(image, room, link_of(marker))
