"""Find the GPUs of this machine, as the HIP runtime will see them."""

import os
import re
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from kpack.diagnostics.notices import Notice, notice
from kpack.errors import KpackError
from kpack.gpus import kfd
from kpack.gpus.kfd import Device
from kpack.gpus.lists import TargetList, replace_auto, resolve_keys, split_list
from kpack.gpus.registry import Registry, spelling
from kpack.gpus.visibility import visible_positions

SYSFS = Path("/sys")
_PROGRAMS = ("offload-arch", "amdgpu-arch", "hipInfo")
_PRINTED_TARGET = r"(?m)^\s*(?:gcnArchName:\s*)?(gfx[\w-]+)"


@dataclass(frozen=True)
class Gpu:
    """One of this machine's GPUs.

    Attributes:
        target: The target whose code it needs.
        chain: That target, its sub-family and its family.
        generic: The generic target that runs on it, if any.
        sub_family_generic: The generic target that runs on its whole sub-family, if any.
        extra: The extra of a split package that installs its code.
        source: What found it: `sysfs`, or the name of a program or an environment variable.
        hidden: Whether the HIP runtime does not list it now, because a visibility variable
            leaves it out or its device cannot be opened.
        notices: Warnings about it.
    """

    target: str
    chain: tuple[str, ...]
    generic: str | None
    sub_family_generic: str | None
    extra: str
    source: str
    hidden: bool
    notices: tuple[Notice, ...]


class GpuChoice(NamedTuple):
    """The resolved value of `--gpus`.

    Attributes:
        keys: The targets and groups, each once. All feature modes of a GPU count as one.
        detected: The keys that came only from `auto`. A package may lack code for them.
        hidden: The detected keys whose GPUs are all hidden from the runtime.
        overridden: The keys that the user named, but for which an override loads other code.
    """

    keys: tuple[str, ...]
    detected: tuple[str, ...] = ()
    hidden: tuple[str, ...] = ()
    notices: tuple[Notice, ...] = ()
    overridden: tuple[str, ...] = ()

    def required(self, lacking: list[str]) -> list[str]:
        """Return those of the keys `lacking`, which an input has no code for, that rule it out.

        Many CPUs have a built-in GPU that nobody builds for. So if any key has code, one that was
        only detected needs none. Nor does one that is overridden.
        """
        if len(lacking) == len(self.keys):
            return lacking
        return [key for key in lacking if key not in (*self.detected, *self.overridden)]


def choose_gpus(gpus: TargetList, registry: Registry) -> GpuChoice:
    """Resolve a list of targets, groups, product names and `auto` (this machine's GPUs)."""
    words = split_list(gpus)
    if "all" in words:
        raise KpackError("'all' is not a choice of GPUs: name targets or groups, or auto")
    named = _keys([word for word in words if word != "auto"], registry)
    if "auto" not in words:
        return GpuChoice(named)

    detected_gpus = find_gpus(registry)
    keys = _keys(replace_auto(words, [gpu.target for gpu in detected_gpus]), registry)
    detected = tuple(key for key in keys if key not in named)
    visible = {gpu.target for gpu in detected_gpus if not gpu.hidden}
    hidden = tuple(key for key in detected if key not in visible)
    notices = chain.from_iterable(gpu.notices for gpu in detected_gpus)
    return GpuChoice(keys, detected, hidden, tuple(dict.fromkeys(notices)))


def under_override(choice: GpuChoice, registry: Registry, any_version: bool = False) -> GpuChoice:
    """Add to `choice` the GPUs whose code HSA_OVERRIDE_GFX_VERSION makes the runtime load.

    An override counts if it has the same major version as a GPU that the user named. With
    `any_version` it need not: ROCm before 7.14 accepted any version.
    """
    try:
        overrides = kfd.override_targets()
    except kfd.BadOverrideError as error:
        raise KpackError(str(error)) from None
    named = [key for key in choice.keys if key not in choice.detected]
    for variable, target in overrides.items():
        if target not in registry.gpus or any(target in registry.members(key) for key in named):
            continue
        major = _major_version(target)
        affected = [key for key in named if major in map(_major_version, registry.members(key))]
        if not (affected or (named and any_version)):
            continue
        message = f"{variable} makes the runtime load {target}'s code, so {target} counts as chosen"
        choice = choice._replace(
            keys=tuple(dict.fromkeys((*choice.keys, target))),
            detected=(*choice.detected, target),
            notices=(*choice.notices, notice("override", message)),
            overridden=(*choice.overridden, *affected),
        )
    return choice


def driver_gpus(registry: Registry) -> tuple[str, ...]:
    """Return this machine's GPUs, hidden ones too, as far as is known without running a program.

    A GPU that `registry` lacks is left out.
    """
    nodes = filter(None, map(registry.find, kfd.machine_targets(SYSFS)))
    return tuple(gpu for node in nodes for gpu in registry.members(node.key))


