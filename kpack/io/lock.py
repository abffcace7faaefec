"""File locks that make kpack runs take turns. Killing a process releases its locks."""

import os
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO

from kpack.errors import KpackError

if sys.platform == "win32":
    import errno
    import msvcrt
    import tempfile

    def _lock(file: IO[bytes]) -> None:
        while True:
            try:
                return msvcrt.locking(file.fileno(), msvcrt.LK_LOCK, 1)
            except OSError as error:
                if error.errno != errno.EDEADLOCK:  # its way of saying "still taken"
                    raise

    def tree_locked(root: Path) -> AbstractContextManager[object]:
        """Take one lock that all in-place runs share, since Windows cannot lock a folder."""
        return locked(Path(tempfile.gettempdir(), "kpack-in-place.lock"))

else:
    import fcntl

    def _lock(file: IO[bytes]) -> None:
        fcntl.flock(file, fcntl.LOCK_EX)

    def tree_locked(root: Path) -> AbstractContextManager[object]:
        """Lock the folder `root`, waiting for any run on it, on a parent or on a subfolder."""
        with ExitStack() as held:
            for folder in (*reversed(root.parents), root):
                try:
                    handle = os.open(folder, os.O_RDONLY)
                except PermissionError:
                    continue  # No run of this user's can list it either.
                held.callback(os.close, handle)
                fcntl.flock(handle, fcntl.LOCK_EX if folder == root else fcntl.LOCK_SH)
            return held.pop_all()


@contextmanager
def locked(path: Path) -> Iterator[None]:
    while True:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("ab") as file:
            _lock(file)
            # The previous holder deletes the lock file, so this may have locked a deleted file.
            if not path.exists() or not os.path.samestat(os.fstat(file.fileno()), path.stat()):
                continue
            try:
                yield
            finally:
                if sys.platform == "win32":
                    file.close()
                with suppress(OSError):
                    path.unlink()
            return


@contextmanager
def locked_folder(folder: Path, lock_name: str) -> Iterator[None]:
    """Create `folder`, and hold a lock in it. The new folders are removed if they end up empty."""
    if folder.exists() and not folder.is_dir():
        raise KpackError(f"{folder} is a file, not a folder")
    created = [path for path in (folder, *folder.parents) if not os.path.lexists(path)]
    try:
        with locked(folder / lock_name):
            yield
    finally:
        for path in created:
            with suppress(OSError):
                path.rmdir()
