"""Find other GPUs' code that `thin` leaves, because kpack cannot or may not remove it."""

import posixpath
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator

from kpack.formats.bundle import Bundle, Entry
from kpack.gpus.target_id import parse_target_id
from kpack.thinning.needs import Demand, needed_entries
from kpack.thinning.plan import ThinPlan
from kpack.thinning.results import Leftover

_GPU_NAME = re.compile(r"gfx[0-9a-f]{3,4}(?![0-9a-f])")


def find_leftovers(plan: ThinPlan, size_of: Callable[[str], int]) -> list[Leftover]:
    """Sum up the other GPUs' code for each library, and their files for each folder."""
    if not plan.gpus or plan.options.keeps_every_gpu:
        return []
    sizes = Counter[tuple[str, str]]()
    gpus: dict[tuple[str, str], set[str]] = {}
    for place, kind, size, own in (*_in_libraries(plan), *_in_files(plan, size_of)):
        sizes[place, kind] += size
        gpus.setdefault((place, kind), set()).update(own)
    ordered = plan.inventory.registry.ordered
    return [Leftover(*key, size, ordered(gpus[key])) for key, size in sizes.items() if size]


def saving_with_exact(plan: ThinPlan, size_of: Callable[[str], int]) -> int:
    """Return about how many bytes on disk stay only because of the GPUs' usual overrides."""
    chosen = {*plan.options.chosen_gpus, *plan.options.hardware}
    for_overrides = plan.options.kept_gpus - chosen
    if not (plan.gpus and for_overrides):
        return 0
    saving = 0
    for name in plan.inventory.fat_libraries:
        extra = _entries_for(plan, name, for_overrides) - _entries_for(plan, name, chosen)
        saving += sum(_size_on_disk(bundle, entry) for bundle, entry in extra)
    for name, database in plan.inventory.databases.items():
        if chosen.isdisjoint(database.gpus) and not for_overrides.isdisjoint(database.gpus):
            saving += size_of(name)
    return saving


def largest_first(leftovers: Iterable[Leftover]) -> tuple[Leftover, ...]:
    return tuple(sorted(leftovers, key=lambda leftover: (-leftover.size, leftover.path)))


def _in_libraries(plan: ThinPlan) -> Iterator[tuple[str, str, int, Iterable[str]]]:
    for name, binary in plan.inventory.fat_libraries.items():
        kept, needed = plan.binaries.get(name, {}), _entries_for(plan, name, plan.options.kept_gpus)
        for bundle in binary.bundles.values():
            for entry in kept.get(bundle, bundle.entries):
                if (bundle, entry) not in needed:
                    processor = parse_target_id(entry.target).processor
                    yield name, "library", _size_on_disk(bundle, entry), [processor]


def _entries_for(plan: ThinPlan, name: str, gpus: Collection[str]) -> set[tuple[Bundle, Entry]]:
    inventory = plan.inventory
    needed = needed_entries(inventory.binaries[name], [Demand([*gpus])], inventory.registry)
    return {(bundle, entry) for bundle, entries in needed.items() for entry in entries}


def _size_on_disk(bundle: Bundle, entry: Entry) -> int:
    # A compressed bundle's entries are compressed together, so all get the same ratio.
    share = bundle.data.size / bundle.envelope.raw_size if bundle.envelope else 1
    return round(entry.size * share)


def _in_files(
    plan: ThinPlan, size_of: Callable[[str], int]
) -> Iterator[tuple[str, str, int, Iterable[str]]]:
    inventory, chosen = plan.inventory, plan.options.kept_gpus
    for name in inventory.files:
        if name in plan.dropped or name in inventory.libraries:
            continue
        if database := inventory.databases.get(name):
            if chosen.isdisjoint(database.gpus):
                place = database.tensile_folder or posixpath.dirname(name)
                yield place or ".", "database", size_of(name), [database.key]
        elif match := _GPU_NAME.search(name):
            named = set(_GPU_NAME.findall(name)).intersection(inventory.registry.gpus)
            if named and chosen.isdisjoint(named):
                yield posixpath.dirname(name[: match.start()]) or ".", "named", size_of(name), named
