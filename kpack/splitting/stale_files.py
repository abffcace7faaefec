"""Warn of files that an earlier split left in the output folder, and that no longer fit.

`twine upload dist/*` would publish them with the rest.
"""

from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from packaging.utils import canonicalize_name

from kpack.diagnostics.notices import Notice, notice
from kpack.errors import KpackError
from kpack.io.scratch import Scratch
from kpack.release.switch import Switch
from kpack.release.wheel_sets import required_host, why_not_its_host
from kpack.splitting.drafts import DraftedRelease
from kpack.splitting.options import SplitOptions
from kpack.splitting.preparing import PreparedWheel
from kpack.wheels.names import canonical_version, parse_wheel_name, sdist_stem
from kpack.wheels.paths import SDIST_SUFFIX
from kpack.wheels.reader import Wheel, open_wheel


def stale_file_notices(
    out: Path | None, releases: Sequence[DraftedRelease], options: SplitOptions, scratch: Scratch
) -> Iterator[tuple[PreparedWheel, Notice]]:
    """Yield a warning, and an input to report it for, if a release has stale files in `out`."""
    if out is None or not out.is_dir():
        return
    written, versions = set[str](), set[str]()
    for release in releases:
        written.update(str(name) for batch in release.batches for name in batch.names)
        versions.add(release.plan.wheels[0].wheel.name.release[1])
        versions.update(canonical_version(own.version) for own in release.plan.sets.values())
    earlier = _earlier_wheels(out, written, versions, scratch)
    for release in releases:
        first = release.plan.wheels[0]
        wheels = earlier.get(first.wheel.name.release, [])
        outdated = _hosts_of_another_switch(wheels, release, options.default, out, scratch)
        stale = _stale_wheels(wheels, outdated, written)
        staying = [wheel for wheel in wheels if wheel.path.name not in stale]
        stale += _stale_switches(release, staying, out, written, scratch)
        if stale:
            message = f"{out} still holds files of an earlier split, which do not fit this one"
            yield first, notice("stale-files", f"{message}; delete them: {' '.join(sorted(stale))}")


def _earlier_wheels(
    out: Path, written: Collection[str], versions: Collection[str], scratch: Scratch
) -> dict[tuple[str, str], list[Wheel]]:
    """Find kpack's wheels that will stay in `out`, by the name and version of their host."""
    earlier: dict[tuple[str, str], list[Wheel]] = {}
    for path in out.glob("*.whl"):
        with suppress(KpackError, OSError):  # ignore anything that is not a readable wheel
            if path.name in written or parse_wheel_name(path.name).release[1] not in versions:
                continue
            wheel = replace(open_wheel(path, scratch), members={})
            if wheel.manifest and wheel.manifest.role in ("host", "device"):
                project = required_host(wheel) or wheel.name.project
                earlier.setdefault((project, _host_version(wheel, project)), []).append(wheel)
    return earlier


def _host_version(wheel: Wheel, host: str) -> str:
    """Return the version of the host that `wheel` is, or requires."""
    for _, requirement in wheel.metadata.requirements():
        if required_host(wheel) and canonicalize_name(requirement.name) == host:
            return canonical_version(str(requirement.specifier).removeprefix("=="))
    return wheel.name.release[1]


def _stale_wheels(
    earlier: Sequence[Wheel], outdated: Collection[Wheel], written: Collection[str]
) -> list[str]:
    """List device wheels whose host is being replaced, and hosts whose device wheels are."""
    devices = [wheel for wheel in earlier if required_host(wheel)]
    whole_hosts, stale = [], []
    for host in earlier:
        if host.manifest and host.manifest.role == "host":
            own = {wheel.name.project for wheel in devices if not why_not_its_host(wheel, host)}
            is_old_variant = str(host.name.without_variant()) in written
            if is_old_variant or host in outdated or not own.issuperset(host.manifest.wheels):
                stale.append(host.path.name)
            else:
                whole_hosts.append(host)
    for device in devices:
        if not any(_needs(host, device) for host in whole_hosts):
            stale.append(device.path.name)
    return stale


def _needs(host: Wheel, device: Wheel) -> bool:
    is_listed = host.manifest is not None and device.name.project in host.manifest.wheels
    return is_listed and not why_not_its_host(device, host)


def _hosts_of_another_switch(
    earlier: Sequence[Wheel], release: DraftedRelease, default: str, out: Path, scratch: Scratch
) -> list[Wheel]:
    """List the hosts whose plain install would change because this run replaces their switch."""
    if release.switch is None:
        return []
    switch, is_changed = release.switch.plan.switch, False
    for version, required in release.switch.lines.items():
        old = _opened(out / str(switch.wheel_name(version)), scratch)
        is_changed |= old is not None and set(old.metadata.all("Requires-Dist")) != set(required)
    hosts = []
    for host in earlier:
        theirs = Switch.recorded_in(host.manifest)
        if not (host.manifest and theirs and theirs.any_version == switch.any_version):
            continue
        if is_changed or theirs != switch or host.manifest.default != default:
            hosts.append(host)
    return hosts


def _stale_switches(
    release: DraftedRelease,
    staying: Sequence[Wheel],
    out: Path,
    written: Collection[str],
    scratch: Scratch,
) -> list[str]:
    """List the unneeded files in `out` of this release's switch, or of a replaced host's."""
    names = set(release.switch.plan.switch.file_names if release.switch else ())
    for wheel in release.plan.wheels:
        names.update(_switch_files(_opened(out / str(wheel.wheel.name), scratch)))
    names.difference_update(written, *map(_switch_files, staying))
    return [name for name in names if (out / name).exists()]


def _switch_files(host: Wheel | None) -> list[str]:
    if host is None or host.manifest is None:
        return []
    if switch := Switch.recorded_in(host.manifest):
        return switch.file_names if host.manifest.default == "auto" else switch.file_names[:-1]
    auto = host.manifest.auto
    return [sdist_stem(auto, host.version) + SDIST_SUFFIX] if auto else []


def _opened(path: Path, scratch: Scratch) -> Wheel | None:
    with suppress(KpackError, OSError):
        return open_wheel(path, scratch)
    return None
