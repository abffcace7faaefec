"""Thin a wheel by name from an index on loopback, beside an earlier kpack: `[WHEEL | FRACTION]`.

By default it is Debian's ROCm in PyTorch's layout. A fraction is of the generated wheel with
66,000 database files, in which no two neighbours are for the same GPU. `KPACK_ROUNDS=0` leaves out
the timed runs.
"""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path

from benchmarks.measure import JOBS, ROOT, ROUNDS, Cost, in_turns, measure, output_of, print_table
from tests.commands.thin.fetching.server import Server

GPU, EARLIER = "gfx1100", "fa73abb"
MOST_BYTES, MOST_REQUESTS, MOST_TO_RESOLVE = 1.02, 200, 1e6
MOST_LIBRARIES_ON_DISK, MOST_TO_EARLIER = 1.2, 1.15
SERVERS = {"several ranges in a request": "several", "one range in a request": "one"}
# These run in processes of their own, since a child's peak memory is at least its parent's.
_TORCH_WHEEL = "from checks.real_rocm import debian; print(debian.torch_wheel())"
_SIZES = """
import sys, zipfile
fat, fetched, local = map(zipfile.ZipFile, sys.argv[1:])
def files(wheel):
    return [(i.filename, i.CRC) for i in wheel.infolist() if ".dist-info/" not in i.filename]
assert files(fetched) == files(local), "the fetched wheel differs from the one thinned from disk"
kept = set(local.namelist())
print(sum(i.compress_size for i in fat.infolist() if i.filename in kept))
print(max(i.file_size for i in fat.infolist()))
"""


class Fetching:
    """Thins `wheel` from `server`. The output and the scratch files all go below `work`."""

    def __init__(self, wheel: Path, server: Server, work: Path) -> None:
        self._server, self._work, self.output = server, work, work / "out" / wheel.name
        self._arguments = [wheel.name.partition("-")[0], "-i", server.index, "--gpus", GPU, "-q"]
        self._arguments += ["-j", str(JOBS), "-o", str(work / "out"), "--tmp-dir", str(work)]

    def _start_afresh(self, *more: str) -> list[str]:
        shutil.rmtree(self._work, ignore_errors=True)
        self._work.mkdir()
        self._server.log.clear()
        return [sys.executable, "-m", "kpack", "thin", *self._arguments, *more]

    def cost(self, source: Path, *more: str) -> Cost:
        """Run the kpack whose source is in the folder `source`."""
        return measure(*self._start_afresh(*more), folder=source)

    def peak_disk(self, source: Path) -> int:
        """Watch a run. That takes time, so this one is not timed."""
        peak = 0
        with subprocess.Popen(self._start_afresh(), cwd=source) as child:
            while child.poll() is None:
                peak = max(peak, _disk_used(self._work, child.pid))
                time.sleep(0.02)
        if child.returncode:
            raise SystemExit(f"the kpack in {source} failed")
        return peak


def _disk_used(folder: Path, pid: int) -> int:
    """Add up the files below `folder`, with those that have no name, which only `pid` has open."""
    sizes = {}
    with suppress(OSError):
        for path in (*folder.rglob("*"), *Path(f"/proc/{pid}/fd").iterdir()):
            with suppress(OSError):
                if os.path.realpath(path).startswith(str(folder)):
                    status = path.stat()
                    sizes[status.st_ino] = status.st_blocks * 512
    return sum(sizes.values())


def _megabytes(size: float) -> str:
    return f"{size / 1e6:,.0f} MB"


def main(given: str = "") -> None:
    given = given or output_of(sys.executable, "-c", _TORCH_WHEEL).splitlines()[-1]
    misses = []
    with tempfile.TemporaryDirectory() as folder, Server() as server:
        work = Path(folder).resolve()
        if not given.endswith(".whl"):
            given = output_of(sys.executable, "-m", "benchmarks.torch_shaped", given, work)
        wheel, earlier = Path(given).absolute(), work / EARLIER
        output_of(
            "git", "archive", "--prefix", f"{EARLIER}/", "-o", work / "old.tar", EARLIER, "kpack"
        )
        output_of("tar", "-xf", work / "old.tar", "-C", work)
        output_of(sys.executable, "-m", "compileall", "-q", earlier)
        server.add(wheel)
        fetching = Fetching(wheel, server, work / "run")
        measure(sys.executable, "-m", "kpack", "thin", wheel, "--gpus", GPU, "-o", work / "local")

        # A dry run resolves, and reads the wheel's list of files.
        fetching.cost(ROOT, "--dry-run")
        to_resolve = server.sent
        peaks = {EARLIER: fetching.peak_disk(earlier), "this": fetching.peak_disk(ROOT)}
        outputs = fetching.output, work / "local" / wheel.name
        needed, largest = map(int, output_of(sys.executable, "-c", _SIZES, wheel, *outputs).split())
        room = server.sent + fetching.output.stat().st_size + MOST_LIBRARIES_ON_DISK * largest
        if to_resolve > MOST_TO_RESOLVE:
            misses.append(f"resolving takes over {_megabytes(MOST_TO_RESOLVE)}")
        if peaks["this"] > room:
            misses.append(f"the peak disk space is over {_megabytes(room)}")
        if server.sent > MOST_BYTES * needed or len(server.log) > MOST_REQUESTS:
            misses.append(f"over {MOST_BYTES} times the needed bytes, or {MOST_REQUESTS} requests")

        def traffic() -> Iterator[dict[str, str]]:
            for title, ranges in SERVERS.items():
                if server.ranges != ranges:
                    server.ranges = ranges
                    fetching.cost(ROOT)
                # The server counts, so this includes what it sent before kpack hung up.
                yield {
                    "the server sends": title,
                    "to resolve": f"{to_resolve / 1e3:,.0f} kB",
                    "fetched": _megabytes(server.sent),
                    "saved": f"{1 - server.sent / wheel.stat().st_size:.0%}",
                    "to needed": f"{server.sent / needed:.3f}",
                    "requests": f"{len(server.log):,}",
                }

        print_table(f"Fetching {_megabytes(wheel.stat().st_size)} for {GPU}", traffic())
        rows = [
            {"kpack": name, "peak disk space": _megabytes(peak)} for name, peak in peaks.items()
        ]
        if rounds := int(os.environ.get("KPACK_ROUNDS", ROUNDS)):
            server.ranges = "several"
            old, new = in_turns(
                [partial(fetching.cost, source) for source in (earlier, ROOT)], rounds
            )
            for row, cost in zip(rows, (old, new), strict=True):
                row["time"] = f"{cost.time} ({cost.seconds / old.seconds:.2f})"
                row["memory"] = f"{cost.megabytes:.0f} MB ({cost.megabytes / old.megabytes:.2f})"
            if max(new.seconds / old.seconds, new.megabytes / old.megabytes) > MOST_TO_EARLIER:
                misses.append(f"over {MOST_TO_EARLIER} times the time or the memory of {EARLIER}")
        print_table(f"Costs. The disk may hold {_megabytes(room)}", rows)
    if misses:
        raise SystemExit("\n".join(misses))


if __name__ == "__main__":
    main(*sys.argv[1:])
