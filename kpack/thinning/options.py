"""What one run of `thin` was asked to do."""

from dataclasses import dataclass
from functools import cached_property

from kpack.diagnostics.gate import Gate
from kpack.errors import KpackError
from kpack.gpus.detection import GpuChoice, choose_gpus, under_override
from kpack.gpus.lists import TargetList, split_list
from kpack.gpus.registry import Registry
from kpack.gpus.registry_file import RegistryFiles, load_registry
from kpack.io.session import Resources
from kpack.results import Effort
from kpack.scan.choice import hardware_gpus
from kpack.wheels.compression import levels_of


@dataclass(frozen=True, kw_only=True)
class ThinOptions:
    """The arguments that every form of `thin` takes.

    Attributes:
        choice: The GPUs that the user chose.
        exact: Whether only their own code stays, and not that of their usual overrides.
        hardware: With `auto` and not `exact`, this machine's GPUs without any override.
        keeps_every_gpu: Whether nothing is taken out, not even code that no known GPU would pick.
        zstd_level: The level for bundles, which follows from `effort`.
        compress: Whether plain bundles become compressed ones.
        verify: Whether to check each new file against the original.
        gate: Decides which warnings stop the run.
        local_version: Whether a wheel's version gets a label that names the GPUs.
    """

    registry: Registry
    choice: GpuChoice
    exact: bool
    hardware: tuple[str, ...]
    keeps_every_gpu: bool
    resources: Resources
    effort: Effort
    zstd_level: int
    compress: bool
    verify: bool
    gate: Gate
    dry_run: bool
    local_version: bool

    @cached_property
    def chosen_gpus(self) -> tuple[str, ...]:
        """The GPUs in `choice`, with each group replaced by its members."""
        members = {gpu for key in self.choice.keys for gpu in self.registry.members(key)}
        return self.registry.ordered(members)

    @cached_property
    def kept_gpus(self) -> frozenset[str]:
        """The GPUs whose code and files stay, in every input."""
        gpus = (*self.chosen_gpus, *self.hardware)
        return frozenset(identity for gpu in gpus for identity in self.identities(gpu))

    def identities(self, gpu: str) -> tuple[str, ...]:
        """Return the GPUs whose code stays for `gpu`: itself, and then its usual override."""
        override = self.registry.nodes[gpu].usual_override
        return (gpu, override) if override and not self.exact else (gpu,)


def thin_options(
    *,
    gpus: TargetList,
    registry: RegistryFiles,
    resources: Resources,
    gate: Gate,
    effort: Effort,
    compress: bool,
    verify: bool,
    dry_run: bool,
    in_place: bool,
    exact: bool,
    local_version: bool = False,
) -> ThinOptions:
    """Check the arguments of `thin`, `thin_env` or `thin_tree`, and resolve the GPUs' names."""
    known = load_registry(registry)
    gpus = gpus if isinstance(gpus, str) else list(gpus)
    keeps_every_gpu = "all" in split_list(gpus)
    if not keeps_every_gpu:
        choice = under_override(choose_gpus(gpus, known), known, any_version=in_place)
    elif not compress:
        advice = "add --compress to keep every GPU in less space, or name your GPUs, or auto"
        raise KpackError("with 'all', there is nothing to take out", advice)
    elif local_version:
        raise KpackError("with 'all', there are no GPUs for --local-version to name")
    else:
        # As with a hidden GPU that `auto` finds, nobody is told if the input lacks one of these.
        choice = GpuChoice(known.gpus, detected=known.gpus, hidden=known.gpus)
    return ThinOptions(
        registry=known,
        choice=choice,
        exact=exact,
        hardware=tuple(hardware_gpus(known)) if "auto" in split_list(gpus) and not exact else (),
        keeps_every_gpu=keeps_every_gpu,
        resources=resources,
        effort=effort,
        zstd_level=levels_of(effort).zstd,
        compress=compress,
        verify=verify,
        gate=gate,
        dry_run=dry_run,
        local_version=local_version,
    )
