"""One wheel that a run has chosen: download what thinning keeps of it, thin it, and check it."""

from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field, replace
from pathlib import Path

from kpack.commands.thin.fetching.damage import compare_with_record, dangling_links, misnamed
from kpack.commands.thin.fetching.download import Download, Downloads
from kpack.commands.thin.hashes import ALGORITHMS, Digest, checked_hashes, matches
from kpack.commands.thin.run import ThinRun
from kpack.commands.thin.shrinking import Shrinker, may_be_binary
from kpack.commands.thin.wheels import plan_wheel, thin_wheel
from kpack.errors import KpackError
from kpack.io.data import Data, FileAt
from kpack.io.urls import Url
from kpack.io.workers import Workers
from kpack.output.delivery import ReadyOutput
from kpack.scan.inventory import Inventory
from kpack.scan.wheel import list_wheel
from kpack.sizes import some_of
from kpack.thinning.options import ThinOptions
from kpack.thinning.origin import Origin, origin_of_file
from kpack.thinning.plan import ThinPlan, kept_files
from kpack.thinning.results import Checked, Fetch, ThinResult
from kpack.wheels.index import IndexFile, Place
from kpack.wheels.names import WheelName, parse_wheel_name
from kpack.wheels.reader import Wheel, open_wheel

_SUSPECT_ADVICE = "if the wheel is as its publisher made it, give --hash, or thin a local copy"


