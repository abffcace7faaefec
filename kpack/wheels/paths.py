"""Expand the paths that a user gives into lists of wheels."""

import os
from collections.abc import Iterable
from pathlib import Path

from kpack.errors import KpackError
from kpack.results import StrPath
from kpack.wheels.reader import is_unpacked_wheel

SDIST_SUFFIX = ".tar.gz"


def as_path(path: StrPath) -> Path:
    """Convert to a `Path`. Raises if empty (an unset shell variable), which would mean `.`."""
    if not os.fspath(path):
        raise KpackError("a path is empty", "write . for the current folder")
    return Path(path)


def as_paths(paths: StrPath | Iterable[StrPath]) -> list[Path]:
    """Convert one path or several to a list. A file that is named twice counts once."""
    listed = [paths] if isinstance(paths, str | os.PathLike) else list(paths)
    if not listed:
        raise KpackError("no wheel was given")
    return _distinct(map(as_path, listed))


def wheel_paths(paths: StrPath | Iterable[StrPath]) -> list[Path]:
    """List the wheels at `paths`, packed or unpacked. A folder stands for the wheels in it."""
    wheels = []
    for path in as_paths(paths):
        if _is_sdist(path):
            continue  # `dist/*` names these too
        if not path.is_dir() or is_unpacked_wheel(path):
            wheels.append(path)
            continue
        inside = [p for p in sorted(path.iterdir()) if p.suffix == ".whl" or is_unpacked_wheel(p)]
        if not inside:
            raise KpackError(f"there is no wheel in {path}")
        wheels += inside
    if not wheels:
        raise KpackError("no wheel was given")
    return _distinct(wheels)


def sdist_paths(paths: StrPath | Iterable[StrPath]) -> list[Path]:
    """List the source distributions at `paths`, which `wheel_paths` skips."""
    found: list[Path] = []
    for path in as_paths(paths):
        is_folder = path.is_dir() and not is_unpacked_wheel(path)
        found += filter(_is_sdist, sorted(path.iterdir()) if is_folder else [path])
    return _distinct(found)


def _is_sdist(path: Path) -> bool:
    return path.name.endswith(SDIST_SUFFIX) and path.is_file()


def _distinct(paths: Iterable[Path]) -> list[Path]:
    # Unlike Path.resolve, realpath does not raise on a loop of symbolic links.
    return list({os.path.realpath(path): path for path in paths}.values())
