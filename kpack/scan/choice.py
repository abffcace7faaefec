"""Match the GPUs that a user names with those that the input has code for."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from kpack.diagnostics.notices import Notice, notice
from kpack.errors import KpackError
from kpack.gpus import detection, kfd
from kpack.gpus.detection import GpuChoice
from kpack.gpus.registry import Registry
from kpack.gpus.target_id import override_version
from kpack.scan.coverage import gpus_with_code, runnable_gpus
from kpack.scan.inventory import Inventory


class ChosenGpus(NamedTuple):
    """The GPUs to keep, in the registry's order, and what to tell the user about them."""

    gpus: tuple[str, ...]
    notices: tuple[Notice, ...]


def match_choice(inventory: Inventory[object], choice: GpuChoice) -> ChosenGpus:
    """Return the GPUs in `choice` that `inventory` has code for, as `match_gpus` does."""
    servable = set(runnable_gpus(inventory)).intersection(inventory.servable_gpus)
    with_code = gpus_with_code(inventory)
    return match_gpus(inventory.name, with_code, servable, choice, inventory.registry)


def match_gpus(
    name: str, with_code: Sequence[str], servable: set[str], choice: GpuChoice, registry: Registry
) -> ChosenGpus:
    """Return the `servable` GPUs in `choice`, for the input `name`, whose GPUs are `with_code`.

    Raise if a key that is required has no code.
    """
    gpus: set[str] = set()
    lacking = []
    for key in choice.keys:
        served = servable.intersection(registry.members(key))
        gpus |= served
        if not served:
            lacking.append(key)
    if refused := choice.required(lacking):
        lines = [
            f"{name} has no code for {', '.join(refused)}",
            f"it has code for: {', '.join(with_code) or 'no GPU'}",
        ]
        for key in refused:
            lines += override_advice(key, with_code, registry)
        raise KpackError(*lines)
    notices = list(choice.notices)
    for key in lacking:
        if key not in (*choice.hidden, *choice.overridden):
            advice = "hide it with HIP_VISIBLE_DEVICES, or it can keep the others from their code"
            notices.append(notice("unserved-gpu", f"there is no code for your {key}; {advice}"))
    return ChosenGpus(registry.ordered(gpus), tuple(notices))


def meant_keys(choice: GpuChoice, registry: Registry) -> list[str]:
    """Return the chosen keys, except detected GPUs that are hidden, or built in beside another."""
    visible = [key for key in choice.keys if key not in choice.hidden]
    idle = [key for key in choice.detected if registry.nodes[key].built_in]
    return [key for key in visible if key not in idle] or visible


def hardware_gpus(registry: Registry) -> dict[str, str]:
    """Map what each of this machine's GPUs really is to what any override makes it pass for."""
    devices = kfd.forced_devices() or kfd.sysfs_devices(detection.SYSFS)
    passing_for = {}
    for device, overridden in zip(devices, kfd.with_override(devices), strict=False):
        if (gpu := device.hardware or device.targets[0]) in registry.gpus:
            passing_for[gpu] = overridden.targets[0]
    return passing_for


def override_advice(gpu: str, available: Collection[str], registry: Registry) -> list[str]:
    """Return a line on how `gpu` can use the code for one of `available`, if it can."""
    for key in registry.nodes[gpu].runs_code_of:
        if key in available and kfd.obeys_override() and (value := override_version(key)):
            return [f"{gpu} can use {key}'s code: set {kfd.OVERRIDE}={value} and choose {key}"]
    return []
