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
    """The parts of a file name, spelled as they were."""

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
    def stem(self) -> str:
        return f"{self.distribution}-{self.version}"

    @property
    def release(self) -> tuple[str, str]:
        """The project and the version, spelled so that they can be compared."""
        return self.project, canonical_version(self.version)

    @property
    def build_order(self) -> tuple[int, str]:
        """Of two wheels that differ only in the build tag, an installer takes the higher."""
        digits = re.match(r"\d*", self.build)
        return (int(digits[0]), self.build[digits.end() :]) if digits and digits[0] else (-1, "")

    def without_variant(self) -> "WheelName":
        return replace(self, variant="")

    def for_project(self, project: str) -> "WheelName":
        return replace(self, distribution=escaped(project), variant="")


def escaped(project: str) -> str:
    return canonicalize_name(project).replace("-", "_")


def canonical_version(version: str) -> str:
    """`version` in the one spelling of all that equal it. What is no version stays as it is."""
    try:
        return canonicalize_version(version)
    except ValueError:  # a number of thousands of digits
        return version


def sdist_stem(project: str, version: str) -> str:
    """The name of a source distribution, without `.tar.gz` (PEP 625)."""
    return f"{escaped(project)}-{canonicalize_version(version, strip_trailing_zero=False)}"


def project_of_file(file_name: str) -> str:
    """The project to which a wheel or a source distribution belongs."""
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
    """The path below site-packages. None for scripts and data, whose place is the installer's."""
    match = _DATA_FOLDER.fullmatch(member)
    if match is None:
        return member
    return match[2] if match[1] in ("platlib", "purelib") else None


def install_scheme(member: str) -> str:
    """`purelib`, `platlib` or the like for a member below `.data`. Empty for any other."""
    match = _DATA_FOLDER.fullmatch(member)
    return match[1] if match else ""


def installed_folder(member: str) -> str:
    """The folder, below site-packages, into which `member` is installed."""
    return posixpath.dirname(installed_path(member) or member)


def relative_path(path: str, member: str) -> str:
    """The way from the installed folder of `member` to `path`, which starts at site-packages."""
    # Both are made absolute, or relpath would consult the working directory.
    return posixpath.relpath(f"/{path}", f"/{installed_folder(member)}")


def installed_like(path: str, member: str) -> str:
    """Name a file for `path`, so that it follows `member` where purelib and platlib differ."""
    return member.removesuffix(installed_path(member) or member) + path


def under_distribution(member: str, name: WheelName) -> str:
    """The member's name in the wheel `name`, such that it is installed in the same place."""
    match = _DATA_FOLDER.fullmatch(member)
    return f"{name.stem}.data/{match[1]}/{match[2]}" if match else member


def refuse_unsafe_paths(names: list[str]) -> None:
    """Refuse a member that would land outside the environment, or on another member."""
    # With NUL for the slash, what lies below a path comes right behind it when they are sorted.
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
