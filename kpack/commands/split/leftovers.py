"""Notice files that an earlier split left in the output folder, and that no longer fit.

`twine upload dist/*` would publish them with the rest.
"""

from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from kpack.commands.split.drafts import DraftedRelease
from kpack.commands.split.packing import PackedWheel
from kpack.diagnostics.notices import Notice, notice
from kpack.errors import KpackError
from kpack.io.scratch import Scratch
from kpack.wheel_sets import required_host, why_not_its_host
from kpack.wheels.names import parse_wheel_name, sdist_stem
from kpack.wheels.reader import Wheel, open_wheel


def leftover_notices(
    out: Path | None, releases: Sequence[DraftedRelease], scratch: Scratch
) -> dict[PackedWheel, list[Notice]]:
    """Each input's warnings, with one more for a release that has leftovers."""
    notices = {wheel: list(own) for one in releases for wheel, own in one.notices.items()}
    if out is None or not out.is_dir():
        return notices
    written: set[str] = set()
    for release in releases:
        written.update(str(name) for parcel in release.parcels for name in parcel.names)
    versions = {wheel.wheel.name.release[1] for wheel in notices}
    earlier = _earlier_wheels(out, written, versions, scratch)
    for release in releases:
        first = next(iter(release.notices))
        stale = _stale_wheels(earlier.get(first.wheel.name.release, []), written)
        stale += _stale_auto(release, out, written)
        if stale:
            message = f"{out} still holds files of an earlier split, which do not fit this one"
            names = " ".join(sorted(stale))
            notices[first].append(notice("stale-files", f"{message}; delete them: {names}"))
    return notices


def _earlier_wheels(
    out: Path, written: Collection[str], versions: Collection[str], scratch: Scratch
) -> dict[tuple[str, str], list[Wheel]]:
    """kpack's wheels that will stay in `out`, by the name and version of their host."""
    earlier: dict[tuple[str, str], list[Wheel]] = {}
    for path in out.glob("*.whl"):
        with suppress(KpackError, OSError):  # what is not a wheel is no concern of this run
            if path.name in written or parse_wheel_name(path.name).release[1] not in versions:
                continue
            wheel = replace(open_wheel(path, scratch), members={})
            if wheel.manifest and wheel.manifest.role in ("host", "device"):
                project = required_host(wheel) or wheel.name.project
                earlier.setdefault((project, wheel.name.release[1]), []).append(wheel)
    return earlier


def _stale_wheels(earlier: Sequence[Wheel], written: Collection[str]) -> list[str]:
    """Device wheels whose host is being replaced, and hosts whose device wheels are."""
    devices = [wheel for wheel in earlier if required_host(wheel)]
    whole_hosts, stale = [], []
    for host in earlier:
        if host.manifest and host.manifest.role == "host":
            own = {one.name.project for one in devices if not why_not_its_host(one, host)}
            is_old_variant = str(host.name.without_variant()) in written
            if is_old_variant or not own.issuperset(host.manifest.wheels):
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


def _stale_auto(release: DraftedRelease, out: Path, written: Collection[str]) -> list[str]:
    """The source distribution that a host which is being replaced asked for."""
    stale = set()
    for wheel in release.notices:
        with suppress(KpackError, OSError), Scratch() as scratch:
            old = open_wheel(out / str(wheel.wheel.name), scratch)
            if old.manifest and old.manifest.auto:
                stale.add(f"{sdist_stem(old.manifest.auto, old.version)}.tar.gz")
    return [name for name in stale if name not in written and (out / name).exists()]
