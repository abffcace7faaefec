"""`verify`: account for everything in wheels that were split, thinned or merged."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from kpack.commands.verify.archive import check_archives
from kpack.commands.verify.binaries import check_binaries, warn_of_hazards
from kpack.commands.verify.builds import check_build_requirements, find_builds, scan_as_one
from kpack.commands.verify.device_wheels import check_device_wheels
from kpack.commands.verify.extras import check_extras
from kpack.commands.verify.files import check_files
from kpack.commands.verify.host_metadata import check_host_metadata
from kpack.commands.verify.kernels import check_kernels, check_pack_keys
from kpack.commands.verify.manifests import check_host_manifest
from kpack.commands.verify.release import check_auto, check_hosts_agree, pair_with_originals
from kpack.commands.verify.report import Report
from kpack.commands.verify.subject import Subject, read_subject, sharers_by_host
from kpack.diagnostics.gate import Gate
from kpack.errors import KpackError, UnknownKeyError, os_errors_explained
from kpack.gpus.registry_file import RegistryFiles, load_registry
from kpack.io.scratch import Scratch
from kpack.io.session import Resources
from kpack.io.workers import Workers
from kpack.results import Progress, StrPath, Verdict
from kpack.scan.wheel import scan_wheel
from kpack.wheel_sets import sort_into_sets
from kpack.wheels.paths import wheel_paths
from kpack.wheels.reader import Wheel, open_wheel


@os_errors_explained()
def verify(
    paths: StrPath | Iterable[StrPath],
    *,
    against: StrPath | Iterable[StrPath] | None = None,
    registry: RegistryFiles = None,
    jobs: int | None = None,
    tmp_dir: StrPath | None = None,
    progress: Progress | None = None,
    strict: bool = False,
    allow: Iterable[str] = (),
) -> Verdict:
    """Check wheels that were split, thinned or merged. Faults are findings, not errors.

    Args:
        paths: Wheels, or folders of them.
        against: The fat wheels or the builds that they came from, or folders of them. With these,
            every byte must be the original's, or a change that kpack makes.
        registry: TOML files that add to the known GPUs.
        jobs: The number of threads.
        tmp_dir: Where scratch files go.
        progress: Is called with a step's name, and its bytes done and in all.
        strict: Make a finding of each warning that the wheels may not run.
        allow: The kinds of warning that never become a finding.
    """
    known, resources = load_registry(registry), Resources(jobs, tmp_dir, progress)
    given, fat_paths = wheel_paths(paths), [] if against is None else wheel_paths(against)
    gate, report = Gate(strict, allow), Report()
    with resources.scratch() as scratch:
        originals = [open_wheel(path, scratch) for path in fat_paths]
        sets, strays = sort_into_sets(_open_readable(given, scratch, report))
        report.findings += strays
        builds_of, original_of = find_builds(sets, originals), {}
        fats = [fat for fat in originals if all(fat not in own for own in builds_of.values())]
        others = [wheels for wheels in sets if wheels.host not in builds_of]
        if fats or not builds_of:
            original_of = pair_with_originals(others, fats, report)
        else:
            for wheels in others:
                report.add("no-original", wheels.host.path.name, "none of the builds is for it")
        sharers = sharers_by_host(sets)
        check_hosts_agree(sets, report)
        for wheels in sets:
            report.checked += [wheel.path.name for wheel in wheels.all]
            with resources.session() as session:
                # A fault in the fat wheel is an error: it is not what is being judged.
                original, fat = None, original_of.get(wheels.host)
                if fat:
                    original = scan_wheel(fat, known, session, excluded=wheels.excluded)
                elif builds := builds_of.get(wheels.host):
                    original = scan_as_one(builds, wheels, known, session, report)
                try:
                    own = sharers[wheels.host]
                    subject = read_subject(wheels, original, own, known, session, report)
                    _examine(subject, session.workers, report)
                except UnknownKeyError:
                    raise
                except KpackError as error:
                    report.unreadable(wheels.host.path, error)
    return report.verdict(gate)


def _open_readable(paths: Sequence[Path], scratch: Scratch, report: Report) -> list[Wheel]:
    wheels = []
    for path in paths:
        try:
            wheels.append(open_wheel(path, scratch))
        except KpackError as error:
            report.unreadable(path, error)
    return wheels


def _examine(subject: Subject, workers: Workers, report: Report) -> None:
    """Check one host and its device wheels."""
    check_archives(subject, workers, report)
    report.findings += subject.wheels.mismatches(subject.inventories)
    check_host_manifest(subject, report)
    check_extras(subject, report)
    check_host_metadata(subject, report)
    check_build_requirements(subject, report)
    check_device_wheels(subject, report)
    check_auto(subject, report)
    check_files(subject, report)
    check_binaries(subject, report)
    check_pack_keys(subject, report)
    check_kernels(subject, workers, report)
    warn_of_hazards(subject, report)
