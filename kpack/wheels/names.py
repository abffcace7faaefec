"""Wheel file names, and where a wheel's members are installed."""

import re
from dataclasses import dataclass, replace
from urllib.parse import unquote

from packaging.tags import Tag, parse_tag
from packaging.utils import canonicalize_name, parse_wheel_filename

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

    def without_variant(self) -> "WheelName":
        return replace(self, variant="")

    def for_project(self, project: str) -> "WheelName":
        return replace(self, distribution=escaped(project), variant="")


def escaped(project: str) -> str:
    return canonicalize_name(project).replace("-", "_")


def parse_wheel_name(file_name: str) -> WheelName:
    # A browser or wget leaves %2B for the + of a local version.
    text = unquote(file_name)
    parts = text.removesuffix(".whl").split("-")
    has_build = len(parts) > 5 and parts[2][:1].isdigit()
    variant = parts.pop() if len(parts) == 6 + has_build else ""
    try:
        parse_wheel_filename("-".join(parts) + ".whl")
    except ValueError:
        parts = []
    if not parts or not text.endswith(".whl") or not re.fullmatch(r"[\w.+!-]+", text, re.ASCII):
        raise KpackError(
            f"{file_name} is not a wheel: its name is not NAME-VERSION-PYTHON-ABI-PLATFORM.whl"
        )
    return WheelName(parts[0], parts[1], parts[2] * has_build, "-".join(parts[-3:]), variant)


def installed_path(member: str) -> str | None:
    """The path below site-packages. None for scripts and data, whose place is the installer's."""
    match = _DATA_FOLDER.fullmatch(member)
    if match is None:
        return member
    return match[2] if match[1] in ("platlib", "purelib") else None


def under_distribution(member: str, name: WheelName) -> str:
    """The member's name in the wheel `name`, such that it is installed in the same place."""
    match = _DATA_FOLDER.fullmatch(member)
    return f"{name.stem}.data/{match[1]}/{match[2]}" if match else member


def refuse_unsafe_paths(names: list[str]) -> None:
    seen: set[str] = set()
    folders: set[str] = set()
    for name in names:
        limits.enforce("the length of a member's name", len(name), limits.NAME_LENGTH)
        if _ESCAPES.search(name):
            raise KpackError(f"member '{name}' would be installed outside the environment")
        if not name.isascii() and re.search("[\ud800-\udfff]", name):
            raise KpackError(f"the name '{name}' is not UTF-8")
        parts = [part for part in name.split("/") if part not in ("", ".")]
        if "/".join(parts) in seen or not parts:
            raise KpackError(f"duplicate member '{name}'")
        seen.add("/".join(parts))
        while len(parts) > 1 and (folder := "/".join(parts[:-1])) not in folders:
            folders.add(folder)
            parts.pop()
    if both := seen & folders:
        raise KpackError(f"member '{min(both)}' is both a file and a folder")
