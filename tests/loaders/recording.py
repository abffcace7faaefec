"""Run split binaries against a stand-in runtime, which writes down the bundles that it gets."""

import re
import subprocess
import sys
import zipfile
from typing import NamedTuple

import kpack
from fixtures.wheels import BIN
from tests.bundles import Binary, entries, unwrapped
from tests.gpus.samples import unique_id, version_of
from tests.support import ANSWER, brought, paths

RECORDER = BIN / "recorders/linux-x86_64.so"
_NEW_FUNCTIONS = {
    6.0: b"hipGetDevicePropertiesR0600",
    6.2: b"hipGetFuncBySymbol",
    6.4: b"hipStreamBatchMemOp",
    7.0: b"hipDrvLaunchKernelEx",
}


class Recording(NamedTuple):
    """For each bundle, the runtime that got it, and its code objects by target.

    With SHOW_MAPPING set, `mappings` has the files that the bundles lie in, or "memory".
    """

    runtimes: list
    bundles: list
    messages: list
    mappings: set


def parse(output, errors=""):
    rows = [line.split()[1:] for line in output.splitlines() if line.startswith("bundle ")]
    bundles = [_code_objects(bytes.fromhex(content), runtime) for runtime, content in rows]
    mappings = set(re.findall(r"^mapping (.*)", output, re.MULTILINE))
    return Recording([runtime for runtime, _ in rows], bundles, errors.splitlines(), mappings)


def _code_objects(stored, runtime):
    if stored.startswith(b"CCOB\2\0\1"):
        return {} if runtime == "early.so" else entries(unwrapped(stored))
    return entries(stored)


def fat_bundles(content, *targets):
    """The code objects of each wrapper of a fat binary: all, or those for `targets`."""
    offers = [entries(stored) for _, stored, _ in Binary(content).wrappers()]
    return [{t: one[t] for t in one if t in targets or not targets} for one in offers]


def unpack(wheels, folder):
    for wheel in wheels:
        with zipfile.ZipFile(wheel) as archive:
            archive.extractall(folder)
    return folder


def installed(fat, folder, *gpus, **options):
    """Split `fat`, and unpack its host with the device wheels for `gpus`, or with all."""
    result = kpack.split(fat, folder / "split", **options)
    wheels = {wheel for gpu in gpus for wheel in brought(result, f"device-{gpu}")}
    return unpack(wheels or paths(result), folder / "site")


def topology(folder, *gpus, closed=()):
    """The variable that shows the recorder's processes these GPUs, behind one processor.

    Those at the positions `closed` have no render node, as in a container that was not given them.
    """
    (folder / "topology/dri").mkdir(parents=True, exist_ok=True)
    for number in range(128, 128 + len(gpus)):
        if number - 128 not in closed:
            (folder / f"topology/dri/renderD{number}").touch()
    for number, version in enumerate([0, *map(version_of, gpus)]):
        node = folder / f"topology/nodes/{number}"
        node.mkdir(parents=True, exist_ok=True)
        text = f"simd_count {bool(version):d}\ngfx_target_version {version}\n"
        text += f"unique_id {number and unique_id(number - 1)}\n"
        (node / "properties").write_text(f"{text}drm_render_minor {number and 127 + number}\n")
    return {"TOPOLOGY": str(folder / "topology")}


def wsl(folder):
    """The variable that shows the recorder's processes WSL's driver, which lists no GPUs."""
    (folder / "wsl").mkdir(exist_ok=True)
    (folder / "wsl/dxg").touch()
    return {"TOPOLOGY": str(folder / "wsl")}


def runtime_of(release, folder):
    """The variable that makes the recorder, copied to `folder`, a runtime of that ROCm release."""
    content = RECORDER.read_bytes()
    for since, function in _NEW_FUNCTIONS.items():
        if release < since:
            content = content.replace(function, function[:-1] + b"_")
    path = folder / ("early.so" if release < 6.2 else "runtime.so")
    folder.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)
    return {"LD_PRELOAD": str(path)}


def early_runtime(folder):
    """The same for a runtime that cannot read compressed bundles."""
    return runtime_of(6.0, folder)


def record(*command, **environment):
    """Run a command. Unless told otherwise, its machine has no GPU."""
    settings = {"LD_LIBRARY_PATH": f"{BIN}:{BIN}/hip", "LD_PRELOAD": str(RECORDER), **environment}
    done = subprocess.run(command, env=settings, capture_output=True, text=True, timeout=60)
    assert done.returncode == 0, done.stderr
    assert f"answer {ANSWER}" in done.stdout
    return parse(done.stdout, done.stderr)


def record_library(path, **environment):
    return record(BIN / "open", path, **environment)


def record_python(program, *arguments, **environment):
    """`program` gets its `arguments` as `paths`, and leaves an open library in `library`."""
    start = "import ctypes, os, sys; paths = sys.argv[1:]"
    end = "print('answer', library.answer())"
    return record(sys.executable, "-Sc", f"{start}\n{program}\n{end}", *arguments, **environment)
