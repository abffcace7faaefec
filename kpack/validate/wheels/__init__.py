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
from kpack.scan.wheel import scan_wheel
from kpack.validate.report import Report
from kpack.validate.wheels.archive import check_archives
from kpack.validate.wheels.binaries import check_binaries, warn_of_gpu_code
from kpack.validate.wheels.builds import scan_as_one
from kpack.validate.wheels.device_wheels import check_device_wheels
from kpack.validate.wheels.extras import check_extras
from kpack.validate.wheels.files import check_files
from kpack.validate.wheels.host_metadata import check_host_metadata
from kpack.validate.wheels.kernels import UnusedEntries, check_kernels, check_pack_entries
from kpack.validate.wheels.links import check_additions, check_readers
from kpack.validate.wheels.manifests import check_host_manifest
from kpack.validate.wheels.originals import pair_with_originals
from kpack.validate.wheels.release import check_hosts_agree
from kpack.validate.wheels.subject import Subject
from kpack.validate.wheels.switch import check_auto, check_switch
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
    report = verify_wheels(staged, fat_paths, registry, resources, are_builds)
    verdict = report.verdict(Gate(allow=ALLOWABLE))
    if not verdict.ok:
        headline = "the outputs failed their check, so nothing was written"
        raise KpackError(headline, *map(str, verdict.findings), kind=verdict.findings[0].kind)


def verify_wheels(
    paths: Sequence[Path],
    fat_paths: Sequence[Path | Wheel],
    registry: Registry,
    resources: Resources,
    are_builds: bool = False,
) -> Report:
    """Check the wheels at `paths`, and compare them with those at `fat_paths`, if there are any.

    A fat wheel that has no path, because it is on a server, is given already opened.
    `are_builds` says that `fat_paths` are inputs of `combine`. Otherwise their names must show it.
    """
    report = Report()
    unused: UnusedEntries = {}
    with resources.scratch() as scratch:
        fats = [fat if isinstance(fat, Wheel) else open_wheel(fat, scratch) for fat in fat_paths]
        sets, strays = sort_into_sets(_open_readable(paths, scratch, report))
        report.findings += strays
        hosts = [wheels.host for wheels in sets]
        by_name = {str(host.name): host for host in hosts}
        made_from = pair_with_originals(hosts, fats, are_builds, report)
        check_hosts_agree(sets, report)
        for wheels in sets:
            report.checked += [wheel.path.name for wheel in wheels.all]
            with resources.session() as session:
                # A fault in the fat wheel raises: findings are only about the checked wheels.
                original, fat = None, made_from.get(wheels.host)
                if isinstance(fat, list):
                    original = scan_as_one(fat, wheels, registry, session, report)
                elif fat:
                    original = scan_wheel(fat, registry, session, excluded=wheels.excluded)
                try:
                    subject = Subject(wheels, original, by_name, registry, session, report)
                    _examine(subject, unused, session.workers)
                except UnknownKeyError:
                    raise
                except KpackError as error:
                    report.findings.append(_unreadable(wheels.host.path, error))
    report.skip("whether the kernels run")
    return report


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


def _examine(subject: Subject, unused: UnusedEntries, workers: Workers) -> None:
    """Check one host and its device wheels."""
    check_archives(subject, workers)
    subject.report.findings += subject.mismatches()
    check_host_manifest(subject)
    check_switch(subject)
    check_extras(subject)
    check_additions(subject)
    check_host_metadata(subject)
    check_device_wheels(subject)
    check_auto(subject)
    check_files(subject)
    check_binaries(subject)
    check_readers(subject)
    check_pack_entries(subject, unused)
    check_kernels(subject, workers)
    warn_of_gpu_code(subject)
