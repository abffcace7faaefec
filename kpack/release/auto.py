"""`--default auto`: the source distribution that picks device wheels on the user's machine."""

import gzip
import io
import json
import tarfile
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from kpack.formats.manifest import Manifest
from kpack.gpus import kfd
from kpack.gpus.registry import Registry
from kpack.release import auto_backend
from kpack.release.switch import WHEEL_FILE, Switch

# Without a [project] table, no installer treats the requirements as static.
_PYPROJECT = f"""[build-system]
requires = []
build-backend = "{auto_backend.__name__}"
backend-path = ["."]
"""
# 1980, the earliest that a ZIP archive can hold. A fixed time makes the file reproducible.
_TIME = 315_532_800


def auto_sdist(
    switch: Switch, host: str, extras: Mapping[str, Sequence[str]], registry: Registry
) -> bytes:
    """Build the switch's source distribution, which chooses among the host's `extras` by key."""
    metadata = switch.metadata(switch.auto, host)
    release = {
        "stem": switch.sdist_stem,
        "metadata": replace(metadata, body=b"").encode().decode(),
        "wheel": WHEEL_FILE,
        "manifest": json.loads(Manifest("auto", ()).encode()),
        "gpus": {gpu: extras[gpu] for gpu in registry.gpus if gpu in extras},
        "all": extras["all"],
    }
    # `Dynamic` came with version 2.2.
    package_info = metadata.adding([("Dynamic", "Requires-Dist")]).encode()
    files = {
        "PKG-INFO": package_info.replace(b"Metadata-Version: 2.1", b"Metadata-Version: 2.2", 1),
        "pyproject.toml": _PYPROJECT.encode(),
        auto_backend.DATA_FILE: json.dumps(release, indent=1).encode() + b"\n",
        **_backend_files(),
    }
    return _tar_gz(switch.sdist_stem, files)


def _backend_files() -> dict[str, bytes]:
    """Return the build backend's two modules at their usual paths, with empty `__init__.py`s."""
    root, files = Path(kfd.__file__).parents[2], {}
    for module in (auto_backend, kfd):
        path = Path(*module.__name__.split(".")).with_suffix(".py")
        for package in reversed(path.parents[:-1]):
            files[f"{package.as_posix()}/__init__.py"] = b""
        files[path.as_posix()] = (root / path).read_text(encoding="utf-8").encode()
    return files


def _tar_gz(folder: str, files: Mapping[str, bytes]) -> bytes:
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w", format=tarfile.PAX_FORMAT) as tar:
        for name, content in files.items():
            entry = tarfile.TarInfo(f"{folder}/{name}")
            entry.size, entry.mtime = len(content), _TIME
            tar.addfile(entry, io.BytesIO(content))
    return gzip.compress(archive.getvalue(), mtime=_TIME)
