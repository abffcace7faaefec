from collections.abc import Iterable

from kpack.errors import os_errors_explained
from kpack.gpus.registry_file import RegistryFiles, load_registry
from kpack.pipeline.session import Resources, as_paths, wheels_in
from kpack.proof.outputs import verify_wheels
from kpack.results import Progress, StrPath, Verdict


@os_errors_explained()
def verify(
    paths: StrPath | Iterable[StrPath],
    *,
    against: StrPath | Iterable[StrPath] | None = None,
    registry: RegistryFiles = None,
    jobs: int | None = None,
    tmp_dir: StrPath | None = None,
    progress: Progress | None = None,
) -> Verdict:
    """Check wheels, or folders of them. Faults are findings in the verdict, not errors."""
    originals = [] if against is None else wheels_in(as_paths(against))
    resources = Resources(jobs, tmp_dir, progress)
    return verify_wheels(wheels_in(as_paths(paths)), originals, load_registry(registry), resources)
