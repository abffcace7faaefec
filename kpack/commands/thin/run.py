"""The state that all inputs of one `thin -o` share."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from kpack.commands.thin.hashes import Digest
from kpack.commands.thin.pins import Pins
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
from kpack.wheels.names import WheelName


@dataclass(frozen=True, kw_only=True)
class FetchOptions:
    """The arguments of `thin` that say where wheels come from. `thin` explains each."""

    index: Url | None
    extra_indexes: tuple[Url, ...]
    find_links: tuple[str, ...]
    no_index: bool
    requirements: tuple[Path, ...]
    constraints: tuple[Path, ...]
    no_deps: bool
    pre: bool
    python: StrPath | None
    platform: str | None
    hashes: tuple[Digest, ...]
    trust_server: bool
    timeout: float | None
    announce: Callable[[str], None] | None

    @property
    def can_resolve(self) -> bool:
        """Whether the user said where to look for projects. Only then is a bare word a name."""
        return bool(self.index or self.extra_indexes or self.find_links or self.requirements)

    @property
    def writes_lock(self) -> bool:
        return bool(self.requirements) or (self.can_resolve and not self.no_deps)


class ThinRun:
    """One run of `thin`, on any mix of wheels and libraries.

    Attributes:
        delivery: Each output's name is claimed here as soon as it is known.
        lasting: Scratch space that holds the drafts until they are written.
        refusals: Once this holds an error, later inputs are checked but not thinned.
        serving: Each input is admitted here, so that one override is chosen for all.
        pins: With `--local-version`, each wheel is added here.
        labelled: The fat wheels whose outputs get a label.
        replaceable: The files in the output folder that its lock says kpack made.
    """

    def __init__(self, options: ThinOptions, delivery: Delivery, lasting: Scratch) -> None:
        self.options, self.delivery, self.lasting = options, delivery, lasting
        self.refusals = Refusals(options.registry)
        self.serving = Serving(options)
        self.pins = Pins()
        self.labelled: list[WheelName] = []
        self.replaceable: set[str] = set()
        self._visible_gpus = visible_gpus(options.registry)

    def plan(self, inventory: Inventory[object], chosen: ChosenGpus, leave_whole: bool) -> ThinPlan:
        """Plan one input, and add the warnings about the chosen GPUs and this machine's."""
        plan = plan_thin(inventory, chosen.gpus, self.options, leave_whole)
        order = gpu_order_warnings([plan], self._visible_gpus)
        return plan.with_notices([*chosen.notices, *order])
