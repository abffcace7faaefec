"""Decide where each kernel database of one wheel goes, and say what that costs."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from kpack.diagnostics.notices import Notice, notice
from kpack.gpus.databases import Database, chosen_layouts
from kpack.io.scratch import Scratch
from kpack.loaders.interface import MovedDatabase
from kpack.loaders.native.databases import movable_databases
from kpack.scan.inventory import Inventory
from kpack.sizes import format_size
from kpack.splitting.exclusion import excluded_in
from kpack.splitting.options import SplitOptions
from kpack.validate import gpu_warnings
from kpack.wheels.names import installed_path
from kpack.wheels.reader import Wheel

# Windows allows 260 characters, unless long paths are switched on. The environment needs the rest.
_LONG_PATH = 200


@dataclass(frozen=True)
class DatabasePlan:
    """The fate of each library's database.

    Attributes:
        moved: Those that go into a folder of the release's own.
        at_fixed_paths: The libraries whose files go into device wheels under their old paths.
        staying: For each library whose files stay in the host, the reason.
    """

    moved: Sequence[MovedDatabase]
    at_fixed_paths: frozenset[str]
    staying: Mapping[str, str]

    def leaving(self, inventory: Inventory[Wheel]) -> dict[str, Database]:
        """Return the files that go into device wheels."""
        files = inventory.databases.items()
        return {name: found for name, found in files if found.library not in self.staying}


def plan_databases(
    inventory: Inventory[Wheel], options: SplitOptions, scratch: Scratch
) -> DatabasePlan:
    if options.loader.is_part_of_runtime:
        return DatabasePlan((), frozenset(inventory.registry.layouts), {})
    excluded = excluded_in(inventory.wheel, options.exclude)
    moved, reasons = movable_databases(inventory, excluded, scratch)
    named = chosen_layouts(options.databases or (), inventory.registry)
    staying = {library: reason for library, reason in reasons.items() if library not in named}
    return DatabasePlan(moved, frozenset(reasons.keys() - staying.keys()), staying)


def database_warnings(
    plan: DatabasePlan, inventory: Inventory[Wheel], gpus: Sequence[str], options: SplitOptions
) -> Iterator[Notice]:
    sizes = dict.fromkeys(plan.staying, 0)
    for name, database in inventory.databases.items():
        if database.library in sizes and not set(gpus).isdisjoint(database.gpus):
            sizes[database.library] += inventory.wheel.members[name].stored.size
    for library, size in sizes.items():
        if size:
            cost = f"so each user downloads all {format_size(size)} of it"
            message = f"{library}'s database stays in the host, {cost}: {plan.staying[library]}"
            yield notice("database-kept", message)
    if plan.at_fixed_paths and not options.loader.is_part_of_runtime:
        yield notice(
            "fixed-paths",
            f"--databases moves the files of {', '.join(sorted(plan.at_fixed_paths))} under their"
            " old paths. Users of a fat release must uninstall it first, or pip deletes them",
        )
    for moved in plan.moved:
        for name, reader in moved.readers.items():
            if reader.image.signed and name not in inventory.fat_libraries:
                yield gpu_warnings.signature_dropped(name)


def long_path_notes(wheel: Wheel, new_names: Mapping[str, str]) -> list[Notice]:
    """Warn if a moved file's path is long for Windows. `new_names` maps old names to new ones."""
    if not new_names or not any(tag.platform.startswith(("win", "any")) for tag in wheel.name.tags):
        return []
    old, new = (
        max(len(installed_path(name) or name) for name in names)
        for names in (new_names, new_names.values())
    )
    if new <= _LONG_PATH:
        return []
    message = (
        f"the longest path of a database file grew by {new - old} characters, to {new}. Without"
        " long paths, Windows allows 260, including the path of site-packages"
    )
    return [notice("long-paths", message)]
