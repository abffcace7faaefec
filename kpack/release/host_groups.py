"""The requirements that every host of a release gets.

uv reads one wheel's metadata and applies it to all wheels of that name and version. So all hosts
get the same lines, and a device wheel that only some of them have gets an environment marker.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from kpack.release.metadata import SplitMetadata
from kpack.wheels.install_scope import InstallScope, marker_for
from kpack.wheels.metadata import conditional


@dataclass(frozen=True, eq=False)
class HostGroup:
    """Hosts that no environment marker can tell apart, such as those for glibc and for musl.

    Attributes:
        scopes: The platforms and Pythons on which they can be installed.
        metadata: The metadata of their device wheels, once for each set of those.
    """

    scopes: frozenset[InstallScope]
    metadata: Sequence[SplitMetadata]

    @cached_property
    def extras(self) -> dict[str, list[str]]:
        """The requirements of each extra, by its registry key or `all`."""
        extras: dict[str, list[str]] = {}
        for metadata in self.metadata:
            for key, requirements in metadata.extras().items():
                extras.setdefault(key, []).extend(requirements)
        return extras

    def needs(self, key: str) -> list["Need"]:
        """Return what the extra for `key` requires for these hosts."""
        return [Need(requirement, self) for requirement in self.extras.get(key, ())]

    def has_kernels_for(self, key: str) -> bool:
        """Whether the extra for `key` brings these hosts some GPU's device wheels."""
        members = set(self.metadata[0].registry.members(key))
        wheels = (wheel for metadata in self.metadata for wheel in metadata.wheels if wheel.keys)
        return key in self.extras and any(members.intersection(wheel.gpus) for wheel in wheels)


class Need(NamedTuple):
    """A requirement, and the hosts that have it."""

    requirement: str
    hosts: HostGroup


def extra_keys(groups: Sequence[HostGroup]) -> list[str]:
    """List the release's extras, by their registry keys and `all`."""
    keys = {key for group in groups for key in group.extras}
    return [*groups[0].metadata[0].registry.ordered(keys), "all"]


def release_extras(groups: Sequence[HostGroup]) -> dict[str, list[str]]:
    """Return the requirements of each extra, by its registry key or `all`."""
    return {
        key: with_markers((need for group in groups for need in group.needs(key)), groups)
        for key in extra_keys(groups)
    }


def with_markers(needs: Iterable[Need], groups: Sequence[HostGroup]) -> list[str]:
    """Write each requirement once, with a marker unless all `groups` have it."""
    wanted_by: dict[str, set[InstallScope]] = {}
    for requirement, hosts in needs:
        wanted_by.setdefault(requirement, set()).update(hosts.scopes)
    everyone = {scope for group in groups for scope in group.scopes}
    lines = []
    for requirement, scopes in wanted_by.items():
        marker = marker_for(scopes, everyone - scopes)
        lines.append(conditional(requirement, marker) if marker else requirement)
    return lines