def find_gpus(registry: Registry, sysfs: Path | None = None) -> tuple[Gpu, ...]:
    """Return this machine's GPUs in the driver's order, including hidden ones.

    Raises if there are none, or if one is not in `registry`.
    """
    devices = _devices(sysfs or SYSFS)
    # This gives one error for all the unknown ones.
    resolve_keys(chain.from_iterable(device.targets for device in devices), registry)
    listed, gpus = visible_positions(devices), []
    for position, device in enumerate(devices):
        for key in resolve_keys(device.targets, registry):
            for target in registry.members(key.processor):  # the user may have forced a group
                gpu = Gpu(
                    target=target,
                    chain=registry.chain(target),
                    generic=registry.generic_of(target),
                    sub_family_generic=registry.generic_of(registry.chain(target)[1]),
                    extra=f"device-{spelling(target)}",
                    source=device.source,
                    hidden=position not in listed,
                    notices=_notices(device),
                )
                gpus.append(gpu)
    return tuple(gpus)


def visible_gpus(registry: Registry) -> tuple[str, ...]:
    """Return one target for each GPU that the HIP runtime lists, in its order. Never raises.

    The result is empty if no GPU is found. A GPU that `registry` lacks is left out.
    """
    try:
        devices = _devices(SYSFS)
    except (KpackError, OSError):
        return ()
    gpus: list[str] = []
    for position in visible_positions(devices):
        if node := registry.find(devices[position].targets[0]):
            gpus += registry.members(node.key)
    return tuple(gpus)


def _keys(words: list[str], registry: Registry) -> tuple[str, ...]:
    keys = tuple(dict.fromkeys(target.processor for target in resolve_keys(words, registry)))
    for key in keys:
        if key not in registry.nodes or not registry.members(key):
            raise KpackError(f"'{key}' names no GPU")
    return keys


def _devices(sysfs: Path) -> list[Device]:
    """Return this machine's GPUs from the first source that applies. Raises if there are none."""
    if kfd.detection_is_off():
        raise KpackError(f"no GPU found: {kfd.DISABLE} turns detection off")
    nodes = sysfs / kfd.NODES
    try:
        devices = kfd.forced_devices()
        if not devices:
            devices = kfd.sysfs_devices(sysfs) if nodes.is_dir() else _ask_programs()
        devices = kfd.with_override(devices)
    except kfd.BadOverrideError as error:
        raise KpackError(str(error)) from None
    if devices:
        return devices
    if nodes.is_dir():
        cause = f"{nodes} lists none"
    else:
        cause = f"there is no {nodes}, and none of {', '.join(_PROGRAMS)} reports one"
    raise KpackError(f"no AMD GPU found: {cause}", f"name it with --gpus or {kfd.FORCE}")


def _ask_programs() -> list[Device]:
    """Ask ROCm's own programs for the GPUs. This is for Windows and WSL, which have no sysfs."""
    import shutil  # These are slow to import, and seldom needed.
    import subprocess

    folders = [os.environ.get("PATH", "")]
    for root in (os.environ.get("ROCM_PATH"), os.environ.get("HIP_PATH"), "/opt/rocm"):
        if root:
            folders += [str(Path(root, "bin")), str(Path(root, "llvm/bin"))]
    # Under WSL, ROCm may see no GPU without this.
    environment = {"HSA_ENABLE_DXG_DETECTION": "1", **os.environ}
    for name in _PROGRAMS:
        program = shutil.which(name, path=os.pathsep.join(folders))
        if program is None:
            continue
        try:
            run = subprocess.run(
                [program], capture_output=True, encoding="latin-1", timeout=30, env=environment
            )
        except (OSError, subprocess.TimeoutExpired):
            continue
        if targets := re.findall(_PRINTED_TARGET, run.stdout):
            return [Device((target,), name) for target in targets]
    return []


def _notices(device: Device) -> tuple[Notice, ...]:
    if len(device.targets) > 1:
        message = (
            "this gfx1250 is of revision 0, which some ROCm releases take for gfx1250-strict, so it"
            f" needs the code of both; {kfd.NOT_STRICT}=1 selects gfx1250, and 0 gfx1250-strict"
        )
        return (notice("gfx1250-revision", message),)
    target = device.targets[0]
    if device.hardware and _major_version(target) != _major_version(device.hardware):
        message = (
            f"{device.source} makes a {device.hardware} pass for {target}, which is of another"
            " major version: ROCm 7.14 and later refuse that; unset it, or set"
            f" {kfd.OVERRIDE}_<node> for just the GPU that needs it"
        )
        return (notice("override-mismatch", message),)
    return ()


def _major_version(target: str) -> str:
    """Return `gfx10` for gfx1030: the minor version and the stepping are one digit each."""
    return target.removesuffix("-strict")[:-2]
