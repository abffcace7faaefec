"""Find the code that a GPU gets from installed libraries, reading their packs from disk."""

import os
from pathlib import Path

from kpack.errors import KpackError, os_errors_explained
from kpack.formats.code_objects import Code
from kpack.gpus.target_id import TargetId, modes
from kpack.io.data import Data, FileAt
from kpack.loaders import loader_of, loader_of_pack
from kpack.loaders.interface import FoundCode, LoaderSettings, Pack
from kpack.loaders.lookup import RuntimeModel, search_folder
from kpack.scan.inventory import Inventory


class DiskLookup:
    """Looks up code objects for the libraries of one package or folder.

    Attributes:
        settings: The loader's environment variables, as they are set now.
        libraries: The names of the libraries that have wrappers.
        packs: Each pack that has been opened, by path.
        errors: The error for each file that the loader tried but that is not a valid pack, by path.
    """

    def __init__(self, inventory: Inventory[object]) -> None:
        self._inventory, self._registry = inventory, inventory.registry
        self._binaries = inventory.libraries
        self.settings = LoaderSettings.from_environment()
        self.libraries = [name for name, binary in self._binaries.items() if binary.wrappers]
        self.packs: dict[str, Pack] = {}
        self.errors: dict[str, KpackError] = {}
        self._runtime = RuntimeModel(self._registry, self.open_pack, self.settings)
        self._plain_runtime = RuntimeModel(self._registry, self.open_pack)

    def devices(self, gpu: str) -> list[TargetId]:
        """Return `gpu` in each of its feature modes."""
        return modes(gpu, self._registry.nodes[gpu].features)

    def codes(self, name: str, device: TargetId) -> list[Code | None]:
        """Return the code that `device` gets from each wrapper of the library `name`."""
        return self._load(self._runtime, name, self.real_folder(name), device)

    def codes_without_variables(self, name: str, device: TargetId) -> list[Code | None]:
        """Return what `codes` would if none of the loader's environment variables were set."""
        return self._load(self._plain_runtime, name, self.real_folder(name), device)

    def codes_without_links(self, name: str, device: TargetId) -> list[Code | None]:
        """Return what `codes` would if the loader did not resolve symlinks to the library."""
        return self._load(self._runtime, name, self.apparent_folder(name), device)

    def found(self, name: str, device: TargetId) -> list[FoundCode]:
        """Return the code objects that `device` gets from the library `name`, with targets."""
        folder, wrappers = self.real_folder(name), self._binaries[name].wrappers
        return [one for wrapper in wrappers if (one := self._runtime.find(wrapper, folder, device))]

    def was_built_for(self, name: str, gpu: str) -> bool:
        """Whether the library `name` is split, and may have had code for `gpu` before that."""
        markers = self._binaries[name].markers
        return any(loader_of(marker).was_built_for(marker, gpu) for marker in markers)

    def serves(self, name: str, gpu: str) -> bool:
        """Whether `gpu` gets any code from the library `name`, in any mode."""
        return any(any(self.codes(name, device)) for device in self.devices(gpu))

    def paths_tried(self, name: str, folder: str, gpu: str) -> list[str]:
        """List the packs that the library `name` would try to open from `folder`, best first."""
        paths = []
        for marker in self._binaries[name].markers:
            for device in self.devices(gpu):
                paths += self._runtime.paths_tried(marker, folder, device)
        return list(dict.fromkeys(paths))

    def real_folder(self, name: str) -> str:
        """Return the folder where the search for packs starts. AMD's loader resolves symlinks."""
        return search_folder(self._binaries[name], self._inventory.location(name))

    def apparent_folder(self, name: str) -> str:
        return Path(self._inventory.location(name)).parent.as_posix()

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

    def _load(
        self, runtime: RuntimeModel, name: str, folder: str, device: TargetId
    ) -> list[Code | None]:
        return [runtime.load(wrapper, folder, device) for wrapper in self._binaries[name].wrappers]


def _intact_pack(content: Data, path: str) -> Pack:
    loader = loader_of_pack(content)
    pack = loader.read_pack(content, path)
    if not loader.is_intact(content, pack):
        raise KpackError(f"{path}: damaged pack: its content does not have the hash in its header")
    return pack
