"""The HIP runtime that an environment would use, and the variables that steer its loader."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from kpack.binary.hip_runtime import is_hip_runtime, lacks_pack_loader
from kpack.formats.marker import Marker
from kpack.io.data import FileAt
from kpack.results import Finding
from kpack.wheels.installed import Package


def search_paths(marker: Marker) -> list[str]:
    instead, first = (
        [Path(path).absolute().as_posix() for path in _paths(variable)]
        for variable in ("ROCM_KPACK_PATH", "ROCM_KPACK_PATH_PREFIX")
    )
    return instead or [*first, *marker.search_paths]


def _paths(variable: str) -> list[str]:
    return [path for path in os.environ.get(variable, "").split(os.pathsep) if path]


def check_runtime(
    split: Sequence[Package], packages: Sequence[Package], warnings: list[str]
) -> Iterator[Finding]:
    if os.environ.get("ROCM_KPACK_DISABLE", "")[:1] not in ("", "0"):
        yield Finding("runtime", "ROCM_KPACK_DISABLE", "it turns the pack loader off; unset it")
    if _paths("ROCM_KPACK_PATH"):
        warnings.append("ROCM_KPACK_PATH is set, so the loader looks in no other packs")
    for package in split:
        # A package's own copy comes first, through its RPATH.
        runtimes = _shipped([package]) or _shipped(packages) or _on_the_system(package.prefix)
        if not runtimes:
            warnings.append("found no HIP runtime to check; packs need ROCm 7.13 or later")
        for path in runtimes:
            if lacks_pack_loader(FileAt(path)):
                advice = "install ROCm 7.13 or later, or rebuild a fat wheel with `kpack merge`"
                yield Finding(
                    "runtime",
                    str(path),
                    f"this HIP runtime cannot read the packs of {package.name}; {advice}",
                )


def _shipped(packages: Sequence[Package]) -> list[Path]:
    return [
        path for package in packages for name, path in package.files.items() if is_hip_runtime(name)
    ]


def _on_the_system(prefix: Path) -> list[Path]:
    roots = [
        str(prefix),
        str(prefix / "Library"),
        *_paths("ROCM_PATH"),
        *_paths("HIP_PATH"),
        "/opt/rocm",
        "/usr",
    ]
    below = ("lib", "lib64", "lib/x86_64-linux-gnu", "bin")
    folders = [
        *map(Path, _paths("LD_LIBRARY_PATH")),
        *(Path(root, sub) for root in roots for sub in below),
    ]
    found = (path for folder in folders for path in sorted(folder.glob("*amdhip64*")))
    return [path for path in found if is_hip_runtime(path.name) and path.is_file()][:1]
