"""`make bench`: `split` and `thin` beside a plain repack and the floor, all in one run."""

import json
import shutil
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from benchmarks.chart import draw
from benchmarks.measure import JOBS, ROOT, Cost, fetch, kpack, measure, output_of, print_table

WHEELS = ["onnxruntime-rocm", "cyllama-rocm", "cupy-rocm-7-0", "jax-rocm7-pjrt", "tensorflow-rocm"]
REPEATS = 5
GPU = "gfx1100"


class Row(NamedTuple):
    name: str
    baseline: float
    floor: dict[str, float]
    split: Cost
    thin: Cost
    thin_env: Cost
    sizes: tuple[int, int, int]  # the fat wheel; host and one device wheel; the thinned wheel


def median(work: Path, run: Callable[[], Cost], repeats: int = REPEATS) -> Cost:
    """The run of median time, with the highest memory of any."""
    costs = []
    for _ in range(repeats):
        shutil.rmtree(work, ignore_errors=True)
        costs.append(run())
    return sorted(costs)[repeats // 2]._replace(megabytes=max(cost.megabytes for cost in costs))


def bench(name: str, work: Path) -> Row:
    wheel = fetch(name)

    def repack() -> Cost:
        unpack = measure(sys.executable, "-m", "zipfile", "-e", wheel, work / "tree")
        pack = measure(sys.executable, "-m", "wheel", "pack", work / "tree", "-d", work)
        return pack._replace(seconds=unpack.seconds + pack.seconds)

    def thin_env() -> Cost:
        # Unpacking gives what an installer would, also for wheels of another Python.
        measure(sys.executable, "-m", "zipfile", "-e", wheel, work / "lib/python3/site-packages")
        return kpack("thin", "--env", work, "--gpus", GPU)

    baseline = median(work, repack, repeats=1).seconds
    floor = json.loads(output_of(sys.executable, "-m", "benchmarks.floor", wheel))
    split = median(work, lambda: kpack("split", wheel, "-o", work))
    thin = median(work, lambda: kpack("thin", wheel, "--gpus", GPU, "-o", work))
    thinned = (work / wheel.name).stat().st_size
    in_place = median(work, thin_env, repeats=3)
    by_target = ["split", wheel, "-o", work, "--by", "target", "--dry-run", "--json", "-q"]
    (report,) = json.loads(output_of(sys.executable, "-m", "kpack", *by_target))["wheels"]
    return Row(
        name,
        baseline,
        floor,
        split,
        thin,
        in_place,
        (report["size"], report["downloads"][GPU], thinned),
    )


def report(rows: list[Row]) -> None:
    def cost(of: Cost) -> str:
        return f"{of.seconds:.2f} s, {of.megabytes:.0f} MB"

    speed = []
    for row in rows:
        floor, seconds = sum(row.floor.values()) / JOBS, row.split.seconds
        bare = floor - row.floor["checks"] / JOBS
        ratios = f"{row.baseline / seconds:.1f}x", f"{seconds / floor:.2f}", f"{seconds / bare:.2f}"
        speed.append(
            [
                row.name,
                f"{row.baseline:.1f} s",
                f"{floor:.2f} s",
                cost(row.split),
                f"{row.split.cores:.1f}",
                *ratios,
            ]
        )
    print_table(
        "wheel | baseline | floor | split | cores busy | baseline / split | split / floor"
        " | split / floor without checks",
        speed,
    )
    parts = ["inflate", "decode", "zstd", "deflate", "hash", "checks"]
    print_table(
        " | ".join(["wheel", *parts]),
        [[r.name, *(f"{r.floor.get(p, 0):.2f}" for p in parts)] for r in rows],
    )
    print_table(
        f"wheel | thin | thin --env | fat wheel | host + {GPU} | thinned for {GPU}",
        [
            [r.name, cost(r.thin), cost(r.thin_env), *(f"{n / 1e6:.2f} MB" for n in r.sizes)]
            for r in rows
        ],
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        results = [bench(name, Path(scratch, "work")) for name in sys.argv[1:] or WHEELS]
    report(results)
    if not sys.argv[1:]:
        chart = draw([(row.name, row.baseline, row.split.seconds) for row in results])
        (ROOT / "docs/speed.svg").write_text(chart, encoding="utf-8")
