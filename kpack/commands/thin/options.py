"""What one run of `thin` was asked to do."""

from dataclasses import dataclass

from kpack.diagnostics.gate import Gate
from kpack.gpus.detection import Choice
from kpack.gpus.registry import Registry
from kpack.io.session import Resources
from kpack.results import Effort


@dataclass(frozen=True, kw_only=True)
class ThinOptions:
    """The arguments that every form of `thin` takes.

    Attributes:
        registry: The known GPUs and database rules.
        choice: The GPUs to keep.
        resources: The threads and the scratch space that the run may use.
        effort: How hard to compress.
        compress: Whether plain bundles become compressed ones.
        verify: Whether to check what is new against what it replaces.
        gate: Decides which warnings stop the run.
        dry_run: Whether to write nothing.
        local_version: Whether a wheel's version gets a label that names the GPUs.
    """

    registry: Registry
    choice: Choice
    resources: Resources
    effort: Effort
    compress: bool
    verify: bool
    gate: Gate
    dry_run: bool
    local_version: bool = False
