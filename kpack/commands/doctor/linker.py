"""The folders in which the system's dynamic linker looks for a library."""

import glob
import os
from pathlib import Path

CONFIGURATION = Path("/etc/ld.so.conf")


def configured_folders() -> list[str]:
    """Read the folders in `ld.so.conf` and the files that it includes, in the linker's order."""
    folders: list[str] = []
    _read(CONFIGURATION, folders, set())
    return folders


def _read(path: Path, folders: list[str], seen: set[str]) -> None:
    if os.path.realpath(path) in seen or not os.path.isfile(path):
        return
    seen.add(os.path.realpath(path))
    for line in os.fsdecode(path.read_bytes()).splitlines():
        line = line.partition("#")[0].strip()
        if line.split()[:1] == ["include"]:
            for pattern in line.split()[1:]:
                for name in sorted(glob.glob(pattern, root_dir=path.parent)):
                    _read(path.parent / name, folders, seen)
        elif line.startswith("/"):
            folders.append(line)
