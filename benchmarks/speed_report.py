"""The tables that `make bench` prints."""

from typing import NamedTuple

from benchmarks.measure import JOBS, Cost, print_table

GPU = "gfx1100"
_FLOOR_PARTS = ["inflate", "decode", "zstd", "deflate", "hash", "checks"]


class Row(NamedTuple):
    name: str
    size: int
    baseline: float
    floor: dict[str, float]  # CPU seconds
    split: Cost
    steps: dict[str, tuple[float, float]]  # seconds and CPU seconds
    efforts: dict[str, tuple[float, int]]  # seconds and bytes
    thin: Cost
    thinned_size: int
    thin_env: Cost


def report(rows: list[Row]) -> None:
    for columns in (_speed, _floor, _steps, _efforts, _thinning):
        print_table([{"wheel": row.name, **columns(row)} for row in rows])


def _speed(row: Row) -> dict[str, str]:
    floor, seconds = sum(row.floor.values()) / JOBS, row.split.seconds
    return {
        "baseline": f"{row.baseline:.1f} s",
        "floor": f"{floor:.2f} s",
        "goal": f"{max(row.baseline / 8, 1.3 * floor):.2f} s",
        "split": str(row.split),
        "cores busy": f"{row.split.cores:.1f}",
        "baseline / split": f"{row.baseline / seconds:.1f}x",
        "split / floor": f"{seconds / floor:.2f}",
    }


def _floor(row: Row) -> dict[str, str]:
    parts = {part: row.floor.get(part, 0) for part in _FLOOR_PARTS}
    used = {"split in all": row.split.cpu, "of that, the kernel": row.split.kernel}
    return {title: f"{seconds:.2f}" for title, seconds in (parts | used).items()}


def _steps(row: Row) -> dict[str, str]:
    return {step: f"{wall:.2f} s, {cpu / wall:.1f}" for step, (wall, cpu) in row.steps.items()}


def _efforts(row: Row) -> dict[str, str]:
    sizes = {name: f"{s:.1f} s, {size / 1e6:.2f} MB" for name, (s, size) in row.efforts.items()}
    return {"fat wheel": f"{row.size / 1e6:.2f} MB", **sizes}


def _thinning(row: Row) -> dict[str, str]:
    return {
        "thin": str(row.thin),
        "thin --env": str(row.thin_env),
        "thinned wheel": f"{row.thinned_size / 1e6:.2f} MB",
    }
