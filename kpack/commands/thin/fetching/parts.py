"""The hidden files in the output folder from which a rerun goes on with a download."""

import os
import threading
from collections.abc import Iterator
from concurrent.futures import CancelledError
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import IO

from kpack.errors import KpackError
from kpack.io.lock import locked
from kpack.io.scratch import Scratch, require_space
from kpack.wheels.names import WheelName, project_of_file

_START, _END, _LOCK = ".kpack-download-", ".part", ".kpack-download.lock"


class Parts:
    """Opens a file for each download. Without a `folder`, as in a dry run, it is a scratch file.

    Attributes:
        worth_keeping: The wheels whose files stay if the run fails.
    """

    def __init__(self, folder: Path | None, scratch: Scratch) -> None:
        self._folder, self._scratch, self._files = folder, scratch, ExitStack()
        self._opening, self._is_closed = threading.Lock(), False
        self.paths: dict[WheelName, Path] = {}
        self.worth_keeping: set[WheelName] = set()

    def open(self, name: WheelName) -> IO[bytes]:
        if self._folder is None:
            return self._scratch.new_file()
        with self._opening:
            if self._is_closed:
                raise CancelledError
            if name in self.paths:
                raise KpackError(f"two of the inputs are {name}")
            path = self.paths[name] = self._folder / f"{_START}{name}{_END}"
            if path.is_symlink():
                path.unlink()
            path.touch()
            return self._files.enter_context(path.open("r+b"))

    def close(self) -> None:
        """Close the files. A thread that is still waiting for a server then opens no more."""
        with self._opening, self._files:
            self._is_closed = True

    def require(self, needed: int) -> None:
        require_space(self._folder or self._scratch.folder, needed, "free some, or choose another")


@contextmanager
def parts_in(folder: Path | None, scratch: Scratch) -> Iterator[Parts]:
    """Keep downloads in `folder`, under a lock. If the block succeeds, none stays."""
    if folder is None:
        yield Parts(None, scratch)
        return
    if folder.exists() and not folder.is_dir():
        raise KpackError(f"{folder} is a file, not a folder")
    with _removed_if_empty(folder), locked(folder / _LOCK):
        parts = Parts(folder, scratch)
        try:
            with closing(parts):
                yield parts
        except BaseException as error:
            for name in parts.paths.keys() - parts.worth_keeping:
                parts.paths[name].unlink(missing_ok=True)
            if parts.worth_keeping:
                _advise(error, f"what was downloaded stays in {folder}, for a rerun to go on with")
            raise
        # A run that was stopped may have begun an older version.
        projects = {name.project for name in parts.paths}
        for path in folder.glob(f"{_START}*{_END}"):
            if project_of_file(path.name.removeprefix(_START)) in projects:
                path.unlink()


@contextmanager
def _removed_if_empty(folder: Path) -> Iterator[None]:
    """Remove the folders on the way to `folder` that the block makes, and leaves empty."""
    created = [path for path in (folder, *folder.parents) if not os.path.lexists(path)]
    try:
        yield
    finally:
        for path in created:
            with suppress(OSError):
                path.rmdir()


def _advise(error: BaseException, advice: str) -> None:
    if isinstance(error, KpackError):
        error.lines += (advice,)
    else:
        error.add_note(advice)
