"""Plan a merge: find in the packs the code objects that each split wrapper once had."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from kpack.binary.fatbin import FatBinary
from kpack.diagnostics.notices import Notice, notice
from kpack.errors import KpackError
from kpack.formats.code_objects import Code
from kpack.formats.marker import Marker, entry_names, pack_paths
from kpack.gpus.target_id import TargetId, parse_target_id
from kpack.io.scratch import Scratch
from kpack.loaders.interface import Pack
from kpack.loaders.lookup import (
    entries_sought,
    open_packed,
    pack_targets,
    support_files,
    unused_entries,
)
from kpack.loaders.native.additions import HostLinks
from kpack.loaders.native.readers import LinkedReader, linked_readers
from kpack.release.wheel_sets import WheelSet
from kpack.scan.inventory import Inventory
from kpack.sizes import counted
from kpack.validate import gpu_warnings
from kpack.wheels.names import installed_folder, installed_path
from kpack.wheels.reader import Wheel

# For each split wrapper, by its position in the binary's wrapper table, its code objects by target.
KernelsByWrapper = dict[int, dict[TargetId, Code]]


@dataclass(frozen=True)
class MergePlan:
    """What will happen to one host and its device wheels.

    Attributes:
        gpus: The GPUs that the merged wheel supports.
        partial: Whether other GPUs' code is missing: left out by `split`, or in wheels not given.
        binaries: The kernels that go back into each split binary.
        readers: The libraries whose database goes back to its place.
        dropped: The packs and the loader, which the merged wheel does not need.
    """

    wheels: WheelSet
    gpus: tuple[str, ...]
    partial: bool
    binaries: Mapping[str, KernelsByWrapper]
    readers: Mapping[str, LinkedReader]
    dropped: frozenset[str]
    notices: tuple[Notice, ...]


def plan_merge(
    wheels: WheelSet, inventories: Sequence[Inventory[Wheel]], scratch: Scratch
) -> MergePlan:
    """Plan the merge of `wheels`. `inventories` has the host's first, then the device wheels'."""
    host, manifest = inventories[0], wheels.host.manifest
    split = {name: host.binaries[name] for name in wheels.own_split_libraries(host)}
    is_host = manifest is not None and manifest.role == "host"
    if not split and not wheels.extras.projects and not is_host:
        raise KpackError(f"{host.name} is not a split wheel, so there is nothing to merge")
    if mismatch := next(wheels.mismatches(inventories), None):
        raise KpackError(f"these wheels do not belong together: {mismatch}")

    packs = _open_packs(wheels, split, scratch)
    targets = pack_targets(packs, host.registry)
    holders = _packs_by_entry(packs)
    binaries = {
        name: _kernels(name, binary, packs, holders, host.name) for name, binary in split.items()
    }
    if not (manifest and manifest.shared_by):
        _refuse_foreign_keys(packs, split, host.name)
    empty = {name for name, keys in binaries.items() if not any(keys.values())}
    if not wheels.devices and len(empty) == len(split) and (split or wheels.extras.projects):
        sought = [f"{n} looks for {', '.join(b.markers[0].search_paths)}" for n, b in split.items()]
        raise KpackError(
            f"no kernel pack was given for {host.name}", *sought[:1], "add its device wheels"
        )

    given = {device.name.project for device in wheels.devices}
    offered = wheels.extras.gpus(host.registry) or host.registry.gpus_running(targets)
    gpus = tuple(gpu for gpu in offered if wheels.extras.needed_by(gpu) <= given)
    missing = sorted(wheels.extras.projects - given)
    if missing and not gpus:
        raise KpackError(
            f"no GPU has all of its device wheels for {host.name}",
            f"not given: {', '.join(missing)}",
        )
    notices = []
    for name, binary in split.items():
        notices += gpu_warnings.rewrite_notes(name, binary)
        if name in empty:
            message = f"{name} has no code in the device wheels that were given"
            notices.append(notice("missing-kernels", message))
    if missing:
        without = counted(len(missing), "device wheel")
        notices.append(notice("partial", f"without {without}, it serves only {', '.join(gpus)}"))
    partial = bool(missing) or bool(manifest and manifest.partial)
    readers = linked_readers(host, scratch)
    dropped = frozenset({*packs, *support_files(split), *HostLinks.of({}, readers).loaders})
    return MergePlan(wheels, gpus, partial, binaries, readers, dropped, tuple(notices))


def _open_packs(
    wheels: WheelSet, split: Mapping[str, FatBinary], scratch: Scratch
) -> dict[str, Pack]:
    packs = {}
    for wheel in wheels.all:
        for name in wheels.packs_in(wheel, split):
            packs[name] = open_packed(wheel.members[name], scratch)
    return packs


def _refuse_foreign_keys(
    packs: Mapping[str, Pack], split: Mapping[str, FatBinary], source: str
) -> None:
    sought = {name for binary in split.values() for name in entries_sought(binary)}
    for name, pack in packs.items():
        if unused := unused_entries(pack, sought):
            raise KpackError(f"{name} is from another build: {source} has no wrapper {min(unused)}")


def _packs_by_entry(packs: Mapping[str, Pack]) -> dict[str, list[str]]:
    """Map each entry name to the packs that hold it, so that no binary has to try every pack."""
    holders: dict[str, list[str]] = {}
    for path, pack in packs.items():
        for key in pack.kernels:
            holders.setdefault(key, []).append(path)
    return holders


def _kernels(
    name: str,
    binary: FatBinary,
    packs: Mapping[str, Pack],
    holders: Mapping[str, Sequence[str]],
    source: str,
) -> KernelsByWrapper:
    if binary.obstacle:
        raise KpackError(f"{source}: {name} cannot be rewritten: {binary.obstacle}")
    found: KernelsByWrapper = {}
    takers: dict[tuple[int, TargetId], str] = {}
    for marker in binary.markers:
        wrappers = {
            n: wrapper for n, wrapper in enumerate(binary.wrappers) if wrapper.content == marker
        }
        found |= {number: {} for number in wrappers}
        held_by: dict[str, list[tuple[int, str]]] = {}
        for number, wrapper in wrappers.items():
            for key in entry_names(marker, wrapper.index):
                for path in holders.get(key, ()):
                    held_by.setdefault(path, []).append((number, key))
        for path, held in held_by.items():
            pack, installed = packs[path], installed_path(path) or path
            for listed in pack.targets:
                target = parse_target_id(listed)
                if not _reaches(marker, name, target, path):
                    raise KpackError(f"{source}: {name} would not look for its kernels in {path}")
                for number, key in held:
                    code = pack.kernels[key].get(listed)
                    if code and takers.setdefault((number, target), installed) != installed:
                        raise KpackError(f"two packs hold {key} for {target}; one is {path}")
                    if code:
                        found[number][target] = code
    return found


def _reaches(marker: Marker, binary: str, target: TargetId, pack: str) -> bool:
    paths = pack_paths(marker, installed_folder(binary), (target, target.processor))
    return (installed_path(pack) or pack) in paths
