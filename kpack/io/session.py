"""The threads and the scratch space of one run."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from kpack.io.scratch import Scratch
from kpack.io.workers import Workers
from kpack.results import Progress, StrPath


class Session(NamedTuple):
    """A pool of threads, and the scratch space that its tasks write to."""

    workers: Workers
    scratch: Scratch


class Resources(NamedTuple):
    """The public functions' keyword arguments `jobs`, `tmp_dir` and `progress`."""

    jobs: int | None = None
    tmp_dir: StrPath | None = None
    progress: Progress | None = None

    def scratch(self) -> Scratch:
        """Create scratch space without threads, for data that must outlast several sessions."""
        return Scratch(Path(self.tmp_dir) if self.tmp_dir else None)

    def workers(self) -> Workers:
        return Workers(self.jobs, self.progress)

    @contextmanager
    def session(self) -> Iterator[Session]:
        # In this order the threads stop before the files that they use are closed.
        with self.scratch() as scratch, self.workers() as workers:
            yield Session(workers, scratch)
