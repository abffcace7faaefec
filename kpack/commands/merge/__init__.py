"""`merge`: turn a host wheel and its device wheels back into a fat wheel."""

from collections.abc import Iterable, Sequence

from kpack.commands.merge.metadata import merged_name
from kpack.commands.merge.plan import plan_merge
from kpack.commands.merge.write import draft_merged
from kpack.diagnostics.gate import Gate
from kpack.diagnostics.notices import in_report_order
from kpack.errors import KpackError, os_errors_explained
from kpack.gpus.registry import Registry
from kpack.gpus.registry_file import RegistryFiles, load_registry
from kpack.io.session import Resources, Session
from kpack.output.delivery import Delivery, ReadyOutput, notices_of, record_notes
from kpack.output.writer import Writer
from kpack.release.wheel_sets import WheelSet, sort_into_sets
from kpack.results import Effort, Progress, Result, StrPath, WheelResult
from kpack.validate.contents import Contents
from kpack.wheels.paths import wheel_paths
from kpack.wheels.reader import Wheel, open_wheel


@os_errors_explained()
def merge(
    wheels: StrPath | Iterable[StrPath],
    out: StrPath | None = None,
    *,
    compress: bool = False,
    effort: Effort = "default",
    dry_run: bool = False,
    registry: RegistryFiles = None,
    jobs: int | None = None,
    tmp_dir: StrPath | None = None,
    progress: Progress | None = None,
    allow: Iterable[str] = (),
) -> Result:
    """Turn each host wheel and its device wheels into a fat wheel. All outputs appear, or none.

    Args:
        wheels: Hosts and any of their device wheels, or folders of them.
        out: The output folder. A dry run needs none.
        compress: Write compressed bundles, which ROCm 6.2 and later read.
        effort: How hard to compress: `fast`, `default` or `small`.
        dry_run: Work out the result, but write nothing.
        registry: TOML files that add to the known GPUs.
        jobs: The number of threads.
        tmp_dir: Where scratch files go.
        progress: Called with the current step's name, its bytes done and its total bytes.
        allow: The kinds of warning to accept that would otherwise stop the run.
    """
    known, resources = load_registry(registry), Resources(jobs, tmp_dir, progress)
    gate, paths = Gate(allow=allow), wheel_paths(wheels)
    delivery = Delivery(out, paths, dry_run)
    with resources.session() as session:
        sets = _sort([open_wheel(path, session.scratch) for path in paths])
        for wheel_set in sets:
            delivery.claim(merged_name(wheel_set), wheel_set.host.path)
        session.scratch.has_one_input = len(sets) == 1
        writer = Writer(session, effort)
        merged = [_merge(wheel_set, known, compress, resources, writer) for wheel_set in sets]
        gate.refuse(notices_of(merged))
        with delivery.open():
            results = tuple(delivery.write_ready(output, session.workers) for output in merged)
    return Result(results, dry_run, verified=False)


def _sort(wheels: Sequence[Wheel]) -> list[WheelSet]:
    sets, strays = sort_into_sets(wheels)
    if strays:
        raise KpackError("these wheels do not belong together", *map(str, strays))
    # A variant wheel that `split` added duplicates its host, so skip it if the host is given too.
    given = {wheel_set.host.name for wheel_set in sets}
    return [
        wheel_set
        for wheel_set in sets
        if merged_name(wheel_set) == wheel_set.host.name or merged_name(wheel_set) not in given
    ]


def _merge(
    wheels: WheelSet, registry: Registry, compress: bool, resources: Resources, writer: Writer
) -> ReadyOutput[WheelResult]:
    kept = writer.scratch
    used_before = kept.used()
    with resources.scratch() as scratch:
        session = Session(writer.workers, scratch)
        contents = Contents(wheels, registry, session)
        plan = plan_merge(contents, scratch)
        draft = draft_merged(contents, plan, compress, session, writer)
        scratch_bytes = scratch.used() + kept.used() - used_before
    notices = [notice for inventory in contents.inventories for notice in record_notes(inventory)]
    result = WheelResult(
        source=wheels.host.path,
        size=sum(wheel.size for wheel in wheels.all),
        outputs=(),
        downloads={},
        scratch_bytes=scratch_bytes,
        notices=in_report_order([*notices, *plan.notices]),
    )
    read = [file for wheel in wheels.all for file in wheel.input_files]
    return ReadyOutput(result, kept.park(draft), read)
