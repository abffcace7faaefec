"""What every command that reads wheels needs: its paths, threads and scratch space."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from os import PathLike
from pathlib import Path

from kpack.errors import KpackError
from kpack.gpus.registry_file import load_registry
from kpack.io import session
from kpack.io.scratch import Scratch
from kpack.io.workers import Workers
from kpack.results import Progress, StrPath
from kpack.scan.inventory import Inventory
from kpack.scan.wheel import scan_wheel
from kpack.wheels.reader import Wheel, is_unpacked_wheel, open_wheel


def as_paths(paths: StrPath | Iterable[StrPath]) -> list[Path]:
    """One path or several. A file that is named twice counts once."""
    listed = [Path(paths)] if isinstance(paths, str | PathLike) else list(map(Path, paths))
    if not listed:
        raise KpackError("no wheel was given")
    return list({path.resolve(): path for path in listed}.values())


def wheels_in(paths: Iterable[Path]) -> list[Path]:
    """`paths`, with each folder of wheels, packed or unpacked, replaced by those wheels."""
    wheels = []
    for path in paths:
        if not path.is_dir() or is_unpacked_wheel(path):
            wheels.append(path)
        elif found := [
            p for p in sorted(path.iterdir()) if p.suffix == ".whl" or is_unpacked_wheel(p)
        ]:
            wheels += found
        else:
            raise KpackError(f"there is no wheel in {path}")
    return wheels


class Session(session.Session):
    def open(self, path: Path) -> Wheel:
        return open_wheel(path, self.scratch)

    def scan(self, wheel: Wheel) -> Inventory[Wheel]:
        return scan_wheel(wheel, load_registry(), self)


@dataclass(frozen=True)
class Resources:
    jobs: int | None = None
    tmp_dir: StrPath | None = None
    progress: Progress | None = None

    @contextmanager
    def session(self) -> Iterator[Session]:
        folder = Path(self.tmp_dir) if self.tmp_dir else None
        # In this order the threads stop before the files that they use are closed.
        with Scratch(folder) as scratch, Workers(self.jobs, self.progress) as workers:
            yield Session(workers, scratch)
