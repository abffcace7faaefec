import os

from kpack.errors import KpackError, os_errors_explained
from kpack.gpus.capabilities import TargetCapabilities, probe
from kpack.gpus.lists import TargetList, expand_groups, resolve_keys, split_list
from kpack.gpus.registry_file import RegistryFiles, load_registry
from kpack.gpus.target_id import SPIRV, TargetId
from kpack.io.workers import job_count
from kpack.results import StrPath


@os_errors_explained()
def caps(
    targets: TargetList,
    *,
    compiler: StrPath,
    registry: RegistryFiles = None,
    jobs: int | None = None,
) -> tuple[TargetCapabilities, ...]:
    """What `compiler` says that each target's instruction set can do."""
    known = load_registry(registry)
    listed = expand_groups(resolve_keys(split_list(targets), known), known)
    if TargetId(SPIRV) in listed:
        raise KpackError(f"{SPIRV} is not an instruction set")
    return tuple(probe(listed, os.fspath(compiler), known, job_count(jobs)))
