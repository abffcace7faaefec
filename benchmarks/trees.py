"""`make bench-trees`: what the commands cost on folders.

`python -m benchmarks.trees [PART ...]`. The parts are `debian` and `files`.
`python -m checks.real_rocm.debian` makes the inputs beforehand.
"""

import os
import shutil
import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from benchmarks.measure import in_turns, kpack, print_table
from checks.real_rocm import debian

GPU = "gfx1100"
COMMANDS = ("thin", "doctor", "inspect")
Rows = Iterator[dict[str, str]]


def debians_rocm(work: Path) -> Rows:
    """Each command on Debian's ROCm."""
    for command in COMMANDS:
        tree = debian.linked_copy(work / "tree")
        os.sync()
        yield {"command": command, "cost": str(kpack(*_arguments(command, tree)))}
        shutil.rmtree(tree)


def many_files(work: Path) -> Rows:
    """Each command on a tree, and on one with ten times the files. A tenth are database files."""
    trees = [_tree_of(work / str(count), count) for count in (10_000, 100_000)]
    for command in COMMANDS:
        dry_run = ["--dry-run"] if command == "thin" else []
        runs = [partial(kpack, *_arguments(command, tree), *dry_run) for tree in trees]
        small, large = in_turns(runs)
        yield {
            "command": command,
            "10,000 files": str(small),
            "100,000 files": str(large),
            "ratio": f"{large.seconds / small.seconds:.1f}",
        }


def _arguments(command: str, tree: Path) -> list[object]:
    if command == "inspect":
        return [command, tree]
    return [command, *(["--tree"] if command == "thin" else []), tree, "--gpus", GPU]


def _tree_of(root: Path, count: int) -> Path:
    for number in range(count):
        if number % 10:
            path = root / f"share/{number // 500}/{number}.dat"
        else:
            path = root / f"rocblas/library/{number}_{('gfx90a', GPU)[number // 10 % 2]}.co"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(b"x" * 100)
    return root


PARTS = {"debian": debians_rocm, "files": many_files}


def main() -> None:
    for name in sys.argv[1:] or PARTS:
        # Beside the cached tree, so that copies of it can be hard links.
        with tempfile.TemporaryDirectory(dir=debian.tree().parent, prefix="work-") as work:
            print_table(name, PARTS[name](Path(work)))


if __name__ == "__main__":
    main()
