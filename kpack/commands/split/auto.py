"""`--default auto`: the source distribution that picks device wheels on the user's machine."""

import gzip
import io
import json
import tarfile
from collections.abc import Mapping, Sequence
from pathlib import Path

from kpack.commands.split import auto_backend
from kpack.formats.manifest import Manifest
from kpack.gpus import kfd
from kpack.gpus.registry import Registry
from kpack.io.data import Memory
from kpack.output.writer import Draft
from kpack.split_metadata import AUTO_DATA_FILE
from kpack.wheels.metadata import Headers
from kpack.wheels.names import sdist_stem
from kpack.wheels.paths import SDIST_SUFFIX
from kpack.wheels.reader import Wheel

# Without a [project] table, no installer takes the requirements for static.
_PYPROJECT = f"""[build-system]
requires = []
build-backend = "{auto_backend.__name__}"
backend-path = ["."]
"""
# 1980, the earliest that a ZIP archive can hold. A fixed time makes the file reproducible.
_TIME = 315_532_800


def draft_auto(
    project: str, host: Wheel, extras: Mapping[str, Sequence[str]], registry: Registry
) -> Draft:
    """The source distribution `project`, which chooses among `extras`, given by key."""
    stem, host_name = sdist_stem(project, host.version), host.metadata.first("Name")
    by_gpu = {gpu: extras[gpu] for gpu in registry.gpus if gpu in extras}
    summary = f"Installs the GPU code of {host_name} for this machine's GPUs"
    fields = [("Name", project), ("Version", host.version), ("Summary", summary)]
    release = {
        "stem": stem,
        "metadata": Headers().adding([("Metadata-Version", "2.1"), *fields]).encode().decode(),
        "manifest": json.loads(Manifest("auto", ()).encode()),
        "gpus": by_gpu,
        "all": extras["all"],
    }
    fields += [("Dynamic", "Requires-Dist"), ("Description-Content-Type", "text/markdown")]
    body = f"\n{summary}.\n\n`{host_name}` requires this package, so you need not name it.\n"
    package_info = Headers((), body.encode()).adding([("Metadata-Version", "2.2"), *fields])
    files = {
        "PKG-INFO": package_info.encode(),
        "pyproject.toml": _PYPROJECT.encode(),
        AUTO_DATA_FILE: json.dumps(release, indent=1).encode() + b"\n",
        **_backend_files(),
    }
    return Draft(stem + SDIST_SUFFIX, "auto", tuple(by_gpu), (), Memory(_tar_gz(stem, files)))


def _backend_files() -> dict[str, bytes]:
    """The backend's two modules, in otherwise empty packages of the names that they have here."""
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
