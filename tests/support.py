"""Helpers that many tests share."""

import email
import os
import platform
import re
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from fixtures.wheels import BIN, binary, make_wheel, record
from kpack.diagnostics.notices import messages
from tests.bundles import HIPK, files_of, kernels, unpack_marker

ROOT = Path(__file__).parent.parent
ANSWER = 146
LIBRARY = "demo/libdemo.so"
KPACK = [sys.executable, "-m", "kpack"]

runs_fixtures = pytest.mark.skipif(
    (sys.platform, platform.machine()) != ("linux", "x86_64"),
    reason="the fixtures are for x86-64 Linux",
)
with_amds_loader = pytest.mark.usefixtures("amds_loader")


class Like:
    """Equal to any text that matches `pattern`."""

    def __init__(self, pattern):
        self.pattern = pattern

    def __eq__(self, text):
        return bool(re.fullmatch(self.pattern, text))

    def __repr__(self):
        return f"Like({self.pattern!r})"


MARKER = {
    "kernel_name": Like("[0-9a-f]{32}"),
    "kpack_search_paths": [Like(r"\.kpack/demo_[0-9a-f]{12}_@GFXARCH@\.kpack")],
}


def packs_in(names):
    """The names of the packs among `names`, by group: in AMD's format, by processor."""
    found = (re.search(r"[._]kpack/\w+_[0-9a-f]{12}_([\w-]+)\.kpack$", name) for name in names)
    return {match[1]: match.string for match in found if match}


def pack_of(files, processor):
    return files[packs_in(files)[processor]]


def wheel_of(folder, content="plain.so", path=LIBRARY, files=(), **options):
    """A wheel with one library, given as bytes or as a fixture's name."""
    content = binary(content) if isinstance(content, str) else content
    return make_wheel(folder, {"demo/__init__.py": b"", path: content, **dict(files)}, **options)


def reader(library="rocblas"):
    """A stand-in for the library that reads a database, without which that stays in the host."""
    return {f"demo/lib{library}.so": binary("readers/bfd.so")}


def at_old_paths(files):
    """`files`, with those of moved databases under their names in the fat wheel."""
    return {re.sub(r"^\w+\.kpack/[0-9a-f]{12}/", "", name): files[name] for name in files}


def paths(result, role=None):
    return [o.path for wheel in result.wheels for o in wheel.outputs if role in (None, o.role)]


def warnings_of(result):
    return "\n".join(warning for wheel in result.wheels for warning in messages(wheel.notices))


def metadata(wheel):
    (content,) = (
        c for n, c in files_of(wheel).items() if n.count("/") == 1 and n.endswith("-info/METADATA")
    )
    return email.message_from_bytes(content)


def brought(result, extra):
    """The host, and the device wheels that its metadata names for `extra`."""
    (host,) = paths(result, "host")
    assert extra in metadata(host).get_all("Provides-Extra")
    required = map(Requirement, metadata(host).get_all("Requires-Dist", []))
    names = {r.name for r in required if r.marker and r.marker.evaluate({"extra": extra})}
    devices = paths(result, "device")
    return [
        host,
        *(path for path in devices if canonicalize_name(path.name.split("-")[0]) in names),
    ]


def assert_same_kernels(fat, result, devices, names=(LIBRARY,)):
    before, found = files_of(fat), 0
    for device in devices:
        expected = {name: kernels(before, name, device) for name in names}
        if not any(any(row) for row in expected.values()):
            continue
        is_split = bool(paths(result, "host"))
        after = files_of(
            *(brought(result, f"device-{device.split(':')[0]}") if is_split else paths(result))
        )
        assert {name: kernels(after, name, device) for name in names} == expected, device
        found += 1
    assert found, "no device has any code, so nothing was compared"


def assert_record_is_right(wheel):
    files = files_of(wheel)
    (own,) = (name for name in files if name.count("/") == 1 and name.endswith("-info/RECORD"))
    listed = files.pop(own)
    assert listed.splitlines() == record(files, own).splitlines()


def rewrite_wheel(wheel, change):
    """Let `change` edit a wheel's files, and make RECORD right again."""
    files = files_of(wheel)
    (own,) = (name for name in files if name.endswith("-info/RECORD"))
    del files[own]
    change(files)
    files[own] = record(files, own)
    with zipfile.ZipFile(wheel, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)


def run(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def handed_to_the_runtime(output):
    """Parse what the stub printed: (magic, index, marker or first bytes) for each wrapper."""
    *lines, last = output.splitlines()
    assert last == f"answer {ANSWER}"
    rows = [
        (int(magic, 16), int(index), bytes.fromhex(raw))
        for _, magic, index, raw in map(str.split, lines)
    ]
    return [
        (magic, index, unpack_marker(raw) if magic == HIPK else raw) for magic, index, raw in rows
    ]


def load(path, is_program=False, **environment):
    """Have the system's loader open a library, or run a program, against the stub runtime."""
    os.chmod(path, 0o755)
    command = [path] if is_program else [BIN / "open", path]
    return handed_to_the_runtime(run(*command, env={"LD_LIBRARY_PATH": str(BIN), **environment}))


def extract(wheel, name, folder):
    """Unpack a wheel, so that the binary `name` has its loader. Returns the binary's path."""
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(folder)
    return Path(folder, name)


class Environment:
    """A real virtual environment, filled by pip or uv without the network."""

    def __init__(self, folder, installer="uv"):
        self.prefix, self.installer = folder, installer
        run(sys.executable, "-m", "venv", "--without-pip", folder)
        (self.site,) = folder.glob("lib/python*/site-packages")
        self.cache = folder.with_name(folder.name + "-cache")

    def _run(self, verb, *arguments):
        python = self.prefix / "bin/python"
        if self.installer == "pip":
            return run(
                sys.executable, "-m", "pip", "--isolated", "--python", python, verb, *arguments
            )
        uv = [sys.executable, "-m", "uv", "--no-config", "--offline", "--cache-dir", self.cache]
        return run(*uv, "pip", verb, "--python", python, *arguments)

    def install(self, *requirements, links=None):
        self._run(
            "install", "--no-index", *(["--find-links", links] if links else []), *requirements
        )
        return self

    def uninstall(self, *names):
        self._run("uninstall", *(["-y"] if self.installer == "pip" else []), *names)

    def uninstall_all(self):
        self.uninstall(*(folder.name.split("-")[0] for folder in self.site.glob("*.dist-info")))

    def files(self):
        found = (path for path in self.site.rglob("*") if path.is_file() and path.suffix != ".pyc")
        return {path.relative_to(self.site).as_posix(): path.read_bytes() for path in found}


def snapshot(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}
