"""`make scale`: `split`, `thin` and `verify` at the size of fat PyTorch, and at a tenth of it."""

import shutil
import sys
import tempfile
from pathlib import Path

from benchmarks.measure import kpack, measure, output_of, print_table

_MEMORY = Path("/dev/shm")


def run(fraction: float, work: Path) -> dict[str, str]:
    wheel = Path(output_of(sys.executable, "-m", "benchmarks.torch_shaped", fraction, work))
    split = kpack("split", wheel, "-o", work / "split")
    verify = kpack("verify", work / "split", "--against", wheel)
    shutil.rmtree(work / "split")
    thin = kpack("thin", wheel, "--gpus", "gfx1100", "-o", work / "thin")
    kpack("verify", work / "thin", "--against", wheel)
    in_memory = split_without_a_disk(wheel)
    if fraction == 1:
        install_zip64(wheel, work)
    return {
        "scale": f"{fraction:g}",
        "wheel": f"{wheel.stat().st_size / 1e9:.2f} GB",
        "split": str(split),
        "split, no disk": in_memory,
        "thin": str(thin),
        "verify --against": str(verify),
    }


def split_without_a_disk(wheel: Path) -> str:
    """The page cache hides the disk from a small run only; here neither run meets one."""
    if not _MEMORY.is_dir() or shutil.disk_usage(_MEMORY).free < 4 * wheel.stat().st_size:
        return f"no room in {_MEMORY}"
    with tempfile.TemporaryDirectory(dir=_MEMORY) as folder:
        copy = shutil.copy(wheel, folder)
        return str(kpack("split", copy, "-o", Path(folder, "out"), "--tmp-dir", folder))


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
    print_table("Scale", rows)
