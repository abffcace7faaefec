"""A wheel that is selected from a lock, and what this run or an earlier one found out about it."""

import hashlib
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from kpack.commands.thin.fetching.download import source_key
from kpack.commands.thin.fetching.inputs import Input
from kpack.commands.thin.fetching.locks import Entry, is_proven
from kpack.commands.thin.run import ThinRun
from kpack.commands.thin.wheels import draft_wheels
from kpack.io.urls import Url
from kpack.results import Output, Role
from kpack.thinning.options import ThinOptions
from kpack.thinning.results import Checked, ThinResult


@dataclass(frozen=True)
class Note:
    """What a run found out about one wheel. The lock keeps it for the next run.

    Attributes:
        source: The wheel's hash or, if its page gives none, a key for the server's version of it.
        hashes: The hashes that kpack took of the whole wheel, if it had all of it.
        is_split: Whether it belongs to a split release.
        metadata: What the resolver needs of it, if its server would send all of it to tell that.
        output: The name of the file that was made of it, if one was.
        sha256: That file's hash.
        gpus: The GPUs that it was thinned for.
        settings: Stands for the options that decide what that file holds. Empty without GPU code.
        verified: Whether `--verify` checked that file.
        size: The wheel's size.
        installed: The size of the wheel's files.
    """

    source: str
    hashes: dict[str, str] = field(default_factory=dict)
    is_split: bool = False
    metadata: str = ""
    output: str = ""
    sha256: str = ""
    gpus: list[str] = field(default_factory=list)
    settings: str = ""
    verified: bool = False
    checked: Checked = "nothing"
    size: int = 0
    installed: int = 0

    def output_in(self, folder: Path) -> Output | None:
        """Describe the output, if `folder` has it just as it was written."""
        path = folder / self.output
        with suppress(OSError), path.open("rb") as file:
            if hashlib.file_digest(file, "sha256").hexdigest() == self.sha256:
                role: Role = "thinned" if self.gpus else "copy"
                return Output(path, role, file.tell(), self.sha256, tuple(self.gpus))
        return None


@dataclass(eq=False)
class Locked:
    """The wheel that `entry` names.

    Attributes:
        note: An earlier run's, if that is still right.
        output: The file that was made of it then.
        is_split: Whether it is a host, a device wheel or a switch of a split release.
        lacks_gpus: Whether it has GPU code, but none for the chosen GPUs.
    """

    entry: Entry
    wheel: Input
    note: Note | None = None
    output: Output | None = None
    is_split: bool = False
    lacks_gpus: bool = False

    @property
    def source_key(self) -> str | None:
        wheel = self.wheel
        own = wheel.hashes if isinstance(wheel.place, Path) else {}
        return source_key(wheel.listed or own, wheel.download)

    @property
    def is_up_to_date(self) -> bool:
        """Whether an earlier run has thinned it as this one would."""
        return bool(self.note and self.note.settings)

    @property
    def may_need_thinning(self) -> bool:
        listing = self.wheel.listing
        if self.note or self.is_split:
            return False
        return listing is None or bool(listing.databases or self.wheel.possible_binaries())

    @property
    def must_be_copied(self) -> bool:
        """Whether its URL has a query. That may be a token, so the lock cannot name the URL."""
        place = self.wheel.place
        return isinstance(place, Url) and bool(place.query) and self.output is None

    @property
    def needs_whole_file(self) -> bool:
        """Whether all of it must be read even if it is not thinned, for a hash or for a copy."""
        is_hashed = is_proven({**self.wheel.listed, **self.wheel.hashes}, self.wheel.given)
        return not (is_hashed or self.is_up_to_date) or self.must_be_copied

    def must_be_listed(self, options: ThinOptions) -> bool:
        needs_metadata = self.note is None or self.note.is_split or options.local_version
        return needs_metadata or self.needs_whole_file

    def earlier_result(self, run: ThinRun) -> ThinResult:
        """Report on the wheel that is up to date. It is read again, for its warnings and advice."""
        assert self.note is not None and self.output is not None
        drafts = list(draft_wheels([self.output.path], run))
        run.refusals.raise_if_any()
        result, self.wheel.checked = drafts[0].result, self.note.checked
        return replace(
            result,
            source=self.wheel.path,
            size=self.note.size,
            outputs=(self.output,),
            downloads=dict.fromkeys(self.output.gpus, self.output.size),
            notices=tuple(n for n in result.notices if n.kind != "unchanged" or not self.note.gpus),
            installed_before=self.note.installed,
            fetch=self.wheel.report(),
        )
