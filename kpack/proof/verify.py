"""Check wheels that were split, thinned or merged."""

from collections.abc import Sequence
from pathlib import Path

from packaging.utils import canonicalize_version

from kpack.errors import KpackError, UnknownKeyError
from kpack.gpus.registry import Registry
from kpack.pipeline.session import Resources
from kpack.proof.set_check import SetCheck
from kpack.results import Finding, Verdict
from kpack.wheel_sets import WheelSet, sort_into_sets
from kpack.wheels.reader import Wheel


def verify_wheels(
    paths: Sequence[Path], against: Sequence[Path], registry: Registry, resources: Resources
) -> Verdict:
    findings: list[Finding] = []
    warnings: list[str] = []
    checked: list[str] = []
    lookups = 0
    with resources.session() as listing:
        originals = [listing.open(path) for path in against]
        wheels = []
        for path in paths:
            try:
                wheels.append(listing.open(path))
            except KpackError as error:
                findings.append(_unreadable(path, error))
        sets, strays = sort_into_sets(wheels)
        findings += strays
        for original in originals:
            if not any(_came_from(wheel_set, original) for wheel_set in sets):
                message = "no wheel here has its name, version and tags"
                findings.append(Finding("missing-wheel", original.path.name, message))
        for wheel_set in sets:
            fat = next((wheel for wheel in originals if _came_from(wheel_set, wheel)), None)
            if originals and fat is None:
                warnings.append(
                    f"{wheel_set.host.path.name} was not compared with a fat wheel: none matches it"
                )
            checked += [wheel.path.name for wheel in wheel_set.all]
            with resources.session() as session:
                before = session.scan(fat) if fat else None
                try:
                    check = SetCheck(wheel_set, before, registry, session)
                    findings.extend(check.findings())
                except UnknownKeyError:
                    raise
                except KpackError as error:
                    findings.append(_unreadable(wheel_set.host.path, error))
                else:
                    warnings += check.warnings
                    lookups += check.lookups
    distinct = tuple(dict.fromkeys(findings))
    return Verdict(not distinct, tuple(dict.fromkeys(checked)), lookups, distinct, tuple(warnings))


def _came_from(wheel_set: WheelSet, fat: Wheel) -> bool:
    ours, theirs = (
        (name.project, canonicalize_version(name.version), name.build, name.tags)
        for name in (wheel_set.host.name, fat.name)
    )
    return ours == theirs


def _unreadable(path: Path, error: KpackError) -> Finding:
    return Finding("unreadable", path.name, "; ".join(error.lines).removeprefix(f"{path.name}: "))
