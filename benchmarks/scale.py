"""`make scale`: `split`, `thin` and `verify` at the size of fat PyTorch, and at a tenth of it."""

import os
import shutil
import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from benchmarks import released
from benchmarks.measure import ROOT, Cost, kpack, measure, output_of, print_table

_MEMORY = Path("/dev/shm")


def rows(fraction: float, work: Path) -> Iterator[dict[str, str]]:
    """The cost of each command on a wheel that is `fraction` of fat PyTorch's size."""
    wheel = Path(output_of(sys.executable, "-m", "benchmarks.torch_shaped", fraction, work))
    old_tree = released.unpack(work)
    outputs = {old_tree: work / "old", ROOT: work / "new"}

    def write(tree: Path, *command: str) -> Cost:
        shutil.rmtree(outputs[tree], ignore_errors=True)
        # Otherwise this run would wait for the disk to take what the last one wrote.
        os.sync()
        return kpack(*command, wheel, "-o", outputs[tree], tree=tree)

    def split(tree: Path) -> Cost:
        return write(tree, "split")

    def verify(tree: Path) -> Cost:
        return kpack("verify", outputs[tree], "--against", wheel, tree=tree)

    def thin(tree: Path) -> Cost:
        return write(tree, "thin", "--gpus", "gfx1100")

    commands = {"split": split, "verify --against": verify, "thin": thin}
    if _MEMORY.is_dir() and shutil.disk_usage(_MEMORY).free > 4 * wheel.stat().st_size:
        commands["split, no disk"] = partial(split_without_a_disk, wheel)
    for title, run in commands.items():
        old, new = released.in_turns(run, old_tree)
        yield {
            "wheel": f"{wheel.stat().st_size / 1e9:.2f} GB",
            "command": title,
            "released": str(old),
            "now": str(new),
        }
    verify(ROOT)  # the thinned wheel must be right too
    if fraction == 1:
        install_zip64(wheel, work)


def split_without_a_disk(wheel: Path, tree: Path) -> Cost:
    """The page cache hides the disk from a small run only; here neither run meets one."""
    with tempfile.TemporaryDirectory(dir=_MEMORY) as folder:
        copy = shutil.copy(wheel, folder)
        return kpack("split", copy, "-o", Path(folder, "out"), "--tmp-dir", folder, tree=tree)


def install_zip64(wheel: Path, work: Path) -> None:
    """One device wheel for all GPUs is past 4 GiB and 65,535 members. Both installers take it."""
    kpack("split", wheel, "-o", work / "one", "--max-size", "99GB")
    (device,) = work.glob("one/torch_device_*")
    assert device.stat().st_size > 1 << 32
    for installer in (["pip", "install", "--no-compile"], ["uv", "pip", "install", "--no-cache"]):
        place = ["--no-index", "--find-links", work / "one", "--target", work / "site"]
        measure(sys.executable, "-m", *installer, "-q", *place, "torch[device-all]==2.9.0")
        assert sum(path.is_file() for path in (work / "site/torch").rglob("*")) > 66_000
        shutil.rmtree(work / "site")


def all_rows() -> Iterator[dict[str, str]]:
    for fraction in (0.1, 1):
        with tempfile.TemporaryDirectory() as work:
            yield from rows(fraction, Path(work))


if __name__ == "__main__":
    print_table("Scale", all_rows())
