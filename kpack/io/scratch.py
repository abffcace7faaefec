"""Temporary storage. Its files have no names, so not even a kill leaves one behind."""

import errno
import io
import pickle
import shutil
import tempfile
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO, TypeVar, cast

from kpack.errors import KpackError
from kpack.io.data import Data, FileAt, Joined, OnDemand, OpenFile
from kpack.io.streams import Chunk, gathered
from kpack.sizes import format_size

T = TypeVar("T")

_FULL = (errno.ENOSPC, errno.EFBIG)
_ADVICE = "choose another folder for scratch files with --tmp-dir"


class SpaceError(KpackError):
    """A folder has too little free space."""


class Scratch(ExitStack[None]):
    """The temporary files of a run, in `folder`. They are freed when it is closed.

    Attributes:
        has_one_input: Whether the run has only one input, so that `park` would save no memory.
    """

    def __init__(self, folder: Path | None = None) -> None:
        super().__init__()
        self.folder = folder or Path(tempfile.gettempdir())
        self.has_one_input = False
        self._lock = threading.Lock()
        self._files: list[IO[bytes]] = []
        self._shared: OpenFile | None = None

    def new_file(self) -> IO[bytes]:
        """Open a new temporary file. The caller may close it early to free the space."""
        file = self.enter_context(tempfile.TemporaryFile(dir=self.folder))  # noqa: SIM115
        self._files.append(file)
        return file

    @contextmanager
    def spooled(self, chunks: Iterable[bytes]) -> Iterator[Data]:
        """Write `chunks` to a file of their own, which is freed when the block ends."""
        with self.new_file() as file:
            content = OpenFile(file)
            for chunk in chunks:
                content.append(chunk)
            yield content

    def used(self) -> int:
        return sum(file.seek(0, io.SEEK_END) for file in self._files if not file.closed)

    def require(self, needed: int) -> None:
        require_space(self.folder, needed, _ADVICE)

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, *_: object
    ) -> None:
        # Closing flushes, which fails again on a full disk.
        with suppress(OSError):
            super().__exit__(None, None, None)
        if isinstance(error, OSError) and error.errno in _FULL and not error.filename:
            raise SpaceError(
                f"cannot write scratch files in {self.folder}: {error.strerror}", _ADVICE
            )

    def store(self, chunks: Iterable[Chunk]) -> Data:
        """Write `chunks` to the shared scratch file. Many threads may do so at once."""
        with self._lock:
            shared = self._shared = self._shared or OpenFile(self.new_file())
        parts = list(map(shared.append, gathered(chunks)))
        return Joined(parts) if len(parts) > 1 else parts[0]

    def park(self, value: T) -> Callable[[], T]:
        """Move `value` out of memory, and return a function that loads a copy of it.

        This lets a run of many wheels use as little memory as a run of one.
        """
        if self.has_one_input:
            return lambda: value
        pickled = io.BytesIO()
        parker = _Parker(pickled)
        parker.dump(value)
        stored, files = self.store([pickled.getbuffer()]), parker.files
        return lambda: cast(T, _Fetcher(io.BytesIO(stored.head(stored.size)), files).load())


class _Parker(pickle.Pickler):
    """Pickles files by reference, and keeps the objects in `files`."""

    def __init__(self, stream: IO[bytes]) -> None:
        super().__init__(stream, pickle.HIGHEST_PROTOCOL)
        self.files: dict[int, Data] = {}

    def persistent_id(self, value: object) -> int | None:
        if type(value) not in (OpenFile, FileAt) and not isinstance(value, OnDemand):
            return None
        self.files[id(value)] = cast(Data, value)
        return id(value)


class _Fetcher(pickle.Unpickler):
    def __init__(self, stream: IO[bytes], files: Mapping[int, Data]) -> None:
        super().__init__(stream)
        self._files = files

    def persistent_load(self, number: int) -> Data:
        return self._files[number]


def require_space(folder: Path, needed: int, advice: str) -> None:
    free = shutil.disk_usage(folder).free
    if free < needed:
        raise SpaceError(
            f"not enough space in {folder}: needs {format_size(needed)}, has {format_size(free)}",
            advice,
        )
