"""Plan a thinning: in each bundle, keep what the runtime would pick for the chosen GPUs."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, replace

from kpack.binary.fatbin import FatBinary
from kpack.diagnostics.notices import Notice
from kpack.formats.bundle import Bundle, Entry
from kpack.formats.manifest import Manifest
from kpack.gpus.databases import Database, tensile_gaps
from kpack.gpus.registry import Registry
from kpack.gpus.target_id import parse_target_id
from kpack.loaders.lookup import packs_sought
from kpack.scan.inventory import Inventory
from kpack.thinning.options import ThinOptions
from kpack.validate import gpu_warnings

# The entries to keep in each bundle of a binary.
KeptEntries = Mapping[Bundle, tuple[Entry, ...]]


@dataclass(frozen=True, eq=False)
class ThinPlan:
    """How to thin a wheel, a package, a folder or a library.

    Attributes:
        gpus: The GPUs whose code stays. Empty if there is no GPU code.
        binaries: The binaries that change, by name.
        dropped: The database files to delete.
        compress: Whether plain bundles become compressed ones.
        notices: The warnings that are known before anything is written.
        keeps_every_gpu: Whether the plan only compresses.
    """

    inventory: Inventory[object]
    gpus: tuple[str, ...]
    binaries: Mapping[str, KeptEntries]
    dropped: frozenset[str]
    compress: bool
    notices: tuple[Notice, ...]
    keeps_every_gpu: bool = False

    @property
    def staying_binaries(self) -> list[str]:
        """The binaries with GPU code that are not dropped, whether they change or not."""
        return [name for name in self.inventory.binaries if name not in self.dropped]

    @property
    def gpus_with_code(self) -> tuple[str, ...]:
        """The `gpus` that have code here. In a tree, other packages may support the rest."""
        servable = self.inventory.servable_gpus
        return tuple(gpu for gpu in self.gpus if gpu in servable)

    def takes_from(self, gpu: str) -> bool:
        """Whether this removes any code or file that `gpu` may use."""
        for name, kept in self.binaries.items():
            binary = self.inventory.binaries[name]
            needed = needed_entries(binary, [gpu], self.inventory.registry, with_neighbours=True)
            if any(set(needed[bundle]) - set(entries) for bundle, entries in kept.items()):
                return True
        return not self.dropped.isdisjoint(needed_files(self.inventory, [gpu]))

    def manifest(self, sha256: Mapping[str, bytes]) -> bytes:
        """Return the new `kpack.json`, which lists the binaries in `sha256`."""
        hashes = {name: digest.hex() for name, digest in sha256.items()}
        earlier = self.inventory.manifest
        lacking = tuple(gpu for gpu in self.gpus if gpu not in self.gpus_with_code)
        # After an earlier thinning, a GPU may lack code because that took it out.
        never = earlier.never_served if earlier else lacking
        return Manifest(
            "thinned", self.gpus_with_code, True, sha256=hashes, never_served=never
        ).encode()

    def excluding(self, names: Collection[str]) -> "ThinPlan":
        """Return a copy of this plan that neither drops nor rewrites the files `names`."""
        binaries = {name: kept for name, kept in self.binaries.items() if name not in names}
        return replace(self, binaries=binaries, dropped=self.dropped.difference(names))

    def with_notices(self, notices: Iterable[Notice]) -> "ThinPlan":
        return replace(self, notices=(*self.notices, *notices))


def plan_thin(
    inventory: Inventory[object], gpus: tuple[str, ...], options: ThinOptions, leave_whole: bool
) -> ThinPlan:
    """Plan to leave `inventory` with only what `gpus` need.

    With `leave_whole`, a library or database with nothing for any of `gpus` is kept, not emptied.
    """
    registry, compress = inventory.registry, options.compress and bool(gpus)
    meant = set(gpus)
    if leave_whole:
        # A chosen GPU that has no code of its own may still run a neighbour's.
        meant.update(key for key in options.choice.keys if key in registry.gpus)
    notices = [
        *gpu_warnings.missing_kernels(inventory, gpus),
        *gpu_warnings.missing_tensile_files(inventory, gpus),
        *gpu_warnings.untried_generic_code(inventory, gpus),
        *gpu_warnings.vendored_split_libraries(inventory),
        *gpu_warnings.input_faults(inventory),
    ]
    binaries = {}
    for name, binary in inventory.fat_libraries.items():
        if binary.obstacle:
            notices.append(gpu_warnings.left_whole(name, binary.obstacle))
            continue
        if options.keeps_every_gpu:
            whole = {bundle: bundle.entries for bundle in binary.bundles.values()}
            if changing := _changing(whole, compress):
                binaries[name] = changing
            continue
        kept = needed_entries(binary, gpus, registry)
        if leave_whole and inventory.target_counts[name] and not _has_device_code(kept):
            notices.append(gpu_warnings.left_whole(name, f"it has no code for {', '.join(gpus)}"))
            continue
        if leave_whole:
            kept = needed_entries(binary, meant, registry, with_neighbours=True)
        if changing := _changing(kept, compress):
            binaries[name] = changing

    if options.keeps_every_gpu:
        return ThinPlan(inventory, gpus, binaries, frozenset(), compress, tuple(notices), True)
    dropped = inventory.databases.keys() - needed_files(inventory, meant)
    dropped -= set(packs_sought(inventory.split_libraries, dropped))
    for title, files in _by_database(inventory).items():
        if leave_whole and all(set(gpus).isdisjoint(one.gpus) for one in files.values()):
            notices.append(gpu_warnings.left_whole(title, f"it has no file for {', '.join(gpus)}"))
            dropped -= files.keys()
    return ThinPlan(inventory, gpus, binaries, frozenset(dropped), compress, tuple(notices))


def needed_entries(
    binary: FatBinary, gpus: Iterable[str], registry: Registry, with_neighbours: bool = False
) -> KeptEntries:
    """Find the entries of each bundle that the runtime picks for `gpus`.

    With `with_neighbours`, a GPU that has no entry keeps those of its neighbours: the GPUs with
    the same instruction set. A Linux distribution's patched runtime falls back on their code.
    """
    kept = {}
    neighbours = {gpu: registry.neighbours(gpu) if with_neighbours else () for gpu in gpus}
    for bundle in binary.bundles.values():
        offer = bundle.code_objects
        picked = set()
        for gpu, others in neighbours.items():
            own = registry.picks(gpu, offer)
            picked |= own
            if not own:
                picked.update(target for target in offer if target.processor in others)
        kept[bundle] = tuple(
            entry
            for entry in bundle.entries
            if entry.kind == "host" or parse_target_id(entry.target) in picked
        )
    return kept


def needed_files(inventory: Inventory[object], gpus: Collection[str]) -> set[str]:
    """Find the database files that `gpus` read.

    If a Tensile folder (a database such as rocBLAS's) lacks a GPU, its neighbours' files count
    too, because a Linux distribution's patched library reads those.
    """
    registry, databases = inventory.registry, inventory.databases
    readers: dict[str | None, set[str]] = defaultdict(lambda: set(gpus))
    for gap in tensile_gaps(inventory.files, databases, gpus, registry):
        readers[gap.folder].update(registry.neighbours(gap.gpu))
    return {
        name
        for name, database in databases.items()
        if not readers[database.tensile_folder].isdisjoint(database.gpus)
    }


def _by_database(inventory: Inventory[object]) -> dict[str, dict[str, Database]]:
    """Group the per-GPU files by their database, under the name that messages give it."""
    groups: dict[str, dict[str, Database]] = {}
    for name, database in inventory.databases.items():
        title = database.tensile_folder or f"{database.library}'s database"
        groups.setdefault(title, {})[name] = database
    return groups


def _has_device_code(kept: KeptEntries) -> bool:
    return any(entry.kind != "host" for entries in kept.values() for entry in entries)


def _changing(kept: KeptEntries, compress: bool) -> KeptEntries:
    changing = {}
    for bundle, entries in kept.items():
        if entries != bundle.entries or (compress and bundle.envelope is None):
            changing[bundle] = entries
    return changing


def combined_inventory(inventories: list[Inventory[object]], name: str) -> Inventory[object]:
    """Merge `inventories` into one called `name`, to find the GPUs that any of them supports."""
    binaries: dict[str, FatBinary] = {}
    databases: dict[str, Database] = {}
    for inventory in inventories:
        for file, binary in inventory.binaries.items():
            binaries[f"{inventory.name}: {file}"] = binary
        for file, database in inventory.databases.items():
            databases[f"{inventory.name}: {file}"] = database
    return replace(inventories[0], name=name, binaries=binaries, databases=databases, manifest=None)
