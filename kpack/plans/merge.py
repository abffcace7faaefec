"""Plan a merge: find in the packs the code objects that each split wrapper once had."""

import posixpath
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from kpack.binary.fatbin import FatBinary
from kpack.errors import KpackError
from kpack.formats.marker import Marker
from kpack.formats.pack import Kernel, Pack
from kpack.gpus.registry import Registry
from kpack.gpus.target_id import TargetId, parse_target_id
from kpack.pipeline.loader import pack_paths, pack_targets
from kpack.scan.inventory import Inventory
from kpack.sizes import counted
from kpack.wheel_sets import WheelSet
from kpack.wheels.names import installed_path
from kpack.wheels.reader import Wheel


@dataclass(frozen=True)
class MergePlan:
    wheels: WheelSet
    registry: Registry
    gpus: tuple[str, ...]
    partial: bool
    # For each split binary, the code objects of each pack key.
    binaries: Mapping[str, Mapping[str, Mapping[TargetId, Kernel]]]
    packs: frozenset[str]
    warnings: tuple[str, ...]


def plan_merge(
    wheels: WheelSet,
    inventories: Sequence[Inventory[Wheel]],
    packs: Mapping[str, Pack],
    registry: Registry,
) -> MergePlan:
    """`inventories` are the host's and then the device wheels'; `packs` are by member name."""
    host, source = inventories[0], wheels.host.path.name
    split = {name: binary for name, binary in host.binaries.items() if binary.is_split}
    if not split and not wheels.extras.projects:
        raise KpackError(f"{source} is not a split wheel, so there is nothing to merge")
    if mismatch := next(wheels.mismatches(inventories), None):
        raise KpackError(f"these wheels do not belong together: {mismatch}")
    targets = pack_targets(packs, registry)
    binaries = {name: _code_objects(name, binary, packs, source) for name, binary in split.items()}
    used = {key for keys in binaries.values() for key in keys}
    for name, pack in packs.items():
        if unused := [key for key in pack.kernels if key not in used]:
            raise KpackError(f"{name} is from another build: {source} has no wrapper {unused[0]}")
    empty = [name for name, keys in binaries.items() if not any(keys.values())]
    if not wheels.devices and len(empty) == len(split):
        sought = [
            f"{name} looks for {', '.join(binary.markers[0].search_paths)}"
            for name, binary in split.items()
        ]
        advice = (*sought[:1], "add its device wheels")
        raise KpackError(f"no kernel pack was given for {source}", *advice)

    given = {device.name.project for device in wheels.devices}
    offered = wheels.extras.gpus(registry) or registry.gpus_running(targets)
    gpus = tuple(gpu for gpu in offered if wheels.extras.needed_by(gpu) <= given)
    missing = sorted(wheels.extras.projects - given)
    if missing and not gpus:
        raise KpackError(
            f"no GPU has all of its device wheels for {source}", f"not given: {', '.join(missing)}"
        )
    warnings = [f"{name} has no code in the device wheels that were given" for name in empty]
    if missing:
        warnings.append(
            f"without {counted(len(missing), 'device wheel')}, it serves only {', '.join(gpus)}"
        )
    partial = bool(missing) or bool(wheels.host.manifest and wheels.host.manifest.partial)
    return MergePlan(wheels, registry, gpus, partial, binaries, frozenset(packs), tuple(warnings))


def _code_objects(
    name: str, binary: FatBinary, packs: Mapping[str, Pack], source: str
) -> dict[str, dict[TargetId, Kernel]]:
    if binary.obstacle:
        raise KpackError(f"{source}: {name} cannot be rewritten: {binary.obstacle}")
    folder = posixpath.dirname(installed_path(name) or name)
    found: dict[str, dict[TargetId, Kernel]] = {}
    for marker in binary.markers:
        keys = dict.fromkeys(marker.key(w.index) for w in binary.wrappers if w.content == marker)
        found |= {key: {} for key in keys}
        for path, pack in packs.items():
            for listed in pack.targets:
                target = parse_target_id(listed)
                if _reaches(marker, folder, target, installed_path(path) or path):
                    for key in keys:
                        kernel = pack.kernels.get(key, {}).get(listed)
                        if kernel and found[key].setdefault(target, kernel) is not kernel:
                            raise KpackError(f"two packs hold {key} for {target}; one is {path}")
                elif any(key in pack.kernels for key in keys):
                    raise KpackError(f"{source}: {name} would not look for its kernels in {path}")
    return found


def _reaches(marker: Marker, folder: str, target: TargetId, path: str) -> bool:
    return path in pack_paths(marker.search_paths, folder, (target, target.processor))
