"""Survey any folder: the Python packages in it one by one, and all its other files as one part."""

import os
import posixpath
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from kpack import hazards
from kpack.commands.thin.in_place.replacing import Identity
from kpack.commands.thin.in_place.survey import (
    LeftAlone,
    Part,
    Survey,
    count_owners,
    is_split,
    locate,
    refuse_unfit_package,
)
from kpack.commands.thin.job import Job
from kpack.commands.thin.links import follow
from kpack.commands.thin.plan import ThinPlan, plan_thin
from kpack.diagnostics.notices import notice
from kpack.errors import KpackError
from kpack.gpus.databases import Database, find_databases
from kpack.scan.choice import Chosen, match_choice
from kpack.scan.files import Listing, databases_below, list_folder, scan_listing
from kpack.scan.inventory import Inventory
from kpack.scan.refusals import refuse_if_split, refuse_invalid_targets
from kpack.wheel_sets import is_device_wheel
from kpack.wheels.installed import Package, read_package


def survey_tree(root: Path, job: Job) -> Survey:
    """The plan for the folder `root`. What cannot be read is left alone, with a warning."""
    listing = list_folder(root)
    whole, problems = scan_listing(root, listing, job.registry)
    whole = _with_per_gpu_links(whole, listing)
    refuse_invalid_targets(whole)
    refuse_if_split(whole)
    chosen = match_choice(whole, job.choice) if whole.has_gpu_code else Chosen((), ())

    packages = _packages(root, listing)
    owned = _owned_paths(packages, whole)
    left_alone = LeftAlone()
    parts = _package_parts(owned, whole, chosen.gpus, job, left_alone)
    parts += _unowned_part(owned, whole, listing, chosen.gpus, job)
    left_alone.refuse_unless(bool(parts))
    parts = _keeping_hard_links(parts, whole)

    unreadable = [notice("unreadable", f"left alone: {problem}") for problem in problems]
    notices = [*chosen.notices, *left_alone.notices, *unreadable]
    return Survey(root, listing, packages, parts, notices)


def _with_per_gpu_links(whole: Inventory[Path], listing: Listing) -> Inventory[Path]:
    """`whole`, with each link that is named as a database file or a GPU's folder is."""
    links = databases_below(whole.source, listing.links, whole.registry)
    links |= _per_gpu_folders(whole, listing.links)
    files = dict.fromkeys([*whole.files, *listing.links])
    return replace(whole, files=files, databases={**whole.databases, **links})


def _per_gpu_folders(whole: Inventory[Path], names: Sequence[str]) -> dict[str, Database]:
    """Those of `names` in which any file would be a database file."""
    inside = databases_below(whole.source, [f"{name}/file" for name in names], whole.registry)
    return {posixpath.dirname(name): database for name, database in inside.items()}


def _packages(root: Path, listing: Listing) -> list[Package]:
    records = [name for name in (*listing.files, *listing.links) if name.endswith("-info/RECORD")]
    folders = [(root / name).parent for name in records]
    return [read_package(root, folder) for folder in folders if folder.suffix == ".dist-info"]


def _owned_paths(
    packages: Sequence[Package], whole: Inventory[Path]
) -> dict[Package, dict[str, Path]]:
    """For each package, where its binaries and database files lie, by their names in `RECORD`."""
    gpu_paths = {whole.source / name for name in (*whole.binaries, *whole.databases)}
    file_names = {os.fsencode(path.name) for path in gpu_paths}
    owned = {}
    for package in packages:
        names = [row.path for row in package.rows]
        # By the rules, a database file counts even if a killed run has deleted it already.
        databases = find_databases(names, whole.registry)
        candidates = []
        for name in names:
            file_name = posixpath.basename(name).encode("utf-8", "surrogateescape")
            if name in databases or file_name in file_names:
                candidates.append(name)
        located = locate(package, candidates)
        owned[package] = {n: p for n, p in located.items() if n in databases or p in gpu_paths}
    return owned


