"""Read each fat wheel once, and compress the results into scratch space.

The wheels' metadata depends on the whole release, so it is written later, from what is kept here.
"""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from kpack.diagnostics.notices import Notice
from kpack.gpus.databases import Database
from kpack.io.session import Session
from kpack.io.streams import sha256
from kpack.loaders.interface import PackedCode
from kpack.output.delivery import Delivery, record_notes
from kpack.output.writer import ReadyMember
from kpack.scan.inventory import Inventory
from kpack.scan.refusals import Refusals
from kpack.scan.wheel import scan_wheel
from kpack.splitting import naming
from kpack.splitting.exclusion import Exclusions
from kpack.splitting.options import SplitOptions
from kpack.splitting.plan import SplitPlan, plan_split
from kpack.validate import gpu_warnings
from kpack.wheels.install_scope import InstallScope, Platform
from kpack.wheels.names import WheelName
from kpack.wheels.reader import Wheel, open_wheel

# Identifies a release and platform. With --share, its wheels have one set of device wheels.
SharingKey = tuple[tuple[str, str], frozenset[Platform]]


@dataclass(frozen=True)
class PreparedFiles:
    """The bulky part of a prepared wheel.

    Attributes:
        items: Every member, compressed, with the binaries rewritten.
        databases: The members that are kernel database files, which only some GPUs need.
    """

    items: Mapping[str, ReadyMember]
    databases: Mapping[str, Database]
    code: PackedCode


@dataclass(frozen=True, eq=False, kw_only=True)
class PreparedWheel:
    """A fat wheel, after everything that needs its binaries has been done.

    Attributes:
        wheel: Its name and metadata. Its list of members has been dropped, to save memory.
        has_device_files: Whether anything can move out of it.
        gpus: The GPUs that its outputs support.
        partial: Whether other GPUs' code is left out on purpose.
        build: A hash of its files, whatever their order, dates or metadata.
        rewritten: The binaries that now have a marker, and any new files that they need.
        excluded: The members that --exclude matched.
        contents: Loads the `PreparedFiles` from scratch space.
        notices_if_copied: The warnings that replace `notices` if it is copied unchanged.
    """

    wheel: Wheel
    size: int
    has_device_files: bool
    gpus: tuple[str, ...]
    partial: bool
    build: str
    rewritten: tuple[str, ...]
    excluded: tuple[str, ...]
    contents: Callable[[], PreparedFiles]
    scratch_bytes: int
    notices: tuple[Notice, ...]
    notices_if_copied: tuple[Notice, ...]

    @property
    def path(self) -> Path:
        return self.wheel.path


def sharing_key(name: WheelName) -> SharingKey:
    # manylinux_2_28 and manylinux_2_34 must share: an installer would take either's py3 wheel.
    return name.release, InstallScope.of(name.tags).platforms


def prepare_wheels(
    paths: Sequence[Path], options: SplitOptions, delivery: Delivery, session: Session
) -> list[PreparedWheel]:
    """Prepare the wheels one by one. If any is refused, raise one error with all the reasons."""
    session.scratch.has_one_input = len(paths) == 1
    preparer = Preparer(options, session)
    for path in paths if options.share or options.max_size else ():
        with options.resources.scratch() as scratch:
            wheel = open_wheel(path, scratch)
            preparer.announce(wheel, wheel.name)

    def scan(wheel: Wheel, reading: Session) -> Inventory[Wheel]:
        excluded, databases = preparer.excluded_in(wheel), options.databases
        return scan_wheel(wheel, options.registry, reading, databases=databases, excluded=excluded)

    prepared = []
    for path in paths:
        wheel = open_wheel(path, session.scratch)
        delivery.claim(wheel.name, path)
        prepared.append(preparer.prepare(partial(scan, wheel)))
    preparer.refusals.raise_if_any()
    return [one for one in prepared if one]


class Preparer:
    """Prepares the fat wheels of one run."""

    def __init__(self, options: SplitOptions, session: Session) -> None:
        self._options, self._session, self._writer = options, session, options.writer(session)
        self._already_packed: defaultdict[SharingKey, set[tuple[str, str]]] = defaultdict(set)
        self._fingerprints: defaultdict[tuple[str, str], list[str]] = defaultdict(list)
        self.refusals = Refusals(options.registry)
        self.exclusions = Exclusions(options.exclude)

    def announce(self, wheel: Wheel, host: WheelName) -> None:
        """Record an input of `host`'s release. With --share or --max-size, pack names use it."""
        self._fingerprints[host.release].append(naming.fingerprint(wheel))

    def excluded_in(self, wheel: Wheel) -> set[str]:
        return self.exclusions.among(member.name for member in wheel.payload)

    def prepare(self, scan: Callable[[Session], Inventory[Wheel]]) -> PreparedWheel | None:
        """Prepare the wheel that `scan` reads.

        Once any wheel has been refused, only look for more problems and return None.
        """
        options, kept = self._options, self._session.scratch
        used_before = kept.used()
        # --unpacked writes straight from the unpacked binaries, so they must outlive this call.
        with options.resources.scratch() as own, ExitStack() as stack:
            inventory = scan(Session(self._session.workers, kept if options.unpacked else own))
            wheel = inventory.wheel
            stack.enter_context(wheel.held())
            plan = self._plan(inventory)
            if plan is None or self.refusals:
                return None
            contents, rewritten = self._compress(inventory, plan)
            scratch_bytes = own.used() + kept.used() - used_before
        has_device_files = bool(plan.binaries or inventory.databases)
        if_copied = []
        if not has_device_files:
            if_copied = [*record_notes(inventory, True), gpu_warnings.copied_unchanged(inventory)]
        stamp_file = wheel.dist_info + "WHEEL"
        return PreparedWheel(
            wheel=replace(wheel, members={stamp_file: wheel.members[stamp_file]}),
            size=wheel.size,
            has_device_files=has_device_files,
            gpus=plan.gpus if has_device_files else (),
            partial=bool(plan.chosen or inventory.manifest),
            build=_build_id(inventory),
            rewritten=rewritten,
            excluded=tuple(sorted(self.excluded_in(wheel))),
            contents=kept.park(contents),
            scratch_bytes=scratch_bytes,
            notices=(*record_notes(inventory), *plan.notices),
            notices_if_copied=(*if_copied, *plan.notices),
        )

    def _plan(self, inventory: Inventory[Wheel]) -> SplitPlan | None:
        if self.refusals.has_unknown_keys(inventory):
            return None
        host = inventory.wheel.name
        tag = partial(naming.release_tag, host, self._fingerprints[host.release], self._options)
        already = self._already_packed[sharing_key(host)] if self._options.share else set()
        with self.refusals.collected():
            return plan_split(inventory, self._options, tag, already, self._writer)
        return None

    def _compress(
        self, inventory: Inventory[Wheel], plan: SplitPlan
    ) -> tuple[PreparedFiles, tuple[str, ...]]:
        """Compress the wheel. Return its contents, and the names of rewritten and new files."""
        wheel, writer = inventory.wheel, self._writer
        size = sum(inventory.binaries[name].unpacked_size for name in plan.binaries)
        writer.workers.begin(f"packing {wheel.name.distribution}", size)
        files, code = plan.splitter.split(plan.binaries, writer)
        items = writer.carry(inventory, files)
        return PreparedFiles(items, inventory.databases, code), tuple(files)


def _build_id(inventory: Inventory[Wheel]) -> str:
    names = sorted(member.name for member in inventory.wheel.payload)
    return sha256(name.encode() + b"\0" + inventory.sha256[name] for name in names).hex()
