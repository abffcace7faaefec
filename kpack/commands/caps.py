"""`kpack caps`: what each instruction set can do."""

import os

from kpack.errors import KpackError, os_errors_explained
from kpack.gpus.capabilities import TargetCapabilities, probe
from kpack.gpus.lists import TargetList, expand_groups, read_list, resolve_keys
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
    """Ask `compiler` what each target's instruction set can do.

    Args:
        targets: Targets, groups and product names, as one string or several.
        compiler: The name or path of a clang with the AMDGPU back end.
        registry: Files that add to the target registry.
        jobs: How many compilers may run at once. The default is one for each core.
    """
    known = load_registry(registry)
    listed = expand_groups(resolve_keys(read_list(targets, known), known), known)
    if TargetId(SPIRV) in listed:
        raise KpackError(f"{SPIRV} is not an instruction set")
    return tuple(probe(listed, os.fspath(compiler), known, job_count(jobs)))
