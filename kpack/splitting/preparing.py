"""Read each fat wheel once, and compress the results into scratch space.

The wheels' metadata depends on the whole release, so it is written later, from what is kept here.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from kpack.diagnostics.notices import Notice
from kpack.errors import KpackError
from kpack.gpus.databases import Database
from kpack.io.session import Session
from kpack.io.streams import sha256
from kpack.loaders.interface import SplitCode
from kpack.output.delivery import record_notes
from kpack.output.writer import ReadyMember, Writer, renamed
from kpack.results import Layout
from kpack.scan.choice import match_choice
from kpack.scan.inventory import Inventory
from kpack.scan.refusals import Refusals
from kpack.splitting.databases import long_path_notes
from kpack.splitting.exclusion import excluded_in
from kpack.splitting.options import SplitOptions
from kpack.splitting.plan import SplitPlan
from kpack.validate import gpu_warnings
from kpack.wheels.names import WheelName
from kpack.wheels.reader import Wheel
from kpack.wheels.sboms import stale_hash_notes

# Scans one fat wheel. Its binaries stay readable until the session closes.
Scan = Callable[[Session], Inventory[Wheel]]


class PreparedFiles(NamedTuple):
    """The bulky part of a prepared wheel."""

    items: Mapping[str, ReadyMember]  # every member, compressed, with the binaries rewritten
    databases: Mapping[str, Database]  # the members that are database files for device wheels


class PreparedWheel:
    """A fat wheel, after everything that needs its binaries has been done.

    Attributes:
        wheel: Its name and metadata. Its list of members has been dropped, to save memory.
        has_device_files: Whether anything can move out of it.
        gpus: The GPUs that its outputs support.
        left_out: The GPUs that it had code for, and that --gpus dropped.
        layout: Its own packs, and how it and the hosts before it have divided the release.
        partial: Whether other GPUs' code is left out on purpose.
        build: A hash of its files, whatever their order, dates or metadata.
        source_sha256: The hash of its file, or of each of its builds.
        oldest_runtime: The oldest ROCm that loads the outputs, if the input took an older one.
        rewritten: The binaries that now have a marker, and any new files that they need.
        excluded: The members that --exclude matched.
        at_fixed_paths: The libraries whose database files keep their paths in device wheels.
        staying: The kinds of database file that stay in the host.
        code: Loads its compressed device code from scratch space.
        contents: Loads the `PreparedFiles` from scratch space.
        notices_if_copied: The warnings that replace `notices` if it is copied unchanged.
    """

    def __init__(
        self, inventory: Inventory[Wheel], plan: SplitPlan, options: SplitOptions, writer: Writer
    ) -> None:
        """Rewrite and compress the wheel as `plan` says."""
        wheel, stamp_file = inventory.wheel, inventory.wheel.dist_info + "WHEEL"
        digests = [writer.workers.submit(sha256, file.chunks()) for file in wheel.input_files]
        self.wheel = replace(wheel, members={stamp_file: wheel.members[stamp_file]})
        self.path, self.name, self.size = wheel.path, wheel.name, wheel.size
        self.layout, self.oldest_runtime = plan.layout, plan.oldest_runtime
        self.left_out = [gpu for gpu in inventory.gpus if gpu not in plan.gpus]
        self.partial = bool(plan.chosen or inventory.manifest)
        self.excluded = tuple(sorted(excluded_in(wheel, options.exclude)))
        names = sorted(member.name for member in wheel.payload)
        self.build = sha256(name.encode() + b"\0" + inventory.sha256[name] for name in names).hex()
        self.at_fixed_paths = plan.databases.at_fixed_paths
        self.staying = set(plan.databases.left.values())
        self.scratch_bytes = 0

        warnings = list(plan.warnings())
        split = plan.splitter.split(plan.binaries, plan.layout.packs)
        self.code, self.rewritten = writer.scratch.park(split.code), tuple(split.files)
        self.contents = writer.scratch.park(_compressed_files(inventory, plan, split, writer))
        self.source_sha256 = tuple(sorted(digest.result().hex() for digest in digests))
        self.has_device_files = bool(plan.binaries or plan.databases.leaving or plan.dropped)
        self.gpus = plan.gpus if self.has_device_files else ()

        readers = [name for moved in plan.databases.moved for name in moved.readers]
        self.notices = [*record_notes(inventory), *warnings]
        self.notices += long_path_notes(wheel, split.new_names)
        self.notices += stale_hash_notes(wheel, [*plan.binaries, *readers])
        self.notices_if_copied: list[Notice] = []
        if not self.has_device_files:
            unchanged = gpu_warnings.copied_unchanged(inventory)
            self.notices_if_copied = [*record_notes(inventory, True), unchanged, *warnings]


def _compressed_files(
    inventory: Inventory[Wheel], plan: SplitPlan, split: SplitCode, writer: Writer
) -> PreparedFiles:
    items, databases = {}, {}
    for old, item in writer.carry(inventory, split.files, plan.dropped).items():
        name = split.new_names.get(old, old)
        items[name] = renamed(item, name)
    for old, database in plan.databases.leaving.items():
        databases[split.new_names.get(old, old)] = database
    return PreparedFiles(items, databases)


def prepare_wheels(
    scans: Iterable[Scan], options: SplitOptions, writer: Writer
) -> list[PreparedWheel]:
    """Prepare the wheels one by one. After a refusal, only check the rest, to give all reasons."""
    refusals, prepared, differences = Refusals(options.registry), list[PreparedWheel](), list[str]()
    for scan in scans:
        try:
            if fat := _read_and_prepare(scan, prepared, refusals, options, writer):
                prepared.append(fat)
        except KpackError as error:
            if error.kind != "builds-differ":
                raise
            differences += error.lines
    if differences:
        raise KpackError(*dict.fromkeys(differences), kind="builds-differ")
    refusals.raise_if_any()
    return prepared


def settled_layout(
    host: WheelName, prepared: Sequence[PreparedWheel], options: SplitOptions
) -> Layout:
    """Return what the last release, and the `prepared` hosts of this one, have decided."""
    kept = options.kept_layout(host)
    for fat in reversed(prepared):
        if fat.name.release == host.release:
            # Which wheels fit a size limit can be told only once all hosts are packed.
            return replace(fat.layout, wheels=kept.wheels)
    return kept


def _read_and_prepare(
    scan: Scan,
    earlier: Sequence[PreparedWheel],
    refusals: Refusals,
    options: SplitOptions,
    writer: Writer,
) -> PreparedWheel | None:
    used_before = writer.scratch.used()
    with options.resources.scratch() as own:
        # --unpacked writes straight from the unpacked binaries, so they must outlive this call.
        inventory = scan(Session(writer.workers, writer.scratch if options.unpacked else own))
        if not refusals.accepts(inventory):
            return None
        with inventory.wheel.held():
            with refusals.collected():
                choice = None
                if options.gpus and inventory.has_gpu_code:
                    choice = match_choice(inventory, options.gpus)
                if not refusals:
                    kept = settled_layout(inventory.wheel.name, earlier, options)
                    plan = SplitPlan(inventory, choice, kept, options, writer)
            if refusals:
                return None
            fat = PreparedWheel(inventory, plan, options, writer)
        fat.scratch_bytes = own.used() + writer.scratch.used() - used_before
        return fat
