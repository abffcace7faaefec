"""Decide which GPUs share a pack or a device wheel, and which hosts share their device wheels.

Every decision about grouping is made here, by functions that read and write nothing.
Files are handled by *key*: the GPU, generic target or group of the registry that needs them.
"""

import itertools
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from kpack.gpus.databases import Database
from kpack.gpus.registry import Registry
from kpack.results import Grouping, Layout
from kpack.wheels.install_scope import InstallScope
from kpack.wheels.names import WheelName

# The root of the registry's tree, above the families.
ALL = "all"
# More projects on the index are worth it if they cut a GPU's download by more than both of these.
WORTHWHILE_BYTES, WORTHWHILE_SHARE = 10_000_000, 0.1
_DIVIDED_LEVELS = {"sub-family": ("family",), "target": ("family", "sub-family")}

# The processors whose code is compressed into one pack.
Processors = frozenset[str]


@dataclass(frozen=True)
class Rules:
    """What the user asked for.

    Attributes:
        max_size: The size limit of a device wheel, if there is one.
        packs_by_processor: Whether the format has one pack for each processor, as AMD's has.
    """

    registry: Registry
    by: Grouping = "auto"
    max_size: int | None = None
    packs_by_processor: bool = False


@dataclass(frozen=True)
class Sizes:
    """The bytes that go into one set of device wheels.

    Attributes:
        files: The bytes of the files that already have their key, such as database files.
        users: The GPUs that need each of those keys, and each processor's code.
        code: The unpacked bytes of each processor's code, if it is not yet in packs.
        packs: The bytes of each pack that has been tried.
        host: The bytes of the host wheel, which every user downloads too.
        empty_wheel: The bytes of a device wheel without files.
        deflate_rate: If no pack is compressed, the fraction of its size that the code took in the
            fat wheel. Otherwise 0.
    """

    files: Mapping[str, int]
    users: Mapping[str, Collection[str]]
    code: Mapping[str, int] = field(default_factory=dict)
    packs: Mapping[Processors, int] = field(default_factory=dict)
    host: int = 0
    empty_wheel: int = 0
    deflate_rate: float = 0

    def of_pack(self, pack: Processors) -> int:
        """Return a pack's size or, if it has not been tried, the least that it is likely to be."""
        if pack in self.packs:
            return self.packs[pack]
        if self.deflate_rate:
            # The wheel's deflate finds nothing that GPUs have in common, so the sizes add up.
            related = [tried for tried in self.packs if tried & pack]
            unpacked = sum(map(self._unpacked, related))
            rate = sum(self.packs[tried] for tried in related) / unpacked if unpacked else 0
            return int(self._unpacked(pack) * (rate or self.deflate_rate))
        bounds = [size for tried, size in self.packs.items() if tried < pack]
        for tried, size in self.packs.items():
            if tried > pack:
                bounds.append(size * self._unpacked(pack) // max(self._unpacked(tried), 1))
        return max(bounds, default=0)

    def _unpacked(self, pack: Processors) -> int:
        return sum(self.code[processor] for processor in pack)

    def by_key(self, pack_keys: Mapping[str, str]) -> Counter[str]:
        """Return the bytes of each key, if each processor's code is in the pack named for it."""
        sizes = Counter(self.files)
        for key, pack in packs_of({name: pack_keys[name] for name in self.code}).items():
            sizes[key] += self.of_pack(pack)
        return sizes


def packs_of(pack_keys: Mapping[str, str]) -> dict[str, Processors]:
    """Turn the key of each processor's pack into the processors of each key's pack."""
    return {
        key: frozenset(processor for processor in pack_keys if pack_keys[processor] == key)
        for key in dict.fromkeys(pack_keys.values())
    }


def measure_and_plan(
    sizes: Sizes,
    measure: Callable[[Collection[Processors]], Mapping[Processors, int]],
    rules: Rules,
    kept: Layout,
) -> tuple[Layout, Sizes]:
    """Plan one host's layout, having `measure` compress only the packs that could be chosen.

    A pack that has not been tried counts at its best, so the final choice rests on real sizes.
    """
    while True:
        layout = plan_layout([sizes], rules, kept)
        untried = [pack for pack in packs_of(layout.packs).values() if pack not in sizes.packs]
        if not untried:
            return layout, sizes
        sizes = replace(sizes, packs={**sizes.packs, **measure(untried)})


def plan_layout(sets: Sequence[Sizes], rules: Rules, kept: Layout) -> Layout:
    """Plan one layout for all `sets`. What `kept` has settled stays, unless it no longer fits."""
    users = {gpu for sizes in sets for gpus in sizes.users.values() for gpu in gpus}
    layout = _arrange(sets, _divide_by_choice(sets, rules, kept), rules)
    return replace(layout, gpus=rules.registry.ordered({*kept.gpus, *users}))


def _arrange(sets: Sequence[Sizes], layout: Layout, rules: Rules) -> Layout:
    """Put the code into packs, and the packs and files into wheels, as `layout` divides them."""
    registry = rules.registry
    processors = registry.ordered({processor for sizes in sets for processor in sizes.code})
    while True:
        packs = _pack_keys(processors, layout, rules)
        grouper = _Grouper(sets, packs, layout, rules)
        wheels = {name: registry.ordered(keys) for name, keys in grouper.group_all()}
        if grouper.too_large.issubset(layout.too_large):
            return replace(layout, packs=packs, wheels=wheels)
        # A group that does not fit needs smaller packs too.
        layout = replace(layout, too_large=_in_order([*layout.too_large, *grouper.too_large]))


def sharing_tags(
    asking: Iterable[WheelName], published: Iterable[WheelName], theirs: Layout
) -> tuple[str, ...]:
    """Add the hosts `asking` to share to those that do among this version's `published` hosts.

    Published wheels cannot take in another host's code. So a host that joins their platform gets
    device wheels with its own tags instead, which installers prefer to those for every Python.
    """
    taken = {platform for host in published for platform in InstallScope.of(host.tags).platforms}
    free = [host.tag for host in asking if not any(map(InstallScope.of(host.tags).runs_on, taken))]
    return _in_order([*theirs.sharing_tags, *free])


def hosts_by_set(hosts: Iterable[WheelName], sharing: Collection[str]) -> list[list[WheelName]]:
    """Group the hosts that use one set of device wheels. Those with a tag in `sharing` share."""
    sets: dict[object, list[WheelName]] = {}
    # Sorted, so that the order of the inputs has no effect on the outputs.
    for host in sorted(hosts, key=str):
        # manylinux_2_28 and manylinux_2_34 must share: an installer would take either's py3 wheel.
        key = InstallScope.of(host.tags).platforms if host.tag in sharing else host
        sets.setdefault(key, []).append(host)
    return list(sets.values())


def device_download(gpu: str, layout: Layout, sizes: Sizes) -> int:
    """Count the bytes of the files in the device wheels that `gpu` needs."""
    own = [key for key, users in sizes.users.items() if gpu in users]
    needed = {key for key in own if key in sizes.files}
    needed.update(layout.packs[key] for key in own if key in sizes.code)
    by_key, wheels = sizes.by_key(layout.packs), layout.wheels.values()
    return sum(by_key[key] for keys in wheels if needed.intersection(keys) for key in keys)


def database_key(database: Database, readers: Iterable[str], registry: Registry) -> str:
    """Return the file's own key or, if other GPUs read it too, the smallest group with all."""
    for key in registry.chain(database.key):
        if set(readers).issubset(registry.members(key)):
            return key
    return database.key


def groups_above(key: str, registry: Registry) -> tuple[str, ...]:
    """Return `key`, or a generic target's group, and then the groups above it, up to `all`."""
    home = registry.home(key) if key in registry.nodes else None
    return (*(registry.chain(home) if home else ()), ALL)


def _in_order(keys: Iterable[str]) -> tuple[str, ...]:
    return tuple(sorted(set(keys)))


def _divide_by_choice(sets: Sequence[Sizes], rules: Rules, kept: Layout) -> Layout:
    """Divide the groups that `--by` names or, under `auto`, the new families where that pays."""
    registry = rules.registry
    if rules.by != "auto":
        levels = _DIVIDED_LEVELS.get(rules.by, ())
        groups = [key for key, node in registry.nodes.items() if node.level in levels]
        return replace(kept, divided=_in_order([*kept.divided, ALL, *groups]))
    if rules.max_size or (kept.gpus and ALL not in kept.divided):
        return kept  # a size limit asks for as few wheels as fit
    layout = replace(kept, divided=_in_order([*kept.divided, ALL]))
    settled = {registry.chain(gpu)[-1] for gpu in kept.gpus}
    for family in registry.children(None):
        if family not in settled and any(_pays(family, sizes, rules) for sizes in sets):
            layout = _with_divided_family(layout, family, registry)
    return layout


def _with_divided_family(layout: Layout, family: str, registry: Registry) -> Layout:
    """Divide the databases of `family` by target, and its packs by compatibility."""
    return replace(
        layout,
        divided=_in_order([*layout.divided, family, *registry.children(family)]),
        divided_families=_in_order([*layout.divided_families, family]),
    )


def _pays(family: str, sizes: Sizes, rules: Rules) -> bool:
    """Whether dividing `family` makes the download of one of its GPUs clearly smaller."""
    if sum([*sizes.files.values(), *sizes.code.values()]) <= WORTHWHILE_BYTES:
        return False
    whole = Layout(divided=(ALL,))
    divided = _with_divided_family(whole, family, rules.registry)
    layouts = [_arrange([sizes], layout, rules) for layout in (whole, divided)]
    served = {gpu for gpus in sizes.users.values() for gpu in gpus}
    for gpu in served.intersection(rules.registry.members(family)):
        before, after = (device_download(gpu, layout, sizes) for layout in layouts)
        if before - after > max(WORTHWHILE_BYTES, (sizes.host + before) * WORTHWHILE_SHARE):
            return True
    return False


def _pack_keys(processors: Collection[str], layout: Layout, rules: Rules) -> dict[str, str]:
    """Give each of `processors` the key of its pack."""
    if rules.packs_by_processor:
        return {processor: processor for processor in processors}
    return {name: _pack_key(name, processors, layout, rules.registry) for name in processors}


def _pack_key(processor: str, present: Collection[str], layout: Layout, registry: Registry) -> str:
    """Return the largest undivided group around `processor`, or else its compatible GPUs'."""
    groups = [key for key in groups_above(processor, registry)[:-1] if key != processor]
    for key in reversed(groups):
        if key not in layout.divided and key not in layout.too_large:
            return key
    if len(groups) > 1 and groups[-1] in layout.divided_families:
        # One pack then serves a GPU, and every override that works for it.
        sub_family = groups[-2]
        compatible = _compatible(processor, sub_family, registry).intersection(present)
        if len(compatible) > 1 and sub_family not in layout.too_large:
            return sub_family
    return processor


def _compatible(processor: str, sub_family: str, registry: Registry) -> set[str]:
    """Return the processors in `sub_family` that share the generic target of `processor`."""
    node = registry.nodes[processor]
    generic = processor if node.level == "generic" else node.generic
    if generic is None:
        return {processor}
    gpus = set(registry.members(generic)).intersection(registry.members(sub_family))
    return gpus | {generic} if registry.home(generic) == sub_family else gpus


class _Wheel(NamedTuple):
    """A planned device wheel: the end of its project name, and the keys whose files it holds."""

    name: str
    keys: tuple[str, ...]


class _Grouper:
    """Keeps related GPUs in one wheel, unless the layout divides them or they do not fit.

    A wheel is named for a registry key or a numbered part of one, never for a list of members, so
    that its name stays the same when sizes change.

    Attributes:
        too_large: The groups that were found not to fit.
    """

    def __init__(
        self, sets: Sequence[Sizes], pack_keys: Mapping[str, str], layout: Layout, rules: Rules
    ) -> None:
        self._sizes = [(sizes.empty_wheel, sizes.by_key(pack_keys)) for sizes in sets]
        self._layout, self._registry, self._limit = layout, rules.registry, rules.max_size
        self.too_large: set[str] = set()

    def group_all(self) -> list[_Wheel]:
        keys = self._registry.ordered({key for _, by_key in self._sizes for key in by_key})
        return self._group(keys, ALL) if keys else []

    def _group(self, keys: Sequence[str], node: str) -> list[_Wheel]:
        """Divide `keys`, which are all at or below `node`, into wheels."""
        may_share = node not in self._layout.divided
        if may_share and node not in self._layout.too_large and self._must_fit(node, keys):
            return [_Wheel(node, tuple(keys))]
        # The wheels that were not divided further, and so may still be combined with others.
        intact: list[_Wheel] = []
        below: dict[str, list[str]] = {}
        for key in keys:
            chain = groups_above(key, self._registry)
            if chain[0] == node:
                # What a whole group needs, such as AOTriton's 11xx files, is stored once.
                self._must_fit(node, [key])
                intact.append(_Wheel(key, (key,)))
            else:
                below.setdefault(chain[chain.index(node) - 1], []).append(key)
        divided: list[_Wheel] = []
        for child in self._registry.ordered(below):
            wheels = self._group(below[child], child)
            if len(wheels) == 1:
                intact += wheels
            else:
                divided += wheels
        parts = self._kept_parts(intact, node)
        placed = set(_keys_of(parts))
        others = [wheel for wheel in intact if placed.isdisjoint(wheel.keys)]
        if may_share:
            others = self._combine(others, node, taken=[part.name for part in parts])
        return [*parts, *others, *divided]

    def _size_of(self, keys: Sequence[str]) -> int:
        return max(empty + sum(by_key[key] for key in keys) for empty, by_key in self._sizes)

    def _fits(self, keys: Sequence[str]) -> bool:
        return self._limit is None or self._size_of(keys) <= self._limit

    def _must_fit(self, node: str, keys: Sequence[str]) -> bool:
        """Whether `keys` fit into one wheel. If not, note that `node` is too large."""
        if not self._fits(keys) and node not in self._registry.gpus:
            self.too_large.add(node)
        return self._fits(keys)

    def _kept_parts(self, wheels: Sequence[_Wheel], node: str) -> list[_Wheel]:
        """Rebuild from `wheels` the last release's numbered parts of `node` that still fit."""
        kept, members = self._layout.wheels, dict[str, list[_Wheel]]()
        parts = sorted(name for name in kept if re.fullmatch(rf"{node}-part[0-9]+", name))
        for wheel in wheels:
            holding = [part for part in parts if set(wheel.keys).intersection(kept[part])]
            if holding and wheel.name not in kept:
                smallest = min(holding, key=lambda part: len(kept[part]))
                members.setdefault(smallest, []).append(wheel)
        rebuilt = [_Wheel(part, _keys_of(members[part])) for part in parts if part in members]
        return [part for part in rebuilt if self._fits(part.keys)]

    def _combine(self, wheels: list[_Wheel], node: str, taken: Collection[str]) -> list[_Wheel]:
        """Pack `wheels` into fewer: in registry order, or largest first if that saves one."""
        alone = [wheel for wheel in wheels if wheel.name in self._layout.wheels]
        free = [wheel for wheel in wheels if wheel not in alone]
        largest_first = sorted(free, key=lambda wheel: self._size_of(wheel.keys), reverse=True)
        bins = min(self._first_fit(free), self._first_fit(largest_first), key=len)
        bins.sort(key=lambda members: min(map(wheels.index, members)))
        numbered = (f"{node}-part{number}" for number in itertools.count(1))
        unused = (name for name in numbered if name not in taken)
        parts = []
        for members in bins:
            if len(members) == 1:
                alone += members
            else:
                parts.append(_Wheel(next(unused), _keys_of(members)))
        return [*parts, *sorted(alone, key=wheels.index)]

    def _first_fit(self, wheels: Sequence[_Wheel]) -> list[list[_Wheel]]:
        bins: list[list[_Wheel]] = []
        for wheel in wheels:
            for members in bins:
                if self._fits(_keys_of([*members, wheel])):
                    members.append(wheel)
                    break
            else:
                bins.append([wheel])
        return bins


def _keys_of(wheels: Iterable[_Wheel]) -> tuple[str, ...]:
    return tuple(key for wheel in wheels for key in wheel.keys)


def inferred_layout(
    gpus_by_wheel: Mapping[str, Collection[str]], families: Iterable[str], registry: Registry
) -> Layout:
    """Work out the layout of a release that did not store one, from its device wheels' names.

    `families` are those that it divided because that paid.
    """
    served = {gpu for gpus in gpus_by_wheel.values() for gpu in gpus}
    divided, wheels = set[str](), {}
    for name, gpus in gpus_by_wheel.items():
        divided.update(set(groups_above(name.partition("-part")[0], registry)) - {name})
        own = [key for key in registry.nodes if served.intersection(registry.members(key))]
        wheels[name] = tuple(k for k in own if served.intersection(registry.members(k)) <= {*gpus})
    layout = Layout(registry.ordered(served), _in_order(divided), wheels=wheels)
    for family in families:
        layout = _with_divided_family(layout, family, registry)
    return layout
