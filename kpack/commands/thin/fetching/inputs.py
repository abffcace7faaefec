"""One wheel that a run has chosen: download what thinning keeps of it, thin it, and check it."""

from collections.abc import Collection, Iterable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

from kpack.commands.thin.fetching.damage import compare_with_record, dangling_links, misnamed
from kpack.commands.thin.fetching.download import Download, Downloads, source_key
from kpack.commands.thin.fetching.locks import Entry, is_proven
from kpack.commands.thin.hashes import ALGORITHMS, Digest, checked_hashes, matches
from kpack.commands.thin.shrinking import Shrinker, may_be_binary
from kpack.commands.thin.wheels import draft_wheels, plan_wheel, thin_wheel
from kpack.diagnostics.notices import Notice, about, notice
from kpack.errors import KpackError
from kpack.io.data import Data, FileAt
from kpack.io.urls import Url
from kpack.output.delivery import ReadyOutput
from kpack.results import Output
from kpack.scan.coverage import gpus_with_code
from kpack.scan.inventory import Inventory
from kpack.scan.refusals import refuse_invalid_targets
from kpack.scan.wheel import list_wheel
from kpack.sizes import some_of
from kpack.thinning.origin import Origin, origin_of_file
from kpack.thinning.plan import kept_files
from kpack.thinning.results import Checked, Fetch, ThinResult
from kpack.wheels.names import parse_wheel_name
from kpack.wheels.reader import Wheel, open_wheel

_SUSPECT_ADVICE = "if the wheel is as its publisher made it, give --hash, or thin a local copy"
# How the fields of METADATA start that a resolver reads.
_RESOLVER_FIELDS = ("metadata-version", "name", "version", "requires-", "provides-extra")


@dataclass
class Note:
    """What is known of one wheel. The lock keeps it for the next run.

    Attributes:
        source: The wheel's hash or, if its page gives none, a key for the server's version of it.
        verdict: `plain` if it has no GPU code, `split` if it belongs to a split release, or
            `thinned`. Without one, it is still to be thinned.
        hashes: The hashes that kpack took of the whole wheel, if it had all of it.
        checked: How the download was checked.
        metadata: What the resolver needs of it, if its server would send all of it to tell that.
        output: The name of the file that was made of it, if one was.
        sha256: That file's hash.
        gpus: The GPUs that it was thinned for.
        settings: Stands for the options that decide what that file holds.
        verified: Whether `--verify` checked that file.
        size: The wheel's size.
        installed: The size of the wheel's files.
    """

    source: str = ""
    verdict: Literal["", "plain", "split", "thinned"] = ""
    hashes: dict[str, str] = field(default_factory=dict)
    checked: Checked = "nothing"
    metadata: str = ""
    output: str = ""
    sha256: str = ""
    gpus: list[str] = field(default_factory=list)
    settings: str = ""
    verified: bool = False
    size: int = 0
    installed: int = 0


