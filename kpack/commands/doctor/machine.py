"""Find the GPUs to examine, and the problems that arise only when a machine has several."""

import mmap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations

from kpack.commands.doctor.subjects import Subject
from kpack.errors import KpackError
from kpack.formats.code_objects import Code
from kpack.gpus.detection import GpuChoice, choose_gpus, under_override, visible_gpus
from kpack.gpus.lists import TargetList
from kpack.gpus.registry import Registry
from kpack.loaders import needing_runtime_support
from kpack.loaders.disk_lookup import DiskLookup
from kpack.scan.choice import hardware_gpus, meant_keys
from kpack.scan.hip_runtimes import RuntimeSearch
from kpack.validate.report import Report

# This text is in runtimes that give each GPU its own code from AMD's packs, such as ROCm 10.1's.
_SIGN_OF_MIXED_GPUS = b"device type specific kpack"


@dataclass(frozen=True)
class Machine:
    """The GPUs that the user asks about, and those that this machine has.

    Attributes:
        keys: The targets and groups to examine.
        detected: The targets that `auto` found, and that the user did not name.
        listed: Each kind of GPU that the HIP runtime lists here, in its order.
        passing_for: For each GPU that is meant to run, what any override makes it pass for now.
    """

    keys: tuple[str, ...]
    detected: tuple[str, ...]
    listed: tuple[str, ...]
    passing_for: Mapping[str, str]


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
    return Machine(keys, detected, listed, _passing_for(choice, registry))


def _passing_for(choice: GpuChoice, registry: Registry) -> dict[str, str]:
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


def check_gpus_together(
    subject: Subject, machine: Machine, lookups: DiskLookup, runtimes: RuntimeSearch, report: Report
) -> None:
    """Warn where one GPU stops another from getting its code. Only a newer runtime can fix that."""
    # If this machine has no GPU, assume that the GPUs the user named may share a machine.
    named = [key for key in machine.keys if key in subject.inventory.registry.gpus]
    for first, second in combinations(machine.listed or named, 2):
        if _get_different_packs(subject, first, second, lookups):
            if _runtime_copes(subject, runtimes):
                break
            message = (
                f"{subject.name}: it has AMD's packs, so where {first} and {second} are both"
                " visible, one of them crashes; show one kind with HIP_VISIBLE_DEVICES, or install"
                " a wheel made by `kpack merge`"
            )
            report.warn("mixed-gpus", message)
            break
    for first, second in combinations(machine.listed, 2):
        if _blocks(subject, first, second, lookups):
            message = (
                f"{subject.name}: it lacks code for {first}, which the runtime lists before"
                f" {second}, so {second} fails too; hide {first} with HIP_VISIBLE_DEVICES"
            )
            report.warn("gpu-order", message)


def _get_different_packs(subject: Subject, first: str, second: str, lookups: DiskLookup) -> bool:
    """Whether the two GPUs need different code from packs. AMD's loader gives both the same."""
    for name in needing_runtime_support(subject.inventory.split_libraries):
        if _codes(name, first, lookups) != _codes(name, second, lookups):
            return True
    return False


def _runtime_copes(subject: Subject, runtimes: RuntimeSearch) -> bool:
    """Whether every split library's runtime is known to support several kinds of GPU at once."""
    split = subject.inventory.split_libraries
    found = [runtimes.candidates(subject.inventory, name, split[name]) for name in split]
    return all(found) and all(map(_serves_mixed_gpus, set().union(*found)))


def _serves_mixed_gpus(path: str) -> bool:
    try:
        with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as text:
            return text.find(_SIGN_OF_MIXED_GPUS) >= 0
    except (OSError, ValueError):
        return False


def _blocks(subject: Subject, first: str, second: str, lookups: DiskLookup) -> bool:
    """Whether a bundle has code for `second` but not for `first`, where the runtime gives up."""
    for name in subject.inventory.libraries:
        if lookups.was_built_for(name, first):
            continue  # The library's loader keeps the runtime from giving up at that GPU.
        pairs = zip(_codes(name, first, lookups), _codes(name, second, lookups), strict=True)
        if any(early is None and late is not None for early, late in pairs):
            return True
    return False


def _codes(name: str, gpu: str, lookups: DiskLookup) -> Sequence[Code | None]:
    """Return the code that `gpu` gets from each wrapper, in the first feature mode that has any."""
    by_mode = [lookups.codes(name, device) for device in lookups.devices(gpu)]
    return [next(filter(None, codes), None) for codes in zip(*by_mode, strict=True)]
