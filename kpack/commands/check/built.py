"""Find the targets that wheels, folders and binaries have code for."""

from collections.abc import Iterator
from pathlib import Path

from kpack.diagnostics.notices import Notice, notice
from kpack.errors import KpackError
from kpack.formats.pack import SUFFIX
from kpack.gpus.registry import Registry
from kpack.gpus.target_id import SPIRV, TargetId
from kpack.io.data import Data, FileAt
from kpack.io.session import Resources
from kpack.loaders import PACK_MAGICS, read_pack
from kpack.loaders.lookup import pack_content, pack_targets
from kpack.scan.coverage import gpus_with_code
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
    packed: set[TargetId] = set()
    notices, unread = [], []
    for path in paths:
        has_code = False
        for inventory, files in _scan(path, registry):
            if not refusals.has_unknown_keys(inventory):
                with refusals.collected():
                    refuse_invalid_targets(inventory)
            keys = {database.key for database in inventory.databases.values()}
            keys.intersection_update(gpus_with_code(inventory))
            targets.update(inventory.targets, map(TargetId, keys))
            packs = {
                place: read_pack(data, place)
                for place, data in files.items()
                if data.head(8).startswith(PACK_MAGICS)
            }
            packed |= pack_targets(packs, registry)
            if split := list(inventory.split_libraries):
                unread.append(f"{inventory.name}: the keys of {some_of(split)} are in kernel packs")
            has_code = has_code or inventory.has_gpu_code or bool(split or packs)
        if not has_code:
            notices.append(notice("not-checked", f"found no bundle or kernel database in {path}"))
    refusals.raise_if_any()
    if not packed:
        notices += [notice("not-checked", f"{text}; give its device wheels too") for text in unread]
    order = [*registry.nodes, SPIRV]
    in_order = sorted(targets | packed, key=lambda target: (order.index(target.processor), target))
    return in_order, notices


def _scan(path: Path, registry: Registry) -> Iterator[tuple[Inventory[object], dict[str, Data]]]:
    """Scan `path` and, if it is a folder, each wheel below it. Each comes with its .kpack files."""
    if path.suffix == ".whl" or is_unpacked_wheel(path):
        with Resources().session() as session:
            wheel = open_wheel(path, session.scratch)
            members = (member for member in wheel.payload if member.name.endswith(SUFFIX))
            contents = {member.place: pack_content(member, session.scratch) for member in members}
            yield scan_wheel(wheel, registry, session), contents
    elif path.is_dir():
        disk = scan_tree(real_folder(path), registry)
        problems = [f"{part.name}: {line}" for part in disk.inventories for line in part.problems]
        if problems:
            raise KpackError(*problems)
        for inventory in disk.inventories:
            names = (name for name in inventory.files if name.endswith(SUFFIX))
            files = filter(Path.is_file, map(Path, map(inventory.location, names)))
            yield inventory, {str(file): FileAt(file) for file in files}
        assert disk.listing is not None
        for name in (*disk.listing.files, *disk.listing.links):
            if name.endswith(".whl"):
                yield from _scan(path / name, registry)
    elif FileAt(path).head(4).startswith(_BINARY_STARTS):
        yield scan_file(path, registry), {}
    else:
        raise KpackError(f"{path} is not a wheel, a folder or a binary")
