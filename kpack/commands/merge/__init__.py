from collections.abc import Iterable
from pathlib import Path

from kpack.errors import KpackError, os_errors_explained
from kpack.gpus.registry import Registry
from kpack.gpus.registry_file import RegistryFiles, load_registry
from kpack.output.writer import Writer
from kpack.pipeline.delivery import Built, Delivery
from kpack.pipeline.loader import open_pack, pack_members
from kpack.pipeline.session import Resources, Session, as_paths, wheels_in
from kpack.plans.merge import plan_merge
from kpack.plans.merge_write import write_merge
from kpack.results import Effort, Progress, Result, StrPath
from kpack.scan.inventory import Inventory
from kpack.wheel_sets import WheelSet, sort_into_sets
from kpack.wheels.reader import Wheel


@os_errors_explained()
def merge(
    wheels: StrPath | Iterable[StrPath],
    out: StrPath,
    *,
    compress: bool = False,
    effort: Effort = "default",
    dry_run: bool = False,
    registry: RegistryFiles = None,
    jobs: int | None = None,
    tmp_dir: StrPath | None = None,
    progress: Progress | None = None,
) -> Result:
    """Turn each host wheel and its device wheels into one fat wheel, in the folder `out`."""
    known, resources = load_registry(registry), Resources(jobs, tmp_dir, progress)
    paths, results = wheels_in(as_paths(wheels)), []
    delivery = Delivery(Path(out), paths)
    with resources.session() as listing:
        sets = _sets([listing.open(path) for path in paths])
        for wheel_set in sets:
            delivery.claim(wheel_set.host.name.without_variant(), wheel_set.host.path)
        with delivery.open(dry_run):
            for wheel_set in sets:
                with resources.session() as session:
                    inventories, built = _merge_set(wheel_set, known, session, effort, compress)
                    results.append(delivery.deliver(inventories, built, session))
    return Result(tuple(results), dry_run, verified=False)


def _merge_set(
    wheels: WheelSet, registry: Registry, session: Session, effort: Effort, compress: bool
) -> tuple[list[Inventory[Wheel]], Built]:
    inventories = [session.scan(wheel) for wheel in wheels.all]
    members = (member for wheel in wheels.all for member in pack_members(wheel))
    packs = {member.name: open_pack(member, session.scratch) for member in members}
    plan = plan_merge(wheels, inventories, packs, registry)
    return inventories, write_merge(plan, inventories, Writer(session, effort), compress)


def _sets(wheels: list[Wheel]) -> list[WheelSet]:
    sets, strays = sort_into_sets(wheels)
    if strays:
        raise KpackError("these wheels do not belong together", *map(str, strays))
    # A variant wheel is the same host once more.
    names = {wheel_set.host.name for wheel_set in sets}
    return [
        s for s in sets if not s.host.name.variant or s.host.name.without_variant() not in names
    ]
