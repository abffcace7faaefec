"""Link one wheel's binaries to kpack's loader: give each its marker, and add the loader's files."""

import posixpath
from collections.abc import Mapping
from dataclasses import replace
from itertools import product

from kpack.binary import redirect, rewrite
from kpack.binary.fatbin import FatBinary, read_image
from kpack.binary.ranges import span
from kpack.errors import KpackError, located
from kpack.formats.marker import NativeMarker, PackListing
from kpack.io.data import Data, Memory
from kpack.io.streams import sha256
from kpack.loaders.interface import MovingBundles, SplitRequest
from kpack.loaders.native.additions import added_files, entry_points_of, is_addition
from kpack.loaders.native.library import (
    PACK_FOLDER,
    link_of,
    loader_for,
    loader_names,
    loader_path_of,
    name_for_link_by_path,
)
from kpack.loaders.native.listings import release_gpus
from kpack.loaders.native.places import LoaderPlaces
from kpack.output.writer import PendingMember, Writer
from kpack.version import __version__
from kpack.wheels import entry_points
from kpack.wheels.names import installed_like, installed_path, relative_path

Listings = tuple[PackListing, ...]


class Linker:
    """Decides how each binary reaches the loader, and then writes the host's changed files."""

    def __init__(self, request: SplitRequest) -> None:
        self._request, self._inventory = request, request.inventory
        self._wheel = request.inventory.wheel
        self._folder = posixpath.join(request.root, PACK_FOLDER)
        self._places = LoaderPlaces(request.inventory)
        self._gpus = request.chosen or self._inventory.gpus
        self._release = release_gpus(self._inventory.targets, self._gpus, self._inventory.registry)
        # For each binary that can be split, its marker, with a stand-in for the list of packs.
        self._markers: dict[str, NativeMarker] = {}
        # The loader binary that will be written to each path.
        self._loaders: dict[str, bytes] = {}

    def obstacle(self, name: str, moving: MovingBundles, most_listings: Listings) -> str | None:
        """Return why the binary cannot be linked with a marker that long, or None if it can."""
        binary = self._inventory.binaries[name]
        try:
            if loader_for(binary.image, "") is None:
                return "kpack's loader is not built for its platform; --loader rocm splits it"
            folders = self._places.folders_for(name)
        except KpackError as error:
            return error.lines[0]
        reason = "no folder can hold kpack's loader without exposing another library to it"
        project = self._wheel.name.project
        places = list(product(loader_names(name, binary, project), folders))
        # Any other binary can stay whole, which works with every tool.
        if name in self._wheel.joined_binaries and not binary.image.is_windows:
            places.append((name_for_link_by_path(name, binary, project), "."))
        for attempt, (file_name, folder) in enumerate(places):
            marker = self._marker(name, moving, posixpath.normpath(f"{folder}/{file_name}"))
            try:
                fitting = _with_room(binary, moving, replace(marker, packs=most_listings))
                problem = "it has no room for the marker"
            except KpackError as error:
                fitting, problem = None, f"{error.lines[0]}; --loader rocm may split it"
            reason = reason if attempt else problem
            loader = loader_for(binary.image, file_name) or b""
            # Binaries for two CPU architectures may share a folder, but need different loaders.
            if fitting and self._loaders.setdefault(loader_path_of(name, marker), loader) == loader:
                self._markers[name] = fitting
                return None
        return reason

    def _marker(self, name: str, moving: MovingBundles, loader_path: str) -> NativeMarker:
        built_for = self._inventory.registry.gpus_running(
            t for one in moving if one for t in one.code_objects
        )
        return NativeMarker(
            project=self._wheel.name.project,
            version=self._wheel.name.version,
            folder_from_binary=relative_path(self._folder, name),
            folder_from_site=self._folder,
            dropped_gpus=tuple(gpu for gpu in built_for if gpu not in self._gpus),
            loader_path=loader_path,
            room=0,
            packs=(),
            index_url=self._request.index_url,
            release_gpus=self._release,
        )

    def start_host_files(
        self,
        binaries: Mapping[str, MovingBundles],
        listings: Mapping[str, Listings],
        writer: Writer,
    ) -> dict[str, PendingMember]:
        """Start compressing the rewritten `binaries`, and the files that the host gains."""
        files, added, markers = {}, {}, {}
        for name, moving in binaries.items():
            binary, member = self._inventory.binaries[name], self._wheel.members[name]
            marker = markers[name] = replace(self._markers[name], packs=listings[name])
            with located(member.place):
                files[name] = writer.start(name, member.stamp, _rewritten(binary, moving, marker))
            path = loader_path_of(name, marker)
            added[self._new_member(path, name)] = self._loaders[path]
        if markers:
            added |= self._additions(markers, added)
        for name, content in added.items():
            replaced = self._wheel.members.get(name)
            stamp = replaced.stamp if replaced else self._wheel.new_stamp
            files[name] = writer.start(name, stamp, Memory(content))
        return files

    def _additions(
        self, markers: Mapping[str, NativeMarker], loaders: Mapping[str, bytes]
    ) -> dict[str, bytes]:
        wheel = self._wheel
        for name, member in wheel.members.items():
            is_extended = name == wheel.dist_info + entry_points.FILE_NAME and not member.is_link
            if is_addition(installed_path(name) or name, wheel) and not is_extended:
                raise self._taken(name)
        hashes = {name: sha256([content]) for name, content in loaders.items()}
        return added_files(self._inventory, markers, entry_points_of(wheel), hashes, __version__)

    def pack_member(self, file_name: str, binary: str) -> str:
        """Return the member name for a pack of `binary`. Raise if it is taken."""
        return self._new_member(posixpath.join(self._folder, file_name), binary)

    def _new_member(self, path: str, binary: str) -> str:
        """Return a member name that installs to `path` as `binary` does. Raise if it is taken."""
        member = installed_like(path, binary)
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
