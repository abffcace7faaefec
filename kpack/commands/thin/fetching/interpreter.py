"""Describe the Python that wheels are chosen for."""

import ast
import json
import os
import re
import shutil
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, cast

import packaging
from packaging import tags
from packaging.markers import default_environment

from kpack.errors import KpackError
from kpack.results import StrPath
from kpack.wheels.installed import active_prefix, interpreter_of

# pip's own copy of `packaging` gives pip's answer, and runs on a Python of any age.
_QUESTION = """
import json, sys
try:
    from pip._vendor.packaging import markers, tags
except ImportError:
    sys.path.append(sys.argv[1])
    from packaging import markers, tags
print(json.dumps([markers.default_environment(), [str(tag) for tag in tags.sys_tags()]]))
"""
_SECONDS_TO_ANSWER = 60
_MANYLINUX = re.compile(r"manylinux_2_(\d{1,2})_(x86_64|aarch64)")
# The older names of some versions of glibc, by its minor version.
_LEGACY_MANYLINUX = {17: "manylinux2014", 12: "manylinux2010", 5: "manylinux1"}
_SYSTEM_MARKERS = ("os_name", "sys_platform", "platform_system", "platform_machine")
_PYPI = "https://pypi.org/simple"


class Python(NamedTuple):
    """A Python on some platform.

    Attributes:
        program: The one that was asked. None if only a version was named.
        environment: The values of the environment markers.
        tags: The wheel tags that it accepts, the best first.
        uv_flags: How to describe it to uv.
    """

    program: str | None
    environment: dict[str, str]
    tags: list[tags.Tag]
    uv_flags: list[str]


def find_python(named: StrPath | None, platform: str | None) -> Python:
    """Describe `named`: a program, an environment's folder, or a version of CPython like `3.12`.

    Without one, it is the active environment's. kpack itself often lives in another, as with pipx.
    `platform` is a wheel's platform tag, for another machine than this one.
    """
    if named is not None and re.fullmatch(r"3\.\d{1,2}(\.\d{1,3})?", os.fspath(named)):
        return _cpython(None, os.fspath(named), platform)
    python = _ask(_active_program() if named is None else _program_at(os.fspath(named)))
    if platform is None:
        return python
    return _cpython(python.program, python.environment["python_full_version"], platform)


def _active_program() -> str:
    on_path = map(shutil.which, ["python"] if os.name == "nt" else ["python3", "python"])
    return _program_at(str(active_prefix() or next(filter(None, on_path), sys.executable)))


def _program_at(place: str) -> str:
    program = interpreter_of(Path(place)) or shutil.which(place)
    if not place or program is None:
        raise _no_python(f"there is no Python at '{place}'")
    return os.path.abspath(program)


def _no_python(fault: str) -> KpackError:
    return KpackError(
        fault, "name a Python, an environment or a version such as 3.12 with --python"
    )


def _output(program: str, *arguments: str) -> str:
    command = [program, "-I", "-B", *arguments]
    done = subprocess.run(
        command, stdin=subprocess.DEVNULL, capture_output=True, timeout=_SECONDS_TO_ANSWER
    )
    return os.fsdecode(done.stdout)


def _ask(program: str) -> Python:
    try:
        answer = _output(program, "-c", _QUESTION, str(Path(packaging.__file__).parent.parent))
        environment, accepted = json.loads(answer.splitlines()[-1])
        best_first = [tags.Tag(*text.split("-")) for text in accepted]
    except (OSError, subprocess.TimeoutExpired, ValueError, IndexError, TypeError):
        raise _no_python(f"{program} does not say which wheels it can install") from None
    return Python(program, environment, best_first, [f"--python={program}"])


def _cpython(program: str | None, version: str, platform: str | None) -> Python:
    """Describe a version of CPython that need not be installed."""
    minor = int(version.split(".")[1])
    full = version if version.count(".") == 2 else f"{version}.0"
    environment = cast(dict[str, str], default_environment()) | {
        "python_version": f"3.{minor}",
        "python_full_version": full,
        "implementation_version": full,
    }
    uv_flags, platforms = [f"--python={sys.executable}", f"--python-version={full}"], None
    if platform is not None:
        uv_name, platforms, markers = _platform(platform)
        environment |= zip(_SYSTEM_MARKERS, markers, strict=True)
        uv_flags.append(f"--python-platform={uv_name}")
    own = tags.cpython_tags((3, minor), [f"cp3{minor}"], platforms)
    accepted = [*own, *tags.compatible_tags((3, minor), f"cp3{minor}", platforms)]
    return Python(program, environment, accepted, uv_flags)


def _platform(tag: str) -> tuple[str, list[str], tuple[str, ...]]:
    """Return uv's name for a platform, the platform tags that it accepts, and its markers."""
    if tag == "win_amd64":
        return "x86_64-pc-windows-msvc", [tag], ("nt", "win32", "Windows", "AMD64")
    if not (match := _MANYLINUX.fullmatch(tag)):
        advice = "write it like manylinux_2_28_x86_64, or win_amd64"
        raise KpackError(f"cannot choose wheels for the platform '{tag}'", advice)
    glibc, machine, accepted = int(match[1]), match[2], []
    for minor in range(glibc, min(_LEGACY_MANYLINUX) - 1, -1):
        accepted.append(f"manylinux_2_{minor}_{machine}")
        if minor in _LEGACY_MANYLINUX:
            accepted.append(f"{_LEGACY_MANYLINUX[minor]}_{machine}")
    markers = ("posix", "linux", "Linux", machine)
    return f"{machine}-manylinux_2_{glibc}", [*accepted, f"linux_{machine}"], markers


def default_index(python: Python) -> str:
    """Return the index that the user's installer would ask. A private name must not go to PyPI."""
    for variable in ("PIP_INDEX_URL", "UV_DEFAULT_INDEX", "UV_INDEX_URL"):
        if url := os.environ.get(variable):
            return url
    settings = {}
    with suppress(OSError, subprocess.TimeoutExpired):
        for line in _output(
            python.program or _active_program(), "-m", "pip", "config", "list"
        ).splitlines():
            name, _, value = line.partition("=")
            settings[name] = value
    quoted = settings.get("install.index-url") or settings.get("global.index-url")
    return str(ast.literal_eval(quoted)) if quoted else _PYPI
