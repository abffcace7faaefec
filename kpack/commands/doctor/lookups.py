"""Ask the model of the runtime what a subject's libraries give a GPU, with packs read from disk."""

import os
from pathlib import Path

from kpack.commands.doctor.subjects import Subject
from kpack.errors import KpackError, os_errors_explained
from kpack.formats.pack import Pack, read_pack
from kpack.gpus.target_id import TargetId, modes
from kpack.io.data import FileAt
from kpack.runtime import Code, LoaderSettings, Runtime


class Lookups:
    """The runtime's answers for one subject.

    Attributes:
        settings: The loader's environment variables, as they are set now.
        libraries: The names of the libraries that have wrappers.
        packs: Each pack that has been opened, by path.
        errors: Why a file at one of the loader's paths is no pack, by path.
    """

    def __init__(self, subject: Subject) -> None:
        self._subject, self._registry = subject, subject.inventory.registry
        self._binaries = subject.inventory.libraries
        self.settings = LoaderSettings.from_environment()
        self.libraries = [name for name, binary in self._binaries.items() if binary.wrappers]
        self.packs: dict[str, Pack] = {}
        self.errors: dict[str, KpackError] = {}
        self._runtime = Runtime(self._registry, self.open_pack, self.settings)
        self._plain_runtime = Runtime(self._registry, self.open_pack)

    def devices(self, gpu: str) -> list[TargetId]:
        """`gpu` in each of its feature modes."""
        return modes(gpu, self._registry.nodes[gpu].features)

    def codes(self, name: str, device: TargetId) -> list[Code | None]:
        """What `device` gets from each wrapper of the library `name`."""
        return self._load(self._runtime, name, self.real_folder(name), device)

    def codes_without_variables(self, name: str, device: TargetId) -> list[Code | None]:
        """What it would get if no variable steered the loader."""
        return self._load(self._plain_runtime, name, self.real_folder(name), device)

    def codes_without_links(self, name: str, device: TargetId) -> list[Code | None]:
        """What it would get if the library were a file where it seems to be."""
        return self._load(self._runtime, name, self.apparent_folder(name), device)

    def serves(self, name: str, gpu: str) -> bool:
        """Whether `gpu` gets any code from the library `name`, in any mode."""
        return any(any(self.codes(name, device)) for device in self.devices(gpu))

    def paths_tried(self, name: str, folder: str, gpu: str) -> list[str]:
        """The packs that the library `name` would try to open from `folder`, best first."""
        paths = []
        for marker in self._binaries[name].markers:
            for device in self.devices(gpu):
                paths += self._runtime.paths_tried(marker, folder, device)
        return list(dict.fromkeys(paths))

    def real_folder(self, name: str) -> str:
        """Where the loader starts: at the file that the system mapped, with links resolved."""
        return Path(os.path.realpath(self._subject.path(name))).parent.as_posix()

    def apparent_folder(self, name: str) -> str:
        return Path(self._subject.path(name)).parent.as_posix()

    def open_pack(self, path: str) -> Pack | None:
        if path not in self.packs and path not in self.errors and os.path.isfile(path):
            try:
                with os_errors_explained():
                    content = FileAt(Path(path))
                    with content.held():
                        self.packs[path] = read_pack(content, path)
            except KpackError as error:
                self.errors[path] = error
        return self.packs.get(path)

    def _load(
        self, runtime: Runtime, name: str, folder: str, device: TargetId
    ) -> list[Code | None]:
        return [runtime.load(wrapper, folder, device) for wrapper in self._binaries[name].wrappers]
