"""Find the one value of HSA_OVERRIDE_GFX_VERSION under which a GPU runs all that is installed."""

from collections.abc import Iterator

from kpack.commands.doctor.coverage import offered_gpus
from kpack.commands.doctor.databases import Databases
from kpack.commands.doctor.machine import Machine
from kpack.commands.doctor.subjects import Subject
from kpack.diagnostics.gate import Gate
from kpack.gpus.kfd import OVERRIDE, obeys_override
from kpack.gpus.registry import Registry
from kpack.gpus.target_id import override_version
from kpack.loaders.disk_lookup import DiskLookup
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


class Overrides:
    """Gathers which GPUs each library and database serves, and then judges them together."""

    def __init__(self, machine: Machine, registry: Registry) -> None:
        self._machine = machine
        # For each GPU: what it passes for now, then what it is, then what it could pass for.
        self._candidates = {
            gpu: list(dict.fromkeys([passes_for, gpu, *registry.nodes[gpu].runs_code_of]))
            for gpu, passes_for in machine.passing_for.items()
        }
        self._kernels: set[Kernels] = set()
        self._gpus = {other for others in self._candidates.values() for other in others}

    def add(self, subject: Subject, lookups: DiskLookup, databases: Databases) -> None:
        if obeys_overrides(subject.inventory) and not subject.is_device_wheel:
            self._kernels.update(
                databases.kernels(self._gpus), self._in_libraries(subject, lookups)
            )

    def _in_libraries(self, subject: Subject, lookups: DiskLookup) -> Iterator[Kernels]:
        inventory = subject.inventory
        tensile = {
            name for name, database in inventory.databases.items() if database.tensile_folder
        }
        yield from kernels_of(inventory.without(tensile), self._gpus)
        # A device wheel that is not installed counts: once the override is set, `doctor` names it.
        offered = self._gpus.intersection(offered_gpus(subject))
        for name in inventory.split_libraries:
            built_for = {gpu for gpu in offered if lookups.was_built_for(name, gpu)}
            served = {gpu for gpu in self._gpus - built_for if lookups.serves(name, gpu)}
            yield Kernels(name, frozenset(built_for | served))

    def judge(self, report: Report) -> None:
        """Report each GPU that another setting serves better, or that no one setting serves."""
        if not obeys_override():
            return
        needed = essential(self._kernels)
        for gpu, candidates in self._candidates.items():
            now = candidates[0]
            best = serving_most(self._kernels, candidates)
            if best is None:
                message = no_setting_serves(needed, list(dict.fromkeys([gpu, *candidates])))
                # A package may have one library for each GPU, and load only the right one.
                if not _LACKS.isdisjoint(
                    finding.kind for finding in report.verdict(Gate()).findings
                ):
                    report.add("override-conflict", gpu, message)
                else:
                    report.warn("override", message)
            elif lacking := places_lacking(needed, now, [best]):
                report.add("set-override", gpu, self._advice(gpu, best, lacking))
            elif lacking := places_lacking(self._kernels, now, [best]):
                report.warn("override", f"{gpu}: {self._advice(gpu, best, lacking)}")

    def _advice(self, gpu: str, best: str, lacking: str) -> str:
        step = f"unset {OVERRIDE}" if best == gpu else f"set {OVERRIDE}={override_version(best)}"
        if best != gpu and len(self._machine.listed) > 1:
            step += ", and hide the other GPUs with ROCR_VISIBLE_DEVICES"
        return f"it finds no kernels in {lacking}; {step}, which suits the other libraries too"
