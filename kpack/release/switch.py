"""The switch: a tiny project that makes a plain install get the default GPUs, and an extra fewer.

Extras can only add requirements. So the host accepts any switch version `B.*`, where `B` encodes
the host's version, and each device extra pins the version that requires nothing. `verify` compares
existing wheels with the text that is written here, so a change needs a new manifest format.
"""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum

from packaging.utils import canonicalize_name
from packaging.version import Version

from kpack.formats import manifest
from kpack.formats.manifest import Manifest
from kpack.wheels.metadata import Headers
from kpack.wheels.names import WheelName, escaped, sdist_stem
from kpack.wheels.paths import SDIST_SUFFIX

WHEEL_FILE = "Wheel-Version: 1.0\nGenerator: kpack\nRoot-Is-Purelib: true\nTag: py3-none-any\n"


class Position(IntEnum):
    """The last part of a switch's version."""

    LOWEST = 0  # the same as DEFAULT, for resolvers that prefer the lowest version
    NARROWED = 1  # requires nothing
    DEFAULT = 2  # requires the default's device wheels
    AUTO = 3  # a source distribution, which requires the wheels for the local GPUs


WHEEL_POSITIONS = (Position.LOWEST, Position.NARROWED, Position.DEFAULT)


@dataclass(frozen=True)
class Switch:
    """The switch of one release. Each of its versions starts with `base`, which is `B`."""

    project: str
    base: str

    @classmethod
    def for_release(cls, hosts: Sequence[WheelName], prefix: str | None) -> "Switch":
        """Return the switch for `hosts`, whose device wheels' names start with `prefix`."""
        newest = max(hosts, key=lambda name: name.build_order)
        # Always end in -device: the prefix alone may name another project, such as the host.
        start = canonicalize_name(prefix).removesuffix("-device") if prefix else newest.project
        return cls(f"{start}-device", base_version(newest))

    @classmethod
    def recorded_in(cls, host: Manifest | None) -> "Switch | None":
        return cls(host.switch, host.switch_base) if host and host.switch else None

    def version(self, position: Position) -> str:
        version = f"{self.base}.{position.value}"
        # A resolver that skips pre-release device wheels, as uv 0.8 does, must not fall back on
        # the narrowed version, which installs no kernels. So that is a pre-release too.
        is_pre_release = any(str(piece) in self.base.split(".")[3::2] for piece in range(_END))
        return f"{version}.dev0" if position == Position.NARROWED and is_pre_release else version

    @property
    def any_position(self) -> str:
        """The host's requirement, which any version of this switch satisfies."""
        return f"{self.project}=={self.base}.*"

    @property
    def narrowed(self) -> str:
        """Each device extra's requirement, which pins the version that requires nothing."""
        return f"{self.project}=={self.version(Position.NARROWED)}"

    def wheel_name(self, position: Position) -> WheelName:
        return WheelName(escaped(self.project), self.version(position), "", "py3-none-any")

    @property
    def sdist_stem(self) -> str:
        return sdist_stem(self.project, self.version(Position.AUTO))

    @property
    def file_names(self) -> list[str]:
        """The file names of the wheels and, last, of the optional source distribution."""
        wheels = [str(self.wheel_name(position)) for position in WHEEL_POSITIONS]
        return [*wheels, self.sdist_stem + SDIST_SUFFIX]

    def metadata(self, position: Position, host: str, default: Sequence[str] = ()) -> Headers:
        """Build the METADATA for `position`. `default` is what a plain install requires."""
        fields = [
            ("Metadata-Version", "2.1"),
            ("Name", self.project),
            ("Version", self.version(position)),
            ("Summary", f"Chooses the GPU code that is installed with {host}"),
            ("Description-Content-Type", "text/markdown"),
        ]
        if position != Position.NARROWED:
            fields += [("Requires-Dist", line) for line in default]
        body = f"\n`{host}` requires this package, which chooses its GPU code. Do not name it.\n"
        return Headers((), body.encode()).adding(fields)

    def dist_info_files(
        self, position: Position, host: str, default: Sequence[str], format: int = manifest.FORMAT
    ) -> dict[str, bytes]:
        """Return every file of the wheel for `position`, except its RECORD."""
        return {
            "METADATA": self.metadata(position, host, default).encode(),
            "WHEEL": WHEEL_FILE.encode(),
            manifest.FILE_NAME: Manifest("switch", (), format=format).encode(),
        }


# In `B`, each piece of the host's version after the third number is preceded by one of these codes.
# They are ordered as PEP 440 sorts the pieces, so a later release has a later switch.
_DEV, _ALPHA, _BETA, _CANDIDATE, _END, _BUILD, _LOCAL, _POST, _NUMBER = range(9)
_PRE_RELEASES = {"a": _ALPHA, "b": _BETA, "rc": _CANDIDATE}
# uv reads each part of a version as a 64-bit number.
_NUMBER_LIMIT = 10**18


def base_version(host: WheelName) -> str:
    """Encode the host's version and build tag as `B`: 2.9 is 2.9.0.4, and 2.9rc1 is 2.9.0.3.1.4.

    `B` is never a pre-release or a local version, which installers would skip. No `B` starts with
    another, so `== B.*` matches the switch of one release only.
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
