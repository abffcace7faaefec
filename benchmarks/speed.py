"""`make bench`: `split` and `thin` beside a plain repack and the floor, all in one run."""

import json
import shutil
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from statistics import median
from typing import Any

from benchmarks.chart import draw
from benchmarks.measure import ROOT, Cost, fetch, kpack, measure, output_of, typical
from benchmarks.speed_report import GPU, Row, report

WHEELS = ["onnxruntime-rocm", "cyllama-rocm", "cupy-rocm-7-0", "jax-rocm7-pjrt", "tensorflow-rocm"]
# A shared machine's speed drifts, so what is compared takes turns.
ROUNDS, SPLITS_IN_A_ROUND = 3, 3


class Bench:
    def __init__(self, name: str, work: Path) -> None:
        self._name, self._wheel, self._work = name, fetch(name), work

    def _clean(self) -> Path:
        shutil.rmtree(self._work, ignore_errors=True)
        return self._work

    def _json(self, *command: object) -> Any:
        return json.loads(output_of(sys.executable, "-m", *command))

    def _unzip(self, below: str) -> Cost:
        return measure(sys.executable, "-m", "zipfile", "-e", self._wheel, self._clean() / below)

    def _baseline(self) -> float:
        unpack = self._unzip("tree")
        pack = measure(sys.executable, "-m", "wheel", "pack", self._work / "tree", "-d", self._work)
        return unpack.seconds + pack.seconds

    def _split(self, *options: str) -> Cost:
        return kpack("split", self._wheel, "-o", self._clean(), *options)

    def _thin(self) -> Cost:
        return kpack("thin", self._wheel, "--gpus", GPU, "-o", self._clean())

    def _thin_env(self) -> Cost:
        # Unpacking gives what an installer would, also for wheels of another Python.
        self._unzip("lib/python3/site-packages")
        return kpack("thin", "--env", self._work, "--gpus", GPU)

    def _effort(self, effort: str) -> tuple[float, int]:
        """The seconds, and the size of the host and one GPU's device wheel."""
        # The slowest is far enough from the others to show in one run.
        rounds = range(1 if effort == "small" else ROUNDS)
        seconds = median(self._split("--by", "target", "--effort", effort).seconds for _ in rounds)
        wheels = [self._work / self._wheel.name, *self._work.glob(f"*_device_{GPU}-*.whl")]
        return seconds, sum(path.stat().st_size for path in wheels)

    def _repeated(self, run: Callable[[], Cost]) -> Cost:
        return typical([run() for _ in range(ROUNDS)])

    def run(self) -> Row:
        baselines, floors, splits, profiles = [], [], [], []
        for _ in range(ROUNDS):
            baselines.append(self._baseline())
            splits += [self._split() for _ in range(SPLITS_IN_A_ROUND)]
            profiles.append(self._json("benchmarks.steps", self._wheel, self._clean()))
            floors.append(self._json("benchmarks.floor", self._wheel))
        profiles.sort(key=lambda steps: sum(seconds for seconds, _ in steps.values()))
        thin = self._repeated(self._thin)
        thinned_size = (self._work / self._wheel.name).stat().st_size
        return Row(
            name=self._name,
            size=self._wheel.stat().st_size,
            baseline=median(baselines),
            floor={part: median(floor[part] for floor in floors) for part in floors[0]},
            split=typical(splits),
            steps=profiles[ROUNDS // 2],
            efforts={effort: self._effort(effort) for effort in ("fast", "default", "small")},
            thin=thin,
            thinned_size=thinned_size,
            thin_env=self._repeated(self._thin_env),
        )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        rows = [Bench(name, Path(scratch, "work")).run() for name in sys.argv[1:] or WHEELS]
    report(rows)
    if not sys.argv[1:]:
        chart = draw([(row.name, row.baseline, row.split.seconds) for row in rows])
        (ROOT / "docs/speed.svg").write_text(chart, encoding="utf-8")
