"""`--verify` for a binary outside any wheel: check the new file against the old one."""

from kpack.binary.fatbin import FatBinary, read_fat_binary
from kpack.errors import KpackError
from kpack.io.data import Data
from kpack.io.workers import Workers
from kpack.loaders.lookup import RuntimeModel
from kpack.proofs.accounting.changes import unexplained_changes
from kpack.thinning.plan import ThinPlan
from kpack.validate.comparison import Comparison


def refuse_faulty_binary(plan: ThinPlan, name: str, content: Data, workers: Workers) -> None:
    """Raise unless the plan's GPUs can use `content` in place of the binary `name`."""
    place = f"{plan.inventory.name}: {name}"
    try:
        faults = _faults(plan, name, read_fat_binary(content, name), workers)
    except KpackError as error:
        faults = list(error.lines)
    if faults:
        raise KpackError(f"{place}: the new file failed its check, so nothing was written", *faults)


def _faults(plan: ThinPlan, name: str, new: FatBinary | None, workers: Workers) -> list[str]:
    old, registry = plan.inventory.binaries[name], plan.inventory.registry
    if new is None or len(new.wrappers) != len(old.wrappers):
        return ["it does not have the old file's wrappers"]
    runtime = RuntimeModel(registry, open_pack=lambda _: None)
    runtimes = {}
    for gpu in plan.gpus:
        for device in registry.devices(gpu, plan.inventory.target_counts[name]):
            runtimes[device] = runtime
    workers.begin(f"comparing {name}", 0)
    findings = Comparison(runtime, runtimes, workers).compare(name, "", old, new)
    faults = [finding.message for finding in findings]
    known = old.image.faults()
    faults += [fault for fault in new.image.faults() if fault not in known]
    faults += unexplained_changes(old, new, by_kpack=True)
    return faults