class Input:
    """The wheel that `entry` names, which is on a server or, if the resolver chose it, on a disk.

    Attributes:
        path: What results and messages call it.
        listing: What its list of files tells. In a dry run, a server without ranges gives none.
        output: The file that an earlier run made of it, if that is still right.
        warnings: Why `draft` has left it as it is, though it has GPU code.
    """

    def __init__(self, entry: Entry, downloads: Downloads, extras: Iterable[str] = ()) -> None:
        self.entry, self.file, self._extras = entry, entry.file, tuple(sorted(extras))
        self._downloads, self._run, place = downloads, downloads.run, self.file.place
        self.path = place if isinstance(place, Path) else Path(place.file_name)
        self.name, self.note, self._unrecorded = parse_wheel_name(self.file.name), Note(), 0
        self.download: Download | None = None
        self.listing: Inventory[Wheel] | None = None
        self.output: Output | None = None
        self.warnings: list[Notice] = []
        if isinstance(place, Path):
            self._run.delivery.protect(place)

    @property
    def content(self) -> Data:
        return self.download.file if self.download else FileAt(self.path)

    @property
    def is_up_to_date(self) -> bool:
        """Whether an earlier run has thinned it as this one would."""
        return self.note.verdict == "thinned"

    @property
    def must_be_hashed(self) -> bool:
        """Whether a hash of the user's is still to be checked."""
        is_checked = all(matches(self.note.hashes, allowed) for allowed in self.entry.given)
        return not (is_checked or self._downloads.options.trust_server)

    @property
    def must_be_copied(self) -> bool:
        """Whether its URL has a query. That may be a token, so the lock cannot name the URL."""
        place = self.file.place
        return isinstance(place, Url) and bool(place.query) and self.output is None

    @property
    def needs_whole_file(self) -> bool:
        """Whether all of it must be read even if it is not thinned, for a hash or for a copy."""
        is_hashed = is_proven({**self.file.hashes, **self.note.hashes}, self.entry.given)
        return not (is_hashed or self.is_up_to_date) or self.must_be_copied

    def identify(self) -> None:
        """Note what tells its bytes from any others. Without a hash, that takes a request."""
        if isinstance(self.file.place, Url) and not self.file.hashes:
            self.download = self._downloads.open(self.file.place)
        self.note.source = source_key(self.file.hashes or self.note.hashes, self.download)

    def read_list(self) -> None:
        """Read its list of files."""
        if isinstance(self.file.place, Path):
            wheel: Wheel | None = open_wheel(self.path, self._run.lasting)
        else:
            self.download = self._downloads.open(self.file.place)
            wheel = self.download.read_list()
            if wheel and not self.download.file.served.has_ranges:
                needed = wheel.metadata.keeping(lambda name, _: name.startswith(_RESOLVER_FIELDS))
                self.note.metadata = b"".join(needed.lines).decode(errors="replace")
        self.listing = list_wheel(wheel, self._run.options.registry) if wheel else None

    def possible_binaries(self) -> set[str]:
        assert self.listing is not None
        members = self.listing.wheel.members
        return {name for name, member in members.items() if may_be_binary(member)}

    def kept_members(self) -> set[str]:
        """Find the members that thinning keeps, and the symlinks, which may keep another."""
        assert self.listing is not None
        members, kept = self.listing.wheel.members, kept_files(self.listing, self._run.options)
        unneeded = self.listing.databases.keys() - kept
        return {name for name, member in members.items() if member.is_link or name not in unneeded}

    def hash_all(self, fault: str = "") -> None:
        """Get the whole wheel, and check the user's hashes or else its index's.

        `fault` says what made that necessary, if it was something wrong with the wheel.
        """
        if self.download:
            self.download.load()
        given = self.entry.given
        listed = [[Digest(*pair)] for pair in self.file.hashes.items() if pair[0] in ALGORITHMS]
        whose = "the given" if given else "the index's"
        name = f"{fault}, and the wheel" if fault else self.path.name
        with self._dropped_if_damaged(), self._run.options.resources.workers() as workers:
            self.note.hashes = checked_hashes(self.content, name, given or listed, whose, workers)
        if given or listed:
            self.note.checked = "given-hash" if given else "index-hash"

    def draft(self, only_if_useful: bool) -> ReadyOutput[ThinResult] | None:
        """Download what is kept, and thin it. If `only_if_useful`, it must have the GPUs' code."""
        assert self.listing is not None
        run, members = self._run, self.listing.wheel.members
        with run.options.resources.session() as session:
            shrinker = Shrinker(self.listing, run.options.effort, run, session)
            if only_if_useful and not self.listing.databases:
                self._read(self.possible_binaries(), shrinker)
                if not self._is_useful(shrinker.inventory):
                    return None
            if self.must_be_hashed:
                self.hash_all()
            with self._dropped_if_damaged():
                suspects = misnamed(self.listing.wheel)
            self._read(self.kept_members() | suspects, shrinker)
            if only_if_useful and not self._is_useful(shrinker.inventory):
                return None
            plan = plan_wheel(shrinker.inventory, run)
            run.refusals.raise_if_any()
            assert plan is not None
            # The plan also keeps files that a symlink or a split library points to.
            self._read(members.keys() - plan.dropped, shrinker)
            ready = thin_wheel(plan, shrinker, self._origin(), run)
            if ready.draft().role == "copy":
                self._read(members, shrinker)
            if self.download and self.note.checked == "nothing":
                self._check(self.download, shrinker.inventory)
        return replace(ready, result=replace(ready.result, fetch=self.report()))

    def _read(self, names: Collection[str], shrinker: Shrinker) -> None:
        """Download the members `names`, and have `shrinker` read them."""
        if self.download:
            self.download.load(names)
        with self._dropped_if_damaged():
            shrinker.read()

    def _is_useful(self, read: Inventory[Wheel]) -> bool:
        """Whether it has code for the GPUs. At least its libraries must have been `read`."""
        if not read.has_gpu_code:
            self.note.verdict = "plain"
            return False
        refuse_invalid_targets(read)
        if not self._run.serving.serves(read):
            keys, others = self._run.options.choice.keys, gpus_with_code(read)
            message = f"it has no code for {', '.join(keys)}, only for {', '.join(others)}"
            message += ", so it would stay in the lock as it is"
            self.warnings = about(read.name, [notice("lacks-gpu", message)])
        return not self.warnings

    def _origin(self) -> Origin:
        if self.download:
            return Origin(str(self.file.place), str(self.file.index or ""))
        return origin_of_file(self.path)

    def _check(self, download: Download, inventory: Inventory[Wheel]) -> None:
        """Check a hash of the whole wheel if it is here, and else the members against `RECORD`."""
        has_hash = bool(self.entry.given) or not self.file.hashes.keys().isdisjoint(ALGORITHMS)
        if has_hash and download.is_complete:
            self.hash_all()
            return
        with download.dropped_if_damaged():
            wrong, unrecorded = compare_with_record(inventory)
            if wrong:
                fault = f"{some_of(wrong)}: not the hash that RECORD gives"
            elif dangling := dangling_links(inventory.wheel):
                fault = f"{some_of(dangling)}: a symlink to nothing in the wheel"
            else:
                self.note.checked, self._unrecorded = "members", unrecorded
                return
            if not has_hash:
                raise KpackError(f"{self.path}: {fault}", _SUSPECT_ADVICE)
        # Many publishers change a file after RECORD is written. Only their hash can tell.
        self.hash_all(f"{self.path}: {fault}")

    def _dropped_if_damaged(self) -> AbstractContextManager[None]:
        return self.download.dropped_if_damaged() if self.download else nullcontext()

    def earlier_result(self) -> ThinResult:
        """Report on the output that is up to date. It is read again, for its warnings."""
        assert self.output is not None
        drafts = list(draft_wheels([self.output.path], self._run))
        self._run.refusals.raise_if_any()
        result = drafts[0].result
        return replace(
            result,
            source=self.path,
            size=self.note.size,
            outputs=(self.output,),
            downloads=dict.fromkeys(self.output.gpus, self.output.size),
            notices=tuple(n for n in result.notices if n.kind != "unchanged" or not self.note.gpus),
            installed_before=self.note.installed,
            fetch=self.report(),
        )

    def report(self, planned_bytes: int | None = None) -> Fetch | None:
        if isinstance(self.file.place, Path):
            return None
        file = self.download.file if self.download else None
        return Fetch(
            url=str(self.file.place),
            index_url=str(self.file.index) if self.file.index else None,
            extras=self._extras,
            fetched_bytes=file.served.received if file else 0,
            reused_bytes=file.reused if file else 0,
            planned_bytes=planned_bytes,
            requests=file.served.requests if file else 0,
            checked=self.note.checked,
            unrecorded_files=self._unrecorded,
        )
