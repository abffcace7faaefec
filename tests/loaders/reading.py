"""Run a stand-in for a library that reads a kernel database, and see where it looks."""

import re
import subprocess
from pathlib import Path
from typing import NamedTuple

from fixtures.wheels import BIN
from tests.loaders.recording import RECORDER


class Places(NamedTuple):
    """What each function, and each variable that is set, told the library. And the messages."""

    answers: dict
    messages: list


def parse_places(output, errors=""):
    return Places(dict(re.findall(r"^place (\S+) (.*?)\r?$", output, re.M)), errors.splitlines())


def run_reader(*command, **environment):
    settings = {"LD_LIBRARY_PATH": f"{BIN}:{BIN}/hip", "LD_PRELOAD": str(RECORDER)}
    settings |= {"SHOW_PLACES": "1", **{name: str(text) for name, text in environment.items()}}
    done = subprocess.run(command, env=settings, capture_output=True, text=True, timeout=60)
    assert done.returncode == 0, done.stderr
    return done


def places_seen(library, **environment):
    done = run_reader(BIN / "open", library, **environment)
    return parse_places(done.stdout, done.stderr)


def files_in(folder):
    """A folder's files by their relative paths, with links followed, and without kpack's signs."""
    found = {}
    for path in Path(folder).iterdir() if Path(folder).is_dir() else ():
        if path.is_dir():
            found |= {f"{path.name}/{name}": data for name, data in files_in(path).items()}
        elif not path.match("kpack-*.txt"):
            found[path.name] = path.read_bytes()
    return found


def database_read_by(library, place="rocblas/library", **environment):
    """The files that `library`, one of `fixtures/bin/readers`, finds in `place` beside itself."""
    own_path = places_seen(library, **environment).answers["dl_iterate_phdr"]
    return files_in(Path(own_path).parent / place)
