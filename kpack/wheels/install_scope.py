"""Where a wheel can be installed: its tags, as far as environment markers can express them."""

import re
from collections.abc import Collection, Iterable
from typing import NamedTuple

from packaging.tags import Tag

_LINUX = re.compile(r"(?:many|musl)?linux(?:\d+|_\d+_\d+)?_(\w+)")
_WINDOWS_MACHINES = {"win_amd64": "AMD64", "win_arm64": "ARM64", "win32": "x86"}
_PYTHON = re.compile(r"[a-z]+3(\d{1,2})")
# Stands for all future versions of Python 3.
_LAST_MINOR = 99


class Platform(NamedTuple):
    """The values of `sys_platform` and `platform_machine`. An empty one stands for any."""

    system: str = ""
    machine: str = ""

    def overlaps(self, other: "Platform") -> bool:
        pairs = zip(self, other, strict=True)
        return all(ours == theirs or not ours or not theirs for ours, theirs in pairs)

    def conditions(self) -> list[str]:
        named = {"sys_platform": self.system, "platform_machine": self.machine}
        return [f'{name} == "{value}"' for name, value in named.items() if value]


class InstallScope(NamedTuple):
    """The platforms and the minor versions of Python 3 that a wheel is for.

    Markers cannot tell glibc from musl, nor a free-threaded Python from an ordinary one. So two
    wheels with different tags can have the same scope.
    """

    platforms: frozenset[Platform]
    minors: range

    @classmethod
    def of(cls, tags: Iterable[Tag]) -> "InstallScope":
        platforms, minors = set(), list[int]()
        for tag in tags:
            platforms.add(_platform(tag.platform))
            minors += _minors(tag)
        return cls(frozenset(platforms), range(min(minors), max(minors) + 1))

    def overlaps(self, other: "InstallScope") -> bool:
        """Whether some machine is in both scopes."""
        same_python = not set(self.minors).isdisjoint(other.minors)
        return same_python and any(map(other.runs_on, self.platforms))

    def runs_on(self, platform: Platform) -> bool:
        return any(map(platform.overlaps, self.platforms))

    def python_conditions(self) -> list[str]:
        first, last = self.minors[0], self.minors[-1]
        if first == last:
            return [f'python_version == "3.{first}"']
        conditions = [f'python_version >= "3.{first}"'] if first else []
        if last < _LAST_MINOR:
            conditions.append(f'python_version <= "3.{last}"')
        return conditions

    def machines(self) -> list[dict[str, str]]:
        """Return sample marker environments: each platform, with the oldest and newest Python."""
        machines = []
        for platform in sorted(self.platforms):
            for minor in sorted({self.minors[0], self.minors[-1]}):
                values = {"sys_platform": platform.system, "platform_machine": platform.machine}
                machines.append(values | {"python_version": f"3.{minor}"})
        return machines


def _platform(tag: str) -> Platform:
    if linux := _LINUX.fullmatch(tag):
        return Platform("linux", linux[1])
    if tag in _WINDOWS_MACHINES:
        return Platform("win32", _WINDOWS_MACHINES[tag])
    return Platform("darwin") if tag.startswith("macosx") else Platform()


def _minors(tag: Tag) -> tuple[int, int]:
    """Return the first and the last minor version of Python 3 that `tag` supports."""
    match = _PYTHON.fullmatch(tag.interpreter)
    if match is None:
        return 0, _LAST_MINOR
    takes_later_ones = tag.abi.startswith("abi3") or tag.interpreter.startswith("py")
    return int(match[1]), _LAST_MINOR if takes_later_ones else int(match[1])


def marker_for(wanted: Collection[InstallScope], others: Collection[InstallScope]) -> str:
    """Build a marker that is true for `wanted` and false for `others`. They must not overlap.

    The marker is empty if there are no others.
    """
    if not others:
        return ""
    is_one_platform = len({scope.platforms for scope in (*wanted, *others)}) == 1
    alternatives = set()
    for scope in wanted:
        for platform in scope.platforms:
            conditions = [] if is_one_platform else platform.conditions()
            if any(other.runs_on(platform) for other in others):
                conditions += scope.python_conditions()
            alternatives.add(" and ".join(conditions))
    return " or ".join(sorted(alternatives))
