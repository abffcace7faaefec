"""Plan how to thin each package of an environment or a tree, and the files outside packages."""

import os
import posixpath
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from kpack.diagnostics.notices import Notice, notice
from kpack.errors import KpackError
from kpack.output.staging import FileIdentity
from kpack.release.wheel_sets import is_device_wheel
from kpack.scan.disk import Disk, per_gpu_folders
from kpack.scan.files import Listing, list_folder
from kpack.scan.inventory import Inventory
from kpack.scan.links import (
    follow,
    link_target_notes,
    link_targets,
    read_link_on_disk,
    reading_as_an_image,
)
from kpack.scan.refusals import refuse_if_split, refuse_invalid_targets, refuse_unknown_keys
from kpack.sizes import some_of
from kpack.thinning.options import ThinOptions
from kpack.thinning.plan import ThinPlan, plan_thin
from kpack.thinning.runtime_warnings import own_gpu_warnings
from kpack.thinning.serving import Serving
from kpack.validate import gpu_warnings
from kpack.wheels.installed import Package


@dataclass(frozen=True)
class DiskPlan:
    """The plan for a whole environment or tree.

    Attributes:
        disk: The result of the scan. Nothing outside its root is changed.
        listing: The files, symlinks and empty folders under that root.
        plans: One for each owner: a package, or all the files that no package owns. An owner's
            files are thinned together, or left alone together.
        notices: The warnings that belong to none of `plans`.
        overrides: The override for each chosen GPU that needs one.
    """

    disk: Disk
    listing: Listing
    plans: Sequence[ThinPlan]
    notices: Sequence[Notice]
    overrides: Mapping[str, str]


class LeftAlone:
    """Warnings about packages that cannot be thinned. The run fails only if no other is left."""

    def __init__(self) -> None:
        self.notices: list[Notice] = []
        self._lines: list[str] = []

    def add(self, reason: KpackError, serious: bool = True) -> None:
        message = f"left alone: {'; '.join(reason.lines)}"
        self.notices.append(notice("left-alone", message, harmless=not serious))
        self._lines += reason.lines

    def refuse_unless(self, something_is_left: bool) -> None:
        if self._lines and not something_is_left:
            raise KpackError(*self._lines)


def plan_disk(disk: Disk, options: ThinOptions) -> DiskPlan:
    """Plan each owner that can be thinned, and warn of the others."""
    refuse_unknown_keys(disk.inventories, options.registry)
    left_alone = LeftAlone()
    inventories = _fit_to_thin(disk, left_alone)
    serving, plans = Serving(options), []
    chosen = serving.admit_together(inventories, str(disk.root))
    for inventory in inventories:
        if serving.serves(inventory):
            plans.append(plan_thin(inventory, chosen.gpus, options, leave_whole=True))
        else:
            left_alone.add(KpackError(f"{inventory.name} has no code for {', '.join(chosen.gpus)}"))
    left_alone.refuse_unless(bool(plans))

    # An environment is walked only now, for what no RECORD lists: symlinks, and old stages.
    listing = disk.listing or list_folder(disk.root)
    plans = [_with_emptied_folders(plan, disk.root, listing) for plan in plans]
    plans = _keeping_hard_links(plans, disk)
    plans, spared = _keeping_link_targets(plans, disk.root, listing, options)
    advice = serving.advice()
    notices = [
        *chosen.notices,
        *advice.notices,
        *left_alone.notices,
        *_scan_warnings(disk),
        *link_target_notes(spared),
        *own_gpu_warnings(plans, options),
    ]
    return DiskPlan(disk, listing, plans, notices, advice.overrides)


def _fit_to_thin(disk: Disk, left_alone: LeftAlone) -> list[Inventory[object]]:
    """Return the owners whose GPU files can be thinned safely. Add the rest to `left_alone`."""
    owner_counts = Counter(
        path for scanned in disk.packages for path in set(scanned.paths.values())
    )
    # Any file beside a damaged RECORD may be one that it was meant to list.
    doubtful = {scanned.source.site for scanned in disk.packages if scanned.source.record_problem}
    for package in (scanned.source for scanned in disk.packages):
        # What a system's package manager installed has no RECORD at all.
        if package.record_problem and os.path.lexists(package.dist_info / "RECORD"):
            reason = f"{package.name}: {package.record_problem}"
            left_alone.add(KpackError(reason, "install it again"))
    fit = []
    for inventory in disk.inventories:
        source = inventory.source
        # A symlink to a file under the root is thinned with that file. A package's symlink that
        # points outside the root, such as into uv's cache, is replaced with a thinned file.
        passed_over = {
            name
            for name, target in inventory.links.items()
            if target.is_relative_to(disk.root) or inventory is disk.unowned
        }
        if inventory is disk.unowned:
            for name, path in inventory.paths.items():
                if any(map(path.is_relative_to, doubtful)):
                    passed_over.add(name)
        inventory = inventory.without(passed_over)
        if not (inventory.binaries or inventory.databases):
            continue
        if isinstance(source, Package) and is_device_wheel(
            source.metadata, source.manifest, source.rows_by_path
        ):
            continue
        is_split = True
        try:
            refuse_if_split(inventory)
            is_split = False
            refuse_invalid_targets(inventory)
            if isinstance(source, Package):
                _refuse_unfit_package(source, inventory.paths, owner_counts)
        except KpackError as error:
            # Skipping a split package is harmless: its user has already chosen the GPUs.
            left_alone.add(error, serious=not is_split)
        else:
            fit.append(inventory)
    return fit


