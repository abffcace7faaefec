"""What one run of `thin` was asked to do."""

from collections.abc import Mapping
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

from kpack.diagnostics.gate import Gate
from kpack.gpus.detection import GpuChoice, choose_gpus, under_override
from kpack.gpus.registry import Registry
from kpack.gpus.registry_file import load_registry
from kpack.io.session import Resources
from kpack.results import Effort
from kpack.wheels.compression import levels_of


@dataclass(frozen=True, kw_only=True)
class ThinOptions:
    """The arguments that every form of `thin` takes.

    Attributes:
        choice: The GPUs to keep.
        zstd_level: The level for bundles, which follows from `effort`.
        compress: Whether plain bundles become compressed ones.
        verify: Whether to check each new file against the original.
        gate: Decides which warnings stop the run.
        local_version: Whether a wheel's version gets a label that names the GPUs.
    """

    registry: Registry
    choice: GpuChoice
    resources: Resources
    effort: Effort
    zstd_level: int
    compress: bool
    verify: bool
    gate: Gate
    dry_run: bool
    local_version: bool


def parse_thin_options(arguments: Mapping[str, Any], in_place: bool) -> ThinOptions:
    """Parse the `arguments` of `thin`, `thin_env` or `thin_tree`, given by parameter name."""
    given = SimpleNamespace(**arguments)
    registry = load_registry(given.registry)
    return ThinOptions(
        registry=registry,
        choice=under_override(choose_gpus(given.gpus, registry), registry, any_version=in_place),
        resources=Resources(given.jobs, given.tmp_dir, given.progress),
        effort=given.effort,
        zstd_level=levels_of(given.effort).zstd,
        compress=given.compress,
        verify=given.verify,
        gate=Gate(given.strict, given.allow),
        dry_run=given.dry_run,
        local_version=not in_place and given.local_version,
    )
