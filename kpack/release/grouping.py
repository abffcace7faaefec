"""Group registry keys into device wheels, following the registry's tree and a size limit."""

import itertools
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field

from kpack.gpus.division import ALL, Division
from kpack.gpus.registry import Registry


@dataclass(frozen=True)
class Group:
    """A planned device wheel: the suffix of its project name, and the keys whose files it holds."""

    name: str
    keys: tuple[str, ...]


def node_of(group: str) -> str:
    """Return the registry key, or `all`, after which a group or a numbered part is named."""
    return group.partition("-part")[0]


@dataclass(frozen=True)
class Grouper:
    """Keeps related GPUs in one wheel, unless `division` parts them or they do not fit.

    A group's name is a registry key or a numbered part of one, never a list of members, so that it
    stays the same when sizes change.

    Attributes:
        budget: The size limit of a wheel, if there is one.
        size_of: Returns the size of a wheel with the files of some keys. Only a budget needs it.
        users: The GPUs that need each key's files.
        earlier: The GPUs of each group of the last release, if its grouping is to be kept.
        taken: The names of the last release's groups. Other GPUs never take over a numbered one,
            because two wheels that swap files have no safe order to be upgraded in.
    """

    registry: Registry
    division: Division
    budget: int | None
    size_of: Callable[[Sequence[str]], int]
    users: Mapping[str, Collection[str]] = field(default_factory=dict)
    earlier: Mapping[str, Collection[str]] = field(default_factory=dict)
    taken: Collection[str] = ()

    def group(self, keys: Sequence[str], node: str | None = None) -> list[Group]:
        """Divide `keys`, which are all at or below `node`, into wheels. None is the root."""
        whole = Group(node or ALL, tuple(keys))
        may_share = whole.name not in self.division.divided
        if may_share and self._fits(keys):
            return [whole]
        # Groups that were not divided, and so may still be combined with others.
        intact: list[Group] = []
        below: dict[str, list[str]] = {}
        for key in keys:
            if child := self._child_towards(key, node):
                below.setdefault(child, []).append(key)
            else:
                # What a whole group needs, such as AOTriton's 11xx files, is stored once.
                intact.append(Group(key, (key,)))
        parted: list[Group] = []
        for child in self.registry.ordered(below):
            groups = self.group(below[child], child)
            if len(groups) == 1:
                intact += groups
            else:
                parted += groups
        kept = self._earlier_parts(intact, whole.name)
        placed = set(_keys_of(kept))
        others = [group for group in intact if placed.isdisjoint(group.keys)]
        return [*kept, *(self._combine(others, whole.name) if may_share else others), *parted]

    def _earlier_parts(self, groups: list[Group], name: str) -> list[Group]:
        """Return the last release's numbered parts of `name` that still fit, made of `groups`."""
        parts = [part for part in self.earlier if node_of(part) == name != part]
        members: dict[str, list[Group]] = {}
        for group in groups:
            gpus = self._gpus_of([group])
            holding = [part for part in parts if gpus.intersection(self.earlier[part])]
            if holding and group.name not in self.earlier:
                # A part with files for a whole group lists all of that group's GPUs.
                closest = min(holding, key=lambda part: len(gpus ^ set(self.earlier[part])))
                members.setdefault(closest, []).append(group)
        kept: list[Group] = []
        for part, own in members.items():
            staying = self._gpus_of(groups).intersection(self.earlier[part])
            if self._fits(_keys_of(own)) and staying <= self._gpus_of(own):
                kept.append(Group(part, _keys_of(own)))
        return kept

    def _gpus_of(self, groups: list[Group]) -> set[str]:
        return {gpu for key in _keys_of(groups) for gpu in self.users.get(key, ())}

    def _child_towards(self, key: str, node: str | None) -> str | None:
        """Return the child of `node` that contains `key`, or None if `key` belongs to `node`."""
        home = self.registry.home(key)
        if home is None or home == node:
            return None
        chain = self.registry.chain(home)
        return chain[chain.index(node) - 1] if node else chain[-1]

    def _fits(self, keys: Sequence[str]) -> bool:
        return self.budget is None or self.size_of(keys) <= self.budget

    def _combine(self, groups: list[Group], name: str) -> list[Group]:
        """Pack `groups` into few wheels: in registry order, or largest first if that saves one."""
        largest_first = sorted(groups, key=lambda group: self.size_of(group.keys), reverse=True)
        bins = min(self._first_fit(groups), self._first_fit(largest_first), key=len)
        bins.sort(key=lambda members: min(map(groups.index, members)))
        parts: list[Group] = []
        alone: list[Group] = []
        numbered = (f"{name}-part{number}" for number in itertools.count(1))
        unused = (part for part in numbered if part not in self.taken)
        for members in bins:
            if len(members) == 1:
                alone += members
            else:
                parts.append(Group(next(unused), _keys_of(members)))
        return [*parts, *alone]

    def _first_fit(self, groups: list[Group]) -> list[list[Group]]:
        bins: list[list[Group]] = []
        for group in groups:
            for members in bins:
                if self._fits(_keys_of([*members, group])):
                    members.append(group)
                    break
            else:
                bins.append([group])
        return bins


def _keys_of(groups: list[Group]) -> tuple[str, ...]:
    return tuple(key for group in groups for key in group.keys)
