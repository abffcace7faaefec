"""The switch: a tiny project that makes a plain install get the default GPUs, and an extra fewer.

Extras can only add requirements. So the host accepts any switch version `B.*`, where `B` encodes
the host's version, and a device extra accepts only some. An installer may fall back on any version,
or keep it in a lock file, so each requires some GPU's device wheels. `verify` compares existing
wheels with the text that is written here, so a change needs a new manifest format.
"""

import hashlib
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from packaging.utils import canonicalize_name
from packaging.version import Version

from kpack.formats import manifest
from kpack.formats.manifest import Manifest
from kpack.wheels.metadata import Headers
from kpack.wheels.names import WheelName, escaped, sdist_stem
from kpack.wheels.paths import SDIST_SUFFIX

WHEEL_FILE = "Wheel-Version: 1.0\nGenerator: kpack\nRoot-Is-Purelib: true\nTag: py3-none-any\n"


@dataclass(frozen=True)
class Switch:
    """The switch of one release.

    Attributes:
        base: `B`, with which each of its versions starts.
        sets: For each narrowed version, lowest first, the key of an extra whose wheels it requires.
        is_emptiable: Whether it is a stored switch whose one narrowed version requires nothing.
    """

    project: str
    base: str
    sets: tuple[str, ...] = ()
    is_emptiable: bool = False

    @classmethod
    def for_release(cls, hosts: Sequence[WheelName], prefix: str | None) -> "Switch":
        """Return the switch for `hosts`, still without its narrowed versions."""
        newest = max(hosts, key=lambda name: name.build_order)
        # Always end in -device: the prefix alone may name another project, such as the host.
        start = canonicalize_name(prefix).removesuffix("-device") if prefix else newest.project
        return cls(f"{start}-device", base_version(newest))

    @classmethod
    def recorded_in(cls, host: Manifest | None) -> "Switch | None":
        if host is None or not host.switch:
            return None
        is_emptiable = host.conventions.default_by == "emptiable switch"
        return cls(host.switch, host.switch_base, host.switch_sets, is_emptiable)

    @property
    def lowest(self) -> str:
        """The version that requires every device wheel, and that every extra accepts."""
        return f"{self.base}.0"

    @property
    def narrowed(self) -> dict[str, str]:
        """The versions between the lowest and the default, each with the key of its extra."""
        return {f"{self.base}.1.{number}": key for number, key in enumerate(self.sets, 1)}

    @property
    def default(self) -> str:
        return f"{self.base}.2"

    @property
    def auto(self) -> str:
        """The version of the source distribution, which requires the wheels for the local GPUs."""
        return f"{self.base}.3"

    @property
    def empty(self) -> str | None:
        """The version that requires nothing, if it has one. A pre-release's is a pre-release."""
        if not self.is_emptiable:
            return None
        is_pre_release = any(str(piece) in self.base.split(".")[3::2] for piece in range(_END))
        return f"{self.base}.1.dev0" if is_pre_release else f"{self.base}.1"

    @property
    def wheel_versions(self) -> list[str]:
        """The versions that are wheels, lowest first."""
        return [self.lowest, *filter(None, [self.empty]), *self.narrowed, self.default]

    @property
    def any_version(self) -> str:
        """The host's requirement, which any version of this switch satisfies."""
        return f"{self.project}=={self.base}.*"

    def accepting(self, versions: Collection[str]) -> str:
        """Return a requirement for just `versions`, of which one is the lowest."""
        known = self.wheel_versions
        top = max(map(known.index, versions))
        if top == 0:
            return f"{self.project}=={self.lowest}"
        skipped = [f"!={version}" for version in known[:top] if version not in versions]
        return self.project + ",".join([f">={self.lowest}", f"<={known[top]}", *skipped])

    def wheel_name(self, version: str) -> WheelName:
        return WheelName(escaped(self.project), version, "", "py3-none-any")

    @property
    def sdist_stem(self) -> str:
        return sdist_stem(self.project, self.auto)

    @property
    def file_names(self) -> list[str]:
        """The file names of the wheels and, last, of the optional source distribution."""
        wheels = [str(self.wheel_name(version)) for version in self.wheel_versions]
        return [*wheels, self.sdist_stem + SDIST_SUFFIX]

    def metadata(self, version: str, host: str, required: Sequence[str] = ()) -> Headers:
        fields = [
            ("Metadata-Version", "2.1"),
            ("Name", self.project),
            ("Version", version),
            ("Summary", f"Chooses the GPU code that is installed with {host}"),
            ("Description-Content-Type", "text/markdown"),
            *(("Requires-Dist", line) for line in required),
        ]
        body = f"\n`{host}` requires this package, which chooses its GPU code. Do not name it.\n"
        return Headers((), body.encode()).adding(fields)

    def dist_info_files(
        self, version: str, host: str, required: Sequence[str], format: int = manifest.FORMAT
    ) -> dict[str, bytes]:
        """Return every file of the wheel for `version`, except its RECORD."""
        return {
            "METADATA": self.metadata(version, host, required).encode(),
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
