from pathlib import Path

from kpack.errors import os_errors_explained
from kpack.gpus.registry_file import RegistryFiles, load_registry
from kpack.pipeline.census import Census, Inspection, Library
from kpack.pipeline.session import Resources
from kpack.results import Progress, StrPath

__all__ = ["Inspection", "Library", "inspect"]


@os_errors_explained()
def inspect(
    path: StrPath,
    *,
    registry: RegistryFiles = None,
    jobs: int | None = None,
    tmp_dir: StrPath | None = None,
    progress: Progress | None = None,
) -> Inspection:
    """Where the bytes of a wheel, a binary, a pack or a folder go."""
    census = Census(load_registry(registry), Resources(jobs, tmp_dir, progress))
    census.add_path(Path(path))
    return census.result(Path(path))
