"""The switch: a tiny project that makes a plain install get the default GPUs, and an extra fewer.

Extras can only add requirements. So the host accepts any switch version `B.*`, where `B` encodes
the host's version, and a device extra accepts only some. An installer may fall back on any version,
or keep it in a lock file, so each requires some GPU's device wheels. `verify` compares existing
wheels with the text that is written here, so a change needs a new manifest format.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from packaging.utils import canonicalize_name

from kpack.formats import manifest
from kpack.formats.manifest import Manifest
from kpack.release.versions import base_version, pre_release_suffix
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
        suffix: What each version ends with. A pre-release's switch is a pre-release too, or
            upgrading it by name would take users of a stable release along.
        is_emptiable: Whether it is a stored switch whose one narrowed version requires nothing.
    """

    project: str
    base: str
    sets: tuple[str, ...] = ()
    suffix: str = ""
    is_emptiable: bool = False

    @classmethod
    def for_release(cls, host: WheelName, prefix: str | None) -> "Switch":
        """Return the switch for the release of `host`, still without its narrowed versions."""
        # Always end in -device: the prefix alone may name another project, such as the host.
        start = canonicalize_name(prefix).removesuffix("-device") if prefix else host.project
        base = base_version(host)
        return cls(f"{start}-device", base, suffix=pre_release_suffix(base))

    @classmethod
    def recorded_in(cls, host: Manifest | None) -> "Switch | None":
        if host is None or not host.switch:
            return None
        is_emptiable = host.conventions.default_by == "emptiable switch"
        suffix = pre_release_suffix(host.switch_base) if host.conventions.marks_pre_releases else ""
        return cls(host.switch, host.switch_base, host.switch_sets, suffix, is_emptiable)

    @property
    def lowest(self) -> str:
        """The version that requires every device wheel, and that every extra accepts."""
        return f"{self.base}.0{self.suffix}"

    @property
    def narrowed(self) -> dict[str, str]:
        """The versions between the lowest and the default, each with the key of its extra."""
        return {f"{self.base}.1.{n}{self.suffix}": key for n, key in enumerate(self.sets, 1)}

    @property
    def default(self) -> str:
        return f"{self.base}.2{self.suffix}"

    @property
    def auto(self) -> str:
        """The version of the source distribution, which requires the wheels for the local GPUs."""
        return f"{self.base}.3{self.suffix}"

    @property
    def empty(self) -> str | None:
        """The version that requires nothing, if it has one. A pre-release's is a pre-release."""
        return f"{self.base}.1{pre_release_suffix(self.base)}" if self.is_emptiable else None

    @property
    def wheel_versions(self) -> list[str]:
        """The versions that are wheels, lowest first."""
        return [self.lowest, *filter(None, [self.empty]), *self.narrowed, self.default]

    @property
    def any_version(self) -> str:
        """The host's requirement, which any version of this switch satisfies."""
        if self.suffix:  # installers take a pre-release only if a requirement names one
            return f"{self.project}>={self.lowest},<={self.auto}"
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
