"""Decide where each kernel database of one wheel goes, and say what that costs."""

from collections.abc import Iterator, Mapping, Sequence

from kpack.diagnostics.notices import Notice, notice
from kpack.gpus.databases import chosen_layouts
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


class DatabasePlan:
    """The fate of each library's database.

    Attributes:
        moved: Those that go into a folder of the release's own.
        at_fixed_paths: The libraries whose files go into device wheels under their old paths.
        staying: For each library whose files stay in the host, the reason.
        leaving: The files that go into device wheels.
        left: The other files.
    """

    def __init__(
        self, inventory: Inventory[Wheel], options: SplitOptions, scratch: Scratch
    ) -> None:
        self._inventory, self._has_amds_loader = inventory, options.loader.is_part_of_runtime
        self.moved: Sequence[MovedDatabase] = ()
        self.at_fixed_paths = set(inventory.registry.layouts)
        self.staying: dict[str, str] = {}
        if not self._has_amds_loader:
            excluded = excluded_in(inventory.wheel, options.exclude)
            self.moved, reasons = movable_databases(inventory, excluded, scratch)
            named = chosen_layouts(options.databases or (), inventory.registry)
            self.staying = {
                library: why for library, why in reasons.items() if library not in named
            }
            self.at_fixed_paths = reasons.keys() - self.staying.keys()
        files = inventory.databases.items()
        self.leaving = {name: found for name, found in files if found.library not in self.staying}
        self.left = {name: found for name, found in files if found.library in self.staying}

    def warnings(self, gpus: Sequence[str]) -> Iterator[Notice]:
        inventory, sizes = self._inventory, dict.fromkeys(self.staying, 0)
        for name, database in self.left.items():
            if not set(gpus).isdisjoint(database.gpus):
                sizes[database.library] += inventory.wheel.members[name].stored.size
        for library, size in sizes.items():
            if size:
                cost = f"so each user downloads all {format_size(size)} of it"
                message = f"{library}'s database stays in the host, {cost}: {self.staying[library]}"
                yield notice("database-kept", message)
        if self.at_fixed_paths and not self._has_amds_loader:
            yield notice(
                "fixed-paths",
                f"--databases moves the files of {', '.join(sorted(self.at_fixed_paths))} under"
                " their old paths. Users of a fat release must uninstall it first, or pip deletes"
                " them",
            )
        for moved in self.moved:
            for name, reader in moved.readers.items():
                if reader.image.signed and name not in inventory.fat_libraries:
                    yield gpu_warnings.signature_dropped(name)


def long_path_notes(wheel: Wheel, new_names: Mapping[str, str]) -> list[Notice]:
    """Warn if a moved file's path is long for Windows. `new_names` maps old names to new ones."""
    if not new_names or not any(tag.startswith(("win", "any")) for tag in wheel.name.platforms):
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
