"""The versions of a release's device wheels and switch, which tell installers what goes together.

Both are derived from the host's version and build tag, by way of a plain version called `B`.
"""

import hashlib
from collections.abc import Iterable

from packaging.version import Version

from kpack.wheels.names import WheelName

# In `B`, each piece of the host's version after the third number is preceded by one of these codes.
# They are ordered as PEP 440 sorts the pieces, so a later release has a later switch.
_DEV, _ALPHA, _BETA, _CANDIDATE, _END, _BUILD, _LOCAL, _POST, _NUMBER = range(9)
_PRE_RELEASES = {"a": _ALPHA, "b": _BETA, "rc": _CANDIDATE}
# uv reads each part of a version as a 64-bit number.
_NUMBER_LIMIT = 10**18


def newest_build(hosts: Iterable[WheelName]) -> WheelName:
    """Return the host with the highest build tag, which decides the versions for all `hosts`."""
    return max(hosts, key=lambda name: name.build_order)


def device_version(host: WheelName) -> str:
    """Return the version of the device wheels of `host`.

    A requirement cannot name a build tag. So a rebuild's device wheels need a version of their own,
    or an installer would keep the old ones.
    """
    if not host.build:
        return host.version
    base = base_version(host)
    return base + pre_release_suffix(base)


def pre_release_suffix(base: str) -> str:
    """Return the ending that marks a version under `base` as a pre-release, if the host is one."""
    codes = base.split(".")[3::2]
    return ".dev0" if any(str(code) in codes for code in range(_END)) else ""


def base_version(host: WheelName) -> str:
    """Encode the host's version and build tag as `B`: 2.9 is 2.9.0.4, and 2.9rc1 is 2.9.0.3.1.4.

    No `B` starts with another, so `== B.*` matches the switch of one release only.
    """
    version = Version(host.version)
    numbers = list(version.release)
    while len(numbers) > 3 and numbers[-1] == 0:
        numbers.pop()
    parts = [*numbers, 0, 0][:3]
    for number in numbers[3:]:
        parts += [_NUMBER, number]
    if version.pre:
        parts += [_PRE_RELEASES[version.pre[0]], version.pre[1]]
    if version.post is not None:
        parts += [_POST, version.post]
    if version.dev is not None:
        parts += [_DEV, version.dev]
    if version.local:
        parts += [_LOCAL, _as_number(version.local)]
    if host.build:
        # A rebuild may have other device wheels, and an index never lets a file be replaced.
        number, rest = host.build_order
        parts += [_BUILD, number % _NUMBER_LIMIT]
        if rest or number >= _NUMBER_LIMIT:
            parts += [_BUILD, _as_number(host.build)]
    epoch = f"{version.epoch}!" if version.epoch else ""
    return epoch + ".".join(map(str, [*parts, _END]))


def _as_number(label: str) -> int:
    return int.from_bytes(hashlib.sha256(label.encode()).digest()[:5])
