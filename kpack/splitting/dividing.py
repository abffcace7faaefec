"""Choose which GPUs of a wheel share their device wheels: by a flag, as before, or by size."""

from collections.abc import Sequence

from kpack.gpus.division import ALL, Division
from kpack.io.workers import Workers
from kpack.release.previous import PreviousRelease, previous_of
from kpack.scan.inventory import Inventory
from kpack.splitting import family_sizes
from kpack.splitting.family_sizes import FamilySizes, Packing
from kpack.splitting.options import SplitOptions
from kpack.wheels.names import WheelName
from kpack.wheels.reader import Wheel


def kept_release(host: WheelName, options: SplitOptions) -> PreviousRelease | None:
    """Return the last release, if its grouping is to be kept."""
    previous = previous_of(host, options.previous)
    return previous if previous and previous.groups and options.by is None else None


def choose_division(
    inventory: Inventory[Wheel],
    gpus: Sequence[str],
    packing: Packing,
    options: SplitOptions,
    workers: Workers,
) -> Division:
    registry = options.registry
    if options.by not in (None, "auto"):
        return Division.at_level(str(options.by), registry)
    families = set(registry.children(None))
    if kept := kept_release(inventory.wheel.name, options):
        division, families = kept.division(registry), families - kept.families(registry)
    else:
        # A size limit asks for as few wheels as fit.
        division = Division() if options.max_size else Division.at_level("family", registry)
    is_small = inventory.wheel.size * 2 < family_sizes.WORTHWHILE_BYTES
    if options.max_size or is_small or ALL not in division.divided:
        return division
    sizes = FamilySizes(inventory.wheel, inventory, gpus, packing, workers)
    return division.dividing_families([one for one in families if sizes.pays(one)], registry)
