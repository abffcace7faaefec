"""`kpack detect`: this machine's GPUs."""

from pathlib import Path

from kpack.errors import os_errors_explained
from kpack.gpus.detection import Gpu, find_gpus
from kpack.gpus.registry_file import RegistryFiles, load_registry
from kpack.results import StrPath

__all__ = ["Gpu", "detect"]


@os_errors_explained()
def detect(*, sysfs: StrPath | None = None, registry: RegistryFiles = None) -> tuple[Gpu, ...]:
    """Return this machine's GPUs, as the HIP runtime will see them. Raise if there is none.

    They are in the driver's order. A GPU that could be either of two targets is listed twice.

    Args:
        sysfs: Where sysfs is mounted, if not at `/sys`.
        registry: Files that add to the target registry.
    """
    return find_gpus(load_registry(registry), None if sysfs is None else Path(sysfs))
