from collections.abc import Iterable
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path

from kpack.commands.verify import refuse_faulty
from kpack.errors import os_errors_explained
from kpack.gpus.databases import DatabaseRules
from kpack.gpus.detection import chosen_keys
from kpack.gpus.lists import TargetList
from kpack.gpus.registry_file import RegistryFiles, load_registry
from kpack.output.staging import staging_folder
from kpack.output.writer import Writer
from kpack.pipeline.repack import Repack
from kpack.pipeline.session import Resources, as_paths
from kpack.plans.thin import plan_thin
from kpack.plans.thin_environment import Saving, plan_environment, thin_package
from kpack.plans.thin_write import write_thin
from kpack.results import Effort, Progress, Result, StrPath
from kpack.wheels.installed import installed_packages, site_folders

__all__ = ["EnvironmentResult", "Saving", "thin", "thin_env"]


@dataclass(frozen=True)
class EnvironmentResult:
    packages: tuple[Saving, ...]
    dry_run: bool
    warnings: tuple[str, ...]


@os_errors_explained()
def thin(
    wheels: StrPath | Iterable[StrPath],
    out: StrPath,
    *,
    gpus: TargetList,
    effort: Effort = "default",
    verify: bool = False,
    dry_run: bool = False,
    registry: RegistryFiles = None,
    jobs: int | None = None,
    tmp_dir: StrPath | None = None,
    progress: Progress | None = None,
) -> Result:
    """Write each fat wheel to the folder `out` with only the code that `gpus` need."""
    known = load_registry(registry)
    keys = chosen_keys(gpus, known)
    pipeline = Repack(
        plan=lambda _, code: plan_thin(code, keys),
        write=write_thin,
        registry=known,
        rules=DatabaseRules(),
        resources=Resources(jobs, tmp_dir, progress),
        effort=effort,
        dry_run=dry_run,
        check=refuse_faulty if verify else None,
    )
    return pipeline.run(as_paths(wheels), Path(out))


@os_errors_explained()
def thin_env(
    env: StrPath,
    *,
    gpus: TargetList,
    effort: Effort = "default",
    dry_run: bool = False,
    registry: RegistryFiles = None,
    jobs: int | None = None,
    tmp_dir: StrPath | None = None,
    progress: Progress | None = None,
) -> EnvironmentResult:
    """Thin, in place, the packages that are installed in the environment `env`."""
    known, savings = load_registry(registry), []
    keys, site = chosen_keys(gpus, known), site_folders(Path(env).resolve())[0]
    # The lock is taken before anything is read, so that two runs do not plan on the same files.
    with nullcontext() if dry_run else staging_folder(site) as stage:
        plans, warnings = plan_environment(installed_packages(env), keys, known)
        for package, plan in plans.items():
            with Resources(jobs, tmp_dir, progress).session() as session:
                saving, more = thin_package(package, plan, Writer(session, effort), stage)
            savings.append(saving)
            warnings += more
    return EnvironmentResult(tuple(savings), dry_run, tuple(warnings))
