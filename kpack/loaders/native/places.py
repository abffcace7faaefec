"""Choose the folder for a binary's loader, so that it finds every other library as before.

The loader belongs beside the binary. If the run path lacks that folder, adding it also lets the
dynamic linker find the other libraries there, ahead of the system's. Where that could happen, the
loader goes into a folder that is searched already, or into one without other libraries.
"""

import posixpath
import re
from collections import defaultdict
from dataclasses import dataclass, field

from kpack.binary.elf.image import Elf
from kpack.loaders.native.library import PACK_FOLDER, is_loader_name
from kpack.scan.inventory import Inventory
from kpack.wheels.names import installed_folder, installed_like, installed_path
from kpack.wheels.reader import Wheel

_LIBRARY = re.compile(r".*\.so(\..*)?", re.DOTALL)
# Python opens these by their paths.
_TAGGED_MODULE = re.compile(r".*\.(abi3t?|(cpython|pypy|graalpy)[^.]*)\.so", re.DOTALL)
# glibc also looks in such folders, below each one that it searches.
_FOR_A_PROCESSOR = re.compile(
    r"(^|/)(glibc-hwcaps/[^/]+|tls|x86_64|haswell|xeon_phi|avx512_1|aarch64|atomics)$"
)


@dataclass
class _Folder:
    """The names that the dynamic linker could find in a folder.

    Attributes:
        libraries: Those of shared libraries.
        stand_ins: The libraries without GPU code, which may be copies of the system's.
    """

    files: set[str] = field(default_factory=set)
    libraries: set[str] = field(default_factory=set)
    stand_ins: set[str] = field(default_factory=set)


class LoaderPlaces:
    """The folders of one wheel, as places for the loader."""

    def __init__(self, inventory: Inventory[Wheel]) -> None:
        self._inventory = inventory
        self._folders: defaultdict[str, _Folder] = defaultdict(_Folder)
        for member in inventory.wheel.payload:
            folder, name = posixpath.split(installed_path(member.name) or member.name)
            if is_loader_name(name):
                continue
            self._add(folder, name, member.name)
            while below := _FOR_A_PROCESSOR.search(folder):
                folder = folder[: below.start()]
                self._add(folder, name, member.name)

    def _add(self, folder: str, name: str, member: str) -> None:
        found = self._folders[folder]
        found.files.add(name)
        if _LIBRARY.fullmatch(name) and not _TAGGED_MODULE.fullmatch(name):
            found.libraries.add(name)
            if member not in self._inventory.binaries:
                found.stand_ins.add(name)

    def folders_for(self, name: str) -> list[str]:
        """List the folders that can hold the loader of the member `name`, best first.

        They are relative to that member's folder.
        """
        image = self._inventory.binaries[name].image
        if not isinstance(image, Elf):
            return ["."]  # Windows looks beside the importing DLL anyway.
        nearby = image.run_path().nearby_folders
        shipped = [one for one in nearby if self._is_shipped(one, name)]
        choices = dict.fromkeys([".", *shipped, PACK_FOLDER])
        return [one for one in choices if not self.exposes_a_library(one, name, image)]

    def _is_shipped(self, folder: str, name: str) -> bool:
        """Whether the wheel installs libraries in `folder`, by the same scheme as `name`."""
        path = _joined(name, folder)
        files = self._folders[path].libraries if folder == posixpath.normpath(folder) else ()
        members = self._inventory.wheel.members
        return any(installed_like(posixpath.join(path, one), name) in members for one in files)

    def exposes_a_library(self, folder: str, name: str, image: Elf) -> bool:
        """Whether `image`, the member `name`, may find another library if it searches `folder`."""
        path, run_path = _joined(name, folder), image.run_path()
        if any(_joined(name, one) == path for one in run_path.nearby_folders):
            return False
        found = self._folders[path]
        if not found.files.isdisjoint(image.needed_libraries()):
            return True
        if run_path.is_inherited and found.stand_ins:
            return True  # The libraries that it loads may need anything.
        has_others = len(found.libraries) > (posixpath.basename(name) in found.libraries)
        return has_others and (image.imports("dlopen") or image.imports("dlmopen"))


def _joined(member: str, folder: str) -> str:
    """Return the path, below site-packages, of a folder that is relative to `member`."""
    path = posixpath.normpath(posixpath.join(installed_folder(member), folder))
    return "" if path == "." else path