def _refuse_unfit_package(
    package: Package, paths: Mapping[str, Path], owner_counts: Counter[Path]
) -> None:
    if package.problem:
        raise KpackError(f"{package.name}: {package.problem}", "install it again")
    dist_info = Path(follow(str(package.dist_info))[-1])
    for path in (dist_info, *paths.values()):
        if not path.is_relative_to(package.prefix):
            raise KpackError(
                f"{package.name}: a symbolic link leads out of {package.prefix}, to {path}"
            )
        if owner_counts[path] > 1:
            raise KpackError(f"{package.name} and another package both own {path}")


def _scan_warnings(disk: Disk) -> list[Notice]:
    """Warn of files that are damaged, or that may hold GPU code but cannot be reached."""
    notices = []
    for inventory in disk.inventories:
        for problem in inventory.problems:
            notices.append(notice("unreadable", f"left alone: {inventory.name}: {problem}"))
    for inventory in disk.packages:
        notices += gpu_warnings.misspelled_hashes(inventory.source, inventory.paths)
    unowned = disk.unowned
    if unowned and (names := [name for name in unowned.links if name in unowned.fat_libraries]):
        message = (
            f"{some_of(names)} would stay fat, as symbolic links lead out of the tree, the first"
            f" to {unowned.links[names[0]]}; thin a copy made with `cp -rL`, or a folder that"
            " holds their targets"
        )
        notices.append(notice("linked-libraries", message))
    return notices


def _with_emptied_folders(plan: ThinPlan, root: Path, listing: Listing) -> ThinPlan:
    """Also drop other GPUs' folders outside packages, even those that a killed run emptied."""
    if plan.package or not plan.gpus:
        return plan
    candidates = set(listing.empty_folders)
    for name in (*plan.dropped, *listing.empty_folders):
        folder = posixpath.dirname(name)
        while folder and folder not in candidates:
            candidates.add(folder)
            folder = posixpath.dirname(folder)
    folders = {}
    for name, database in per_gpu_folders(root, sorted(candidates), plan.options.registry).items():
        if database.gpus and plan.options.kept_gpus.isdisjoint(database.gpus):
            folders[name] = root / name
    inventory = replace(plan.inventory, paths={**plan.paths, **folders})
    return replace(plan, inventory=inventory, dropped=plan.dropped.union(folders))


def _keeping_hard_links(plans: Sequence[ThinPlan], disk: Disk) -> list[ThinPlan]:
    """Exclude from the plans each binary that is hard-linked to a file that stays unchanged."""
    going = {plan.paths.get(name) for plan in plans for name in (*plan.binaries, *plan.dropped)}
    staying = {}
    for inventory in disk.inventories:
        for name in inventory.binaries.keys() - inventory.links.keys():
            if (path := inventory.paths[name]) not in going:
                staying[FileIdentity.of(path)] = path
    new_plans = []
    for plan in plans:
        notices = {}
        for name in plan.binaries:
            if other := staying.get(FileIdentity.of(plan.paths[name])):
                reason = f"it is a hard link to {other}, which stays as it is"
                notices[name] = gpu_warnings.left_whole(name, reason)
        new_plans.append(plan.excluding(notices).with_notices(notices.values()))
    return new_plans


def _keeping_link_targets(
    plans: list[ThinPlan], root: Path, listing: Listing, options: ThinOptions
) -> tuple[list[ThinPlan], list[str]]:
    """Keep the files that symlinks need. Return the new plans, and those paths under `root`."""
    dropped = {path.as_posix() for plan in plans for path in plan.dropped_paths}
    if not listing.links or not dropped:
        return plans, []
    start = root.as_posix().removesuffix("/") + "/"
    spared = link_targets(
        dropped=dropped,
        files=[start + name for name in (*listing.files, *listing.links)],
        links={start + name for name in listing.links},
        readers=[read_link_on_disk, reading_as_an_image(root)],
        gpus=options.kept_gpus,
        registry=options.registry,
    )
    new_plans = []
    for plan in plans:
        names = {name for name, path in plan.paths.items() if path.as_posix() in spared}
        new_plans.append(plan.excluding(names & plan.dropped))
    return new_plans, [path.removeprefix(start) for path in spared]
