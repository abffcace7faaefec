"""Plan how to thin each package of an environment or a tree, and the files outside packages."""

import os
import posixpath
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from kpack.diagnostics.notices import Notice, notice
from kpack.errors import KpackError
from kpack.output.replacing import FileIdentity
from kpack.release.wheel_sets import is_device_wheel
from kpack.scan.choice import ChosenGpus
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


@dataclass(frozen=True, eq=False)
class OwnerPlan:
    """The plan for one owner: a package, or all the files that no package owns.

    An owner's files are thinned together, or left alone together.

    Attributes:
        paths: The path of each binary, database file and dropped folder, by name.
    """

    plan: ThinPlan
    paths: Mapping[str, Path]

    @property
    def package(self) -> Package | None:
        source = self.plan.inventory.source
        return source if isinstance(source, Package) else None


@dataclass(frozen=True)
class DiskPlan:
    """The plan for a whole environment or tree.

    Attributes:
        disk: The result of the scan. Nothing outside its root is changed.
        listing: The files, symlinks and empty folders under that root.
        notices: The warnings that belong to none of `owners`.
        overrides: The override for each chosen GPU that needs one.
    """

    disk: Disk
    listing: Listing
    owners: Sequence[OwnerPlan]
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
    serving, chosen = Serving(options), ChosenGpus((), ())
    if with_code := [inventory for inventory in inventories if inventory.has_gpu_code]:
        chosen = serving.admit_together(with_code, str(disk.root))
    owners = []
    for inventory in inventories:
        if not serving.serves(inventory):
            left_alone.add(KpackError(f"{inventory.name} has no code for {', '.join(chosen.gpus)}"))
            continue
        plan = plan_thin(inventory, chosen.gpus, options, leave_whole=True)
        owners.append(OwnerPlan(plan, inventory.paths))
    left_alone.refuse_unless(bool(owners))

    # An environment is walked only now, for what no RECORD lists: symlinks, and old stages.
    listing = disk.listing or list_folder(disk.root)
    owners = [_with_emptied_folders(owner, disk.root, listing) for owner in owners]
    owners = _keeping_hard_links(owners, disk)
    owners, spared = _keeping_link_targets(owners, disk.root, listing, options)
    advice = serving.advice()
    notices = [
        *chosen.notices,
        *advice.notices,
        *left_alone.notices,
        *_scan_warnings(disk),
        *link_target_notes(spared),
        *own_gpu_warnings([owner.plan for owner in owners], options),
    ]
    return DiskPlan(disk, listing, owners, notices, advice.overrides)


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


def _with_emptied_folders(owner: OwnerPlan, root: Path, listing: Listing) -> OwnerPlan:
    """Also drop other GPUs' folders outside packages, even those that a killed run emptied."""
    plan = owner.plan
    if owner.package or not plan.gpus:
        return owner
    candidates = set(listing.empty_folders)
    for name in (*plan.dropped, *listing.empty_folders):
        folder = posixpath.dirname(name)
        while folder and folder not in candidates:
            candidates.add(folder)
            folder = posixpath.dirname(folder)
    folders = {}
    for name, database in per_gpu_folders(
        root, sorted(candidates), plan.inventory.registry
    ).items():
        if database.gpus and plan.options.kept_gpus.isdisjoint(database.gpus):
            folders[name] = root / name
    return OwnerPlan(replace(plan, dropped=plan.dropped.union(folders)), {**owner.paths, **folders})


def _keeping_hard_links(owners: Sequence[OwnerPlan], disk: Disk) -> list[OwnerPlan]:
    """Exclude from the plans each binary that is hard-linked to a file that stays unchanged."""
    going: set[Path] = set()
    for owner in owners:
        changing = (*owner.plan.binaries, *owner.plan.dropped)
        going.update(owner.paths[name] for name in changing if name in owner.paths)
    staying = {}
    for inventory in disk.inventories:
        for name in inventory.binaries.keys() - inventory.links.keys():
            if (path := inventory.paths[name]) not in going:
                staying[FileIdentity.of(path)] = path
    kept_linked = []
    for owner in owners:
        notices = {}
        for name in owner.plan.binaries:
            if other := staying.get(FileIdentity.of(owner.paths[name])):
                reason = f"it is a hard link to {other}, which stays as it is"
                notices[name] = gpu_warnings.left_whole(name, reason)
        plan = owner.plan.excluding(notices).with_notices(notices.values())
        kept_linked.append(replace(owner, plan=plan))
    return kept_linked


def _keeping_link_targets(
    owners: list[OwnerPlan], root: Path, listing: Listing, options: ThinOptions
) -> tuple[list[OwnerPlan], list[str]]:
    """Keep the files that symlinks need. Return the new plans, and those paths under `root`."""
    dropped = [
        {name: path.as_posix() for name, path in owner.paths.items() if name in owner.plan.dropped}
        for owner in owners
    ]
    if not listing.links or not any(dropped):
        return owners, []
    start = root.as_posix().removesuffix("/") + "/"
    spared = link_targets(
        dropped={path for paths in dropped for path in paths.values()},
        files=[start + name for name in (*listing.files, *listing.links)],
        links={start + name for name in listing.links},
        readers=[read_link_on_disk, reading_as_an_image(root)],
        gpus=options.kept_gpus,
        registry=options.registry,
    )
    excluding = []
    for owner, paths in zip(owners, dropped, strict=True):
        names = {name for name, path in paths.items() if path in spared}
        excluding.append(replace(owner, plan=owner.plan.excluding(names)))
    return excluding, [path.removeprefix(start) for path in spared]
