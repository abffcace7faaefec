"""Find the HIP runtime that each split library would load, and check that it reads packs."""

import mmap
import os
import platform
from collections.abc import Iterable, Sequence
from functools import cache
from pathlib import Path

from kpack.binary.fatbin import FatBinary
from kpack.binary.hip_runtime import (
    is_hip_runtime,
    lacks_pack_loader,
    library_search_paths,
    linked_runtime,
)
from kpack.commands.doctor.linker import configured_folders
from kpack.commands.doctor.report import Report
from kpack.commands.doctor.subjects import Subject
from kpack.errors import KpackError, os_errors_explained
from kpack.io.data import FileAt
from kpack.loaders import loader_of_binary, needing_runtime_support
from kpack.loaders.interface import LoaderSettings
from kpack.loaders.rocm import FIRST_WITH_PACKS

_SYSTEM_ROOTS = ("/usr", "/opt/rocm")
# In the runtimes that give each GPU its own code from AMD's packs, as that of ROCm 10.1 does.
_SIGN_OF_MIXED_GPUS = b"device type specific kpack"
_BELOW_A_ROOT = ("lib", "lib64", f"lib/{platform.machine()}-linux-gnu", "bin")


class RuntimeSearch:
    """The places where a HIP runtime may be, given everything that is examined."""

    def __init__(self, subjects: Sequence[Subject]) -> None:
        self._shipped: list[str] = []
        for subject in subjects:
            self._shipped += _shipped_by(subject)
        self._in_folder = cache(_runtimes_in)
        self.lacks_pack_loader = cache(_lacks_pack_loader)

    def candidates(self, subject: Subject, name: str, binary: FatBinary) -> list[str]:
        """The runtime that the library `name` loads. Two, if only the system can tell which."""
        linked = linked_runtime(binary.image)
        own = self._first(_own_folders(subject.path(name), binary), linked)
        by_variable = self._first(_listed("LD_LIBRARY_PATH"), linked)
        if own:
            # An RPATH comes before the variable, and a RUNPATH after it.
            return [*own, *by_variable]
        # A package that ships a runtime loads it before its other libraries.
        shipped = [path for path in (*_shipped_by(subject), *self._shipped) if _fits(path, linked)]
        return shipped[:1] or by_variable or self._first(_system_folders(subject), linked)

    def serves_mixed_gpus(self, subject: Subject) -> bool:
        """Whether the runtime of each split library is known to cope with different GPUs."""
        split = subject.inventory.split_libraries
        found = [self.candidates(subject, name, binary) for name, binary in split.items()]
        paths = {path for candidates in found for path in candidates}
        return all(found) and all(map(_serves_mixed_gpus, paths))

    def _first(self, folders: Iterable[str], linked: str | None) -> list[str]:
        for folder in folders:
            for path in self._in_folder(folder):
                if _fits(path, linked):
                    return [path]
        return []


def _shipped_by(subject: Subject) -> list[str]:
    return [subject.path(name) for name in subject.inventory.runtimes]


def _runtimes_in(folder: str) -> list[str]:
    try:
        paths = [os.path.join(folder, name) for name in os.listdir(folder) if is_hip_runtime(name)]
    except (OSError, ValueError):
        return []
    return sorted(filter(os.path.isfile, paths))


def _fits(path: str, linked: str | None) -> bool:
    """Whether the file can be the runtime `linked`. Any can, if the binary names none."""
    if linked is None:
        return True
    name, wanted = os.path.basename(path).lower(), os.path.basename(linked).lower()
    # libamdhip64.so.7.1.0 calls itself libamdhip64.so.7.
    return name == wanted or (wanted[-1].isdigit() and name.startswith(f"{wanted}."))


def _own_folders(path: str, binary: FatBinary) -> list[str]:
    """The folders that the binary at `path` asks for. Windows looks beside a DLL."""
    origin = os.path.dirname(path)
    if binary.image.data.head(2) == b"MZ":
        return [origin]
    folders = library_search_paths(binary.image)
    return [folder.replace("${ORIGIN}", origin).replace("$ORIGIN", origin) for folder in folders]


def _system_folders(subject: Subject) -> list[str]:
    prefix = subject.package.prefix if subject.package else subject.folder

    def below(*roots: str) -> list[str]:
        return [os.path.join(root, folder) for root in roots for folder in _BELOW_A_ROOT]

    own = below(str(prefix), str(prefix / "Library"))
    others = below(*_listed("ROCM_PATH"), *_listed("HIP_PATH"), *_SYSTEM_ROOTS)
    return [*own, *configured_folders(), *others]


def _listed(variable: str) -> list[str]:
    return [path for path in os.environ.get(variable, "").split(os.pathsep) if path]


def _serves_mixed_gpus(path: str) -> bool:
    try:
        with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as text:
            return text.find(_SIGN_OF_MIXED_GPUS) >= 0
    except (OSError, ValueError):
        return False


def _lacks_pack_loader(path: str) -> bool:
    with os_errors_explained():
        return lacks_pack_loader(FileAt(Path(path)))


def check_hip_runtime(subject: Subject, search: RuntimeSearch, report: Report) -> None:
    """Report each runtime that a split library would load, and that cannot read packs."""
    for name, binary in needing_runtime_support(subject.inventory.split_libraries).items():
        if too_old := loader_of_binary(binary).runtime_warnings({name: binary}, {}, False):
            report.fault("runtime", subject.name, too_old[0].message)
        else:
            try:
                _judge(subject, search.candidates(subject, name, binary), search, report)
            except KpackError as error:
                report.fault("unreadable", subject.name, f"its HIP runtime: {error.lines[0]}")


def _judge(subject: Subject, paths: Sequence[str], search: RuntimeSearch, report: Report) -> None:
    too_old = [path for path in paths if search.lacks_pack_loader(path)]
    mend = f"install {FIRST_WITH_PACKS} or later, or rebuild a fat wheel with `kpack merge`"
    if not paths:
        message = f"found no HIP runtime to check; packs need {FIRST_WITH_PACKS} or later"
        report.warn("no-runtime", message)
        report.skip("the HIP runtime")
    elif len(too_old) == len(paths):
        message = f"this HIP runtime cannot read the packs of {subject.name}; {mend}"
        report.fault("runtime", os.path.normpath(too_old[0]), message)
    elif too_old:
        message = f"{subject.name}: it may load {too_old[0]}, which cannot read packs; {mend}"
        report.warn("old-runtime", message)
        report.skip(f"whether {subject.name} loads the HIP runtime in LD_LIBRARY_PATH or its own")


def check_loader_variables(subject: Subject, report: Report) -> None:
    if not needing_runtime_support(subject.inventory.split_libraries):
        return
    settings = LoaderSettings.from_environment()
    if settings.disabled:
        message = "it turns the pack loader off; run: unset ROCM_KPACK_DISABLE"
        report.fault("runtime", "ROCM_KPACK_DISABLE", message)
    if settings.instead:
        report.warn("pack-path", "ROCM_KPACK_PATH is set, so the loader looks in no other packs")
