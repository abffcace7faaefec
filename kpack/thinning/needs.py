"""Work out which entries of a bundle, and which database files, a GPU may load."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from kpack.binary.fatbin import FatBinary
from kpack.formats.bundle import Bundle, Entry
from kpack.gpus.databases import tensile_gaps
from kpack.gpus.registry import Registry
from kpack.gpus.target_id import TargetId, parse_target_id
from kpack.scan.inventory import Inventory
from kpack.thinning.options import ThinOptions

# The entries to keep in each bundle of a binary.
KeptEntries = dict[Bundle, tuple[Entry, ...]]


class Demand(NamedTuple):
    """What one GPU may load.

    Attributes:
        gpus: What it may pass for: itself, and perhaps its usual override.
        fallbacks: The GPUs whose code it takes where `gpus` have none. Some Linux distributions
            patch the runtime and rocBLAS to do that.
    """

    gpus: Sequence[str]
    fallbacks: Sequence[str] = ()


def demands_of(inventory: Inventory[object], options: ThinOptions) -> list[Demand]:
    """Return what each kept GPU may load, except code that an earlier thinning kept for others."""
    earlier, demands = inventory.manifest, []
    for gpu in (*options.chosen_gpus, *options.hardware):
        gpus = options.identities(gpu)
        if earlier and earlier.partial:
            gpus = tuple(identity for identity in gpus if identity in earlier.gpus)
        fallbacks = () if options.exact else options.registry.nodes[gpu].runs_code_of
        demands.append(Demand(gpus, fallbacks))
    return demands


def needed_entries(binary: FatBinary, demands: Sequence[Demand], registry: Registry) -> KeptEntries:
    """Find the entries of each bundle that the runtime may pick."""
    kept = {}
    picks: dict[frozenset[TargetId], set[TargetId]] = {}
    for bundle in binary.bundles.values():
        offer = frozenset(bundle.code_objects)
        if offer not in picks:
            picks[offer] = {pick for demand in demands for pick in _picks(demand, offer, registry)}
        kept[bundle] = tuple(
            entry
            for entry in bundle.entries
            if entry.kind == "host" or parse_target_id(entry.target) in picks[offer]
        )
    return kept


def _picks(demand: Demand, offer: frozenset[TargetId], registry: Registry) -> set[TargetId]:
    picks = {pick for gpu in demand.gpus for pick in registry.picks(gpu, offer)}
    return picks or {target for target in offer if target.processor in demand.fallbacks}


def needed_files(inventory: Inventory[object], demands: Sequence[Demand]) -> set[str]:
    """Find the database files that may be read. Only Tensile's databases have fallbacks."""
    databases = inventory.databases
    gpus = {gpu for demand in demands for gpu in demand.gpus}
    lacking: dict[str, set[str]] = defaultdict(set)
    for gap in tensile_gaps(inventory.files, databases, gpus, inventory.registry):
        lacking[gap.folder].add(gap.gpu)
    needed = set()
    for database in set(databases.values()):
        readers, folder = set(gpus), database.tensile_folder
        for demand in demands:
            if folder and lacking[folder].issuperset(demand.gpus):
                readers.update(demand.fallbacks)
        if not readers.isdisjoint(database.gpus):
            needed.add(database)
    return {name for name, database in databases.items() if database in needed}
