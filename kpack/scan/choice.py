"""Match the GPUs that a user names with those that the input has code for."""

from collections.abc import Collection
from typing import NamedTuple

from kpack.diagnostics.notices import Notice, notice
from kpack.errors import KpackError
from kpack.gpus.detection import OVERRIDE, GpuChoice, override_value
from kpack.gpus.registry import Registry
from kpack.scan.inventory import Inventory


class ChosenGpus(NamedTuple):
    """The GPUs to keep, in the registry's order, and what to tell the user about them."""

    gpus: tuple[str, ...]
    notices: tuple[Notice, ...]


def match_choice(inventory: Inventory[object], choice: GpuChoice) -> ChosenGpus:
    """Return the GPUs in `choice` that `inventory` has code for.

    A key without code is an error, unless it was only detected or is overridden, and another key
    has code. Many CPUs have a built-in GPU that nobody builds for.
    """
    registry, servable = inventory.registry, set(inventory.servable_gpus)
    gpus: set[str] = set()
    lacking = []
    for key in choice.keys:
        with_code = servable.intersection(registry.members(key))
        gpus |= with_code
        if not with_code:
            lacking.append(key)
    optional = (*choice.detected, *choice.overridden)
    refused = [key for key in lacking if key not in optional or not gpus]
    if refused:
        lines = [
            f"{inventory.name} has no code for {', '.join(refused)}",
            f"it has code for: {', '.join(inventory.gpus) or 'no GPU'}",
        ]
        for key in refused:
            lines += override_advice(key, inventory.gpus, registry)
        raise KpackError(*lines)
    notices = list(choice.notices)
    for key in lacking:
        if key not in (*choice.hidden, *choice.overridden):
            advice = "hide it with HIP_VISIBLE_DEVICES, or it can keep the others from their code"
            notices.append(notice("unserved-gpu", f"there is no code for your {key}; {advice}"))
    return ChosenGpus(registry.ordered(gpus), tuple(notices))


def override_advice(gpu: str, available: Collection[str], registry: Registry) -> list[str]:
    """Return a line on how `gpu` can use the code for one of `available`, if it can."""
    for key in registry.nodes[gpu].runs_code_of:
        if key in available and (value := override_value(key)):
            return [f"{gpu} can use {key}'s code: set {OVERRIDE}={value} and choose {key}"]
    return []
