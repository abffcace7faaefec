"""Group registry keys into device wheels, following the registry's tree and a size limit."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from kpack.gpus.registry import Registry
from kpack.results import Grouping

# How far down the tree a node must be for its GPUs to share a wheel.
_DEPTH = {None: 0, "family": 1, "sub-family": 2, "target": 3}


@dataclass(frozen=True)
class Group:
    """A planned device wheel: the suffix of its project name, and the keys whose files it holds."""

    name: str
    keys: tuple[str, ...]


@dataclass(frozen=True)
class Grouper:
    """Keeps related GPUs in one wheel, unless `by` asks for smaller groups or they do not fit.

    A group's name is a registry key or a numbered part of one, never a list of members, so that it
    stays the same when sizes change.

    Attributes:
        by: The level at which to divide, even if a larger group would fit.
        budget: The size limit of a wheel, if there is one.
        size_of: Returns the size of a wheel with the files of some keys. Only a budget needs it.
    """

    registry: Registry
    by: Grouping | None
    budget: int | None
    size_of: Callable[[Sequence[str]], int]

    def group(self, keys: Sequence[str], node: str | None = None) -> list[Group]:
        """Divide `keys`, which are all at or below `node`, into wheels. None is the root."""
        whole = Group(node or "all", tuple(keys))
        depth = len(self.registry.chain(node)) if node else 0
        may_share = depth >= _DEPTH[self.by]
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
        if may_share:
            intact = self._combine(intact, whole.name)
        return [*intact, *parted]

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
        for members in bins:
            if len(members) == 1:
                alone += members
            else:
                parts.append(Group(f"{name}-part{len(parts) + 1}", _keys_of(members)))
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
