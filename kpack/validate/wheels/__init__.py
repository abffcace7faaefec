"""Verify wheels that were split, thinned or merged."""

from collections.abc import Sequence
from pathlib import Path

from kpack.diagnostics.gate import Gate
from kpack.diagnostics.kinds import ALLOWABLE
from kpack.diagnostics.notices import Finding
from kpack.errors import KpackError, UnknownKeyError
from kpack.gpus.registry import Registry
from kpack.io.scratch import Scratch
from kpack.io.session import Resources
from kpack.io.workers import Workers
from kpack.release.wheel_sets import sort_into_sets
from kpack.results import Verdict
from kpack.scan.wheel import scan_wheel
from kpack.validate.report import Report
from kpack.validate.wheels.archive import check_archives
from kpack.validate.wheels.binaries import check_binaries, warn_of_gpu_code
from kpack.validate.wheels.builds import check_build_requirements, find_builds, scan_as_one
from kpack.validate.wheels.device_wheels import check_device_wheels
from kpack.validate.wheels.extras import check_extras
from kpack.validate.wheels.files import check_files
from kpack.validate.wheels.host_metadata import check_host_metadata
from kpack.validate.wheels.kernels import UnusedEntries, check_kernels, check_pack_entries
from kpack.validate.wheels.manifests import check_host_manifest
from kpack.validate.wheels.readers import check_readers
from kpack.validate.wheels.release import check_auto, check_hosts_agree, pair_with_originals
from kpack.validate.wheels.subject import Subject, read_subject, sharers_by_host
from kpack.wheels.reader import Wheel, open_wheel


def refuse_unless_verified(
    staged: Sequence[Path],
    fat_paths: Sequence[Path | Wheel],
    registry: Registry,
    resources: Resources,
    are_builds: bool = False,
) -> None:
    """Run `--verify` on the staged outputs before they are renamed, and raise if it fails."""
    # The command's own gate has passed the warnings already.
    verdict = verify_wheels(
        staged, fat_paths, registry, Gate(allow=ALLOWABLE), resources, are_builds
    )
    if not verdict.ok:
        headline = "the outputs failed their check, so nothing was written"
        raise KpackError(headline, *map(str, verdict.findings), kind=verdict.findings[0].kind)


def verify_wheels(
    paths: Sequence[Path],
    fat_paths: Sequence[Path | Wheel],
    registry: Registry,
    gate: Gate,
    resources: Resources,
    are_builds: bool = False,
) -> Verdict:
    """Check the wheels at `paths`, and compare them with those at `fat_paths`, if there are any.

    A fat wheel that has no path, because it is on a server, is given already opened.
    `are_builds` says that `fat_paths` are inputs of `combine`. Otherwise their names must show it.
    """
    report = Report()
    unused: UnusedEntries = {}
    with resources.scratch() as scratch:
        originals = [
            fat if isinstance(fat, Wheel) else open_wheel(fat, scratch) for fat in fat_paths
        ]
        sets, strays = sort_into_sets(_open_readable(paths, scratch, report))
        report.findings += strays
        builds_of, original_of = find_builds(sets, originals, are_builds), {}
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
                # A fault in the fat wheel raises: findings are only about the checked wheels.
                original, fat = None, original_of.get(wheels.host)
                if fat:
                    original = scan_wheel(fat, registry, session, excluded=wheels.excluded)
                elif builds := builds_of.get(wheels.host):
                    original = scan_as_one(builds, wheels, registry, session, report)
                try:
                    own = sharers[wheels.host]
                    subject = read_subject(wheels, original, own, registry, session, report)
                    _examine(subject, unused, session.workers, report)
                except UnknownKeyError:
                    raise
                except KpackError as error:
                    report.findings.append(_unreadable(wheels.host.path, error))
    report.checked = list(dict.fromkeys(report.checked))  # hosts may share wheels
    report.skip("whether the kernels run")
    return report.verdict(gate)


def _open_readable(paths: Sequence[Path], scratch: Scratch, report: Report) -> list[Wheel]:
    wheels = []
    for path in paths:
        try:
            wheels.append(open_wheel(path, scratch))
        except KpackError as error:
            report.findings.append(_unreadable(path, error))
    return wheels


def _unreadable(path: Path, error: KpackError) -> Finding:
    return Finding("unreadable", path.name, "; ".join(error.lines).removeprefix(f"{path.name}: "))


def _examine(subject: Subject, unused: UnusedEntries, workers: Workers, report: Report) -> None:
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
    check_readers(subject, report)
    check_pack_entries(subject, unused, report)
    check_kernels(subject, workers, report)
    warn_of_gpu_code(subject, report)
