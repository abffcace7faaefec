"""Outputs are written to a hidden folder, and renamed into place only when all are complete."""

import os
import shutil
import stat
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from kpack.errors import KpackError
from kpack.io.lock import locked_folder
from kpack.io.workers import Workers
from kpack.scan.files import LOCK_NAME, STAGE_NAME
from kpack.wheels.members import Member


class FileIdentity(NamedTuple):
    """A fingerprint that changes when a file does. All hard links to a file have the same one.

    The change time is left out, because replacing one hard link alters it for the others.
    """

    device: int
    inode: int | Path  # the path, on a file system without inode numbers
    size: int
    modified: int

    @classmethod
    def of(cls, path: Path) -> "FileIdentity":
        status = path.stat()
        return cls(status.st_dev, status.st_ino or path, status.st_size, status.st_mtime_ns)


@contextmanager
def staging_folder(parent: Path) -> Iterator[Path]:
    """Create an empty temporary folder in `parent`, under a lock. A killed run's is removed."""
    stage = parent / STAGE_NAME
    with locked_folder(parent, LOCK_NAME), ExitStack() as cleanup:
        shutil.rmtree(stage, ignore_errors=True)
        cleanup.callback(shutil.rmtree, stage, ignore_errors=True)
        stage.mkdir()
        yield stage


def write_file(path: Path, chunks: Iterator[bytes], workers: Workers) -> bytes:
    """Write to a `.part` file, which nobody takes for a wheel, then rename. Returns the SHA-256."""
    partial = path.with_name(path.name + ".part")
    partial.unlink(missing_ok=True)  # Never write through something that a killed run left here.
    with partial.open("xb") as file:
        digest = workers.copy(chunks, file.write)
    partial.replace(path)
    return digest


def write_folder(folder: Path, members: Sequence[Member], workers: Workers) -> None:
    """Write `members` below `folder`, as an unpacked wheel."""
    # Symlinks come last, so that nothing is ever written through one.
    for member in sorted(members, key=lambda member: member.is_link):
        path = folder / member.name
        path.parent.mkdir(parents=True, exist_ok=True)
        if member.is_link:
            if any(parent.is_symlink() for parent in path.parents if parent.is_relative_to(folder)):
                raise KpackError(f"member '{member.name}' lies below a symbolic link")
            target = next(member.chunks(), b"").partition(b"\0")[0]
            path.symlink_to(os.fsdecode(target))
            continue
        with path.open("xb") as file:
            file.writelines(workers.counted(member.chunks()))
        if mode := stat.S_IMODE(member.stamp.mode) & 0o777:
            path.chmod(mode)


def publish(stage: Path, names: Sequence[str]) -> None:
    """Move `names` from `stage` to its parent. If that fails halfway, restore the old files."""
    with ExitStack() as undo:
        for number, name in enumerate(names):
            new, final, old = stage / name, stage.parent / name, stage / f"replaced-{number}"
            existed = final.exists()
            if final.is_dir():
                final.rename(old)
            elif existed:
                # Back up by hard link, so the name never goes missing. Some file systems have none.
                with suppress(OSError):
                    os.link(final, old)
            if old.exists():
                undo.callback(old.replace, final)
            new.replace(final)
            if not existed or old.is_dir():
                undo.callback(final.replace, new)
        undo.pop_all()
