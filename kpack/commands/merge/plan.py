"""Plan a merge: find in the packs the code objects that each split wrapper once had."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from kpack.diagnostics.notices import Notice, notice
from kpack.errors import KpackError
from kpack.formats.code_objects import Code
from kpack.formats.marker import Marker, pack_paths
from kpack.formats.pack import SUFFIX
from kpack.gpus.target_id import TargetId, parse_target_id
from kpack.io.scratch import Scratch
from kpack.loaders.interface import Pack
from kpack.loaders.lookup import (
    PackIndex,
    entries_sought,
    open_packed,
    pack_targets,
    unused_entries,
)
from kpack.scan.wheel import record_faults
from kpack.sizes import counted, some_of
from kpack.validate import gpu_warnings
from kpack.validate.contents import Contents
from kpack.wheels.names import installed_folder, installed_path

# The code objects of each split wrapper, by its binary and its position in the wrapper table.
Kernels = dict[tuple[str, int], dict[TargetId, Code]]


@dataclass(frozen=True)
class MergePlan:
    """What will happen to one host and its device wheels.

    Attributes:
        gpus: The GPUs that the merged wheel supports.
        partial: Whether other GPUs' code is missing: left out by `split`, or in wheels not given.
        kernels: What goes back into the split binaries.
    """

    gpus: tuple[str, ...]
    partial: bool
    kernels: Kernels
    notices: tuple[Notice, ...]


def plan_merge(contents: Contents, scratch: Scratch) -> MergePlan:
    host, split, manifest = contents.host, contents.split, contents.manifest
    wheels, extras = contents.wheels, contents.extras
    if not split and not extras.projects and not contents.host_manifest:
        raise KpackError(f"{host.name} is not a split wheel, so there is nothing to merge")
    if mismatch := next(contents.mismatches(), None):
        raise KpackError(f"these wheels do not belong together: {mismatch}")

    files = contents.pack_files
    packs = {name: open_packed(file.member, scratch) for name, file in files.items()}
    targets, kernels = pack_targets(packs, host.registry), _kernels(contents, packs)
    if not (manifest and manifest.shared_by):
        _refuse_foreign_keys(packs, contents)
    empty = split.keys() - {name for (name, _), code in kernels.items() if code}
    if not wheels.devices and len(empty) == len(split) and (split or extras.projects):
        sought = [f"{n} looks for {', '.join(b.markers[0].search_paths)}" for n, b in split.items()]
        raise KpackError(
            f"no kernel pack was given for {host.name}", *sought[:1], "add its device wheels"
        )

    given = {device.name.project for device in wheels.devices}
    offered = extras.gpus(host.registry) or host.registry.gpus_running(targets)
    gpus = tuple(gpu for gpu in offered if extras.needed_by(gpu) <= given)
    missing = sorted(extras.projects - given)
    if missing and not gpus:
        raise KpackError(
            f"no GPU has all of its device wheels for {host.name}",
            f"not given: {', '.join(missing)}",
        )
    _refuse_lost_files(contents, gpus, has_all_wheels=not missing)
    _refuse_damaged_devices(contents)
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
    return MergePlan(gpus, partial, kernels, tuple(notices))


def _refuse_lost_files(contents: Contents, gpus: Sequence[str], has_all_wheels: bool) -> None:
    """Raise if a file that the host recorded is gone, unless it is a pack of a wheel not given."""
    keys = set(gpus)
    for device in contents.wheels.devices:
        keys.update(device.manifest.keys if device.manifest else ())
    endings = tuple(f"_{key}{SUFFIX}" for key in keys)  # a pack's name ends with its key
    for name in contents.recorded:
        is_due = has_all_wheels or not name.endswith(SUFFIX) or name.endswith(endings)
        if is_due and name not in contents.files:
            raise KpackError(f"{contents.host.name} needs {name}, which is in none of the wheels")


def _refuse_damaged_devices(contents: Contents) -> None:
    """Raise if a device wheel has changed since kpack wrote it. A new `RECORD` would hide that."""
    for device in contents.inventories[1:]:
        files = (name for name in record_faults(device) if not name.endswith("/"))
        wrong = [name for name in files if not name.startswith(device.wheel.dist_info)]
        if wrong and device.manifest:
            cause = f"its RECORD is wrong about {some_of(wrong)}"
            raise KpackError(f"{device.name} is damaged: {cause}", "get that wheel again")


def _refuse_foreign_keys(packs: Mapping[str, Pack], contents: Contents) -> None:
    host = contents.host.name
    sought = {name for binary in contents.split.values() for name in entries_sought(binary)}
    for name, pack in packs.items():
        if unused := unused_entries(pack, sought):
            raise KpackError(f"{name} is from another build: {host} has no wrapper {min(unused)}")


def _kernels(contents: Contents, packs: Mapping[str, Pack]) -> Kernels:
    # Equal libraries in two install schemes have a copy each of the same pack.
    copies: dict[bytes, set[str]] = {}
    for path, file in contents.pack_files.items():
        copies.setdefault(file.sha256, set()).add(installed_path(path) or path)
    distinct = {file.sha256: path for path, file in contents.pack_files.items()}
    index = PackIndex({path: packs[path] for path in distinct.values()})
    kernels: Kernels = {}
    for name, binary in contents.split.items():
        place, holders = f"{contents.host.name}: {name}", {}
        if binary.obstacle:
            raise KpackError(f"{place} cannot be rewritten: {binary.obstacle}")
        for number, wrapper in enumerate(binary.wrappers):
            if not isinstance(wrapper.content, Marker):
                continue
            found = kernels[name, number] = {}
            for path, by_target in index.entries(wrapper):
                holders[id(wrapper.content), path] = wrapper.content  # a marker is slow to hash
                if twice := found.keys() & by_target.keys():
                    raise KpackError(f"{place} has {min(twice)} in two packs; one is {path}")
                found |= by_target
        for (_, path), marker in holders.items():
            for target in map(parse_target_id, packs[path].targets):
                tried = pack_paths(marker, installed_folder(name), (target, target.processor))
                if copies[contents.pack_files[path].sha256].isdisjoint(tried):
                    raise KpackError(f"{place} would not look for its kernels in {path}")
    return kernels
