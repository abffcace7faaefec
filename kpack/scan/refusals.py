"""Input checks that `split`, `thin` and `check` share. They all run before anything is written."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from kpack.errors import KpackError
from kpack.gpus.registry import Registry
from kpack.gpus.target_id import TargetId
from kpack.gpus.unknown import UnknownKeys, refuse_foreign_features
from kpack.scan.inventory import Inventory
from kpack.sizes import counted


def collect_unknown_keys(inventory: Inventory[object], unknown: UnknownKeys) -> None:
    """Add to `unknown` each key in `inventory` that the registry lacks, and where it is."""
    registry = inventory.registry
    for name, counts in inventory.target_counts.items():
        for target, count in counts.items():
            if not registry.compiles_for(target.processor):
                unknown.add(target, f"{inventory.name}: {name} ({counted(count, 'code object')})")
    files_by_key: dict[str, list[str]] = {}
    for name, database in inventory.databases.items():
        if database.key not in registry.nodes:
            files_by_key.setdefault(database.key, []).append(name)
    for key, names in files_by_key.items():
        files = counted(len(names), "database file")
        unknown.add(TargetId(key), f"{inventory.name}: {names[0]} ({files})")


def refuse_unknown_keys(inventories: Iterable[Inventory[object]], registry: Registry) -> None:
    """Raise one error for the unknown keys in all of `inventories`, if there are any."""
    unknown = UnknownKeys(registry)
    for inventory in inventories:
        collect_unknown_keys(inventory, unknown)
    unknown.refuse()


def refuse_invalid_targets(inventory: Inventory[object]) -> None:
    """Raise on an unknown key, or on a feature that its GPU does not have."""
    refuse_unknown_keys([inventory], inventory.registry)
    for name, counts in inventory.target_counts.items():
        for target in counts:
            refuse_foreign_features(target, inventory.registry, f"{inventory.name}: {name}")


def refuse_if_split(inventory: Inventory[object]) -> None:
    """Raise if the input is already split. A fat package may still vendor a split library."""
    if inventory.manifest and inventory.manifest.role != "thinned":
        what = next(iter(inventory.split_libraries), "the wheel")
    elif inventory.split_libraries and not inventory.fat_libraries and not inventory.databases:
        what = next(iter(inventory.split_libraries))
    else:
        return
    raise KpackError(
        f"{inventory.name}: {what} is already split",
        "start from the fat wheel, or rebuild one with `kpack merge`",
    )


class Refusals:
    """Gathers the reasons to refuse several inputs, so that one run names them all."""

    def __init__(self, registry: Registry) -> None:
        self._unknown = UnknownKeys(registry)
        self._errors: list[KpackError] = []

    def __bool__(self) -> bool:
        return bool(self._unknown.keys or self._errors)

    def has_unknown_keys(self, inventory: Inventory[object]) -> bool:
        """Record the unknown keys of `inventory`. True if it or an earlier inventory had any."""
        collect_unknown_keys(inventory, self._unknown)
        return bool(self._unknown.keys)

    def accepts(self, inventory: Inventory[object]) -> bool:
        """Record it, and return False, if `inventory` has an invalid target or is already split."""
        if not self.has_unknown_keys(inventory):
            with self.collected():
                refuse_invalid_targets(inventory)
                refuse_if_split(inventory)
                return True
        return False

    @contextmanager
    def collected(self) -> Iterator[None]:
        """Record a `KpackError` that the block raises, and continue after the block."""
        try:
            yield
        except KpackError as error:
            self._errors.append(error)

    def raise_if_any(self) -> None:
        """Raise for the unknown keys if there are any, or else for all recorded errors at once."""
        self._unknown.refuse()
        if self._errors:
            lines = [line for error in self._errors for line in error.lines]
            raise KpackError(*lines, kind=self._errors[0].kind)