@dataclass(eq=False)
class Input:
    """A wheel on a server or, if the resolver chose it, on a disk.

    Attributes:
        given: The user's hashes. The wheel must have one of each group.
        listed: The hashes that its index or its lock gives, by algorithm.
        index: The index that offers it.
        extras: The extras that the user named.
        is_trusted: Whether `given` is checked only if the whole wheel is needed anyway.
        listing: What its list of files tells. In a dry run, a server without ranges gives none.
        hashes: The hashes that kpack took of the whole wheel.
    """

    place: Place
    given: Sequence[Sequence[Digest]] = ()
    listed: Mapping[str, str] = field(default_factory=dict)
    index: str | None = None
    extras: tuple[str, ...] = ()
    is_trusted: bool = False
    download: Download | None = None
    listing: Inventory[Wheel] | None = None
    hashes: Mapping[str, str] = field(default_factory=dict)
    checked: Checked = "nothing"
    unrecorded: int = 0

    @property
    def path(self) -> Path:
        """What results and messages call it."""
        return self.place if isinstance(self.place, Path) else Path(self.place.file_name)

    @property
    def name(self) -> WheelName:
        return parse_wheel_name(IndexFile(self.place).name)

    @property
    def content(self) -> Data:
        return self.download.file if self.download else FileAt(self.path)

    @property
    def must_be_hashed(self) -> bool:
        """Whether a hash of the user's is still to be checked."""
        is_proven = all(matches(self.hashes, allowed) for allowed in self.given)
        return not (is_proven or self.is_trusted)

    def connect(self, downloads: Downloads) -> None:
        if isinstance(self.place, Url):
            self.download = downloads.open(self.place)

    def open(self, downloads: Downloads, run: ThinRun) -> None:
        """Read its list of files."""
        self.connect(downloads)
        place = self.place
        wheel = (
            downloads.wheel_at(place) if isinstance(place, Url) else open_wheel(place, run.lasting)
        )
        self.listing = list_wheel(wheel, run.options.registry) if wheel else None

    def possible_binaries(self) -> set[str]:
        assert self.listing is not None
        members = self.listing.wheel.members
        return {name for name, member in members.items() if may_be_binary(member)}

    def kept_members(self, options: ThinOptions) -> set[str]:
        """Find the members that thinning keeps, and the symlinks, which may keep another."""
        assert self.listing is not None
        members, kept = self.listing.wheel.members, kept_files(self.listing, options)
        unneeded = self.listing.databases.keys() - kept
        return {name for name, member in members.items() if member.is_link or name not in unneeded}

    def hash_all(self, workers: Workers, fault: str = "") -> None:
        """Get the whole wheel, and check the user's hashes or else its index's.

        `fault` says what made that necessary, if it was something wrong with the wheel.
        """
        if self.download:
            self.download.load_all(workers)
        listed = [[Digest(*pair)] for pair in self.listed.items() if pair[0] in ALGORITHMS]
        whose = "the given" if self.given else "the index's"
        name = f"{fault}, and the wheel" if fault else self.path.name
        with self._dropped_if_damaged():
            self.hashes = checked_hashes(self.content, name, self.given or listed, whose, workers)
        if self.given or listed:
            self.checked = "given-hash" if self.given else "index-hash"

    def _read(self, names: Collection[str], shrinker: Shrinker) -> None:
        """Download the members `names`, and have `shrinker` read them."""
        if self.download:
            self.download.load(names, shrinker.writer.workers)
        with self._dropped_if_damaged():
            shrinker.read()

    def draft(
        self, run: ThinRun, is_wanted: Callable[[Inventory[Wheel]], bool] | None = None
    ) -> ReadyOutput[ThinResult] | None:
        """Download what is kept, and thin it. None unless, once it is read, it `is_wanted`."""
        assert self.listing is not None
        with run.options.resources.session() as session:
            shrinker = Shrinker(self.listing, run.options.effort, run, session)
            if is_wanted and not self.listing.databases:
                self._read(self.possible_binaries(), shrinker)
                if not is_wanted(shrinker.inventory):
                    return None
            if self.must_be_hashed:
                self.hash_all(session.workers)
            with self._dropped_if_damaged():
                suspects = misnamed(self.listing.wheel)
            self._read(self.kept_members(run.options) | suspects, shrinker)
            if is_wanted and not is_wanted(shrinker.inventory):
                return None
            plan = plan_wheel(shrinker.inventory, run)
            run.refusals.raise_if_any()
            assert plan is not None
            return self._thin(plan, shrinker, run)

    def _thin(self, plan: ThinPlan, shrinker: Shrinker, run: ThinRun) -> ReadyOutput[ThinResult]:
        members = shrinker.inventory.wheel.members
        # The plan also keeps files that a symlink or a split library points to.
        self._read(members.keys() - plan.dropped, shrinker)
        origin = Origin(str(self.place), self.index or "")
        if isinstance(self.place, Path):
            origin = origin_of_file(self.place)
        ready = thin_wheel(plan, shrinker, origin, run)
        if ready.draft().role == "copy":
            self._read(members, shrinker)
        if self.download and self.checked == "nothing":
            self._check(self.download, shrinker.inventory, shrinker.writer.workers)
        return replace(ready, result=replace(ready.result, fetch=self.report()))

    def _check(self, download: Download, inventory: Inventory[Wheel], workers: Workers) -> None:
        """Check a hash of the whole wheel if it is here, and else the members against `RECORD`."""
        has_hash = bool(self.given) or not self.listed.keys().isdisjoint(ALGORITHMS)
        if has_hash and download.is_complete:
            self.hash_all(workers)
            return
        with download.dropped_if_damaged():
            wrong, self.unrecorded = compare_with_record(inventory)
            if wrong:
                fault = f"{some_of(wrong)}: not the hash that RECORD gives"
            elif dangling := dangling_links(inventory.wheel):
                fault = f"{some_of(dangling)}: a symlink to nothing in the wheel"
            else:
                self.checked = "members"
                return
            if not has_hash:
                raise KpackError(f"{self.path}: {fault}", _SUSPECT_ADVICE)
        # Many publishers change a file after RECORD is written. Only their hash can tell.
        self.unrecorded = 0
        self.hash_all(workers, f"{self.path}: {fault}")

    def _dropped_if_damaged(self) -> AbstractContextManager[None]:
        return self.download.dropped_if_damaged() if self.download else nullcontext()

    def report(self, planned_bytes: int | None = None) -> Fetch | None:
        if isinstance(self.place, Path):
            return None
        file = self.download.file if self.download else None
        return Fetch(
            url=str(self.place),
            index_url=self.index,
            extras=self.extras,
            fetched_bytes=file.served.received if file else 0,
            reused_bytes=file.reused if file else 0,
            planned_bytes=planned_bytes,
            requests=file.served.requests if file else 0,
            checked=self.checked,
            unrecorded_files=self.unrecorded,
        )
