"""What one run of `thin` was asked to do."""

from collections.abc import Iterable
from typing import TypedDict

from kpack.diagnostics.gate import Gate
from kpack.errors import KpackError
from kpack.gpus.detection import GpuChoice, choose_gpus, under_override
from kpack.gpus.lists import TargetList, split_list
from kpack.gpus.registry_file import RegistryFiles, load_registry
from kpack.io.session import Resources
from kpack.results import Effort, Progress, StrPath
from kpack.scan.choice import hardware_gpus
from kpack.wheels.compression import levels_of


class ThinKeywords(TypedDict, total=False):
    """The keywords that `thin`, `thin_env` and `thin_tree` share. `thin` describes them."""

    exact: bool
    compress: bool
    effort: Effort
    verify: bool
    dry_run: bool
    strict: bool
    allow: Iterable[str]
    registry: RegistryFiles
    jobs: int | None
    tmp_dir: StrPath | None
    progress: Progress | None


class ThinOptions:
    """The arguments of any form of `thin`, checked, and with the GPUs' names resolved.

    Attributes:
        gate: Decides which warnings stop the run.
        zstd_level: The level for bundles, which follows from `effort`.
        keeps_every_gpu: Whether nothing is taken out, not even code that no known GPU would pick.
        choice: The GPUs that the user chose.
        chosen_gpus: The same, with each group replaced by its members.
        hardware: With `auto` and not `exact`, this machine's GPUs without any override.
        kept_gpus: The GPUs whose code and files stay, in every input.
    """

    def __init__(
        self,
        gpus: TargetList,
        keywords: ThinKeywords,
        *,
        in_place: bool,
        local_version: bool = False,
    ) -> None:
        if unknown := keywords.keys() - ThinKeywords.__annotations__.keys():
            raise TypeError(f"unexpected keyword argument '{min(unknown)}'")
        self.gate = Gate(keywords.get("strict", False), keywords.get("allow", ()))
        self.registry = registry = load_registry(keywords.get("registry"))
        self.resources = Resources(
            keywords.get("jobs"), keywords.get("tmp_dir"), keywords.get("progress")
        )
        self.effort: Effort = keywords.get("effort", "default")
        self.zstd_level = levels_of(self.effort).zstd
        self.exact, self.compress = keywords.get("exact", False), keywords.get("compress", False)
        self.verify, self.dry_run = keywords.get("verify", False), keywords.get("dry_run", False)
        self.local_version = local_version

        gpus = gpus if isinstance(gpus, str) else list(gpus)
        self.keeps_every_gpu = "all" in split_list(gpus)
        if not self.keeps_every_gpu:
            choice = under_override(choose_gpus(gpus, registry), registry, any_version=in_place)
        elif not self.compress:
            advice = "add --compress to keep every GPU in less space, or name your GPUs, or auto"
            raise KpackError("with 'all', there is nothing to take out", advice)
        elif local_version:
            raise KpackError("with 'all', there are no GPUs for --local-version to name")
        else:
            # As with a hidden GPU that `auto` finds, nobody is told if the input lacks one of them.
            choice = GpuChoice(registry.gpus, detected=registry.gpus, hidden=registry.gpus)
        self.choice = choice
        members = {gpu for key in choice.keys for gpu in registry.members(key)}
        self.chosen_gpus = registry.ordered(members)
        keeps_hardware = "auto" in split_list(gpus) and not self.exact
        self.hardware = tuple(hardware_gpus(registry)) if keeps_hardware else ()
        kept = (*self.chosen_gpus, *self.hardware)
        self.kept_gpus = frozenset(identity for gpu in kept for identity in self.identities(gpu))

    def identities(self, gpu: str) -> tuple[str, ...]:
        """Return the GPUs whose code stays for `gpu`: itself, and then its usual override."""
        override = self.registry.nodes[gpu].usual_override
        return (gpu, override) if override and not self.exact else (gpu,)
