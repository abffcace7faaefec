"""Target lists as people and build scripts type them."""

import re
from collections.abc import Iterable, Sequence

from kpack.errors import KpackError
from kpack.gpus.registry import Registry
from kpack.gpus.target_id import SPIRV, TargetId, parse_target_id
from kpack.gpus.unknown import UnknownKeys, refuse_foreign_features

TargetList = str | Iterable[str]

# Separators, and what sticks to a pasted list: quotes, brackets, a byte order mark.
_BETWEEN = re.compile(r"""[\s;,\\"'`\[\]()\u2018\u2019\u201c\u201d\ufeff\u200b]+""")
_PLACE = "the target list"


def split_list(typed: TargetList) -> list[str]:
    text = typed if isinstance(typed, str) else ";".join(typed)
    words = list(dict.fromkeys(filter(None, _BETWEEN.split(text.lower()))))
    if not words:
        raise KpackError("the target list is empty", "write it like 'gfx90a;gfx1100'")
    return words


def resolve_keys(words: Iterable[str], registry: Registry) -> list[TargetId]:
    """Each word under its registered key, which may be a group's."""
    unknown, targets = UnknownKeys(registry), []
    for word in words:
        target = parse_target_id(word)
        node = registry.find(target.processor)
        if node is None and target.processor != SPIRV:
            unknown.add(target, _PLACE)
        targets.append(TargetId(node.key, target.flags) if node else target)
    unknown.refuse()
    for target in expand_groups(targets, registry):
        refuse_foreign_features(target, registry, _PLACE)
    return list(dict.fromkeys(targets))


def expand_groups(targets: Iterable[TargetId], registry: Registry) -> list[TargetId]:
    expanded: dict[TargetId, None] = {}
    for target in targets:
        key = target.processor
        for processor in [key] if registry.compiles_for(key) else registry.members(key):
            expanded[TargetId(processor, target.flags)] = None
    return list(expanded)


def refuse_conflicts(targets: Sequence[TargetId]) -> None:
    """Clang wants each feature set in all of a processor's ids, or in none."""
    first: dict[str, TargetId] = {}
    for target in targets:
        other = first.setdefault(target.processor, target)
        if other.features != target.features:
            raise KpackError(
                f"the compiler would reject '{other}' beside '{target}'",
                f"set a feature in every entry for {target.processor}, or in none",
            )
