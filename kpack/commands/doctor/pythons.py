"""Learn an environment's Python version and `sys.path` from its files. None of its code is run."""

import os
import platform
import re
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from kpack.errors import KpackError
from kpack.wheels.installed import real_prefix, site_folders

# Each lies in the folder that its freezer puts on `sys.path`: PyInstaller's, then cx_Freeze's.
_FROZEN_LIBRARIES = ("base_library.zip", "library.zip")
_NUITKA_SUFFIXES = (".dist", ".onefile-build")
_VERSION = r"\d+\.\d+(?:\.\d+)?"


def python_version(prefix: Path) -> str | None:
    """Return the version of the Python in the environment `prefix`, as exactly as it is known."""
    if _is_running(prefix):
        return platform.python_version()
    settings = _venv_settings(prefix)
    clues = [f"python{settings.get(key)}" for key in ("version", "version_info")]
    clues += [path.name for path in prefix.glob("conda-meta/python-[0-9]*.json")]
    clues += [site.parent.name for site in site_folders(prefix)]
    matches = (re.match(rf"python-?({_VERSION})", clue) for clue in clues)
    return next((match[1] for match in matches if match), None)


def search_path(site: Path) -> list[Path]:
    """Return the folders on `sys.path` where `site` is a site-packages folder, in their order."""
    prefix = _prefix_of(site)
    sites = _sites(prefix) if prefix else []
    folders = [*variable_search_path()]
    for folder in (*(sites if site in sites else [site]), *_inherited_sites(prefix, site)):
        folders += [folder, *_added_by_pth_files(folder)]
    if prefix and _is_running(prefix):
        # A .pth file may run code that adds more. The first entry is only this program's folder.
        folders += map(Path, sys.path[1:])
    return _existing(folders)


def variable_search_path() -> list[Path]:
    """Return the folders in PYTHONPATH. The loader reads it even in a program without Python."""
    return _existing([*map(Path, filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep)))])


def frozen_folder(folder: Path) -> Path | None:
    """Return the folder with a frozen program's modules, if `folder` is it or lies below it."""
    for outer in (folder, *folder.parents):
        has_library = any(os.path.isfile(outer / name) for name in _FROZEN_LIBRARIES)
        if has_library or outer.suffix in _NUITKA_SUFFIXES:
            return outer
    return None


def _is_running(prefix: Path) -> bool:
    return prefix == real_prefix(sys.prefix)


def _prefix_of(site: Path) -> Path | None:
    """Return the environment that `site` belongs to. What `pip install --target` fills has none."""
    if not site.name.endswith("-packages"):
        return None
    return next((folder for folder in site.parents[1:3] if site in _sites(folder)), None)


def _sites(prefix: Path) -> list[Path]:
    with suppress(KpackError, OSError):
        return site_folders(real_prefix(prefix))
    return []


def _inherited_sites(prefix: Path | None, site: Path) -> list[Path]:
    """Return the user's and the base Python's site-packages, unless a venv shuts them out."""
    settings = _venv_settings(prefix) if prefix else {}
    if prefix is None or settings.get("include-system-site-packages", "true").lower() != "true":
        return []
    roots = []
    if not os.environ.get("PYTHONNOUSERSITE"):
        roots.append(Path(os.environ.get("PYTHONUSERBASE") or os.path.expanduser("~/.local")))
    if home := settings.get("home"):
        roots += [Path(home), Path(home).parent]  # On Windows, Python is not in a folder `bin`.
    # Debian's own packages are in lib/python3, for every version.
    versions = (site.parent.name, "python3")
    return [folder for root in roots for folder in _sites(root) if folder.parent.name in versions]


def _added_by_pth_files(site: Path) -> Iterator[Path]:
    for file in sorted(site.glob("[!.]*.pth")):
        for line in _lines(file):
            if line.strip() and not line.startswith(("#", "import ", "import\t")):
                yield site / line.rstrip()


def _venv_settings(prefix: Path) -> dict[str, str]:
    pairs = (line.partition("=") for line in _lines(prefix / "pyvenv.cfg"))
    return {key.strip().lower(): value.strip() for key, _, value in pairs}


def _lines(path: Path) -> list[str]:
    with suppress(OSError):
        if path.is_file():
            return path.read_text("utf-8-sig", "surrogateescape").splitlines()
    return []


def _existing(folders: list[Path]) -> list[Path]:
    return list(dict.fromkeys(real_prefix(folder) for folder in folders if os.path.isdir(folder)))
