"""The packages of a Python environment, found by reading files. None of their code is run."""

import os
import sys
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from packaging.utils import canonicalize_name

from kpack import limits
from kpack.errors import KpackError
from kpack.formats.manifest import FILE_NAME, Manifest, read_manifest
from kpack.results import StrPath
from kpack.wheels.metadata import Headers
from kpack.wheels.paths import as_path
from kpack.wheels.record import RecordRow, read_record

_SITE_FOLDERS = (
    "lib*/python*/*-packages",
    "lib/pypy*/site-packages",
    "Lib/site-packages",
    "local/lib/python*/*-packages",
)


@dataclass(frozen=True, eq=False)
class Package:
    """An installed package, as its `.dist-info` folder describes it.

    Attributes:
        prefix: The environment's folder, with symlinks resolved.
        metadata: Its `METADATA`; empty if that cannot be read.
        rows: The rows of its `RECORD`; none if that cannot be read.
        manifest: Its `kpack.json`, if it has one that can be read.
        record_problem: Why `RECORD` cannot be read.
        problem: Why `METADATA` or `kpack.json` cannot be read.
    """

    prefix: Path
    dist_info: Path
    metadata: Headers
    rows: tuple[RecordRow, ...]
    manifest: Manifest | None
    record_problem: str | None = None
    problem: str | None = None

    @property
    def site(self) -> Path:
        return self.dist_info.parent

    @cached_property
    def name(self) -> str:
        return self.metadata.first("Name") or self.dist_info.stem

    @cached_property
    def project(self) -> str:
        return canonicalize_name(self.name)

    @cached_property
    def version(self) -> str:
        return self.metadata.first("Version")

    @cached_property
    def rows_by_path(self) -> dict[str, RecordRow]:
        return {row.path: row for row in self.rows}

    @property
    def had_manifest(self) -> bool:
        """Whether the package came with a `kpack.json`, which may be damaged or gone now."""
        is_listed = f"{self.dist_info.name}/{FILE_NAME}" in self.rows_by_path
        return is_listed or os.path.lexists(self.dist_info / FILE_NAME)

    def location(self, name: str) -> str | None:
        """Return the path of the file that `RECORD` calls `name`; None if outside the prefix."""
        if "\0" in name:
            return None
        if sys.platform != "win32":
            # RECORD is UTF-8, whatever encoding the locale uses for file names.
            name = os.fsdecode(name.encode("utf-8", "surrogateescape"))
        site, inside = self._folders
        path = os.path.normpath(os.path.join(site, name))
        return path if path.startswith(inside) else None

    @cached_property
    def _folders(self) -> tuple[str, str]:
        return str(self.site), os.path.join(self.prefix, "")


def real_prefix(environment: StrPath) -> Path:
    """Return the environment's folder, with symlinks resolved. Raises on an empty path."""
    # Unlike Path.resolve, realpath does not raise on a loop of symbolic links.
    return Path(os.path.realpath(as_path(environment)))


def active_prefix() -> Path | None:
    """Return the environment that the shell has activated, so that `pip` is its own."""
    folder = os.environ.get("VIRTUAL_ENV") or os.environ.get("CONDA_PREFIX")
    return real_prefix(folder) if folder else None


def interpreter_of(prefix: Path) -> Path | None:
    places = ("bin/python", "bin/python3", "Scripts/python.exe", "python.exe")
    return next((prefix / place for place in places if os.path.isfile(prefix / place)), None)


def site_folders(prefix: Path) -> list[Path]:
    """Find the site-packages folders below `prefix`, which must have its symlinks resolved."""
    folders = []
    for pattern in _SITE_FOLDERS:
        for match in sorted(prefix.glob(pattern)):
            folder = Path(os.path.realpath(match))
            if os.path.isdir(folder) and folder.is_relative_to(prefix) and folder not in folders:
                folders.append(folder)
    if folders:
        return folders
    if any(prefix.glob("*.dist-info")):
        return [prefix]  # As `pip install --target` leaves it.
    raise KpackError(f"{prefix} is not a Python environment: it has no site-packages folder")


def installed_packages(environment: StrPath) -> list[Package]:
    """List every package in the folder `environment`, including damaged ones."""
    prefix = real_prefix(environment)
    packages = []
    for site in site_folders(prefix):
        for dist_info in sorted(site.glob("*.dist-info")):
            packages.append(read_package(prefix, dist_info))
    return packages


def read_package(prefix: Path, dist_info: Path) -> Package:
    """Read the package that `dist_info` describes. Damage is recorded in it, not raised."""
    metadata, manifest, problem = Headers(), None, None
    try:
        metadata = Headers.parse(_read(dist_info / "METADATA"))
        if not (metadata.first("Name") and metadata.first("Version")):
            problem = "METADATA lacks a name or a version"
    except KpackError as error:
        problem = error.lines[0]
    if os.path.lexists(dist_info / FILE_NAME):
        try:
            manifest = read_manifest(_read(dist_info / FILE_NAME))
        except KpackError as error:
            problem = error.lines[0]
    try:
        rows, record_problem = tuple(read_record(_read(dist_info / "RECORD"))), None
    except KpackError as error:
        rows, record_problem = (), error.lines[0]
    return Package(prefix, dist_info, metadata, rows, manifest, record_problem, problem)


def _read(path: Path) -> bytes:
    # Opening anything else, such as a named pipe, could block for ever.
    if not os.path.isfile(path):
        raise KpackError(f"{path.name} is missing")
    try:
        limits.enforce(f"the size of {path.name}", path.stat().st_size, limits.METADATA_BYTES)
        return path.read_bytes()
    except OSError as error:
        raise KpackError(f"{path.name} cannot be read: {error.strerror}") from error
