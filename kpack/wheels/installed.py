"""The packages of a Python environment, found by reading files. None of their code is run."""

import os
import sys
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from packaging.utils import canonicalize_name

from kpack import limits
from kpack.errors import KpackError, located
from kpack.formats.manifest import FILE_NAME, Manifest, read_manifest
from kpack.results import StrPath
from kpack.wheels.metadata import Headers
from kpack.wheels.record import Row, read_record

_SITE_FOLDERS = (
    "lib*/python*/*-packages",
    "lib/pypy*/site-packages",
    "Lib/site-packages",
    "local/lib/python*/*-packages",
)


@dataclass(frozen=True, eq=False)
class Package:
    prefix: Path
    dist_info: Path
    metadata: Headers
    rows: tuple[Row, ...]
    manifest: Manifest | None

    @property
    def site(self) -> Path:
        return self.dist_info.parent

    @property
    def name(self) -> str:
        return self.metadata.first("Name") or self.dist_info.stem

    @property
    def project(self) -> str:
        return canonicalize_name(self.name)

    @property
    def version(self) -> str:
        return self.metadata.first("Version")

    @cached_property
    def files(self) -> dict[str, Path]:
        """The files in `RECORD`, by their path there, that exist and lie in the environment."""
        folders: dict[str, Path] = {}
        files = {}
        for row in self.rows:
            if "\0" in row.path:
                continue
            parent, name = os.path.split(row.path)
            if parent not in folders:
                folders[parent] = Path(os.path.realpath(self.site / parent))
            path = folders[parent] / name
            if (
                path.is_relative_to(self.prefix)
                and os.path.isfile(path)
                and not self._is_alias(path)
            ):
                files[row.path] = path
        return files

    def _is_alias(self, path: Path) -> bool:
        """A link to another file here. A link into uv's cache, though, stands for the file."""
        return path.is_symlink() and path.resolve().is_relative_to(self.prefix)


def active_prefix() -> str:
    return os.environ.get("VIRTUAL_ENV") or os.environ.get("CONDA_PREFIX") or sys.prefix


def site_folders(prefix: Path) -> list[Path]:
    found = [
        folder.resolve() for pattern in _SITE_FOLDERS for folder in sorted(prefix.glob(pattern))
    ]
    inside = [folder for folder in dict.fromkeys(found) if folder.is_relative_to(prefix)]
    if not inside and not any(prefix.glob("*.dist-info")):
        raise KpackError(f"{prefix} is not a Python environment: it has no site-packages folder")
    return inside or [prefix]


def installed_packages(environment: StrPath) -> list[Package]:
    prefix = Path(environment).resolve()
    packages = []
    for site in site_folders(prefix):
        for folder in sorted(site.glob("*.dist-info")):
            with located(str(folder)):
                metadata, record, manifest = (
                    _read(folder / name) for name in ("METADATA", "RECORD", FILE_NAME)
                )
                found = read_manifest(manifest) if manifest else None
            packages.append(
                Package(prefix, folder, Headers.parse(metadata), tuple(read_record(record)), found)
            )
    return packages


def _read(path: Path) -> bytes:
    if not path.is_file():
        return b""
    limits.enforce(f"the size of {path.name}", path.stat().st_size, limits.METADATA_BYTES)
    return path.read_bytes()
