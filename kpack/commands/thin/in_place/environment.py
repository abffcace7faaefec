"""Survey a Python environment: each package's `RECORD` says what there is."""

from pathlib import Path

from kpack.commands.thin.in_place.survey import (
    LeftAlone,
    Part,
    Survey,
    count_owners,
    has_record,
    is_split,
    locate,
    refuse_unfit_package,
)
from kpack.commands.thin.job import Job
from kpack.commands.thin.plan import plan_thin
from kpack.errors import KpackError
from kpack.scan.choice import Chosen, match_choice
from kpack.scan.files import Listing, list_folder, scan_package
from kpack.scan.refusals import refuse_unknown_keys
from kpack.wheel_sets import is_device_wheel
from kpack.wheels.installed import installed_packages


def survey_environment(prefix: Path, job: Job) -> Survey:
    """A plan for each package below `prefix` that can be thinned, and a warning for the others."""
    packages = [package for package in installed_packages(prefix) if has_record(package)]
    inventories, paths = {}, {}
    for package in packages:
        inventory = scan_package(package, job.registry)
        if inventory.binaries or inventory.databases:
            inventories[package] = inventory
            paths[package] = locate(package, [*inventory.binaries, *inventory.databases])
    refuse_unknown_keys(inventories.values(), job.registry)
    owners = count_owners(paths.values())

    parts, left_alone = [], LeftAlone()
    for package, inventory in inventories.items():
        if is_device_wheel(package.metadata, package.manifest, package.rows_by_path):
            continue
        try:
            refuse_unfit_package(inventory, paths[package], owners)
            chosen = Chosen((), ())
            if inventory.has_gpu_code:
                chosen = match_choice(inventory, job.choice)
        except KpackError as error:
            left_alone.add(error, serious=not is_split(inventory))
            continue
        plan = plan_thin(inventory, chosen.gpus, job.compress, spare_unserved=False)
        parts.append(Part(plan.warning_of(chosen.notices), paths[package], package))
    left_alone.refuse_unless(bool(parts))
    for package in packages:
        if package.record_problem and package not in inventories:
            left_alone.add(KpackError(f"{package.name}: {package.record_problem}"), serious=False)

    # This finds the symbolic links, which need not be in any RECORD.
    listing = list_folder(prefix) if parts else Listing()
    return Survey(prefix, listing, packages, parts, left_alone.notices)