def _package_parts(
    owned: Mapping[Package, Mapping[str, Path]],
    whole: Inventory[Path],
    gpus: tuple[str, ...],
    job: Job,
    left_alone: LeftAlone,
) -> list[Part]:
    owners = count_owners(owned.values())
    binaries = {whole.source / name: binary for name, binary in whole.binaries.items()}
    databases = {whole.source / name: database for name, database in whole.databases.items()}
    parts = []
    for package, paths in owned.items():
        is_relevant = paths or (package.record_problem and gpus)
        if not is_relevant or is_device_wheel(
            package.metadata, package.manifest, package.rows_by_path
        ):
            continue
        names = dict.fromkeys(row.path for row in package.rows)
        by_place = {name: databases[path] for name, path in paths.items() if path in databases}
        inventory = Inventory(
            source=package,
            name=package.name,
            files=names,
            binaries={name: binaries[path] for name, path in paths.items() if path in binaries},
            databases=by_place | find_databases(paths, whole.registry),
            runtimes={},
            manifest=package.manifest,
            registry=whole.registry,
        )
        try:
            refuse_unfit_package(inventory, paths, owners)
            _refuse_links_to_the_outside(package, paths)
            if inventory.has_gpu_code and set(gpus).isdisjoint(inventory.servable_gpus):
                raise KpackError(f"{package.name} has no code for {', '.join(gpus)}")
        except KpackError as error:
            left_alone.add(error, serious=not is_split(inventory))
            continue
        kept = gpus if inventory.has_gpu_code else ()
        plan = plan_thin(inventory, kept, job.compress, spare_unserved=True)
        parts.append(Part(plan, paths, package))
    return parts


def _refuse_links_to_the_outside(package: Package, paths: Mapping[str, Path]) -> None:
    """In uv's symlink mode the libraries are out of reach, so the package cannot be finished."""
    for name, path in paths.items():
        if path.is_symlink() and not Path(follow(str(path))[-1]).is_relative_to(package.prefix):
            raise KpackError(
                f"{package.name}: {name} is a link out of the tree", "--env replaces such links"
            )


def _unowned_part(
    owned: Mapping[Package, Mapping[str, Path]],
    whole: Inventory[Path],
    listing: Listing,
    gpus: tuple[str, ...],
    job: Job,
) -> list[Part]:
    """The part for the GPU files that no package owns, if there are any."""
    root, owners = whole.source, count_owners(owned.values())
    # Any file beside a damaged RECORD may be one that it was meant to list.
    doubtful = {package.site for package in owned if package.record_problem}
    paths = {}
    for name in (*whole.binaries, *whole.databases):
        path = root / name
        if path not in owners and not any(map(path.is_relative_to, doubtful)):
            paths[name] = path
    if not paths:
        return []
    binaries = {name: binary for name, binary in whole.binaries.items() if name in paths}
    databases = {name: database for name, database in whole.databases.items() if name in paths}
    inventory = replace(whole, binaries=binaries, databases=databases)
    plan = plan_thin(inventory, gpus, job.compress, spare_unserved=True)
    folders = _other_gpus_folders(whole, plan, listing.empty_folders)
    paths |= {name: root / name for name in folders}
    return [Part(replace(plan, dropped=plan.dropped.union(folders)), paths, None)]


def _other_gpus_folders(
    whole: Inventory[Path], plan: ThinPlan, empty_folders: Sequence[str]
) -> list[str]:
    """The folders that go once they are empty. A killed run may have emptied some already."""
    candidates = set(empty_folders)
    for name in (*plan.dropped, *empty_folders):
        folder = posixpath.dirname(name)
        while folder and folder not in candidates:
            candidates.add(folder)
            folder = posixpath.dirname(folder)
    folders = []
    for name, database in _per_gpu_folders(whole, sorted(candidates)).items():
        if plan.gpus and database.gpus and set(plan.gpus).isdisjoint(database.gpus):
            folders.append(name)
    return folders


def _keeping_hard_links(parts: Sequence[Part], whole: Inventory[Path]) -> list[Part]:
    """`parts`, without rewriting a file that stays as it is under another of its names."""
    going: set[Path] = set()
    for part in parts:
        changing = (*part.plan.binaries, *part.plan.dropped)
        going.update(part.paths[name] for name in changing if name in part.paths)
    staying = {}
    for name in whole.binaries:
        if whole.source / name not in going:
            staying[Identity.of(whole.source / name)] = name
    kept_linked = []
    for part in parts:
        notices = {}
        for name in part.plan.binaries:
            if other := staying.get(Identity.of(part.paths[name])):
                reason = f"it is a hard link to {other}, which stays as it is"
                notices[name] = hazards.left_whole(name, reason)
        plan = part.plan.sparing(notices).warning_of(notices.values())
        kept_linked.append(replace(part, plan=plan))
    return kept_linked
