"""Find the one value of HSA_OVERRIDE_GFX_VERSION under which a GPU runs all that is installed."""

from kpack.commands.doctor.databases import Databases
from kpack.commands.doctor.machine import Machine
from kpack.commands.doctor.subjects import Subject
from kpack.diagnostics.gate import Gate
from kpack.gpus.kfd import OVERRIDE, obeys_override
from kpack.gpus.target_id import override_version
from kpack.scan.coverage import (
    Kernels,
    essential,
    kernels_of,
    no_setting_serves,
    obeys_overrides,
    places_lacking,
    serving_most,
)
from kpack.validate.report import Report

_LACKS = {"no-code", "other-gpu", "missing-database"}


def kernels_under_overrides(
    subject: Subject, databases: Databases, machine: Machine
) -> set[Kernels]:
    """Find which of the machine's candidates each library and database of `subject` serves."""
    inventory, lookups = subject.inventory, subject.lookups
    if subject.is_device_wheel or not obeys_overrides(inventory):
        return set()
    gpus = set[str]().union(*machine.candidates.values())
    tensile = {name for name, database in inventory.databases.items() if database.tensile_folder}
    kernels = {*databases.kernels(gpus), *kernels_of(inventory.without(tensile), gpus)}
    # A device wheel that is not installed counts: once the override is set, `doctor` names it.
    offered = gpus.intersection(subject.offered_gpus)
    for name in inventory.split_libraries:
        built_for = {gpu for gpu in offered if lookups.was_built_for(name, gpu)}
        served = {gpu for gpu in gpus - built_for if lookups.serves(name, gpu)}
        kernels.add(Kernels(name, frozenset(built_for | served)))
    return kernels


def judge_overrides(kernels: set[Kernels], machine: Machine, report: Report) -> None:
    """Report each GPU that another setting serves better, or that no one setting serves."""
    if not obeys_override():
        return
    needed = essential(kernels)
    for gpu, candidates in machine.candidates.items():
        now, best = candidates[0], serving_most(kernels, candidates)
        if best is None:
            message = no_setting_serves(needed, list(dict.fromkeys([gpu, *candidates])))
            # A package may have one library for each GPU, and load only the right one.
            if any(finding.kind in _LACKS for finding in report.verdict(Gate()).findings):
                report.add("override-conflict", gpu, message)
            else:
                report.warn("override", message)
        elif lacking := places_lacking(needed, now, [best]):
            report.add("set-override", gpu, _advice(gpu, best, lacking, machine))
        elif lacking := places_lacking(kernels, now, [best]):
            report.warn("override", f"{gpu}: {_advice(gpu, best, lacking, machine)}")


def _advice(gpu: str, best: str, lacking: str, machine: Machine) -> str:
    step = f"unset {OVERRIDE}" if best == gpu else f"set {OVERRIDE}={override_version(best)}"
    if best != gpu and len(machine.listed) > 1:
        step += ", and hide the other GPUs with ROCR_VISIBLE_DEVICES"
    return f"it finds no kernels in {lacking}; {step}, which suits the other libraries too"
