"""`make bench`: size, time and memory beside AMD's format and a plain repack.

`python -m benchmarks.speed [NAME ...]` takes wheels of the corpus by name. With none, it takes
the usual five, and draws the README's chart.
"""

import shutil
import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from benchmarks.chart import Result, draw
from benchmarks.launching import first_launch
from benchmarks.measure import JOBS, ROOT, Cost, in_turns, kpack, measure, megabytes, print_table
from checks.corpus import fetch
from checks.runtime.support import wheels_for
from fixtures.wheels import binary, make_wheel

GPU = "gfx1100"
# The megabytes of the host and GPU's wheel from AMD's splitter. It cannot be run from this
# repository, so these are reported figures.
AMD_MEGABYTES = {
    "onnxruntime-rocm": 24.8,
    "cyllama-rocm": 31.6,
    "cupy-rocm-7-0": 40.6,
    "jax-rocm7-pjrt": 107.7,
    "tensorflow-rocm": 324.9,
}
# ROCm 6.0 built it, so its packs are compressed only on request.
FOR_ROCM_6_0 = "tensorflow-rocm"
# Its compressed bundles take the most memory to decode.
HUNGRIEST = "jax-rocm7-pjrt"
AMDS_FORMAT = ("--loader", "rocm", "--allow", "old-runtime")
START_UP_ROUNDS = 15

Row = dict[str, str]


class Bench:
    """Runs commands in the folder `work`."""

    def __init__(self, work: Path) -> None:
        self._work, self._output = work, work / "output"
        self.results: dict[str, Result] = {}
        self._downloads: dict[str, float] = {}

    def _empty_output(self) -> Path:
        shutil.rmtree(self._output, ignore_errors=True)
        return self._output

    def _split(self, name: str, *options: str, jobs: int = JOBS) -> Cost:
        return kpack("split", fetch(name), "-o", self._empty_output(), *options, jobs=jobs)

    def _download(self, name: str) -> float:
        """The megabytes of the last output's host, and of the device wheels for `GPU`."""
        return megabytes(wheels_for(name, self._output.glob("*.whl"), [GPU]))

    def _baseline(self, name: str) -> float:
        """The seconds that it takes to unpack the wheel and pack it again."""
        output = self._empty_output()
        unpack = measure(sys.executable, "-m", "zipfile", "-e", fetch(name), output / "tree")
        pack = measure(sys.executable, "-m", "wheel", "pack", output / "tree", "-d", output)
        return unpack.seconds + pack.seconds

    def sizes(self, name: str) -> Row:
        fat = megabytes([fetch(name)])
        self._split(name, *AMDS_FORMAT, "--by", "target")
        amds = self._download(name)
        row = {"wheel": name, "fat": f"{fat:.2f} MB", "AMD's format": f"{amds:.2f} MB"}
        for flags in [[], ["--compress"]][: 1 + (name == FOR_ROCM_6_0)]:
            self._split(name, "--by", "target", *flags)
            _add(row, "by target", self._download(name), amds)
            self._downloads.setdefault(name, self._download(name))
            self._split(name, *flags)
            _add(row, "default", self._download(name), amds)
            _add(row, "all wheels, to fat", megabytes(self._output.glob("*.whl")), fat)
        return row

    def speed(self, name: str) -> Row:
        baseline = self._baseline(name)
        splits = [partial(self._split, name, *AMDS_FORMAT), partial(self._split, name)]
        amds, own = in_turns(splits)
        verify = kpack("verify", self._output, "--against", fetch(name))
        if amd := AMD_MEGABYTES.get(name):
            sizes = megabytes([fetch(name)]), amd, self._downloads[name]
            self.results[name] = Result(*sizes, baseline, own.seconds)
        return {
            "wheel": name,
            "baseline": f"{baseline:.1f} s",
            "AMD's format": str(amds),
            "split": str(own),
            "to AMD's format": f"{own.seconds / amds.seconds:.2f}",
            "to baseline": f"{own.seconds / baseline:.2f}",
            "verify --against": str(verify),
        }

    def small(self, name: str) -> Row:
        cost = self._split(name, "--by", "target", "--effort", "small")
        return {"wheel": name, "download": f"{self._download(name):.2f} MB", "split": str(cost)}

    def thin(self, name: str) -> Row:
        cost = kpack("thin", fetch(name), "--gpus", GPU, "-o", self._empty_output())
        size = megabytes(self._output.glob("*.whl"))
        return {"wheel": name, "thinned": f"{size:.2f} MB", "thin": str(cost)}

    def threads(self, name: str) -> Row:
        row = {"wheel": name}
        for jobs in (2, 16, 64):
            row[f"-j {jobs}"] = str(self._split(name, jobs=jobs))
        return row

    def start_up(self) -> Iterator[Row]:
        (wheel,) = self._small_wheels(1)
        runs = {
            "--version": lambda: measure(sys.executable, "-m", "kpack", "--version"),
            "split of a tiny wheel": lambda: kpack("split", wheel, "-o", self._empty_output()),
        }
        for title, cost in zip(runs, in_turns(list(runs.values()), START_UP_ROUNDS), strict=True):
            yield {"command": title, "time": f"{cost.seconds * 1000:.0f} ms"}

    def many_wheels(self, count: int) -> Row:
        wheels, output = self._small_wheels(count), self._empty_output()
        split = kpack("split", *wheels, "-o", output / "split")
        verify = kpack("verify", output / "split", *(f"--against={wheel}" for wheel in wheels))
        merge = kpack("merge", output / "split", "-o", output / "merged")
        return {
            "wheels": str(count),
            "split": str(split),
            "verify": str(verify),
            "merge": str(merge),
        }

    def _small_wheels(self, count: int) -> list[Path]:
        wheels = []
        for number in range(count):
            files = {f"demo{number}/libdemo.so": binary("plain.so")}
            wheels.append(make_wheel(self._work / "small", files, name=f"demo{number}"))
        return wheels


def _add(row: Row, column: str, size: float, reference: float) -> None:
    """Put a size and its ratio in a cell. A second one is that with `--compress`."""
    cell = f"{size:.2f} MB, {size / reference:.3f}"
    row[column] = f"{row[column]} (compressed: {cell})" if column in row else cell


def main(chosen: list[str]) -> None:
    names = chosen or list(AMD_MEGABYTES)
    for name in names:
        fetch(name)
    with tempfile.TemporaryDirectory() as work:
        bench = Bench(Path(work))
        print_table(f"The download for {GPU}", map(bench.sizes, names))
        print_table("Time and memory", map(bench.speed, names))
        if not chosen:
            (ROOT / "docs/speed.svg").write_text(draw(bench.results, GPU), encoding="utf-8")
        print_table("split --effort small", map(bench.small, names))
        print_table(f"thin --gpus {GPU}", map(bench.thin, names))
        print_table("The first launch", first_launch(Path(work), GPU))
        print_table("Threads", map(bench.threads, chosen or [HUNGRIEST]))
        print_table("Start-up", bench.start_up())
        print_table("Many small wheels in one run", map(bench.many_wheels, (20, 200)))


if __name__ == "__main__":
    try:
        main(sys.argv[1:])
    except LookupError as error:
        sys.exit(str(error))
