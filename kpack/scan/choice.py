"""Match the GPUs that a user names with those that the input has code for."""

from collections.abc import Iterable
from typing import NamedTuple

from kpack.diagnostics.notices import Notice, notice
from kpack.errors import KpackError
from kpack.gpus.detection import OVERRIDE, Choice, override_value
from kpack.gpus.registry import Registry
from kpack.scan.inventory import Inventory


class Chosen(NamedTuple):
    """The GPUs to keep, in the registry's order, and what to tell the user about them."""

    gpus: tuple[str, ...]
    notices: tuple[Notice, ...]


def match_choice(inventory: Inventory[object], choice: Choice) -> Chosen:
    """The GPUs that `choice` stands for here.

    A key without code is refused, unless it was only detected and another key has code: many
    processors have a built-in GPU that nobody builds for.
    """
    registry, servable = inventory.registry, set(inventory.servable_gpus)
    gpus: set[str] = set()
    lacking = []
    for key in choice.keys:
        served = servable.intersection(registry.members(key))
        gpus |= served
        if not served:
            lacking.append(key)
    refused = [key for key in lacking if key not in choice.detected or not gpus]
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
        if key not in choice.hidden:
            advice = "hide it with HIP_VISIBLE_DEVICES, or it can keep the others from their code"
            notices.append(notice("unserved-gpu", f"there is no code for your {key}; {advice}"))
    return Chosen(registry.ordered(gpus), tuple(notices))


def override_advice(gpu: str, available: Iterable[str], registry: Registry) -> list[str]:
    """One line on how `gpu` can use the code of one of `available`, or none if it cannot.

    GPUs of one sub-family that have the same generic target share an instruction set.
    """
    node = registry.nodes[gpu]
    for key in available:
        other = registry.nodes.get(key)
        is_kin = other and (other.generic, other.parent) == (node.generic, node.parent)
        if node.generic and is_kin and (value := override_value(key)):
            return [f"{gpu} can use {key}'s code: set {OVERRIDE}={value} and choose {key}"]
    return []
