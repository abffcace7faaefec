from kpack.errors import os_errors_explained
from kpack.gpus.detection import chosen_keys
from kpack.gpus.lists import TargetList
from kpack.gpus.registry_file import RegistryFiles, load_registry
from kpack.io.workers import Workers
from kpack.proof.doctor import Doctor
from kpack.results import StrPath, Verdict
from kpack.wheels.installed import active_prefix, installed_packages


@os_errors_explained()
def doctor(
    env: StrPath | None = None,
    *,
    gpus: TargetList = "auto",
    registry: RegistryFiles = None,
    jobs: int | None = None,
) -> Verdict:
    """Check that `gpus` find their kernels in `env`, which by default is the active environment."""
    known = load_registry(registry)
    packages = installed_packages(active_prefix() if env is None else env)
    keys = chosen_keys(gpus, known)
    with Workers(jobs) as workers:
        return Doctor(packages, keys, known, workers).examine()
