"""The requirements that every host of a release gets.

uv reads one wheel's metadata and applies it to all wheels of that name and version. So all hosts
get the same lines, and a device wheel that only some of them have gets an environment marker.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from kpack.release.metadata import SplitMetadata
from kpack.wheels.install_scope import InstallScope, marker_for
from kpack.wheels.metadata import conditional

# Requirements, each with the number of an audience that has it.
Needs = tuple[tuple[str, int], ...]


@dataclass(frozen=True)
class Audience:
    """Hosts that no environment marker can tell apart, such as those for glibc and for musl.

    Attributes:
        scopes: Where they can be installed.
        metadata: That of each of their sets of device wheels.
    """

    scopes: frozenset[InstallScope]
    metadata: Sequence[SplitMetadata]

    @cached_property
    def extras(self) -> dict[str, list[str]]:
        """The requirements of each extra, by its registry key or `all`."""
        extras: dict[str, list[str]] = {}
        for one in self.metadata:
            for key, requirements in one.extras().items():
                extras.setdefault(key, []).extend(requirements)
        return extras

    def has_kernels_for(self, key: str) -> bool:
        """Whether the extra for `key` brings these hosts some GPU's device wheels."""
        members = set(self.metadata[0].registry.members(key))
        wheels = (wheel for one in self.metadata for wheel in one.wheels if wheel.keys)
        return key in self.extras and any(members.intersection(wheel.gpus) for wheel in wheels)


def extra_keys(audiences: Sequence[Audience]) -> list[str]:
    """List the release's extras, by their registry keys and `all`."""
    keys = {key for audience in audiences for key in audience.extras}
    return [*audiences[0].metadata[0].registry.ordered(keys), "all"]


def needs_of(key: str, audience: Audience, number: int) -> Needs:
    return tuple((requirement, number) for requirement in audience.extras.get(key, ()))


def release_extras(audiences: Sequence[Audience]) -> dict[str, list[str]]:
    """Return the requirements of each extra, by its registry key or `all`."""
    extras = {}
    for key in extra_keys(audiences):
        needs = (one for n, audience in enumerate(audiences) for one in needs_of(key, audience, n))
        extras[key] = with_markers(tuple(needs), audiences)
    return extras


def with_markers(needs: Needs, audiences: Sequence[Audience]) -> list[str]:
    """Write each requirement once, with a marker unless every audience has it."""
    wanted_by: dict[str, set[InstallScope]] = {}
    for requirement, number in needs:
        wanted_by.setdefault(requirement, set()).update(audiences[number].scopes)
    everyone = {scope for audience in audiences for scope in audience.scopes}
    lines = []
    for requirement, scopes in wanted_by.items():
        marker = marker_for(scopes, everyone - scopes)
        lines.append(conditional(requirement, marker) if marker else requirement)
    return lines
