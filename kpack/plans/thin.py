"""Plan a thinning: keep of each bundle what the runtime would pick for the chosen GPUs."""

from collections.abc import Mapping
from dataclasses import dataclass

from kpack.formats.bundle import Bundle, Entry
from kpack.gpus.registry import Registry
from kpack.gpus.target_id import parse_target_id
from kpack.pipeline.device_code import DeviceCode
from kpack.plans.warnings import left_whole, rewrite_warnings


@dataclass(frozen=True)
class ThinPlan:
    code: DeviceCode
    gpus: tuple[str, ...]
    # For each binary that changes, the entries that stay in each bundle that changes.
    binaries: Mapping[str, Mapping[Bundle, tuple[Entry, ...]]]
    dropped: frozenset[str]
    warnings: tuple[str, ...]


def plan_thin(code: DeviceCode, keys: tuple[str, ...]) -> ThinPlan:
    registry = code.registry
    gpus = code.choose(keys) if code.exists else ()
    needed = {key for key in set(code.databases.values()) if {*registry.members(key)} & {*gpus}}
    dropped = frozenset(name for name, key in code.databases.items() if key not in needed)
    binaries, warnings = {}, list(code.lacking_warnings(gpus))
    for name, binary in code.libraries.items():
        if binary.obstacle:
            warnings.append(left_whole(name, binary.obstacle))
            continue
        kept = {bundle: _kept(bundle, gpus, registry) for bundle in binary.bundles.values()}
        if changing := {b: entries for b, entries in kept.items() if entries != b.entries}:
            binaries[name] = changing
            warnings += rewrite_warnings(name, binary)
    return ThinPlan(code, gpus, binaries, dropped, tuple(warnings))


def _kept(bundle: Bundle, gpus: tuple[str, ...], registry: Registry) -> tuple[Entry, ...]:
    offer = bundle.code_objects
    picked = {
        registry.pick(offer, device) for gpu in gpus for device in registry.devices(gpu, offer)
    }
    return tuple(
        e for e in bundle.entries if e.kind == "host" or parse_target_id(e.target) in picked
    )
