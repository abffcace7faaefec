"""Plan a thinning: in each bundle, keep what the runtime would pick for the chosen GPUs."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from kpack.diagnostics.notices import Notice
from kpack.formats.bundle import Bundle, Entry
from kpack.formats.manifest import Manifest
from kpack.loaders.lookup import packs_sought
from kpack.scan.coverage import runnable_gpus
from kpack.scan.inventory import Inventory
from kpack.thinning.needs import Demand, KeptEntries, demands_of, needed_entries, needed_files
from kpack.thinning.options import ThinOptions
from kpack.thinning.origin import Origin
from kpack.validate import gpu_warnings
from kpack.wheels.installed import Package


@dataclass(frozen=True, eq=False)
class ThinPlan:
    """How to thin a wheel, a package, a folder or a library.

    Attributes:
        gpus: The kept GPUs that have code here. Empty if there is no GPU code.
        binaries: The binaries that change, by name.
        dropped: The database files to delete.
        notices: The warnings that are known before anything is written.
    """

    inventory: Inventory[object]
    options: ThinOptions
    gpus: tuple[str, ...]
    binaries: Mapping[str, KeptEntries]
    dropped: frozenset[str]
    notices: tuple[Notice, ...]

    @property
    def package(self) -> Package | None:
        """The installed package that this thins, if it is one."""
        source = self.inventory.source
        return source if isinstance(source, Package) else None

    @property
    def paths(self) -> Mapping[str, Path]:
        """On a disk, the path of each binary, database file and dropped folder, by name."""
        return self.inventory.paths

    @property
    def dropped_paths(self) -> list[Path]:
        """On a disk, the files, symlinks and empty folders to delete. Some may be gone already."""
        return list(dict.fromkeys(path for n, path in self.paths.items() if n in self.dropped))

    @property
    def staying_binaries(self) -> list[str]:
        """The binaries with GPU code that are not dropped, whether they change or not."""
        return [name for name in self.inventory.binaries if name not in self.dropped]

    def staying_entries(self) -> Iterator[tuple[str, Bundle, tuple[Entry, ...]]]:
        """For each bundle, yield its library's name, the bundle, and the entries that stay."""
        for name, binary in self.inventory.fat_libraries.items():
            kept = self.binaries.get(name, {})
            for bundle in binary.bundles.values():
                yield name, bundle, kept.get(bundle, bundle.entries)

    def takes_from(self, gpu: str) -> bool:
        """Whether this removes any code or file that `gpu` may use without an override."""
        inventory = self.inventory
        demands = [Demand([gpu], inventory.registry.nodes[gpu].runs_code_of)]
        for name, kept in self.binaries.items():
            needed = needed_entries(inventory.binaries[name], demands, inventory.registry)
            if any(set(needed[bundle]) - set(entries) for bundle, entries in kept.items()):
                return True
        return not self.dropped.isdisjoint(needed_files(inventory, demands))

    def manifest(self, sha256: Mapping[str, bytes], origin: Origin) -> bytes:
        """Return the new `kpack.json`, which lists the binaries in `sha256`."""
        hashes = {name: digest.hex() for name, digest in sha256.items()}
        lacking = self.options.kept_gpus.difference(self.inventory.servable_gpus)
        never_served = self.options.registry.ordered(lacking)
        if self.options.keeps_every_gpu:
            origin = Origin()  # Nobody needs the way back, and such a wheel is often published.
        if earlier := self.inventory.manifest:
            # The input is thin already: a GPU may lack code because that run took it out.
            never_served = earlier.never_served
            origin = Origin(earlier.fat_wheel, earlier.index_url)
        return Manifest(
            "thinned",
            self.gpus,
            partial=True,
            sha256=hashes,
            never_served=never_served,
            fat_wheel=origin.wheel,
            index_url=origin.index_url,
        ).encode()

    def excluding(self, names: Collection[str]) -> "ThinPlan":
        """Return a copy of this plan that neither drops nor rewrites the files `names`."""
        binaries = {name: kept for name, kept in self.binaries.items() if name not in names}
        return replace(self, binaries=binaries, dropped=self.dropped.difference(names))

    def with_notices(self, notices: Iterable[Notice]) -> "ThinPlan":
        return replace(self, notices=(*self.notices, *notices))


