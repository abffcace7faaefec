"""Find the HIP runtime that the system's dynamic linker would load for a library."""

import glob
import os
import platform
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from pathlib import Path

from kpack.binary.fatbin import FatBinary
from kpack.binary.hip_runtime import (
    is_hip_runtime,
    lacks_pack_loader,
    library_search_paths,
    linked_runtime,
)
from kpack.errors import os_errors_explained
from kpack.io.data import FileAt
from kpack.scan.inventory import Inventory
from kpack.wheels.installed import Package

CONFIGURATION = Path("/etc/ld.so.conf")
_SYSTEM_ROOTS = ("/usr", "/opt/rocm")
_BELOW_A_ROOT = ("lib", "lib64", f"lib/{platform.machine()}-linux-gnu", "bin")


class RuntimeSearch:
    """Searches for HIP runtimes, in the scanned inventories and on the system."""

    def __init__(self, inventories: Sequence[Inventory[object]]) -> None:
        self._shipped: list[str] = []
        for inventory in inventories:
            self._shipped += _shipped_by(inventory)
        self._in_folder = cache(_runtimes_in)
        self.lacks_pack_loader = cache(_lacks_pack_loader)

    def candidates(self, inventory: Inventory[object], name: str, binary: FatBinary) -> list[str]:
        """Find the runtime that the library `name` loads. Returns two if it could be either."""
        linked = linked_runtime(binary.image)
        own = self._first(own_folders(inventory.location(name), binary), linked)
        if own:
            # An RPATH comes before LD_LIBRARY_PATH, and a RUNPATH after it.
            return [*own, *self._first(listed_folders("LD_LIBRARY_PATH"), linked)]
        # A package that ships a runtime loads it before its other libraries.
        shipped = [
            path for path in (*_shipped_by(inventory), *self._shipped) if _fits(path, linked)
        ]
        source = inventory.source
        prefix = source.prefix if isinstance(source, Package) else inventory.folder
        return shipped[:1] or self.of_system(prefix, linked)

    def of_system(self, prefix: Path | None, linked: str | None = None) -> list[str]:
        """Find the runtime that a library in the environment `prefix` loads, if it ships none."""
        by_variable = self._first(listed_folders("LD_LIBRARY_PATH"), linked)
        return by_variable or self._first(_system_folders(prefix), linked)

    def _first(self, folders: Iterable[str], linked: str | None) -> list[str]:
        for folder in folders:
            for path in self._in_folder(folder):
                if _fits(path, linked):
                    return [path]
        return []


def _shipped_by(inventory: Inventory[object]) -> list[str]:
    return [inventory.location(name) for name in inventory.runtimes]


def _runtimes_in(folder: str) -> list[str]:
    try:
        paths = [os.path.join(folder, name) for name in os.listdir(folder) if is_hip_runtime(name)]
    except (OSError, ValueError):
        return []
    return sorted(filter(os.path.isfile, paths))


def _fits(path: str, linked: str | None) -> bool:
    """Whether the file can be the runtime named `linked`. Any file can, if `linked` is None."""
    if linked is None:
        return True
    name, wanted = os.path.basename(path).lower(), os.path.basename(linked).lower()
    # libamdhip64.so.7.1.0 calls itself libamdhip64.so.7.
    return name == wanted or (wanted[-1].isdigit() and name.startswith(f"{wanted}."))


def own_folders(path: str, binary: FatBinary) -> list[str]:
    """Return the RPATH or RUNPATH folders of the binary at `path`; for a DLL, its own folder."""
    origin = os.path.dirname(path)
    if binary.image.is_windows:
        return [origin]
    folders = library_search_paths(binary.image)
    return [folder.replace("${ORIGIN}", origin).replace("$ORIGIN", origin) for folder in folders]


def _system_folders(prefix: Path | None) -> list[str]:
    def below(*roots: str) -> list[str]:
        return [os.path.join(root, folder) for root in roots for folder in _BELOW_A_ROOT]

    own = below(str(prefix), f"{prefix}/Library") if prefix else []
    others = below(*listed_folders("ROCM_PATH"), *listed_folders("HIP_PATH"), *_SYSTEM_ROOTS)
    return [*own, *_configured_folders(CONFIGURATION, set()), *others]


def listed_folders(variable: str) -> list[str]:
    return [path for path in os.environ.get(variable, "").split(os.pathsep) if path]


def _lacks_pack_loader(path: str) -> bool:
    with os_errors_explained():
        return lacks_pack_loader(FileAt(Path(path)))


def _configured_folders(path: Path, seen: set[str]) -> Iterator[str]:
    """List the folders in an `ld.so.conf` and the files that it includes, in the linker's order."""
    if os.path.realpath(path) in seen or not os.path.isfile(path):
        return
    seen.add(os.path.realpath(path))
    for line in os.fsdecode(path.read_bytes()).splitlines():
        line = line.partition("#")[0].strip()
        if line.split()[:1] == ["include"]:
            for pattern in line.split()[1:]:
                for name in sorted(glob.glob(pattern, root_dir=path.parent)):
                    yield from _configured_folders(path.parent / name, seen)
        elif line.startswith("/"):
            yield line
