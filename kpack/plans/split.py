"""Plan a split: which wrappers get a marker, and what each GPU's share is."""

import posixpath
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from kpack.binary import rewrite
from kpack.binary.fatbin import FatBinary
from kpack.binary.hip_runtime import lacks_pack_loader
from kpack.binary.rewrite import Payloads
from kpack.errors import KpackError
from kpack.formats.bundle import Bundle
from kpack.formats.marker import PLACEHOLDER, Marker
from kpack.formats.pack import SUFFIX
from kpack.gpus.registry import Registry
from kpack.gpus.target_id import SPIRV, TargetId
from kpack.pipeline.device_code import DeviceCode
from kpack.plans.naming import kernel_name, release_tag
from kpack.plans.packs import PackPlan, plan_packs
from kpack.plans.split_options import SplitOptions
from kpack.plans.warnings import left_whole, rewrite_warnings
from kpack.scan.inventory import Inventory
from kpack.sizes import counted
from kpack.wheels.names import escaped, installed_path
from kpack.wheels.reader import Wheel

_SPIRV_REASON = "SPIR-V serves GPUs that have no other code, and packs cannot hold it"


@dataclass(frozen=True, eq=False)
class Share:
    """Files that the same GPUs need. `key` is a target's, a generic's or a group's."""

    key: str
    gpus: tuple[str, ...]
    files: tuple[str, ...]


@dataclass(frozen=True)
class SplitPlan:
    options: SplitOptions
    code: DeviceCode
    gpus: tuple[str, ...]
    partial: bool
    binaries: Mapping[str, Payloads]
    packs: Mapping[str, PackPlan]  # by member name
    shares: tuple[Share, ...]
    warnings: tuple[str, ...]


def plan_split(inventory: Inventory[Wheel], code: DeviceCode, options: SplitOptions) -> SplitPlan:
    chosen = code.choose(options.gpus) if options.gpus and code.exists else None
    names = {n: kernel_name(b) for n, b in code.libraries.items() if not b.obstacle}
    own = inventory.wheel.name
    release = [own.version, own.build, sorted(set(names.values()))]
    tag = release_tag([*release, options.by, options.gpus, options.prefix, options.max_size])
    file_name = f"{escaped(own.project)}_{tag}_{PLACEHOLDER}{SUFFIX}"
    pattern = posixpath.join(_overlay_root(inventory, options.overlay_root), ".kpack", file_name)

    binaries, warnings = _plan_binaries(code, names, pattern, chosen)
    if (binaries or code.databases) and not inventory.wheel.agrees_with_its_name:
        raise KpackError(
            f"{code.source}: METADATA and the file name disagree on the name or version",
            "no installer could match the device wheels to this host",
        )
    if binaries and not options.force:
        _refuse_old_runtime(inventory)
    warnings += code.lacking_warnings(chosen or ())

    planned = plan_packs(_bundles_by_key(binaries, code), chosen, code.registry)
    packs = {pattern.replace(PLACEHOLDER, pack.processor): pack for pack in planned}
    taken = set(map(installed_path, inventory.wheel.members))
    if clashes := [path for path in packs if path in taken]:
        raise KpackError(f"{code.source} already has a file {clashes[0]}, where a pack would go")
    shares = tuple(_shares(packs, code, chosen))
    gpus, partial = chosen or code.gpus, bool(chosen or code.manifest)
    return SplitPlan(options, code, gpus, partial, binaries, packs, shares, tuple(warnings))


def _plan_binaries(
    code: DeviceCode, names: Mapping[str, str], pattern: str, chosen: tuple[str, ...] | None
) -> tuple[dict[str, Payloads], list[str]]:
    """The binaries that can be split, and warnings."""
    binaries, warnings = {}, []
    for name, binary in code.libraries.items():
        payloads = _payloads(name, names.get(name, ""), binary, pattern, chosen, code.registry)
        if isinstance(payloads, str):
            warnings.append(left_whole(name, payloads))
            continue
        binaries[name] = payloads
        warnings += rewrite_warnings(name, binary)
        if kept := sum(not isinstance(payload, Marker) for payload in payloads):
            stayed = f"{counted(kept, 'wrapper')} stayed in the host"
            warnings.append(f"{name}: {stayed}: {_SPIRV_REASON}")
    return binaries, warnings


