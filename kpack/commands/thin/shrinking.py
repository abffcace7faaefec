"""Read a wheel, and thin each library before the next is unpacked.

Unpacked, a wheel's libraries can take three times its size. Here they never take more scratch
space than the largest of them does.
"""

from collections.abc import Iterable, Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import cache

from kpack.binary.hip_runtime import is_hip_runtime
from kpack.commands.thin.run import ThinRun
from kpack.diagnostics.notices import Notice
from kpack.io.scratch import Scratch
from kpack.io.session import Session
from kpack.limits import MIB
from kpack.output.writer import PendingMember, Writer
from kpack.results import Effort
from kpack.scan.files import LIBRARY_NAME
from kpack.scan.inventory import Inventory
from kpack.scan.refusals import Refusals
from kpack.scan.wheel import scan_members
from kpack.thinning.binaries import rebuild_binaries
from kpack.thinning.compression import saving_with_compress
from kpack.thinning.plan import ThinPlan, kept_entries
from kpack.wheels.members import STORED, Member
from kpack.wheels.reader import Wheel

# Libraries are unpacked together up to this size, which keeps all threads busy on small wheels.
SMALLEST_BATCH = 128 * MIB
# No program with GPU code is smaller, but most scripts and many data files are.
_SMALLEST_PROGRAM = 12 * 1024


class Shrinker:
    """Reads the members of the wheel `listed`, and compresses its thinned libraries at `effort`.

    Attributes:
        inventory: What has been read. Of a binary, only the tables can still be used.
        writer: Compresses into the run's lasting scratch space.
        libraries: The libraries that changed, by name.
        needs_compression: Whether a plain bundle became a compressed one.
        saving_with_compress: About how much smaller `--compress` would make the wheel.
    """

    def __init__(
        self, listed: Inventory[Wheel], effort: Effort, run: ThinRun, session: Session
    ) -> None:
        self._listed, self._run, self._session = listed, run, session
        self._lasting_before = run.lasting.used()
        self.inventory = listed
        self.writer = Writer(Session(session.workers, run.lasting), effort)
        self.libraries: dict[str, PendingMember] = {}
        self.notices: list[Notice] = []
        self.needs_compression = False
        self.saving_with_compress = self._most_unpacked = 0

    @property
    def scratch_bytes(self) -> int:
        return self._most_unpacked + self._run.lasting.used() - self._lasting_before

    def again(self, effort: Effort) -> "Shrinker":
        """Read the wheel once more, to compress it at another `effort`."""
        shrinker = Shrinker(self._listed, effort, self._run, self._session)
        shrinker.read()
        return shrinker

    def read(self) -> None:
        """Read the members that are here, and that have not been read yet."""
        wheel = self.inventory.wheel
        skipped = {*wheel.absent, *self.inventory.sha256}
        unread = [member for name, member in wheel.members.items() if name not in skipped]
        # HIP runtimes go first and stay, since they tell whether a library can be compressed.
        if runtimes := [member for member in unread if is_hip_runtime(member.name)]:
            self._shrink(runtimes, nullcontext(self._session.scratch))
        for batch in batches([member for member in unread if not is_hip_runtime(member.name)]):
            self._shrink(batch, self._run.options.resources.scratch())

    def _shrink(self, batch: Sequence[Member], space: Scratch | nullcontext[Scratch]) -> None:
        wheel, workers = self.inventory.wheel, self._session.workers
        names = [member.name for member in batch]
        with space as scratch:
            scratch.require(sum(map(unpacked_bytes, batch)))
            workers.begin(f"reading {wheel.name.distribution}", sum(m.size for m in batch))
            self.inventory = scan_members(self.inventory, names, Session(workers, scratch))
            if part := self._libraries_among(names):
                self._rebuild(part, batch, Session(workers, scratch))
            self._most_unpacked = max(self._most_unpacked, scratch.used())

    def _libraries_among(self, names: Iterable[str]) -> Inventory[Wheel] | None:
        """Return an inventory of just those libraries, or None if they are not to be thinned."""
        known = self.inventory.libraries
        libraries = {name: known[name] for name in names if name in known}
        part = replace(self.inventory, binaries=libraries, databases={})
        # The plan for the whole wheel names every fault at once.
        is_sound = not self._run.refusals and Refusals(part.registry).accepts(part)
        return part if libraries and is_sound else None

    def _rebuild(self, part: Inventory[Wheel], batch: Sequence[Member], session: Session) -> None:
        wheel, options = part.wheel, self._run.options
        gpus = options.registry.ordered(options.kept_gpus)
        plan = ThinPlan(part, options, gpus, kept_entries(part, options), frozenset(), ())
        rebuilt = rebuild_binaries(plan, session, self.writer.zstd_level)
        self.notices += rebuilt.notices
        self.needs_compression |= rebuilt.needs_compression
        total = sum(content.size for content in rebuilt.contents.values())
        session.workers.begin(f"packing {wheel.name.distribution}", total)
        for name, content in rebuilt.contents.items():
            self.libraries[name] = cache(
                self.writer.start(name, wheel.members[name].stamp, content)
            )
        size = 0
        for member in batch:
            if member.name in rebuilt.contents:
                size += self.libraries[member.name]().member.stored.size  # This waits for it.
            elif member.name not in self.inventory.databases:
                size += member.stored.size
        self.saving_with_compress += saving_with_compress(
            [plan], size, session.workers, in_wheel=True
        )


def may_be_binary(member: Member) -> bool:
    """Whether `member` may be a library or a program, judging by its name and its mode."""
    file_name = member.name.rpartition("/")[2]
    if LIBRARY_NAME.search(file_name) or ".so." in file_name or file_name.endswith(".exe"):
        return True
    is_program = "." not in file_name or (
        member.installed_mode[1] and not file_name.endswith(".py")
    )
    return is_program and member.size >= _SMALLEST_PROGRAM and ".dist-info/" not in member.name


def unpacked_bytes(member: Member) -> int:
    """Estimate the scratch space that it takes to read `member`."""
    return member.size if member.method != STORED and may_be_binary(member) else 0


def batches(members: Sequence[Member]) -> list[list[Member]]:
    """Group `members` so that no group takes more scratch space than the largest one does."""
    sizes = {member.name: unpacked_bytes(member) for member in members}
    room = max([SMALLEST_BATCH, *sizes.values()])
    groups: list[list[Member]] = []
    free: list[int] = []
    for number, member in enumerate(sorted(members, key=lambda member: -sizes[member.name])):
        size = sizes[member.name]
        fitting = [index for index, left in enumerate(free) if size <= left]
        if not fitting:
            fitting = [len(groups)]
            groups.append([])
            free.append(room)
        # The other files are dealt out evenly: they give threads work while one library inflates.
        index = fitting[0] if size else number % len(groups)
        groups[index].append(member)
        free[index] -= size
    # A library that hardly deflates has compressed bundles, and to decode them takes the most
    # memory. That goes first, before the compressors have left freed memory behind.
    return sorted(groups, key=_incompressible_bytes, reverse=True)


def _incompressible_bytes(members: Iterable[Member]) -> int:
    libraries = (member for member in members if unpacked_bytes(member))
    return sum(member.size for member in libraries if member.stored.size * 2 > member.size)
