"""Find out which wheels a Python can install."""

import json
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import packaging
from packaging import tags

from kpack.errors import KpackError
from kpack.results import StrPath

# pip's own copy of `packaging` gives pip's answer, and runs on a Python of any age.
_QUESTION = """
import json, sys
try:
    from pip._vendor.packaging import tags
except ImportError:
    sys.path.append(sys.argv[1])
    from packaging import tags
print(json.dumps([sys.version_info[:3], [str(tag) for tag in tags.sys_tags()]]))
"""
_IN_AN_ENVIRONMENT = ("bin/python", "Scripts/python.exe", "python.exe")
_SECONDS_TO_ANSWER = 60


class Python(NamedTuple):
    """A Python's version, and the wheel tags that it accepts. A lower rank is a better fit."""

    version: str
    ranks: dict[str, int]


def find_python(named: StrPath | None) -> Python:
    """Describe `named`: a program, an environment's folder, or a version of CPython like `3.12`.

    Without one, it is the active environment's. kpack itself often lives in another, as with pipx.
    """
    if named is None:
        active = os.environ.get("VIRTUAL_ENV") or os.environ.get("CONDA_PREFIX")
        on_path = map(shutil.which, ["python"] if os.name == "nt" else ["python3", "python"])
        return _ask(active or next(filter(None, on_path), sys.executable))
    if match := re.fullmatch(r"3\.(\d{1,2})(\.\d{1,3})?", os.fspath(named)):
        version, name = (3, int(match[1])), f"cp3{int(match[1])}"
        own = tags.cpython_tags(version, abis=[name])
        accepted = map(str, (*own, *tags.compatible_tags(version, name)))
        return Python(match[0] if match[2] else f"{match[0]}.0", _ranks(accepted))
    return _ask(os.fspath(named))


def _ask(place: str) -> Python:
    advice = "name a Python, an environment or a version such as 3.12 with --python"
    inside = (os.path.join(place, program) for program in _IN_AN_ENVIRONMENT)
    program = next(filter(os.path.isfile, inside), None) or shutil.which(place)
    if not place or program is None:
        raise KpackError(f"there is no Python at '{place}'", advice)
    command = [program, "-I", "-B", "-c", _QUESTION, str(Path(packaging.__file__).parent.parent)]
    try:
        answer = subprocess.run(
            command, stdin=subprocess.DEVNULL, capture_output=True, timeout=_SECONDS_TO_ANSWER
        )
        version, accepted = json.loads(answer.stdout.splitlines()[-1])
        return Python(".".join(map(str, version)), _ranks(accepted))
    except (OSError, subprocess.TimeoutExpired, ValueError, IndexError, TypeError):
        raise KpackError(f"{program} does not say which wheels it can install", advice) from None


def _ranks(accepted: Iterable[str]) -> dict[str, int]:
    return {tag: rank for rank, tag in enumerate(dict.fromkeys(accepted))}
