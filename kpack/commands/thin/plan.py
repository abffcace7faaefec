"""Plan a thinning: keep of each bundle what the runtime would pick for the chosen GPUs."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, replace

from kpack import hazards
from kpack.binary.fatbin import FatBinary
from kpack.diagnostics.notices import Notice
from kpack.formats.bundle import Bundle, Entry
from kpack.formats.manifest import Manifest
from kpack.gpus.databases import Database
from kpack.gpus.registry import Registry
from kpack.gpus.target_id import parse_target_id
from kpack.runtime import packs_sought
from kpack.scan.inventory import Inventory

# For each bundle of a binary that is written anew, the entries that stay in it.
Kept = Mapping[Bundle, tuple[Entry, ...]]


@dataclass(frozen=True, eq=False)
class ThinPlan:
    """What is to become of a wheel, a package, a folder or a library.

    Attributes:
        inventory: What is there now.
        gpus: The GPUs whose code stays. Empty if there is no GPU code.
        binaries: The binaries that change, by name.
        dropped: The database files that go.
        compress: Whether plain bundles become compressed ones.
        notices: The warnings that are known before anything is written.
    """

    inventory: Inventory[object]
    gpus: tuple[str, ...]
    binaries: Mapping[str, Kept]
    dropped: frozenset[str]
    compress: bool
    notices: tuple[Notice, ...]

    @property
    def staying_binaries(self) -> list[str]:
        """The binaries with GPU code that are not dropped, whether they change or not."""
        return [name for name in self.inventory.binaries if name not in self.dropped]

    @property
    def served_gpus(self) -> tuple[str, ...]:
        """Those of `gpus` that there is code for. In a tree, other packages may serve the rest."""
        servable = self.inventory.servable_gpus
        return tuple(gpu for gpu in self.gpus if gpu in servable)

    def manifest(self, sha256: Mapping[str, bytes]) -> bytes:
        """The new `kpack.json`. It lists each staying binary that `sha256` has a hash for."""
        hashes = {name: sha256[name].hex() for name in self.staying_binaries if name in sha256}
        return Manifest("thinned", self.served_gpus, True, sha256=hashes).encode()

    def sparing(self, names: Collection[str]) -> "ThinPlan":
        """This plan, with the files `names` neither dropped nor rewritten."""
        binaries = {name: kept for name, kept in self.binaries.items() if name not in names}
        return replace(self, binaries=binaries, dropped=self.dropped.difference(names))

    def warning_of(self, notices: Iterable[Notice]) -> "ThinPlan":
        """This plan, with more warnings."""
        return replace(self, notices=(*self.notices, *notices))


def plan_thin(
    inventory: Inventory[object], gpus: tuple[str, ...], compress: bool, spare_unserved: bool
) -> ThinPlan:
    """The plan that leaves `inventory` with only what `gpus` need.

    With `spare_unserved`, a library that has no code for any of them is left whole, not emptied.
    """
    notices = [
        *hazards.missing_kernels(inventory, gpus),
        *hazards.missing_tensile_files(inventory, gpus),
        *hazards.untried_generic_code(inventory, gpus),
        *hazards.vendored_split_libraries(inventory),
    ]
    binaries = {}
    for name, binary in inventory.fat_libraries.items():
        if binary.obstacle:
            notices.append(hazards.left_whole(name, binary.obstacle))
            continue
        kept = _kept_entries(binary, gpus, inventory.registry)
        if spare_unserved and inventory.target_counts[name] and not _has_device_code(kept):
            notices.append(hazards.left_whole(name, f"it has no code for {', '.join(gpus)}"))
        elif changing := _changing(kept, compress):
            binaries[name] = changing
    dropped = _dropped_files(inventory, gpus)
    return ThinPlan(inventory, gpus, binaries, dropped, compress, tuple(notices))


def _kept_entries(binary: FatBinary, gpus: tuple[str, ...], registry: Registry) -> Kept:
    kept = {}
    for bundle in binary.bundles.values():
        offer = bundle.code_objects
        picked = set()
        for gpu in gpus:
            for device in registry.devices(gpu, offer):
                picked.add(registry.pick(offer, device))
        kept[bundle] = tuple(
            entry
            for entry in bundle.entries
            if entry.kind == "host" or parse_target_id(entry.target) in picked
        )
    return kept


def _has_device_code(kept: Kept) -> bool:
    return any(entry.kind != "host" for entries in kept.values() for entry in entries)


def _changing(kept: Kept, compress: bool) -> Kept:
    changing = {}
    for bundle, entries in kept.items():
        if entries != bundle.entries or (compress and bundle.envelope is None):
            changing[bundle] = entries
    return changing


def _dropped_files(inventory: Inventory[object], gpus: tuple[str, ...]) -> frozenset[str]:
    dropped = set()
    for name, database in inventory.databases.items():
        if set(gpus).isdisjoint(database.gpus):
            dropped.add(name)
    return frozenset(dropped.difference(packs_sought(inventory.split_libraries, dropped)))


def taken_together(inventories: list[Inventory[object]], name: str) -> Inventory[object]:
    """One inventory, called `name`, that tells which GPUs any of `inventories` has code for."""
    binaries: dict[str, FatBinary] = {}
    databases: dict[str, Database] = {}
    for inventory in inventories:
        for file, binary in inventory.binaries.items():
            binaries[f"{inventory.name}: {file}"] = binary
        for file, database in inventory.databases.items():
            databases[f"{inventory.name}: {file}"] = database
    return replace(inventories[0], name=name, binaries=binaries, databases=databases)
