"""Compare the output of `combine` with its builds, which stand in for one fat wheel."""

from collections.abc import Mapping, Sequence

from packaging.utils import canonicalize_name

from kpack.gpus.registry import Registry
from kpack.io.session import Session
from kpack.io.streams import sha256
from kpack.release.wheel_sets import WheelSet
from kpack.scan.builds import join_builds
from kpack.scan.builds.build import Build
from kpack.scan.builds.metadata import is_hosts_own
from kpack.scan.builds.names import ReleaseName, without_gpus
from kpack.scan.builds.scanning import scan_builds
from kpack.scan.inventory import Inventory
from kpack.validate.report import Report
from kpack.wheels.metadata import Headers
from kpack.wheels.names import canonical_version
from kpack.wheels.reader import Wheel


def find_builds(
    hosts: Sequence[Wheel], originals: Sequence[Wheel], are_builds: bool
) -> dict[Wheel, list[Wheel]]:
    """Find each combined host's builds from names and files, since no wheel records them."""
    releases = {host.name.release for host in hosts}
    exact = {(host.name.release, host.name.build) for host in hosts}
    found = {}
    for host in hosts:
        own, builds = host.name, []
        for fat in originals:
            name, homes = fat.name, {fat.name.release, _plain_release(fat)} & releases
            is_anothers = (name.release, name.build) in exact - {(own.release, own.build)}
            if name.tags != own.tags or name.variant not in ("", own.variant) or is_anothers:
                continue
            if own.release in homes or (not homes and _shares_files(fat, host)):
                builds.append(fat)
        if any(fat.name.release == own.release for fat in builds):
            builds = [fat for fat in builds if _public(fat) == _public(host)]
        has_lost_its_gpu = any(f.name.release != own.release == _plain_release(f) for f in builds)
        if len(builds) > 1 or has_lost_its_gpu or (builds and are_builds):
            found[host] = builds
    # A Python version with only one build was combined too, if the rest of its release was.
    for host in hosts:
        siblings = [found[other] for other in found if other.name.release == host.name.release]
        names = {(fat.name.release, fat.name.build) for builds in siblings for fat in builds}
        alike = [fat for fat in originals if fat.name.tags == host.name.tags]
        if builds := [fat for fat in alike if (fat.name.release, fat.name.build) in names]:
            found.setdefault(host, builds)
    return found


def _plain_release(wheel: Wheel) -> tuple[str, str]:
    plain = without_gpus(wheel.name.distribution, wheel.name.version)
    return canonicalize_name(plain.project), canonical_version(plain.version)


def _public(wheel: Wheel) -> str:
    return canonical_version(wheel.name.version.partition("+")[0])


def _shares_files(fat: Wheel, host: Wheel) -> bool:
    return any(member.name in host.members for member in fat.payload)


def scan_as_one(
    builds: Sequence[Wheel], wheels: WheelSet, registry: Registry, session: Session, report: Report
) -> Inventory[Wheel]:
    """Scan `builds` as one fat wheel. Raise unless their host code is the same program."""
    host = wheels.host

    def take(names: Mapping[Build, str | None]) -> Build:
        """Infer which build `--take` chose. A later pass reports it if none matches the host."""
        name = next(filter(None, names.values()))
        report.skip(f"which build's {name.rpartition('/')[2]} was meant")
        return max(names, key=lambda build: _likeness(build, names[build], host))

    scanned = scan_builds(builds, registry, session, excluded=lambda _: wheels.excluded)
    name = ReleaseName(host.metadata.first("Name"), host.version, host.name.build)
    return join_builds(scanned, name, take, session)


def _likeness(build: Build, name: str | None, host: Wheel) -> int:
    """Score how well the file `name` of `build` matches the host's copy. Higher is better."""
    if name is None:
        return 0
    in_host = build.wheel.moved_to(host.name, host.dist_info, name)
    if (file := in_host.removeprefix(host.dist_info)) in ("METADATA", "WHEEL") and file != in_host:
        ours, theirs = (Headers.parse(wheel.read_dist_info(file)) for wheel in (build.wheel, host))
        lines, kept = {*ours.keeping(is_hosts_own).fields()}, {*theirs.fields()}
        return len(lines) if lines <= kept and ours.body == theirs.body else -1
    member = host.members.get(in_host)
    return 1 if member and sha256(member.chunks()) == build.inventory.sha256[name] else -1
