"""Sort shares into device wheels, by the registry's tree and within a size budget."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from kpack.errors import KpackError
from kpack.gpus.registry import Registry
from kpack.plans.split import Share
from kpack.results import Grouping
from kpack.sizes import format_size

_DEPTH = {None: 0, "family": 1, "sub-family": 2, "target": 3}


@dataclass(frozen=True)
class Group:
    """A device wheel to be. `key` ends its name."""

    key: str
    shares: tuple[Share, ...]


@dataclass(frozen=True)
class Grouper:
    registry: Registry
    by: Grouping | None
    budget: int | None
    size_of: Callable[[Group], int]

    def group(self, shares: Sequence[Share], node: str | None = None) -> list[Group]:
        """The wheels for `shares`, which all lie at or below `node` in the tree.

        Relatives part only when they do not fit in one wheel. A name is a registry key or a
        numbered part of one, never a list of members, so it outlasts changes in size.
        """
        registry = self.registry
        whole = Group(node or "all", tuple(shares))
        may_share = (len(registry.chain(node)) if node else 0) >= _DEPTH[self.by]
        if may_share and self._fits(whole):
            return [whole]
        below: dict[str, list[Share]] = {}
        own: dict[str, list[Share]] = {}
        for share in shares:
            home = registry.home(share.key)
            chain = (*registry.chain(home), None) if home else (None,)
            if home == node:
                own.setdefault(share.key, []).append(share)
            else:
                below.setdefault(str(chain[chain.index(node) - 1]), []).append(share)
        # What a whole group needs, such as AOTriton's 11xx files, is stored once.
        intact = [self._alone(Group(key, tuple(listed))) for key, listed in own.items()]
        parted: list[Group] = []
        for child in registry.ordered(below):
            groups = self.group(below[child], child)
            (intact if len(groups) == 1 else parted).extend(groups)
        return [*(self._combine(intact, whole.key) if may_share else intact), *parted]

    def _fits(self, group: Group) -> bool:
        return self.budget is None or self.size_of(group) <= self.budget

    def _alone(self, group: Group) -> Group:
        if self.budget is not None and not self._fits(group):
            raise KpackError(
                f"{group.key} alone needs {exceeding(self.size_of(group), self.budget)}",
                "nothing was written. Raise --max-size, or try --effort small",
            )
        return group

    def _combine(self, groups: list[Group], key: str) -> list[Group]:
        """Fill few wheels: in the registry's order, unless largest first saves one."""
        by_size = sorted(groups, key=self.size_of, reverse=True)
        bins = min(self._first_fit(groups, key), self._first_fit(by_size, key), key=len)
        bins.sort(key=lambda members: min(map(groups.index, members)))
        shared = [members for members in bins if len(members) > 1]
        parts = [_joined(f"{key}-part{n}", members) for n, members in enumerate(shared, 1)]
        return [*parts, *(members[0] for members in bins if len(members) == 1)]

    def _first_fit(self, groups: list[Group], key: str) -> list[list[Group]]:
        bins: list[list[Group]] = []
        for group in groups:
            # Measured under a name at least as long as the final one.
            roomy = (b for b in bins if self._fits(_joined(f"{key}-part999", [*b, group])))
            if (members := next(roomy, None)) is None:
                bins.append(members := [])
            members.append(group)
        return bins


def _joined(key: str, groups: list[Group]) -> Group:
    return Group(key, tuple(share for group in groups for share in group.shares))


def exceeding(size: int, budget: int) -> str:
    return f"{format_size(size)} ({size:,} bytes), past the budget of {format_size(budget)}"
