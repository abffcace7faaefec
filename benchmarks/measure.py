"""Time a command and take its peak memory. This imports nothing large: a child starts from it."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parent.parent
JOBS = 2
ROUNDS = 3


class Cost(NamedTuple):
    """What one run of a command took."""

    seconds: float
    megabytes: float  # the peak resident size; kpack runs on threads, so it has one process

    @property
    def time(self) -> str:
        digits = 1 if self.seconds >= 10 else 2
        return f"{self.seconds:.{digits}f} s"

    def __str__(self) -> str:
        return f"{self.time}, {self.megabytes:.0f} MB"


def typical(costs: list[Cost]) -> Cost:
    """The median time of `costs`, with the highest memory of any."""
    median = sorted(costs)[len(costs) // 2]
    return Cost(median.seconds, max(cost.megabytes for cost in costs))


def in_turns(runs: Sequence[Callable[[], Cost]], rounds: int = ROUNDS) -> list[Cost]:
    """The typical cost of each of `runs`. They take turns, because a machine's speed drifts."""
    costs = [[run() for run in runs] for _ in range(rounds)]
    return [typical(list(column)) for column in zip(*costs, strict=True)]


def measure(*command: object, folder: Path = ROOT) -> Cost:
    """Run `command` in `folder`. What it prints is shown only if it fails."""
    words = list(map(str, command))
    with tempfile.TemporaryFile() as output:
        start = time.perf_counter()
        child = subprocess.Popen(words, stdout=output, stderr=output, cwd=folder)
        _, status, usage = os.wait4(child.pid, 0)
        seconds = time.perf_counter() - start
        child.returncode = os.waitstatus_to_exitcode(status)
        if child.returncode:
            output.seek(0)
            raise SystemExit(f"failed: {' '.join(words)}\n{output.read().decode(errors='replace')}")
    return Cost(seconds, usage.ru_maxrss * 1024 / 1e6)


def kpack(*arguments: object, jobs: int = JOBS) -> Cost:
    return measure(sys.executable, "-m", "kpack", *arguments, "-q", "-j", jobs)


def megabytes(files: Iterable[Path]) -> float:
    return sum(file.stat().st_size for file in files) / 1e6


def output_of(*command: object) -> str:
    return subprocess.check_output(list(map(str, command)), text=True, cwd=ROOT).strip()


def print_table(title: str, rows: Iterable[Mapping[str, str]]) -> None:
    """Print Markdown, each row as soon as it is known. A row is its cells by column."""
    print(f"## {title}\n", flush=True)
    for number, row in enumerate(rows):
        if number == 0:
            _print_row(row.keys())
            _print_row(["---"] * len(row))
        _print_row(row.values())
    print(flush=True)


def _print_row(cells: Iterable[str]) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)
