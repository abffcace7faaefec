"""Find the code that a GPU gets from installed libraries, reading their packs from disk."""

import os
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path

from kpack.binary.elf.image import Elf
from kpack.binary.fatbin import FatBinary
from kpack.errors import KpackError, os_errors_explained
from kpack.formats.bundle_pack import BundlePack, has_its_identity
from kpack.formats.code_objects import Code
from kpack.formats.marker import NativeMarker, pack_paths
from kpack.gpus.target_id import TargetId, modes
from kpack.io.data import Data, FileAt
from kpack.loaders import read_pack
from kpack.loaders.interface import Pack
from kpack.loaders.lookup import FoundCode, RuntimeModel, search_folder, was_built_for
from kpack.scan.inventory import Inventory


class DiskLookup:
    """Looks up code objects for the libraries of one package or folder.

    Args:
        sys_path: Gives the folders on `sys.path`, for a library's name.

    Attributes:
        libraries: The names of the libraries that have wrappers.
        packs: Each pack that has been opened, by path.
        errors: The error for each file that the loader tried but that is not a valid pack, by path.
    """

    def __init__(
        self, inventory: Inventory[object], sys_path: Callable[[str], Sequence[Path]]
    ) -> None:
        self._inventory, self._registry = inventory, inventory.registry
        self._binaries = inventory.libraries
        self.libraries = [name for name, binary in self._binaries.items() if binary.wrappers]
        self.packs: dict[str, Pack] = {}
        self.errors: dict[str, KpackError] = {}
        self._sys_path = cache(sys_path)
        self._runtime = cache(self._model)
        self._pack_places = cache(self._list_pack_places)

    def _model(self, name: str, variables: bool) -> RuntimeModel:
        def open_pack(path: str) -> Pack | None:
            return self.open_pack(self.locate_pack(name, path))

        return RuntimeModel(self._registry, open_pack, os.environ if variables else {})

    def devices(self, gpu: str) -> list[TargetId]:
        """Return `gpu` in each of its feature modes."""
        return modes(gpu, self._registry.nodes[gpu].features)

    def codes(
        self, name: str, device: TargetId, variables: bool = True, links: bool = True
    ) -> list[Code | None]:
        """Return the code that `device` gets from each wrapper of the library `name`.

        To find the cause of a fault, the loader can be made to ignore its environment `variables`,
        or not to resolve `links` to the library.
        """
        folder = self.real_folder(name) if links else self.apparent_folder(name)
        runtime = self._runtime(name, variables)
        return [runtime.load(wrapper, folder, device) for wrapper in self._binaries[name].wrappers]

    def found(self, name: str, device: TargetId) -> list[FoundCode]:
        """Return the code objects that `device` gets from the library `name`, with targets."""
        folder, wrappers = self.real_folder(name), self._binaries[name].wrappers
        runtime = self._runtime(name, True)
        return [code for wrapper in wrappers if (code := runtime.find(wrapper, folder, device))]

    def was_built_for(self, name: str, gpu: str) -> bool:
        """Whether the library `name` is split, and may have had code for `gpu` before that."""
        return was_built_for(self._binaries[name], gpu)

    def serves(self, name: str, gpu: str) -> bool:
        """Whether `gpu` gets any code from the library `name`, in any mode."""
        return any(any(self.codes(name, device)) for device in self.devices(gpu))

    def paths_tried(self, name: str, folder: str, gpu: str) -> list[str]:
        """List the packs that the library `name` would try to open from `folder`, best first."""
        paths = []
        for marker in self._binaries[name].markers:
            for device in self.devices(gpu):
                paths += self._runtime(name, True).paths_tried(marker, folder, device)
        return list(dict.fromkeys(paths))

    def real_folder(self, name: str) -> str:
        """Return the folder where the search for packs starts. AMD's loader resolves symlinks."""
        return search_folder(self._binaries[name], self._inventory.location(name))

    def apparent_folder(self, name: str) -> str:
        return Path(self._inventory.location(name)).parent.as_posix()

    def locate_pack(self, name: str, path: str) -> str:
        """Return the file that the library `name` takes for `path`, one of its `paths_tried`."""
        identity, places = self._pack_places(name).get(path, ("", []))
        existing = list(filter(os.path.isfile, places))
        for place in existing:
            pack = self.open_pack(place)
            if isinstance(pack, BundlePack) and pack.identity == identity:
                return place
        return next(iter(existing), path)

    def _list_pack_places(self, name: str) -> dict[str, tuple[str, list[str]]]:
        """Give each pack of kpack's loader its identity, and its places as in loader/places.c."""
        binary, opened, places = self._binaries[name], self._inventory.location(name), {}
        for marker in binary.markers:
            if not isinstance(marker, NativeMarker):
                continue
            files = [opened, os.path.realpath(opened)]
            if marker.is_first_generation:
                files = [files[1] if _is_program(binary) else opened]
            folders = [Path(file).parent / marker.folder_from_binary for file in files]
            folders += [folder / marker.folder_from_site for folder in self._sys_path(name)]
            paths = pack_paths(marker, self.apparent_folder(name))
            for path, pack in zip(paths, marker.packs, strict=True):
                tried = [_shortened(folder / pack.file_name) for folder in folders]
                places[path] = pack.identity, list(dict.fromkeys(tried))
        return places

    def open_pack(self, path: str) -> Pack | None:
        if path not in self.packs and path not in self.errors and os.path.isfile(path):
            try:
                with os_errors_explained():
                    content = FileAt(Path(path))
                    with content.held():
                        self.packs[path] = _intact_pack(content, path)
            except KpackError as error:
                self.errors[path] = error
        return self.packs.get(path)


def _intact_pack(content: Data, path: str) -> Pack:
    pack = read_pack(content, path)
    if isinstance(pack, BundlePack) and not has_its_identity(content, pack):
        raise KpackError(f"{path}: damaged pack: its content does not have the hash in its header")
    return pack


def _is_program(binary: FatBinary) -> bool:
    return isinstance(binary.image, Elf) and binary.image.headers.is_program


def _shortened(path: Path) -> str:
    """Take `..` out of `path`, unless it leads out of a symlink, where that changes its meaning."""
    short, real = os.path.normpath(path), os.path.realpath(path)
    return Path(short if os.path.realpath(short) == real else real).as_posix()
