"""Link one wheel's binaries to kpack's loader: give each its marker, and add the loader's files."""

import posixpath
from collections.abc import Mapping
from dataclasses import replace

from kpack.binary import redirect, rewrite
from kpack.binary.fatbin import FatBinary, read_image
from kpack.binary.ranges import span
from kpack.errors import KpackError, located
from kpack.formats.marker import ENTRY_POINT, NativeMarker, PackListing
from kpack.io.data import Data, Memory
from kpack.loaders.interface import MovingBundles, SplitRequest
from kpack.loaders.native.library import PACK_FOLDER, loader_for, loader_paths
from kpack.loaders.native.listings import release_gpus
from kpack.output.writer import PendingMember, Writer
from kpack.wheels.names import installed_folder, installed_like, relative_path

Listings = tuple[PackListing, ...]


class Linker:
    """Decides how each binary reaches the loader, and then writes the host's changed files."""

    def __init__(self, request: SplitRequest) -> None:
        self._request, self._inventory = request, request.inventory
        self._wheel = request.inventory.wheel
        self._folder = posixpath.join(request.root, PACK_FOLDER)
        self._gpus = request.chosen or self._inventory.gpus
        self._release = release_gpus(self._inventory.targets, self._gpus, self._inventory.registry)
        # For each binary that can be split, its marker without the packs.
        self._markers: dict[str, NativeMarker] = {}
        # The loader binary that will be written to each path.
        self._loaders: dict[str, bytes] = {}

    def obstacle(self, name: str, moving: MovingBundles, most_listings: Listings) -> str | None:
        """Return why the binary cannot be linked with a marker that long, or None if it can."""
        binary = self._inventory.binaries[name]
        try:
            loader = loader_for(binary.image)
        except KpackError as error:
            return error.lines[0]
        if loader is None:
            return "kpack's loader is not built for its platform; --loader rocm splits it"
        reason = "it has no room for the marker"
        for path in loader_paths(name, binary, self._wheel.name.project, self._request.root):
            try:
                room = redirect.room_needed(binary.image, path, ENTRY_POINT)
            except KpackError as error:
                reason = f"{error.lines[0]}; --loader rocm may split it"
                continue
            marker = self._marker(name, moving, path, room)
            longest = replace(marker, packs=most_listings)
            if not rewrite.fits(binary, rewrite.with_marker(binary, moving, longest)):
                continue
            # Binaries for two CPU architectures may share a folder, but need different loaders.
            if self._loaders.setdefault(loader_path_of(name, marker), loader) == loader:
                self._markers[name] = marker
                return None
        return reason

    def _marker(
        self, name: str, moving: MovingBundles, loader_path: str, room: int
    ) -> NativeMarker:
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
            room=room,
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
        files = {}
        for name, moving in binaries.items():
            binary, member = self._inventory.binaries[name], self._wheel.members[name]
            marker = replace(self._markers[name], packs=listings[name])
            with located(member.place):
                files[name] = writer.start(name, member.stamp, _rewritten(binary, moving, marker))
            path = loader_path_of(name, marker)
            loader = self._new_member(path, name)
            if loader not in files:
                content = Memory(self._loaders[path])
                files[loader] = writer.start(loader, self._wheel.new_stamp, content)
        return files

    def pack_member(self, file_name: str, binary: str) -> str:
        """Return the member name for a pack of `binary`. Raise if it is taken."""
        return self._new_member(posixpath.join(self._folder, file_name), binary)

    def _new_member(self, path: str, binary: str) -> str:
        """Return a member name that installs to `path` as `binary` does. Raise if it is taken."""
        member = installed_like(path, binary)
        if member in self._wheel.members:
            wheel = self._inventory.name
            raise KpackError(f"{wheel} already has a file {member}, where one of kpack's would go")
        return member


def loader_path_of(binary: str, marker: NativeMarker) -> str:
    """Return the path, below site-packages, of the loader that the member `binary` uses."""
    return posixpath.normpath(posixpath.join(installed_folder(binary), marker.loader_path))


def _rewritten(binary: FatBinary, moving: MovingBundles, marker: NativeMarker) -> Data:
    payloads = rewrite.with_marker(binary, moving, marker)
    image = read_image(rewrite.shrunk(binary, payloads))
    assert image is not None
    room = span(rewrite.address_of(marker, binary, payloads) + len(marker.text()), marker.room)
    return redirect.redirected(image, room, marker.loader_path, marker.generation)
