"""Decide which members of a remote wheel to download, and thin it.

Only kernel databases are ever deleted. Which of them stay depends on the GPUs that the libraries
have code for, so the libraries come first.
"""

from collections.abc import Collection

from kpack.commands.thin.fetching.download import Download
from kpack.commands.thin.run import ThinRun
from kpack.commands.thin.wheels import plan_wheel, thin_wheel
from kpack.output.delivery import ReadyOutput
from kpack.scan.files import LIBRARY_NAME
from kpack.scan.inventory import Inventory
from kpack.thinning.options import ThinOptions
from kpack.thinning.origin import Origin
from kpack.thinning.plan import kept_files
from kpack.thinning.results import ThinResult
from kpack.wheels.reader import Wheel


def draft_download(
    download: Download, listed: Inventory[Wheel], origin: Origin, run: ThinRun
) -> ReadyOutput[ThinResult] | None:
    """Download what thinning keeps of the wheel `listed`, and thin it. None if it is refused."""
    wheel, project = listed.wheel, download.name.distribution
    with run.options.resources.session() as session:
        if download.location.given:
            download.load_all(session.workers)
        inventory = download.add(_always_needed(listed), project, listed, session)
        if deciding := _deciding_libraries(inventory, run.options) | download.misnamed():
            inventory = download.add(deciding, f"more of {project}", inventory, session)
        plan = plan_wheel(inventory, run)
        while plan and (kept := wheel.members.keys() - plan.dropped - inventory.sha256.keys()):
            inventory = download.add(kept, f"{project}'s kernel databases", inventory, session)
            plan = plan_wheel(inventory, run)
        if plan is None:
            return None
        ready = thin_wheel(plan, inventory, origin, run, session)
        if ready.draft().role == "copy":
            inventory = download.add(wheel.members, f"the rest of {project}", inventory, session)
        download.check(inventory, session.workers)
        return ready


def likely_kept(listed: Inventory[Wheel], options: ThinOptions) -> set[str]:
    """Tell from the names alone which members thinning will keep."""
    return _always_needed(listed) | kept_files(listed, options)


def likely_needed(listed: Inventory[Wheel], options: ThinOptions) -> Collection[str]:
    """Tell from the names alone which members `draft_download` will download."""
    return likely_kept(listed, options) | _deciding_libraries(listed, options)


def _always_needed(listed: Inventory[Wheel]) -> set[str]:
    """Return the members that are no database files, and the symlinks, which may keep one."""
    members = listed.wheel.members
    return {name for name, one in members.items() if one.is_link or name not in listed.databases}


def _deciding_libraries(inventory: Inventory[Wheel], options: ThinOptions) -> set[str]:
    """Find the libraries among the database files, if their code could change the GPUs to keep.

    It cannot once every chosen GPU is known to have code or files of its own.
    """
    keys = {database.key for database in inventory.databases.values()}
    if set(options.chosen_gpus) <= {*keys, *inventory.registry.gpus_running(inventory.targets)}:
        return set()
    return set(filter(LIBRARY_NAME.search, inventory.databases))
