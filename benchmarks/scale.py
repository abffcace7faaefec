"""`make scale`: `split`, `thin` and `verify` at the size of fat PyTorch, and at a tenth of it."""

import shutil
import sys
import tempfile
from pathlib import Path

from benchmarks.measure import kpack, measure, output_of, print_table


def run(fraction: float, work: Path) -> list[str]:
    wheel = Path(output_of(sys.executable, "-m", "benchmarks.torch_shaped", fraction, work))
    split = kpack("split", wheel, "-o", work / "split")
    verify = kpack("verify", work / "split", "--against", wheel)
    shutil.rmtree(work / "split")
    thin = kpack("thin", wheel, "--gpus", "gfx1100", "-o", work / "thin")
    kpack("verify", work / "thin", "--against", wheel)
    costs = (f"{cost.seconds:.1f} s, {cost.megabytes:.0f} MB" for cost in (split, thin, verify))
    if fraction == 1:
        install_zip64(wheel, work)
    return [f"{fraction:g}", f"{wheel.stat().st_size / 1e9:.2f} GB", *costs]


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


if __name__ == "__main__":
    rows = []
    for part in (0.1, 1):
        with tempfile.TemporaryDirectory() as scratch:
            rows.append(run(part, Path(scratch)))
    print_table("scale | wheel | split | thin | verify --against", rows)
