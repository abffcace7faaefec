"""Take finished drafts to the output folder: all of them, or none."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from kpack.errors import KpackError, located, os_errors_explained
from kpack.io.scratch import require_space
from kpack.io.streams import sha256
from kpack.output.staging import publish, staging_folder, write_file, write_folder
from kpack.output.writer import Draft
from kpack.pipeline.session import Session
from kpack.results import Output, WheelResult
from kpack.scan.inventory import Inventory
from kpack.scan.wheel import record_faults
from kpack.wheels.names import WheelName
from kpack.wheels.reader import Wheel
from kpack.wheels.record import UNHASHED


@dataclass(frozen=True)
class Built:
    """A plan, carried out."""

    drafts: Sequence[Draft]
    warnings: Sequence[str] = ()
    # The drafts that each GPU's owner downloads.
    downloads: Mapping[str, Sequence[Draft]] = field(default_factory=dict)


class Delivery:
    def __init__(self, out: Path, inputs: Sequence[Path], unpacked: bool = False) -> None:
        self._out, self._inputs, self._unpacked = out, inputs, unpacked
        self._claims: dict[str, Path] = {}
        self._names: list[str] = []
        self.stage: Path | None = None

    def claim(self, name: WheelName | str, source: Path) -> Path:
        """Where the wheel `name` will go, unless that would destroy something."""
        path = self._out / str(name).removesuffix(".whl" * self._unpacked)
        for given in self._inputs:
            is_same = path.exists() and path.samefile(given)
            if is_same or given.resolve().is_relative_to(path.resolve()):
                raise KpackError(
                    f"the output {path} would replace the input", "choose another folder"
                )
            if self._out.resolve().is_relative_to(given.resolve()):
                raise KpackError(f"the output folder lies inside the input {given}")
        if path.exists() and path.is_dir() != self._unpacked:
            raise KpackError(f"{path} is in the way of an output")
        if (other := self._claims.setdefault(path.name.lower(), source)) != source:
            raise KpackError(f"{other} and {source} would both be written to {path}")
        return path

    @contextmanager
    def open(self, dry_run: bool) -> Iterator[None]:
        if dry_run:
            yield
            return
        with staging_folder(self._out) as self.stage:
            yield
            publish(self.stage, self._names)

    def deliver(
        self, sources: Sequence[Inventory[Wheel]], built: Built, session: Session
    ) -> WheelResult:
        wheel = sources[0].wheel
        paths = {draft: self.claim(draft.name, wheel.path) for draft in built.drafts}
        sizes = {
            draft: sum(member.size for member in draft.members) if self._unpacked else draft.size
            for draft in built.drafts
        }
        if self.stage:
            require_space(self._out, sum(sizes.values()), "free some, or choose another folder")
        session.workers.begin(f"writing {wheel.name.distribution}", sum(sizes.values()))

        def write(draft: Draft) -> Output:
            with located(f"cannot write {paths[draft]}"), os_errors_explained():
                digest = self._write(draft, paths[draft].name, session)
            return Output(paths[draft], draft.role, sizes[draft], digest, draft.gpus)

        outputs = tuple(session.workers.map(write, built.drafts, sizes.__getitem__).values())
        # A host appears only once its device wheels have.
        self._names += [output.path.name for output in reversed(outputs)]
        downloads = {gpu: sum(map(sizes.__getitem__, own)) for gpu, own in built.downloads.items()}
        is_copy = built.drafts[0].role == "copy"
        warnings = (
            *(w for source in sources for w in _record_warnings(source, is_copy)),
            *built.warnings,
        )
        size = sum(source.wheel.size for source in sources)
        return WheelResult(wheel.path, size, outputs, downloads, session.scratch.used(), warnings)

    def _write(self, draft: Draft, name: str, session: Session) -> str | None:
        if self._unpacked:
            if self.stage:
                write_folder(self.stage / name, draft.members)
            return None
        workers = session.workers
        chunks = workers.counted(draft.archive.chunks())
        if self.stage is None:
            return sha256(chunks).hex()
        return write_file(self.stage / name, chunks, workers).hex()


def _record_warnings(inventory: Inventory[Wheel], is_copy: bool) -> Iterator[str]:
    wheel = inventory.wheel
    wrong = [path for path in record_faults(inventory) if not path.endswith("/")]
    if wrong:
        outcome = "it was left as it is" if is_copy else "the output's is right"
        more = f" and {len(wrong) - 1:,} more" * (len(wrong) > 1)
        yield f"the input's RECORD is wrong about {wrong[0]}{more}; {outcome}"
    for name in UNHASHED[1:]:
        if wheel.dist_info + name in wheel.members and not is_copy:
            yield f"dropped {name}: the signature no longer matches"
