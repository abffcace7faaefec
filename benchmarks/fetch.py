"""Thin a wheel by name from an index on loopback, and from disk: `[WHEEL | FRACTION]`.

By default it is Debian's ROCm in PyTorch's layout. A fraction is of the generated wheel with
66,000 database files, in which no two neighbours are for the same GPU.
"""

import filecmp
import shutil
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from benchmarks.measure import kpack, output_of, print_table
from tests.commands.thin.fetching.server import Server

GPU = "gfx1100"
MOST_BYTES, MOST_REQUESTS = 1.02, 200
SERVERS = {"several ranges in a request": "several", "one range in a request": "one"}
# These run in processes of their own, since a child's peak memory is at least its parent's.
_TORCH_WHEEL = "from checks.real_rocm import debian; print(debian.torch_wheel())"
_NEEDED = """
import sys, zipfile
fat, thinned = map(zipfile.ZipFile, sys.argv[1:])
kept = set(thinned.namelist())
print(sum(member.compress_size for member in fat.infolist() if member.filename in kept))
"""


def rows(wheel: Path, work: Path) -> Iterator[dict[str, str]]:
    local, fetched = work / "local" / wheel.name, work / "fetched" / wheel.name
    from_disk = kpack("thin", wheel, "--gpus", GPU, "-o", local.parent)
    size, needed = wheel.stat().st_size, int(output_of(sys.executable, "-c", _NEEDED, wheel, local))
    for title, ranges in SERVERS.items():
        with Server() as server:
            server.ranges = ranges
            server.add(wheel)
            source = [wheel.name.partition("-")[0], "--index-url", server.index]
            cost = kpack("thin", *source, "--gpus", GPU, "-o", fetched.parent)
        if not filecmp.cmp(local, fetched, shallow=False):
            raise SystemExit("the fetched wheel differs from the one that was thinned from disk")
        shutil.rmtree(fetched.parent)
        # The server counts, so this includes what it sent before kpack hung up.
        yield {
            "the server sends": title,
            "wheel": f"{size / 1e6:,.0f} MB",
            "fetched": f"{server.sent / 1e6:,.0f} MB",
            "saved": f"{1 - server.sent / size:.0%}",
            "fetched / needed": f"{server.sent / needed:.3f}",
            "requests": f"{len(server.log):,}",
            "memory, fetching": f"{cost.megabytes:.0f} MB",
            "memory, from disk": f"{from_disk.megabytes:.0f} MB",
        }
        is_over = server.sent > MOST_BYTES * needed or len(server.log) > MOST_REQUESTS
        if ranges == "several" and is_over:
            raise SystemExit(
                f"over {MOST_BYTES} times the needed bytes, or {MOST_REQUESTS} requests"
            )


def main(given: str = "") -> None:
    given = given or output_of(sys.executable, "-c", _TORCH_WHEEL).splitlines()[-1]
    with tempfile.TemporaryDirectory() as work:
        if not given.endswith(".whl"):
            given = output_of(sys.executable, "-m", "benchmarks.torch_shaped", given, work)
        print_table(f"Fetching for {GPU}", rows(Path(given).absolute(), Path(work)))


if __name__ == "__main__":
    main(*sys.argv[1:])
