"""`make scale`: commands at the size of fat PyTorch and at a tenth of it, then `growth.py`."""

import os
import shutil
import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from benchmarks import growth
from benchmarks.measure import Cost, kpack, measure, output_of, print_table


def rows(fraction: float, work: Path) -> Iterator[dict[str, str]]:
    """The cost of each command on a wheel that is `fraction` of fat PyTorch's size."""
    wheel = Path(output_of(sys.executable, "-m", "benchmarks.torch_shaped", fraction, work))
    output = work / "output"

    def write(*command: str) -> Cost:
        shutil.rmtree(output, ignore_errors=True)
        # Otherwise this run would wait for the disk to take what the last one wrote.
        os.sync()
        return kpack(*command, wheel, "-o", output)

    verify = partial(kpack, "verify", output, "--against", wheel)
    commands = {
        "split": partial(write, "split"),
        "verify --against": verify,
        "thin": partial(write, "thin", "--gpus", "gfx1100"),
    }
    for title, run in commands.items():
        size = f"{wheel.stat().st_size / 1e9:.2f} GB"
        yield {"wheel": size, "command": title, "cost": str(run())}
    verify()  # the thinned wheel must be right too
    if fraction == 1:
        install_zip64(wheel, work)


def install_zip64(wheel: Path, work: Path) -> None:
    """One device wheel for all GPUs is past 4 GiB and 65,535 members. Both installers take it."""
    # With kpack's own loader, that wheel comes out below 4 GiB.
    kpack(
        "split",
        wheel,
        "-o",
        work / "one",
        "--max-size",
        "99GB",
        "--loader",
        "rocm",
        "--allow",
        "old-runtime",
    )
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
    print_table("Growth", growth.rows())
