"""Write finished drafts to the output folder: either all of them, or none."""

import os
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Generic, TypeVar

from kpack.diagnostics.notices import Notice, about, notice
from kpack.errors import KpackError, located, os_errors_explained
from kpack.io.data import FileAt
from kpack.io.scratch import require_space
from kpack.io.streams import sha256
from kpack.io.workers import Workers
from kpack.output.staging import FileIdentity, publish, staging_folder, write_file, write_folder
from kpack.output.writer import Draft
from kpack.results import Output, StrPath, WheelResult
from kpack.scan.inventory import Inventory
from kpack.scan.wheel import record_faults
from kpack.sizes import some_of
from kpack.wheels.names import WheelName
from kpack.wheels.paths import as_path
from kpack.wheels.reader import Wheel, all_held
from kpack.wheels.record import SIGNATURES

R = TypeVar("R", bound=WheelResult)


@dataclass(frozen=True)
class ReadyOutput(Generic[R]):
    """The one output that `thin` or `merge` makes from an input, before it is written.

    Attributes:
        result: The report, still without its outputs and downloads.
        draft: Fetches the output from scratch space.
        read: The input files from which the draft copies.
    """

    result: R
    draft: Callable[[], Draft]
    read: Sequence[FileAt]


def notices_of(ready: Iterable[ReadyOutput[R]]) -> Iterator[Notice]:
    """List the warnings about all inputs, each starting with its input's name."""
    for output in ready:
        yield from about(output.result.source.name, output.result.notices)


class Delivery:
    """The outputs of one run. Names are claimed first; then, while it is `open`, files are written.

    Args:
        out: The output folder. It may be None only in a dry run.
        inputs: The paths that the run reads, which no output may replace.
        dry_run: Put nothing into `out`.
        unpacked: Write each wheel as a folder.
    """

    def __init__(
        self, out: StrPath | None, inputs: Sequence[Path], dry_run: bool, unpacked: bool = False
    ) -> None:
        if out is None and not dry_run:
            raise KpackError("no output folder was given")
        self.out = None if out is None else as_path(out)
        self._dry_run, self._unpacked = dry_run, unpacked
        self._claims: dict[str, Path] = {}
        self._stage: Path | None = None
        self._names: list[str] = []
        self._sources: list[FileAt] = []
        # Each input, and each folder that holds one.
        self._protected: set[Path] = set()
        self._input_files: set[FileIdentity] = set()
        for path in inputs:
            self.protect(path)

    def protect(self, path: Path) -> None:
        """Let no output replace the input `path`."""
        real = _real(path)
        self._protected.update((real, *real.parents))
        if os.path.exists(path):
            self._input_files.add(FileIdentity.of(path))
        if self.out is not None and _real(self.out).is_relative_to(real):
            raise KpackError(f"the output folder lies inside the input {path}")

    def is_input(self, path: Path) -> bool:
        return _real(path) in self._protected or FileIdentity.of(path) in self._input_files

    def claim(self, name: WheelName | str, source: Path) -> Path:
        """Reserve the path for the output `name` of `source`. Raises if something is in the way."""
        file_name, is_folder = str(name), self._unpacked and isinstance(name, WheelName)
        if is_folder:
            file_name = file_name.removesuffix(".whl")
        path = Path(self.out or "", file_name)
        if self.out is not None and path.exists():
            if self.is_input(path):
                raise KpackError(
                    f"the output {path} would replace the input", "choose another folder"
                )
            if path.is_dir() != is_folder:
                raise KpackError(f"{path} is in the way of an output")
        claimant = self._claims.setdefault(file_name.lower(), source)
        if claimant != source:
            raise KpackError(f"{claimant} and {source} would both be written to {path}")
        return path

    @contextmanager
    def open(self, to_check: bool = False, tmp_dir: StrPath | None = None) -> Iterator[None]:
        """Stage the outputs, and move them into place when the block ends without an error.

        A dry run writes files only if `to_check` is set, and then only into `tmp_dir`.
        """
        with ExitStack() as stack:
            if self.out is not None and not self._dry_run:
                self._stage = stack.enter_context(staging_folder(self.out))
            elif to_check:
                self._stage = Path(stack.enter_context(tempfile.TemporaryDirectory(dir=tmp_dir)))
            yield
            for source in self._sources:
                source.refuse_if_changed()
            if self._stage and not self._dry_run:
                publish(self._stage, self._names)

    def write(
        self, drafts: Sequence[Draft], source: Path, read: Sequence[FileAt], workers: Workers
    ) -> tuple[Output, ...]:
        """Write `drafts`, which come from the input `source` and copy from the files `read`.

        They are later moved into place in reverse order, so that a host that is listed first
        appears only after its device wheels.
        """
        paths = {draft: self.claim(draft.name, source) for draft in drafts}
        sizes = {draft: self._size(draft) for draft in drafts}
        if self._stage:
            require_space(
                self._stage.parent, sum(sizes.values()), "free some, or choose another folder"
            )

        workers.begin(f"writing {source.name.partition('-')[0]}", sum(sizes.values()))

        def write_one(draft: Draft) -> Output:
            with located(f"cannot write {paths[draft]}"), os_errors_explained():
                digest = self._write(draft, paths[draft].name, workers, writers)
            return Output(paths[draft], draft.role, sizes[draft], digest, draft.gpus)

        self._sources += read
        # These threads end with the block, so none can recreate the stage once it is removed.
        with all_held(read), Workers(workers.jobs) as writers:
            outputs = tuple(writers.map(write_one, drafts, sizes.__getitem__).values())
        self._names += [output.path.name for output in reversed(outputs)]
        return outputs

    def write_ready(self, ready: ReadyOutput[R], workers: Workers) -> R:
        """Write the draft of `ready`, and complete its report."""
        (output,) = self.write([ready.draft()], ready.result.source, ready.read, workers)
        downloads = dict.fromkeys(output.gpus, output.size)
        return replace(ready.result, outputs=(output,), downloads=downloads)

    def staged(self, output: Output) -> Path:
        """Return the path of `output` in the stage, before it is moved into place."""
        assert self._stage is not None
        return self._stage / output.path.name

    def _size(self, draft: Draft) -> int:
        if self._unpacked and isinstance(draft.name, WheelName):
            return sum(member.size for member in draft.members)
        return draft.size

    def _write(self, draft: Draft, name: str, workers: Workers, writers: Workers) -> str | None:
        """Write `draft` to the stage, if any. Returns its SHA-256, or None for a folder."""
        if self._unpacked and isinstance(draft.name, WheelName):
            if self._stage:
                write_folder(self._stage / name, draft.members, writers)
            return None
        chunks = writers.counted(workers.counted(draft.archive.chunks()))
        if self._stage is None:
            return sha256(chunks).hex()
        return write_file(self._stage / name, chunks, workers).hex()


def _real(path: Path) -> Path:
    return Path(os.path.realpath(path))


def record_notes(inventory: Inventory[Wheel], is_copied: bool = False) -> list[Notice]:
    """Return warnings about a wrong `RECORD` in the input, and about signatures that are lost."""
    wheel, notices = inventory.wheel, []
    wrong = [path for path in record_faults(inventory) if not path.endswith("/")]
    if wrong:
        outcome = "it was left as it is" if is_copied else "the output's is right"
        message = f"the input's RECORD is wrong about {some_of(wrong)}; {outcome}"
        notices.append(notice("wrong-record", message))
    for name in SIGNATURES:
        if wheel.dist_info + name in wheel.members and not is_copied:
            message = f"the wheel loses {name}, a signature that would no longer match"
            notices.append(notice("signature-dropped", message))
    return notices
