"""How each command's time grows with ten times the wrappers, the targets or the packs.

The code objects are tiny, so that the bookkeeping shows. The commands run in this process, since
starting Python would hide it, and the times are the processor's.
"""

import itertools
import tempfile
import time
import zipfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import kpack
from benchmarks.measure import JOBS
from benchmarks.torch_shaped import link
from fixtures.wheels import make_wheel


class Shape(NamedTuple):
    """A wheel. Split by target, it has a pack for each library and target."""

    libraries: int
    wrappers: int
    targets: int


GROWTHS = {
    "wrappers": (Shape(1, 1000, 4), Shape(1, 10_000, 4)),
    "targets": (Shape(1, 300, 4), Shape(1, 300, 40)),
    "packs": (Shape(20, 4, 10), Shape(200, 4, 10)),
}


def make_fat(shape: Shape, targets: list[str], folder: Path) -> Path:
    folder.mkdir()
    files = {}
    for number in range(shape.libraries):
        link(folder / "lib.so", shape.wrappers, False, itertools.repeat(b"code"), targets)
        files[f"demo/lib{number}.so"] = (folder / "lib.so").read_bytes()
    return make_wheel(folder, files)


def unpacked(folder: Path, *wheels: Path) -> Path:
    for wheel in wheels:
        with zipfile.ZipFile(wheel) as archive:
            archive.extractall(folder)
    return folder


def commands(shape: Shape, work: Path) -> Iterator[tuple[str, Callable[[], object]]]:
    """Yield each command. It must be run before the next is asked for, which may use its output."""
    gpus = [key.key for key in kpack.targets() if key.level == "target"][-shape.targets :]
    fat, gpu, out = make_fat(shape, gpus, work / "fat"), gpus[0], work / "split"
    yield "check", lambda: kpack.check(fat)
    yield "inspect", lambda: kpack.inspect(fat, jobs=JOBS)
    yield "split", lambda: kpack.split(fat, out, by="target", compress=True, jobs=JOBS)
    yield "verify", lambda: passed(kpack.verify(out, jobs=JOBS))
    yield "verify --against", lambda: passed(kpack.verify(out, against=fat, jobs=JOBS))
    yield "merge", lambda: kpack.merge(out, work / "merged", jobs=JOBS)
    site = unpacked(work / "site", *out.glob("demo-*.whl"), *out.glob("demo_device_gfx*.whl"))
    yield "doctor", lambda: passed(kpack.doctor(site, gpus=gpu, jobs=JOBS))
    yield "thin --verify", lambda: kpack.thin(fat, work / "thin", gpus=gpu, verify=True, jobs=JOBS)
    tree = unpacked(work / "tree", fat)
    yield "thin --env --verify", lambda: kpack.thin_env(tree, gpus=gpu, verify=True, jobs=JOBS)
    yield "thin --tree", lambda: kpack.thin_tree(unpacked(work / "other", fat), gpus=gpu, jobs=JOBS)
    halves = [gpus[::2], gpus[1::2]]
    builds = [make_fat(shape, half, work / f"build-{half[0]}") for half in halves]
    yield "combine", lambda: kpack.combine(builds, work / "combined", by="target", jobs=JOBS)


def passed(verdict: kpack.Verdict) -> None:
    assert verdict.ok and verdict.lookups, verdict.findings


def seconds(shape: Shape) -> dict[str, float]:
    times = {}
    with tempfile.TemporaryDirectory() as work:
        for title, run in commands(shape, Path(work)):
            start = time.process_time()
            run()
            times[title] = time.process_time() - start
    return times


def rows() -> Iterator[dict[str, str]]:
    seconds(Shape(1, 2, 2))  # imports every command
    times = {what: (seconds(small), seconds(large)) for what, (small, large) in GROWTHS.items()}
    for title in times["wrappers"][0]:
        row = {"command": title}
        for what, (small, large) in times.items():
            ratio = large[title] / small[title]
            row[f"ten times the {what}"] = f"{ratio:.1f} times ({large[title]:.1f} s)"
        yield row
