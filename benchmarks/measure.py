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
    cores: float
    # kpack runs on threads, so its one process is all that there is to count.
    megabytes: float


def measure(*command: object) -> Cost:
    start = time.perf_counter()
    child = subprocess.Popen(list(map(str, command)), stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(child.pid, 0)
    seconds = time.perf_counter() - start
    child.returncode = os.waitstatus_to_exitcode(status)
    if child.returncode:
        raise SystemExit(f"failed: {' '.join(map(str, command))}")
    return Cost(seconds, (usage.ru_utime + usage.ru_stime) / seconds, usage.ru_maxrss * 1024 / 1e6)


def kpack(*arguments: object) -> Cost:
    return measure(sys.executable, "-m", "kpack", *arguments, "-q", "-j", JOBS)


def output_of(*command: object) -> str:
    return subprocess.check_output(list(map(str, command)), text=True, cwd=ROOT).strip()


def fetch(name: str) -> Path:
    shared = Path(os.environ.get("KPACK_SHARED", ROOT.parent / "shared"))
    return Path(output_of(shared / "corpus/fetch", name))


def print_table(header: str, rows: list[list[str]]) -> None:
    columns = header.split(" | ")
    for row in (columns, ["---"] * len(columns), *rows):
        print(f"| {' | '.join(row)} |")
    print(flush=True)
