"""Find other GPUs' code that `thin` leaves, because kpack cannot or may not remove it."""

import posixpath
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator

from kpack.gpus.target_id import parse_target_id
from kpack.thinning.plan import ThinPlan, needed_entries
from kpack.thinning.results import Leftover

_GPU_NAME = re.compile(r"gfx[0-9a-f]{3,4}(?![0-9a-f])")


def find_leftovers(plan: ThinPlan, size_of: Callable[[str], int]) -> list[Leftover]:
    """Sum up the other GPUs' code for each library, and their files for each folder."""
    if not plan.gpus or plan.keeps_every_gpu:
        return []
    sizes = Counter[tuple[str, str]]()
    gpus: dict[tuple[str, str], set[str]] = {}
    for place, kind, size, own in (*_in_libraries(plan), *_in_files(plan, size_of)):
        sizes[place, kind] += size
        gpus.setdefault((place, kind), set()).update(own)
    ordered = plan.inventory.registry.ordered
    return [Leftover(*key, size, ordered(gpus[key])) for key, size in sizes.items() if size]


def largest_first(leftovers: Iterable[Leftover]) -> tuple[Leftover, ...]:
    return tuple(sorted(leftovers, key=lambda one: (-one.size, one.path)))


def _in_libraries(plan: ThinPlan) -> Iterator[tuple[str, str, int, Iterable[str]]]:
    for name, binary in plan.inventory.fat_libraries.items():
        kept = plan.binaries.get(name, {})
        for bundle, needed in needed_entries(binary, plan.gpus, plan.inventory.registry).items():
            # A compressed bundle's entries are compressed together, so all get the same ratio.
            share = bundle.data.size / bundle.envelope.raw_size if bundle.envelope else 1
            for entry in kept.get(bundle, bundle.entries):
                if entry not in needed:
                    processor = parse_target_id(entry.target).processor
                    yield name, "library", round(entry.size * share), [processor]


def _in_files(
    plan: ThinPlan, size_of: Callable[[str], int]
) -> Iterator[tuple[str, str, int, Iterable[str]]]:
    inventory, chosen = plan.inventory, set(plan.gpus)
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
