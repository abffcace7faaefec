"""Check that an installed device wheel is whole, and belongs to the installed host."""

from collections.abc import Iterator

from kpack.formats.pack import SUFFIX
from kpack.io.data import FileAt
from kpack.io.streams import sha256
from kpack.results import Finding
from kpack.wheel_sets import build_of, pins
from kpack.wheels.installed import Package
from kpack.wheels.record import sha256_row


def reinstall_command(project: str, version: str) -> str:
    return f'pip install --force-reinstall --no-deps "{project}=={version}"'


def check_device(device: Package, host: Package) -> Iterator[Finding]:
    advice = f"run: {reinstall_command(device.project, host.version)}"
    is_pinned = any(pins(needed, host.version) for _, needed in device.metadata.requirements())
    if not is_pinned or build_of(device.manifest) != build_of(host.manifest):
        message = f"it is from another build than {host.name} {host.version}; {advice}"
        yield Finding("other-build", f"{device.name} {device.version}", message)
        return
    for kind, fault in _file_faults(device, host):
        yield Finding(kind, device.name, f"{fault}; {advice}")


def _file_faults(device: Package, host: Package) -> Iterator[tuple[str, str]]:
    recorded = host.manifest.sha256 if host.manifest else {}
    for row in device.rows:
        path = device.files.get(row.path)
        if path is None and not row.path.endswith(".pyc"):
            yield "missing-file", f"{row.path} is missing"
        elif path and row.path.endswith(SUFFIX):
            digest = sha256(FileAt(path).chunks())
            right = sha256_row(row.path, digest, path.stat().st_size)
            if row.hash.startswith("sha256=") and row != right:
                yield "damaged-pack", f"{row.path} is damaged"
            elif recorded.get(row.path, digest.hex()) != digest.hex():
                yield "other-build", f"{row.path} is from another build or split"
