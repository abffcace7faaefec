"""The released commit, which takes turns with today's code so that both meet the same machine."""

import shutil
import sys
from collections.abc import Callable
from pathlib import Path

from benchmarks.measure import ROOT, Cost, measure, typical

COMMIT = "0440800"
ROUNDS = 3


def unpack(work: Path) -> Path:
    """Put the released source in a new folder under `work`, and return that folder."""
    archive, tree = work / "released.tar", work / "released"
    measure("git", "archive", "--output", archive, COMMIT, "kpack")
    shutil.unpack_archive(archive, tree)
    measure(sys.executable, "-m", "compileall", "-q", tree)
    return tree


def in_turns(run: Callable[[Path], Cost], tree: Path, rounds: int = ROUNDS) -> tuple[Cost, Cost]:
    """The cost of `run` with the released `tree`, and with this one. A machine's speed drifts."""
    old, new = [], []
    for _ in range(rounds):
        old.append(run(tree))
        new.append(run(ROOT))
    return typical(old), typical(new)
