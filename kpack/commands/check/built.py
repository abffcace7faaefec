"""Find the targets that wheels, folders and binaries have code for."""

from collections.abc import Iterator
from pathlib import Path

from kpack.diagnostics.notices import Notice, notice
from kpack.errors import KpackError
from kpack.gpus.registry import Registry
from kpack.gpus.target_id import SPIRV, TargetId
from kpack.io.data import FileAt
from kpack.io.session import Resources
from kpack.scan.disk import real_folder, scan_tree
from kpack.scan.files import scan_file
from kpack.scan.inventory import Inventory
from kpack.scan.refusals import Refusals, refuse_invalid_targets
from kpack.scan.wheel import scan_wheel
from kpack.sizes import some_of
from kpack.wheels.reader import is_unpacked_wheel, open_wheel

_BINARY_STARTS = (b"\x7fELF", b"MZ")


def built_targets(paths: list[Path], registry: Registry) -> tuple[list[TargetId], list[Notice]]:
    """Return the targets in `paths`, and warnings. Raise for any target that `split` refuses."""
    refusals = Refusals(registry)
    targets: set[TargetId] = set()
    notices = []
    for path in paths:
        has_code = False
        for inventory in _scan(path, registry):
            if not refusals.has_unknown_keys(inventory):
                with refusals.collected():
                    refuse_invalid_targets(inventory)
            targets |= _targets(inventory)
            if split := list(inventory.split_libraries):
                message = f"{inventory.name}: the keys of {some_of(split)} are in kernel packs"
                notices.append(notice("not-checked", f"{message}; `kpack verify` checks those"))
            has_code = has_code or inventory.has_gpu_code or bool(split)
        if not has_code:
            notices.append(notice("not-checked", f"found no bundle or kernel database in {path}"))
    refusals.raise_if_any()
    order = [*registry.nodes, SPIRV]
    return sorted(targets, key=lambda target: (order.index(target.processor), target)), notices


def _scan(path: Path, registry: Registry) -> Iterator[Inventory[object]]:
    """Scan `path` and, if it is a folder, each wheel directly in it."""
    if path.suffix == ".whl" or is_unpacked_wheel(path):
        with Resources().session() as session:
            yield scan_wheel(open_wheel(path, session.scratch), registry, session)
    elif path.is_dir():
        inventories = scan_tree(real_folder(path), registry).inventories
        if problems := [f"{one.name}: {line}" for one in inventories for line in one.problems]:
            raise KpackError(*problems)
        yield from inventories
        for wheel in sorted(path.glob("*.whl")):
            yield from _scan(wheel, registry)
    elif FileAt(path).head(4).startswith(_BINARY_STARTS):
        yield scan_file(path, registry)
    else:
        raise KpackError(f"{path} is not a wheel, a folder or a binary")


def _targets(inventory: Inventory[object]) -> set[TargetId]:
    targets = set(inventory.targets)
    for database in inventory.databases.values():
        if database.key in inventory.registry.gpus:
            targets.add(TargetId(database.key))
    return targets
