"""Judge how the inputs of a whole run serve the chosen GPUs: as they are, or under an override."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from kpack.diagnostics.notices import Notice, in_report_order, notice
from kpack.gpus.kfd import OVERRIDE
from kpack.gpus.target_id import SPIRV, override_version
from kpack.scan.choice import ChosenGpus, match_gpus, meant_keys
from kpack.scan.coverage import (
    Kernels,
    essential,
    gpus_with_code,
    kernels_of,
    no_setting_serves,
    obeys_overrides,
    places_lacking,
    runnable_gpus,
    serving_most,
)
from kpack.scan.inventory import Inventory
from kpack.thinning.options import ThinOptions
from kpack.thinning.results import ThinResult
from kpack.validate.gpu_warnings import NO_DEVICE_CODE

_HARMLESS_COPY = notice("no-device-code", NO_DEVICE_CODE.message)


class Advice(NamedTuple):
    """The verdict on a run.

    Attributes:
        overrides: The value of HSA_OVERRIDE_GFX_VERSION for each chosen GPU that needs one.
    """

    overrides: Mapping[str, str]
    notices: Sequence[Notice]


class Serving:
    """Remembers which GPUs each input has kernels for. It holds no file open."""

    def __init__(self, options: ThinOptions) -> None:
        self._options, self._registry = options, options.registry
        self._kernels: set[Kernels] = set()
        self._with_code: set[str] = set()
        self._meant_keys = meant_keys(options.choice, options.registry)
        self._meant = {gpu for key in self._meant_keys for gpu in options.registry.members(key)}

    def serves(self, inventory: Inventory[object]) -> bool:
        """Whether any chosen GPU can run `inventory`, with its usual override or without."""
        return not self._runnable([inventory]).isdisjoint(self._options.chosen_gpus)

    def admit(self, inventory: Inventory[object]) -> ChosenGpus:
        """Add a wheel, as `admit_together` does. Also warn of GPUs that it was not built for."""
        gpus, notices = self.admit_together([inventory], inventory.name)
        return ChosenGpus(gpus, (*notices, *self._few_kernels(inventory, gpus)))

    def admit_together(self, inventories: Sequence[Inventory[object]], name: str) -> ChosenGpus:
        """Add `inventories` to the run, and return the GPUs whose code the chosen ones will load.

        Raises if a named GPU can run none of them. Messages call them `name`.
        """
        options, registry = self._options, self._registry
        inventories = [inventory for inventory in inventories if inventory.has_gpu_code]
        if not inventories:
            return ChosenGpus((), ())
        with_code = registry.ordered(set[str]().union(*map(gpus_with_code, inventories)))
        runnable = self._runnable(inventories)
        chosen = match_gpus(name, with_code, runnable, options.choice, registry)
        if options.keeps_every_gpu:
            return chosen
        wanted = {other for gpu in options.chosen_gpus for other in self._candidates(gpu)}
        kernels: set[Kernels] = set()
        for inventory in filter(obeys_overrides, inventories):
            kernels.update(kernels_of(inventory, wanted))
        self._kernels |= kernels
        self._with_code.update(with_code)
        loading = {serving_most(kernels, self._kept(gpu)) or gpu for gpu in chosen.gpus}
        return chosen._replace(gpus=registry.ordered(loading))

    def advice(self) -> Advice:
        """Choose one override for each GPU that needs one, or warn that none will do."""
        overrides, notices, needed = {}, [], essential(self._kernels)
        for gpu in self._gpus_to_advise():
            best, kept = serving_most(needed, self._candidates(gpu)), self._kept(gpu)
            if best and best not in kept:
                notices.append(self._needs_override(gpu, best))
            elif not (best := serving_most(self._kernels, kept)):
                message = no_setting_serves(needed, kept)
                notices.append(notice("override-conflict", message))
            elif best != gpu and (version := override_version(best)):
                overrides[gpu] = version
        return Advice(overrides, notices)

    def applied_to(self, results: Sequence[ThinResult]) -> list[ThinResult]:
        """Add `advice` to the results of all inputs. The first one gets its warnings."""
        overrides, pending = self.advice()
        advised = []
        for result in results:
            notices = [*result.notices, *pending]
            if self._with_code:
                # Beside wheels with GPU code, one without any is no mistake.
                notices = [_HARMLESS_COPY if n == NO_DEVICE_CODE else n for n in notices]
            advised.append(replace(result, overrides=overrides, notices=in_report_order(notices)))
            pending = ()
        return advised

    def _candidates(self, gpu: str) -> list[str]:
        """List the GPUs that `gpu` can safely pass for, starting with itself."""
        return [gpu, *self._registry.nodes[gpu].runs_code_of]

    def _kept(self, gpu: str) -> list[str]:
        return [other for other in self._candidates(gpu) if other in self._options.kept_gpus]

    def _runnable(self, inventories: Iterable[Inventory[object]]) -> set[str]:
        runnable: set[str] = set()
        for inventory in inventories:
            with_code = set(runnable_gpus(inventory))
            runnable |= with_code
            if obeys_overrides(inventory):
                for gpu in self._meant:
                    if with_code.intersection(self._options.identities(gpu), self._candidates(gpu)):
                        runnable.add(gpu)
        return runnable

    def _gpus_to_advise(self) -> tuple[str, ...]:
        """Return the chosen GPUs that are meant to run. Of a group, those that have code."""
        gpus: set[str] = set()
        for key in self._meant_keys:
            members = self._registry.members(key)
            gpus.update(self._with_code.intersection(members) or members)
        return self._registry.ordered(gpus)

    def _needs_override(self, gpu: str, other: str) -> Notice:
        remedy = f"add {other} to --gpus"
        if other == self._registry.nodes[gpu].usual_override:
            remedy = "leave out --exact"
        message = (
            f"{gpu} can run {places_lacking(self._kernels, gpu, [other])} only with"
            f" {OVERRIDE}={override_version(other)}, whose code this deletes; {remedy}"
        )
        return notice("needs-override", message)

    def _few_kernels(self, inventory: Inventory[object], loading: Collection[str]) -> list[Notice]:
        """Warn of each GPU for which a few libraries have generic code, and the rest nothing."""
        built_for = {target.processor for target in inventory.targets}
        built_for.update(db.key for db in inventory.databases.values() if not db.is_optional)
        counts = (inventory.target_counts[name] for name in inventory.fat_libraries)
        libraries = [{target.processor for target in count} for count in counts if count]
        notices = []
        for gpu in self._meant_keys:
            if gpu not in loading or not built_for.isdisjoint((*self._kept(gpu), SPIRV)):
                continue
            served = sum(self._registry.can_run(gpu, library) for library in libraries)
            if served * 2 < len(libraries):
                share = f"only {served} of its {len(libraries)} libraries"
                message = f"it was not built for {gpu}, which can run {share}"
                notices.append(notice("few-kernels", message))
        return notices
