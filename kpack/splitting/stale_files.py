"""Warn of files that an earlier split left in the output folder, and that no longer fit.

`twine upload dist/*` would publish them with the rest.
"""

from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from kpack.diagnostics.notices import Notice, notice
from kpack.errors import KpackError
from kpack.io.scratch import Scratch
from kpack.release.switch import Switch
from kpack.release.wheel_sets import host_of, sort_into_sets
from kpack.splitting.release import ReleasePlan
from kpack.wheels.names import canonical_version, parse_wheel_name, sdist_stem
from kpack.wheels.paths import SDIST_SUFFIX
from kpack.wheels.reader import Wheel, open_wheel


def stale_file_notices(
    out: Path,
    plans: Sequence[ReleasePlan],
    written: Collection[str],
    default: str,
    scratch: Scratch,
) -> Iterator[tuple[ReleasePlan, Notice]]:
    """Yield a warning for each release that has stale files in `out`, beside those `written`."""
    versions = set[str]().union(*map(_versions, plans))
    by_host: dict[str, list[Wheel]] = {}
    for path in out.glob("*.whl"):
        with suppress(KpackError, OSError):  # ignore anything that is not a readable wheel
            if path.name in written or parse_wheel_name(path.name).release[1] not in versions:
                continue
            wheel = replace(open_wheel(path, scratch), members={})
            if (found := wheel.manifest) and found.role in ("host", "device"):
                host = host_of(wheel.metadata, found) if found.role == "device" else None
                by_host.setdefault(host or wheel.name.project, []).append(wheel)
    for plan in plans:
        of_project = by_host.get(plan.wheels[0].name.project, [])
        earlier = [wheel for wheel in of_project if wheel.name.release[1] in _versions(plan)]
        # A host may stay, with its device wheels, if it has them all and nothing replaces it.
        staying = set[Wheel]()
        for own in sort_into_sets(earlier)[0]:
            is_whole = own.extras.projects <= {device.name.project for device in own.devices}
            is_old_variant = str(own.host.name.without_variant()) in written
            loses_switch = _loses_its_switch(own.host, plan, default, out, scratch)
            if is_whole and not is_old_variant and not loses_switch:
                staying.update(own.all)
        stale = [wheel.path.name for wheel in earlier if wheel not in staying]
        # The files of this release's switch, or of a replaced host's, that no host needs.
        switches = set(plan.switch.switch.file_names if plan.switch else ())
        for fat in plan.wheels:
            switches.update(_switch_files(_opened(out / str(fat.name), scratch)))
        switches.difference_update(written, *map(_switch_files, staying))
        stale += [name for name in switches if (out / name).exists()]
        if stale:
            message = f"{out} still holds files of an earlier split, which do not fit this one"
            yield plan, notice("stale-files", f"{message}; delete them: {' '.join(sorted(stale))}")


def _versions(plan: ReleasePlan) -> set[str]:
    """Return the version of a release's hosts, and that of its device wheels."""
    of_devices = (canonical_version(metadata.version) for metadata in plan.sets.values())
    return {plan.wheels[0].name.release[1], *of_devices}


def _loses_its_switch(
    host: Wheel, plan: ReleasePlan, default: str, out: Path, scratch: Scratch
) -> bool:
    """Whether a plain install of `host` would change, because this run replaces its switch."""
    ours, theirs = plan.switch, Switch.recorded_in(host.manifest)
    if not (ours and theirs and host.manifest and theirs.any_version == ours.switch.any_version):
        return False
    for version, lines in ours.lines.items():
        old = _opened(out / str(ours.switch.wheel_name(version)), scratch)
        if old and {*old.metadata.all("Requires-Dist")} != {*lines}:
            return True
    return theirs != ours.switch or host.manifest.default != default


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
