"""Find what each wheel was made from: a fat wheel or, after `combine`, several builds."""

from collections.abc import Sequence
from dataclasses import replace

from kpack.release.labels import added_label, with_label
from kpack.validate.report import Report
from kpack.validate.wheels.builds import find_builds
from kpack.wheels.names import WheelName
from kpack.wheels.reader import Wheel


def pair_with_originals(
    hosts: Sequence[Wheel], originals: Sequence[Wheel], are_builds: bool, report: Report
) -> dict[Wheel, Wheel | list[Wheel]]:
    """Map each host to its fat wheel or its builds. Report unmatched wheels on both sides."""
    if not originals:
        report.skip("what differs from the fat wheel, which takes --against")
        return {}
    builds = find_builds(hosts, originals, are_builds)
    fats = [fat for fat in originals if all(fat not in own for own in builds.values())]
    by_name = {_identity(fat.name): fat for fat in fats}
    paired: dict[Wheel, Wheel | list[Wheel]] = dict(builds)
    matched = set()
    for host in hosts:
        if host in builds:
            continue
        own, plain = _identity(host.name), _identity(host.name.without_variant())
        if fat := by_name.get(own) or by_name.get(plain):
            paired[host] = fat
        elif fat := _unlabelled_original(host, fats):
            paired[host] = with_label(fat, added_label(fat.name.version, host.name.version))
        else:
            message = "none of the fat wheels has its name, version and tags"
            reason = message if fats else "none of the builds is for it"
            report.add("no-original", host.path.name, reason)
            continue
        matched.add(_identity(fat.name))
    for fat in fats:
        if _identity(fat.name) not in matched:
            message = "no wheel here has its name, version and tags"
            report.add("missing-wheel", fat.path.name, message)
        elif by_name[_identity(fat.name)] is not fat:
            report.add("no-original", fat.path.name, "two of the fat wheels have this name")
    return paired


def _identity(name: WheelName) -> tuple[object, ...]:
    return name.release, name.build, name.tags, name.variant


def _unlabelled_original(host: Wheel, originals: Sequence[Wheel]) -> Wheel | None:
    """Find the fat wheel whose name differs from the thinned `host`'s only by a label."""
    if host.manifest is None or host.manifest.role != "thinned":
        return None
    fitting = []
    for fat in originals:
        is_alike = replace(fat.name, version=host.name.version) == host.name
        if is_alike and added_label(fat.name.version, host.name.version):
            fitting.append(fat)
    return max(fitting, key=lambda fat: len(fat.name.version), default=None)
