"""The run path: the folders in which an ELF file asks the dynamic linker to look for libraries."""

import re
from pathlib import PurePosixPath
from typing import NamedTuple

_FROM_ORIGIN = re.compile(r"\$(?:ORIGIN|\{ORIGIN\})(/[^$]*)?")


class RunPath(NamedTuple):
    """A file's run path.

    Attributes:
        text: The folders, with colons between them.
        is_inherited: Whether the file's dependencies search it too. That is so for DT_RPATH, and
            not for DT_RUNPATH. A file with neither counts as having an empty DT_RPATH: it searches
            the DT_RPATH of whatever loaded it, which a DT_RUNPATH would switch off.
    """

    text: str
    is_inherited: bool

    @property
    def nearby_folders(self) -> list[str]:
        """The folders that start at the file's own, relative to it. Its own is `.`."""
        matches = filter(None, map(_FROM_ORIGIN.fullmatch, self.text.split(":")))
        # This keeps each "..", which the system follows only through a folder that exists.
        return [str(PurePosixPath(f".{match[1] or ''}")) for match in matches]

    def reaching(self, folder: str) -> str:
        """Return the text, with the nearby `folder` as its last entry unless it has that one."""
        if folder in self.nearby_folders:
            return self.text
        entry = str(PurePosixPath("$ORIGIN", folder))
        # An empty entry would stand for the working directory.
        return f"{self.text}:{entry}" if self.text else entry