def plan_thin(
    inventory: Inventory[object], loading: Sequence[str], options: ThinOptions, leave_whole: bool
) -> ThinPlan:
    """Plan to leave `inventory` with only what the chosen GPUs need.

    Args:
        loading: The GPUs whose code the chosen ones will load. This decides only the warnings.
        leave_whole: Whether to keep, and not empty, a library or database with nothing for them.
    """
    notices = [
        *gpu_warnings.missing_kernels(inventory, loading),
        *gpu_warnings.missing_tensile_files(inventory, loading),
        *gpu_warnings.untried_generic_code(inventory, loading),
        *gpu_warnings.vendored_split_libraries(inventory),
        *gpu_warnings.input_faults(inventory),
    ]
    for name, binary in inventory.fat_libraries.items():
        if binary.obstacle:
            notices.append(gpu_warnings.left_whole(name, binary.obstacle))
    served = options.kept_gpus.intersection(runnable_gpus(inventory), inventory.servable_gpus)
    gpus, binaries, dropped = options.registry.ordered(served), {}, set()
    if gpus:
        binaries = kept_entries(inventory, options)
        dropped = inventory.databases.keys() - kept_files(inventory, options)
        dropped -= set(packs_sought(inventory.split_libraries, dropped))
    plan = ThinPlan(inventory, options, gpus, binaries, frozenset(dropped), tuple(notices))
    return _leaving_whole(plan, loading) if leave_whole and not options.keeps_every_gpu else plan


def kept_entries(inventory: Inventory[object], options: ThinOptions) -> dict[str, KeptEntries]:
    """Find what stays in each bundle that changes, by library. No library affects another."""
    binaries: dict[str, KeptEntries] = {}
    demands = demands_of(inventory, options)
    for name, binary in inventory.fat_libraries.items():
        if options.keeps_every_gpu:
            kept = {bundle: bundle.entries for bundle in binary.bundles.values()}
        else:
            kept = needed_entries(binary, demands, options.registry)
        for bundle, entries in kept.items():
            is_changing = entries != bundle.entries or (options.compress and not bundle.envelope)
            if is_changing and not binary.obstacle:
                binaries.setdefault(name, {})[bundle] = entries
    return binaries


def kept_files(inventory: Inventory[object], options: ThinOptions) -> set[str]:
    """Find the database files that stay. Their names are enough for that."""
    if options.keeps_every_gpu:
        return set(inventory.databases)
    return needed_files(inventory, demands_of(inventory, options))


def _leaving_whole(plan: ThinPlan, loading: Sequence[str]) -> ThinPlan:
    """Exclude from `plan` each library and database that has nothing for the kept GPUs."""
    inventory, kept = plan.inventory, plan.options.kept_gpus
    whole, notices, gpus = set(), [], ", ".join(loading)
    for name, binary in inventory.fat_libraries.items():
        processors = {target.processor for target in inventory.target_counts[name]}
        is_used = any(inventory.registry.can_run(gpu, processors) for gpu in kept)
        if processors and not (is_used or binary.obstacle):
            whole.add(name)
            notices.append(gpu_warnings.left_whole(name, f"it has no code for {gpus}"))
    databases = inventory.databases
    used = {database.title for database in databases.values() if kept.intersection(database.gpus)}
    unused = {name: database for name, database in databases.items() if database.title not in used}
    for title in dict.fromkeys(database.title for database in unused.values()):
        notices.append(gpu_warnings.left_whole(title, f"it has no file for {gpus}"))
    return plan.excluding(whole.union(unused)).with_notices(notices)
