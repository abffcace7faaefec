"""Choose the folder and the file name of a binary's loader.

The binary must find every other library as before. So its run path gains only a folder that holds
nothing but kpack's files. With any other, the dynamic linker could pick up a neighbour there, from
this wheel or another, in place of the intended library.
"""

import hashlib
import posixpath
import re
from base64 import b32encode
from collections import defaultdict

from kpack.binary.elf.image import Elf
from kpack.binary.fatbin import FatBinary
from kpack.binary.image import Image
from kpack.binary.rewrite import keeps_its_end
from kpack.formats.marker import ENTRY_POINT
from kpack.loaders.native.library import BY_PATH, LONGEST_FILE_NAME, OWN_FOLDER
from kpack.wheels.names import escaped, install_scheme, installed_folder, installed_path
from kpack.wheels.reader import Wheel

NO_FOLDER = "no folder can hold kpack's loader without exposing another library to it"
_LOADER_NAME = re.compile(r"libkpack\d+_.*\.so\.1|(\w{4}\.)?so\.kpack\d+")


class LoaderPlaces:
    """The places for the loader in one fat wheel. Each is a path from the binary's folder.

    Each depends on the project, so two projects that share a folder never own one file.
    """

    def __init__(self, wheel: Wheel) -> None:
        self._project = escaped(wheel.name.project)
        # For each folder with files other than kpack's, the schemes that install them.
        self._schemes: defaultdict[str, set[str]] = defaultdict(set)
        for member in wheel.payload:
            folder, name = posixpath.split(installed_path(member.name) or member.name)
            if not _LOADER_NAME.fullmatch(name) and not name.endswith(".kpack"):
                self._schemes[folder].add(install_scheme(member.name))

    def usual(self, name: str, image: Image) -> list[str]:
        """List the places for the member `name`, best first, if its string table may grow."""
        owner = self._owner(name, image)
        if not isinstance(image, Elf):
            return [f"{ENTRY_POINT}-{owner}.dll"]  # Windows looks beside the importing DLL anyway.
        # Freezers would take a name that ends in ".so" for a Python module.
        file_name = f"lib{ENTRY_POINT}_{owner}.so.1"
        if len(file_name) > LONGEST_FILE_NAME:
            file_name = f"lib{ENTRY_POINT}_{_code(owner)}.so.1"
        return [_normal(folder, file_name) for folder in self._folders(name, image)]

    def for_split(self, name: str, binary: FatBinary) -> list[str]:
        """List the places for the member `name`, best first, if the link has to fit into it."""
        image = binary.image
        if not isinstance(image, Elf):
            return self.usual(name, image)
        # These fit in place of the import's name, so that the string table need not move.
        code = _code(self._owner(name, image))
        short = [
            _normal(folder, f"{code}.so.{ENTRY_POINT}") for folder in self._folders(name, image)
        ]
        if self._is_free(code, name):
            short.append(f"{code}/so.{ENTRY_POINT}")
        if keeps_its_end(binary):
            return short
        # Once that table has moved, patchelf 0.14 and then strip break a program with a fixed
        # address.
        usual = self.usual(name, image)
        return [*short, *usual] if image.has_fixed_address else [*usual, *short]

    def by_path(self, name: str, image: Image) -> str:
        """Return the place for an ELF file that cannot find the loader through its run path.

        With `$ORIGIN/`, it fits in place of the import's name. Freezers do not follow such a link.
        """
        return f"{_code(self._owner(name, image))}{BY_PATH}{ENTRY_POINT}"

    def exposes_other_files(self, folder: str, name: str, image: Elf) -> bool:
        """Whether `image`, the member `name`, could find another library if it searched there."""
        return folder not in image.run_path().nearby_folders and not self._is_free(folder, name)

    def _folders(self, name: str, image: Elf) -> list[str]:
        searched = image.run_path().nearby_folders
        folders = ["."] if "." in searched else []
        if not self.exposes_other_files(OWN_FOLDER, name, image):
            folders.append(OWN_FOLDER)
        for folder in searched:
            is_shipped = install_scheme(name) in self._schemes[_below_site(folder, name)]
            if is_shipped and folder == posixpath.normpath(folder):
                folders.append(folder)
        return list(dict.fromkeys(folders))

    def _is_free(self, folder: str, name: str) -> bool:
        return not self._schemes[_below_site(folder, name)]

    def _owner(self, name: str, image: Image) -> str:
        processor = "aarch64" if image.platform == "linux-aarch64" else ""
        return "-".join(filter(None, (self._project, install_scheme(name), processor)))


def _code(owner: str) -> str:
    return b32encode(hashlib.sha256(owner.encode()).digest())[:4].decode().lower()


def _normal(folder: str, file_name: str) -> str:
    return posixpath.normpath(posixpath.join(folder, file_name))


def _below_site(folder: str, member: str) -> str:
    """Return the path, below site-packages, of a folder that is relative to `member`."""
    path = _normal(installed_folder(member), folder)
    return "" if path == "." else path
