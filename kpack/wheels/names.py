"""Wheel file names, and where a wheel's members are installed."""

import posixpath
import re
from dataclasses import dataclass, replace
from itertools import pairwise
from urllib.parse import unquote

from packaging.tags import Tag, parse_tag
from packaging.utils import canonicalize_name, canonicalize_version, parse_wheel_filename

from kpack import limits
from kpack.errors import KpackError

VARIANT_LABEL = re.compile(r"[0-9a-z_.]+")
_ESCAPES = re.compile(r"^[/\\]|^[A-Za-z]:|(?:^|[/\\])\.\.(?:[/\\]|\Z)|\0")
_DATA_FOLDER = re.compile(r"[^/]+\.data/([^/]+)/(.+)", re.DOTALL)


@dataclass(frozen=True)
class WheelName:
    """The parts of a wheel's file name, in their original spelling."""

    distribution: str
    version: str
    build: str
    tag: str
    variant: str = ""

    def __str__(self) -> str:
        parts = (self.distribution, self.version, self.build, self.tag, self.variant)
        return "-".join(filter(None, parts)) + ".whl"

    @property
    def project(self) -> str:
        return canonicalize_name(self.distribution)

    @property
    def tags(self) -> frozenset[Tag]:
        return parse_tag(self.tag)

    @property
    def platforms(self) -> set[str]:
        return {tag.platform for tag in self.tags}

    @property
    def stem(self) -> str:
        return f"{self.distribution}-{self.version}"

    @property
    def release(self) -> tuple[str, str]:
        """The project and the version, normalized for comparison."""
        return self.project, canonical_version(self.version)

    @property
    def build_order(self) -> tuple[int, str]:
        """A sort key. Of wheels that differ only in the build tag, installers take the highest."""
        digits = re.match(r"\d*", self.build)
        return (int(digits[0]), self.build[digits.end() :]) if digits and digits[0] else (-1, "")

    def without_variant(self) -> "WheelName":
        return replace(self, variant="")

    def for_project(self, project: str) -> "WheelName":
        return replace(self, distribution=escaped(project), variant="")


def is_project_name(text: str) -> bool:
    return bool(re.fullmatch(r"[a-z0-9]([\w.-]*[a-z0-9])?", text, re.ASCII | re.IGNORECASE))


def escaped(project: str) -> str:
    return canonicalize_name(project).replace("-", "_")


def canonical_version(version: str) -> str:
    """Normalize `version` for comparison. An invalid version is returned unchanged."""
    try:
        return canonicalize_version(version)
    except ValueError:  # a number of thousands of digits
        return version


def sdist_stem(project: str, version: str) -> str:
    """Return the file name of a source distribution, without `.tar.gz` (PEP 625)."""
    return f"{escaped(project)}-{canonicalize_version(version, strip_trailing_zero=False)}"


def project_of_file(file_name: str) -> str:
    """Return the normalized project name of a wheel or a source distribution."""
    return canonicalize_name(file_name.partition("-")[0])


def parse_wheel_name(file_name: str) -> WheelName:
    # A browser or wget leaves %2B for the + of a local version.
    text = unquote(file_name)
    parts = text.removesuffix(".whl").split("-")
    has_build = len(parts) > 5 and parts[2][:1].isdigit()
    variant = parts.pop() if len(parts) == (7 if has_build else 6) else ""
    try:
        parse_wheel_filename("-".join(parts) + ".whl")
    except ValueError:
        parts = []
    if not parts or not text.endswith(".whl") or not re.fullmatch(r"[\w.+!-]+", text, re.ASCII):
        raise KpackError(
            f"{file_name} is not a wheel: its name is not NAME-VERSION-PYTHON-ABI-PLATFORM.whl"
        )
    build = parts[2] if has_build else ""
    return WheelName(parts[0], parts[1], build, "-".join(parts[-3:]), variant)


def installed_path(member: str) -> str | None:
    """Return the path below site-packages, or None for scripts and data, which go elsewhere."""
    match = _DATA_FOLDER.fullmatch(member)
    if match is None:
        return member
    return match[2] if match[1] in ("platlib", "purelib") else None


def install_scheme(member: str) -> str:
    """Return the scheme, such as `purelib`, of a member below `.data`, and "" for any other."""
    match = _DATA_FOLDER.fullmatch(member)
    return match[1] if match else ""


def installed_folder(member: str) -> str:
    """Return the folder, below site-packages, into which `member` is installed."""
    return posixpath.dirname(installed_path(member) or member)


def relative_path(path: str, member: str) -> str:
    """Make `path`, which starts at site-packages, relative to the installed folder of `member`."""
    # Both are made absolute, or relpath would consult the working directory.
    return posixpath.relpath(f"/{path}", f"/{installed_folder(member)}")


def installed_like(path: str, member: str) -> str:
    """Return the member name that installs a file at `path`, in the same scheme as `member`.

    This keeps the two together where purelib and platlib are different folders.
    """
    return member.removesuffix(installed_path(member) or member) + path


def under_distribution(member: str, name: WheelName) -> str:
    """Return the name that installs `member` in the same place from the wheel `name`."""
    match = _DATA_FOLDER.fullmatch(member)
    return f"{name.stem}.data/{match[1]}/{match[2]}" if match else member


def refuse_unsafe_paths(names: list[str]) -> None:
    """Raise if a member would be installed outside the environment, or over another member."""
    # With NUL in place of the slash, a folder's contents sort directly after the folder.
    paths: set[str] = set()
    for name in names:
        limits.enforce("the length of a member's name", len(name), limits.NAME_LENGTH)
        if _ESCAPES.search(name):
            raise KpackError(f"member '{name}' would be installed outside the environment")
        if not name.isascii() and re.search("[\ud800-\udfff]", name):
            raise KpackError(f"the name '{name}' is not UTF-8")
        path = "\0".join(part for part in name.split("/") if part not in ("", "."))
        if path in paths or not path:
            raise KpackError(f"duplicate member '{name}'")
        paths.add(path)
    for path, following in pairwise(sorted(paths)):
        if following.startswith(path + "\0"):
            file = path.replace("\0", "/")
            raise KpackError(f"member '{file}' is both a file and a folder")
