"""`make bench`: size, time and memory beside the released commit and a plain repack.

`python -m benchmarks.speed [NAME ...]` takes wheels of the corpus by name. With none, it takes
the usual five, and draws the README's chart.
"""

import shutil
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from benchmarks import released
from benchmarks.chart import Result, draw
from benchmarks.measure import JOBS, ROOT, Cost, kpack, measure, print_table
from checks.corpus import fetch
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
# Its compressed bundles take the most memory to decode.
HUNGRIEST = "jax-rocm7-pjrt"
START_UP_ROUNDS = 15

Row = dict[str, str]


class Bench:
    """Runs commands in the folder `work`, with this source tree and the released one."""

    def __init__(self, work: Path) -> None:
        self._work, self._released = work, released.unpack(work)
        self.results: dict[str, Result] = {}
        self._baselines: dict[str, float] = {}

    def _output(self, tree: Path = ROOT) -> Path:
        return self._work / ("new" if tree == ROOT else "old")

    def _empty_output(self, tree: Path = ROOT) -> Path:
        shutil.rmtree(self._output(tree), ignore_errors=True)
        return self._output(tree)

    def _split(self, wheel: Path, *options: str, tree: Path = ROOT, jobs: int = JOBS) -> Cost:
        output = self._empty_output(tree)
        return kpack("split", wheel, "-o", output, "--by", "target", *options, tree=tree, jobs=jobs)

    def _download(self, wheel: Path, tree: Path = ROOT) -> float:
        """The megabytes that a user of `GPU` fetches from the last output."""
        output = self._output(tree)
        wheels = [output / wheel.name, *output.glob(f"*_device_{GPU}-*.whl")]
        return sum(map(_megabytes, wheels))

    def _baseline(self, wheel: Path) -> float:
        """The seconds that it takes to unpack `wheel` and pack it again."""
        output = self._empty_output()
        unpack = measure(sys.executable, "-m", "zipfile", "-e", wheel, output / "tree")
        pack = measure(sys.executable, "-m", "wheel", "pack", output / "tree", "-d", output)
        return unpack.seconds + pack.seconds

    def split(self, name: str) -> Row:
        wheel = fetch(name)
        baseline = self._baselines[name] = self._baseline(wheel)
        old, new = released.in_turns(lambda tree: self._split(wheel, tree=tree), self._released)
        size, amd = self._download(wheel), AMD_MEGABYTES.get(name)
        if amd:
            self.results[name] = Result(_megabytes(wheel), amd, size, baseline, new.seconds)
        return {
            "wheel": name,
            "fat": f"{_megabytes(wheel):.2f} MB",
            "AMD, reported": f"{amd} MB" if amd else "",
            "released": f"{self._download(wheel, self._released):.2f} MB",
            "now": f"{size:.2f} MB",
            "baseline": f"{baseline:.1f} s",
            "released split": str(old),
            "split": str(new),
            "split / baseline": f"{new.seconds / baseline:.2f}",
        }

    def small(self, name: str) -> Row:
        wheel = fetch(name)
        cost = self._split(wheel, "--effort", "small")
        size, amd = self._download(wheel), AMD_MEGABYTES.get(name)
        return {
            "wheel": name,
            "download": f"{size:.2f} MB",
            "under AMD's": f"{1 - size / amd:.1%}" if amd else "",
            "split": str(cost),
            "split / baseline": f"{cost.seconds / self._baselines[name]:.2f}",
        }

    def thin(self, name: str) -> Row:
        wheel = fetch(name)

        def run(tree: Path) -> Cost:
            return kpack("thin", wheel, "--gpus", GPU, "-o", self._empty_output(tree), tree=tree)

        old, new = released.in_turns(run, self._released)
        return {
            "wheel": name,
            "fat": f"{_megabytes(wheel):.2f} MB",
            "released": f"{self._download(wheel, self._released):.2f} MB",
            "now": f"{self._download(wheel):.2f} MB",
            "released thin": str(old),
            "thin": str(new),
        }

    def verify(self, name: str) -> Row:
        wheel = fetch(name)
        self._split(wheel, tree=self._released)
        self._split(wheel)

        def run(tree: Path) -> Cost:
            return kpack("verify", self._output(tree), "--against", wheel, tree=tree)

        old, new = released.in_turns(run, self._released)
        return {"wheel": name, "released": str(old), "now": str(new)}

    def threads(self, name: str) -> Row:
        row = {"wheel": name}
        for jobs in (2, 16, 64):
            row[f"-j {jobs}"] = str(self._split(fetch(name), jobs=jobs))
        return row

    def start_up(self) -> Iterator[Row]:
        wheel = self._small_wheels(1)[0]

        def version(tree: Path) -> Cost:
            return measure(sys.executable, "-m", "kpack", "--version", folder=tree)

        def split(tree: Path) -> Cost:
            return self._split(wheel, tree=tree)

        for title, run in (("--version", version), ("split of a tiny wheel", split)):
            old, new = released.in_turns(run, self._released, START_UP_ROUNDS)
            yield {
                "command": title,
                "released": f"{old.seconds * 1000:.0f} ms",
                "now": f"{new.seconds * 1000:.0f} ms",
            }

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


def _megabytes(path: Path) -> float:
    return path.stat().st_size / 1e6


def main(chosen: list[str]) -> None:
    names = chosen or list(AMD_MEGABYTES)
    for name in names:
        fetch(name)
    with tempfile.TemporaryDirectory() as work:
        bench = Bench(Path(work))
        print_table(f"split --by target: the download for {GPU}", map(bench.split, names))
        if not chosen:
            (ROOT / "docs/speed.svg").write_text(draw(bench.results, GPU), encoding="utf-8")
        print_table("split --effort small", map(bench.small, names))
        print_table(f"thin --gpus {GPU}", map(bench.thin, names))
        print_table("verify --against", map(bench.verify, names))
        print_table("Threads", map(bench.threads, chosen or [HUNGRIEST]))
        print_table("Start-up", bench.start_up())
        print_table("Many small wheels in one run", map(bench.many_wheels, (20, 200)))


if __name__ == "__main__":
    try:
        main(sys.argv[1:])
    except LookupError as error:
        sys.exit(str(error))