def _bundles_by_key(binaries: Mapping[str, Payloads], code: DeviceCode) -> dict[str, Bundle]:
    """The bundles that markers replace."""
    bundles = {}
    for name, payloads in binaries.items():
        pairs = zip(payloads, code.binaries[name].bundle_of_each_wrapper, strict=True)
        for index, (payload, bundle) in enumerate(pairs):
            if isinstance(payload, Marker):
                bundles[payload.key(index)] = bundle
    return bundles


def _shares(
    packs: Mapping[str, PackPlan], code: DeviceCode, chosen: tuple[str, ...] | None
) -> Iterator[Share]:
    for path, pack in packs.items():
        yield Share(pack.processor, pack.gpus, (path,))
    for key in code.registry.ordered(set(code.databases.values())):
        users = tuple(gpu for gpu in code.registry.members(key) if gpu in (chosen or code.gpus))
        if users or not chosen:
            yield Share(key, users, tuple(n for n, own in code.databases.items() if own == key))


def _payloads(
    name: str,
    key: str,
    binary: FatBinary,
    pattern: str,
    chosen: tuple[str, ...] | None,
    registry: Registry,
) -> Payloads | str:
    """What each wrapper will point to, or why the binary has to stay whole."""
    installed = installed_path(name)
    if binary.obstacle:
        return binary.obstacle
    if installed is None:
        return "the installer decides where it goes, so no search path could lead to the packs"
    # Both are made absolute, or relpath would consult the working directory.
    marker = Marker(key, (posixpath.relpath(f"/{pattern}", posixpath.dirname(f"/{installed}")),))
    payloads = [
        bundle.data if _needs_spirv(bundle, chosen, registry) else marker
        for bundle in binary.bundle_of_each_wrapper
    ]
    if marker not in payloads:
        return _SPIRV_REASON
    return payloads if rewrite.fits(binary, payloads) else "it has no room for the marker"


def _needs_spirv(bundle: Bundle, chosen: tuple[str, ...] | None, registry: Registry) -> bool:
    offer, spirv = bundle.code_objects, TargetId(SPIRV)
    if spirv not in offer or chosen is None:
        return spirv in offer
    devices = (device for gpu in chosen for device in registry.devices(gpu, offer))
    return any(registry.pick(offer, device) == spirv for device in devices)


def _refuse_old_runtime(inventory: Inventory[Wheel]) -> None:
    for name, runtime in inventory.runtimes.items():
        if lacks_pack_loader(runtime):
            raise KpackError(
                f"{inventory.wheel.path.name} ships a HIP runtime that cannot read kernel packs",
                f"{name} lacks the pack loader of ROCm 7.13 and later, so no kernel would load",
                "use `kpack thin`, whose output runs on any runtime, or pass --force",
            )


def _overlay_root(inventory: Inventory[Wheel], given: str | None) -> str:
    """The folder that gets `.kpack/`: by default, the package that has the most device code."""
    wheel = inventory.wheel
    sizes = {installed_path(name) or "": member.size for name, member in wheel.members.items()}
    if given is not None:
        root = posixpath.normpath(given.replace("\\", "/").strip("/") or ".")
        if root != "." and not any(path.startswith(f"{root}/") for path in sizes):
            raise KpackError(f"{wheel.path.name} has no folder '{given}' to be the overlay root")
        return "" if root == "." else root
    fat = {installed_path(name) for name in inventory.binaries}
    total: Counter[str] = Counter()
    device: Counter[str] = Counter()
    for path, size in sizes.items():
        top, slash, _ = path.partition("/")
        if slash and re.fullmatch(r"\w+(\.libs)?", top):
            total[top] += size + 1
            device[top] += size * (path in fat)
    return max(total, key=lambda top: ("." not in top, device[top], total[top]), default="")
