"""The state that all inputs of one `thin -o` share."""

from dataclasses import dataclass

from kpack.commands.thin.hashes import Digest
from kpack.gpus.detection import visible_gpus
from kpack.io.scratch import Scratch
from kpack.io.urls import Url
from kpack.output.delivery import Delivery
from kpack.results import StrPath
from kpack.scan.choice import ChosenGpus
from kpack.scan.inventory import Inventory
from kpack.scan.refusals import Refusals
from kpack.thinning.options import ThinOptions
from kpack.thinning.plan import ThinPlan, plan_thin
from kpack.thinning.runtime_warnings import gpu_order_warnings
from kpack.thinning.serving import Serving


@dataclass(frozen=True)
class FetchOptions:
    """The arguments of `thin` that say where wheels come from.

    Attributes:
        python: The Python to choose wheels for, as the user named it.
        hashes: Each input must have one of these, if there are any.
    """

    index: Url | None
    python: StrPath | None
    hashes: tuple[Digest, ...]


class ThinRun:
    """One run of `thin`, on any mix of wheels and libraries.

    Attributes:
        delivery: Each output's name is claimed here as soon as it is known.
        lasting: Scratch space that holds the drafts until they are written.
        refusals: Once this holds an error, later inputs are checked but not thinned.
        serving: Each input is admitted here, so that one override is chosen for all.
    """

    def __init__(self, options: ThinOptions, delivery: Delivery, lasting: Scratch) -> None:
        self.options, self.delivery, self.lasting = options, delivery, lasting
        self.refusals = Refusals(options.registry)
        self.serving = Serving(options)
        self._visible_gpus = visible_gpus(options.registry)

    def plan(self, inventory: Inventory[object], chosen: ChosenGpus, leave_whole: bool) -> ThinPlan:
        """Plan one input, and add the warnings about the chosen GPUs and this machine's."""
        plan = plan_thin(inventory, chosen.gpus, self.options, leave_whole)
        order = gpu_order_warnings([plan], self._visible_gpus)
        return plan.with_notices([*chosen.notices, *order])
