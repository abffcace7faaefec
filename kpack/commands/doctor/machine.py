"""Find the GPUs to examine."""

from collections.abc import Mapping
from dataclasses import dataclass

from kpack.errors import KpackError
from kpack.gpus.detection import GpuChoice, choose_gpus, under_override, visible_gpus
from kpack.gpus.lists import TargetList
from kpack.gpus.registry import Registry
from kpack.scan.choice import hardware_gpus, meant_keys
from kpack.validate.report import Report


@dataclass(frozen=True)
class Machine:
    """The GPUs that the user asks about, and those that this machine has.

    Attributes:
        keys: The targets and groups to examine.
        detected: The targets that `auto` found, and that the user did not name.
        listed: Each kind of GPU that the HIP runtime lists here, in its order.
        candidates: For each GPU that is meant to run: what any override makes it pass for now,
            then what it is, then what it could pass for.
    """

    keys: tuple[str, ...]
    detected: tuple[str, ...]
    listed: tuple[str, ...]
    candidates: Mapping[str, list[str]]


def read_machine(gpus: TargetList, registry: Registry, report: Report) -> Machine:
    """Resolve `gpus`. A detected GPU that the runtime does not list is left out."""
    choice = under_override(choose_gpus(gpus, registry), registry)
    # A group is still examined, for its other members.
    left_out = (*choice.hidden, *(key for key in choice.overridden if key in registry.gpus))
    keys = tuple(key for key in choice.keys if key not in left_out)
    hidden = ", ".join(choice.hidden)
    if not keys:
        raise KpackError(
            f"the HIP runtime lists none of this machine's GPUs ({hidden})",
            "check ROCR_VISIBLE_DEVICES, HIP_VISIBLE_DEVICES, CUDA_VISIBLE_DEVICES and your access"
            " to /dev/dri, or name a GPU with --gpus",
        )
    if hidden:
        report.skip(f"{hidden}, hidden from the runtime")
    report.notices += choice.notices
    detected = () if choice.overridden else choice.detected
    listed = tuple(dict.fromkeys(visible_gpus(registry)))
    candidates = {
        gpu: list(dict.fromkeys([passes_for, gpu, *registry.nodes[gpu].runs_code_of]))
        for gpu, passes_for in _passing_for(choice, registry).items()
    }
    return Machine(keys, detected, listed, candidates)


def _passing_for(choice: GpuChoice, registry: Registry) -> dict[str, str]:
    """Map each GPU that is meant to run to what any override makes it pass for."""
    meant = [key for key in meant_keys(choice, registry) if key in registry.gpus]
    if choice.overridden:
        # The user named the hardware, and the override's GPU was added last.
        return {key: choice.keys[-1] for key in meant if key in choice.overridden}
    hardware = hardware_gpus(registry) if choice.detected else {}
    passing_for = {}
    for key in meant:
        real = [gpu for gpu in hardware if hardware[gpu] == key and key in choice.detected]
        passing_for[min(real, key=lambda gpu: registry.nodes[gpu].built_in, default=key)] = key
    return passing_for
