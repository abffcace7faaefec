"""`doctor`: check that each GPU finds its code in what is installed, without running any of it."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from kpack.commands.doctor.coverage import check_kernels, gpus_to_examine
from kpack.commands.doctor.databases import Databases
from kpack.commands.doctor.device_wheels import check_device_wheels, warn_of_leftovers
from kpack.commands.doctor.files import check_files, check_finished, check_joins, check_metadata
from kpack.commands.doctor.frameworks import check_for_rocm_code
from kpack.commands.doctor.hip import check_entry_ids, check_gpus_together, check_hip_runtime
from kpack.commands.doctor.machine import Machine, read_machine
from kpack.commands.doctor.overrides import judge_overrides, kernels_under_overrides
from kpack.commands.doctor.subjects import Subject, find_subjects, usual_environment
from kpack.commands.doctor.system import System, describe_system
from kpack.diagnostics.gate import Gate
from kpack.errors import os_errors_explained
from kpack.gpus.lists import TargetList
from kpack.gpus.registry_file import RegistryFiles, load_registry
from kpack.io.workers import Workers
from kpack.results import StrPath, Verdict
from kpack.scan.coverage import Kernels
from kpack.scan.hip_runtimes import RuntimeSearch
from kpack.validate.report import Report
from kpack.wheels.installed import real_prefix
from kpack.wheels.paths import as_paths

__all__ = ["Diagnosis", "System", "doctor"]


@dataclass(frozen=True)
class Diagnosis(Verdict):
    """What `doctor` returns: a `Verdict`, and the `system` that it holds for."""

    system: System


@os_errors_explained()
def doctor(
    env: StrPath | None = None,
    *,
    gpus: TargetList = "auto",
    registry: RegistryFiles = None,
    jobs: int | None = None,
    paths: StrPath | Iterable[StrPath] | None = None,
) -> Diagnosis:
    """Check that GPUs find their kernels, and that the files they need are unchanged.

    Args:
        env: A Python environment. If neither this nor `paths` is given, it is the active one.
            With none active, it is kpack's own or, if that has no GPU code, `./.venv`.
        gpus: Targets, groups or products; or `auto`, for the GPUs that the runtime lists here.
        registry: TOML files that add to the target registry.
        jobs: The most threads to use. By default, one for each core.
        paths: Folders of any kind, such as a ROCm install, and single binaries.
    """
    known = load_registry(registry)
    if env is None and paths is None:
        env = usual_environment(known)
    prefix, report = None if env is None else real_prefix(env), Report()
    places = [] if paths is None else as_paths(paths)
    found = find_subjects(prefix, places, known, report)
    machine = read_machine(gpus, known, report)
    runtimes = RuntimeSearch([subject.inventory for subject in found])
    kernels: set[Kernels] = set()
    with Workers(jobs) as workers:
        for subject in found:
            kernels |= _examine(subject, machine, runtimes, workers)
    judge_overrides(kernels, machine, report)
    check_joins(found, report)
    check_for_rocm_code(found, ", ".join(map(str, filter(None, [prefix, *places]))), report)
    _close_report(found, report)
    system = describe_system(prefix, machine, found, runtimes, known)
    return Diagnosis(**vars(report.verdict(Gate())), system=system)


def _examine(
    subject: Subject, machine: Machine, runtimes: RuntimeSearch, workers: Workers
) -> set[Kernels]:
    """Run the checks in order. Each skips the GPUs whose problem an earlier one has reported.

    Return the subject's kernels, unless it is damaged, for `judge_overrides`.
    """
    if not (check_finished(subject) and check_metadata(subject, workers)):
        return set()
    gpus = gpus_to_examine(subject, machine)
    gpus = check_device_wheels(subject, gpus)
    warn_of_leftovers(subject)
    check_hip_runtime(subject, runtimes)
    databases = Databases(subject)
    databases.warn_of_unread_files()
    if not check_files(subject, gpus, databases, workers):
        subject.report.skip(f"the kernel lookups of {subject.name}")
        return set()
    gpus = check_kernels(subject, gpus, machine)
    check_entry_ids(subject, gpus, runtimes)
    databases.check(gpus)
    check_gpus_together(subject, machine, runtimes)
    return kernels_under_overrides(subject, databases, machine)


def _close_report(subjects: Sequence[Subject], report: Report) -> None:
    """Add to the report what was examined, and what `doctor` can never check."""
    examined = [subject for subject in subjects if subject.has_gpu_code]
    report.checked += [subject.name for subject in examined if not subject.is_device_wheel]
    if any(subject.package for subject in examined):
        report.skip("changes that RECORD was rewritten to match, unless kpack.json lists the file")
    if any(subject.package is None for subject in examined):
        report.skip("whether files outside Python packages are missing")
    report.skip("files that hold no code for these GPUs")
