"""Warn of problems that thinned code would cause on this machine's GPUs."""

from collections.abc import Iterable, Sequence

from kpack.diagnostics.notices import Notice, notice
from kpack.gpus.detection import driver_gpus, visible_gpus
from kpack.thinning.options import ThinOptions
from kpack.thinning.plan import ThinPlan


def own_gpu_warnings(plans: Sequence[ThinPlan], options: ThinOptions) -> list[Notice]:
    """Warn if thinning in place deletes code that this machine's GPUs use. It cannot be undone."""
    # Ask only the driver: ROCm's programs may be part of the tree that is being thinned.
    own = driver_gpus(options.registry)
    if not own:
        return []
    notices = []
    for gpu in dict.fromkeys(own):
        if gpu not in options.chosen_gpus and any(plan.takes_from(gpu) for plan in plans):
            message = f"this deletes code that this machine's {gpu} uses; add auto to --gpus"
            notices.append(notice("own-gpu", message))
    visible = visible_gpus(options.registry)
    return [*notices, *gpu_order_warnings(plans, visible)]


def gpu_order_warnings(plans: Iterable[ThinPlan], visible: Sequence[str]) -> list[Notice]:
    """Warn of each GPU that is left without code, and is listed before a GPU that has code.

    The runtime gives up on a bundle at the first GPU for which it finds nothing.

    Args:
        visible: This machine's GPUs, in the runtime's order.
    """
    notices = []
    for plan in plans:
        for position, gpu in enumerate(visible):
            later = [other for other in visible[position + 1 :] if other in plan.gpus]
            # A chosen GPU without code gets a warning of its own.
            is_chosen = gpu in plan.gpus or gpu in plan.options.choice.keys
            if not later or is_chosen or not _loses_code(plan, gpu):
                continue
            message = (
                f"this machine lists a {gpu}, whose code is not kept, before its {later[0]},"
                f" which then finds no code either; hide the {gpu} with HIP_VISIBLE_DEVICES"
            )
            notices.append(notice("gpu-order", message))
    return list(dict.fromkeys(notices))


def _loses_code(plan: ThinPlan, gpu: str) -> bool:
    """Whether some bundle keeps code for other GPUs, but none for `gpu`."""
    for _, bundle, entries in plan.staying_entries():
        offer = bundle.code_objects.items()
        offered = {target.processor for target, entry in offer if entry in entries}
        if offered and not plan.inventory.registry.can_run(gpu, offered):
            return True
    return False
