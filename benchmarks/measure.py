"""Time a command and take its peak memory. This imports nothing large: a child starts from it."""

import os
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parent.parent
JOBS = 2


class Cost(NamedTuple):
    seconds: float
    cpu: float
    kernel: float  # its part of `cpu`
    # kpack runs on threads, so its one process is all that there is to count.
    megabytes: float

    @property
    def cores(self) -> float:
        return self.cpu / self.seconds

    def __str__(self) -> str:
        return f"{self.seconds:.{1 if self.seconds >= 10 else 2}f} s, {self.megabytes:.0f} MB"


def typical(costs: list[Cost]) -> Cost:
    """The run of median time, with the highest memory of any."""
    return sorted(costs)[len(costs) // 2]._replace(megabytes=max(c.megabytes for c in costs))


def measure(*command: object) -> Cost:
    start = time.perf_counter()
    child = subprocess.Popen(list(map(str, command)), stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(child.pid, 0)
    seconds = time.perf_counter() - start
    child.returncode = os.waitstatus_to_exitcode(status)
    if child.returncode:
        raise SystemExit(f"failed: {' '.join(map(str, command))}")
    cpu = usage.ru_utime + usage.ru_stime
    return Cost(seconds, cpu, usage.ru_stime, usage.ru_maxrss * 1024 / 1e6)


def kpack(*arguments: object) -> Cost:
    return measure(sys.executable, "-m", "kpack", *arguments, "-q", "-j", JOBS)


def output_of(*command: object) -> str:
    return subprocess.check_output(list(map(str, command)), text=True, cwd=ROOT).strip()


def fetch(name: str) -> Path:
    shared = Path(os.environ.get("KPACK_SHARED", ROOT.parent / "shared"))
    return Path(output_of(shared / "corpus/fetch", name))


def print_table(rows: list[dict[str, str]]) -> None:
    """Each row is its cells by column."""
    for row in (rows[0].keys(), ["---"] * len(rows[0]), *map(dict.values, rows)):
        print(f"| {' | '.join(row)} |")
    print(flush=True)
