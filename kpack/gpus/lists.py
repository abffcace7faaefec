"""Parse target lists as people, build scripts and ROCm's programs write them."""

import re
from collections.abc import Iterable, Sequence
from itertools import groupby

from kpack.errors import KpackError, UnknownKeyError
from kpack.gpus.kfd import version_target
from kpack.gpus.registry import Registry
from kpack.gpus.target_id import SPIRV, TargetId, parse_target_id
from kpack.gpus.unknown import UnknownKeys, refuse_foreign_features

TargetList = str | Iterable[str]

# What ends an entry: separators, and leftovers from pasting a list, such as quotes and brackets.
_BETWEEN = re.compile(r"""[\r\n;,\\"'`\[\]()\u2018\u2019\u201c\u201d\ufeff\u200b]+""")
# Trademark signs, and the labels in the output of rocminfo and hipInfo.
_DECORATION = re.compile(r"\((?:TM|tm|R|r)\)|\u2122|\u00ae|\b(?:Marketing |gcnArch)?Name:")
_TRIPLE = re.compile(r"^(?:hip(?:v4)?-)?amdgcn-amd-amdhsa--?(?=gfx)")
# A file's name cannot hold a colon, so Tensile writes gfx90a-xnack-.
_FEATURE_AFTER_HYPHEN = re.compile(r"-(?=(?:xnack|sramecc)[+-])")
# What rocm_agent_enumerator prints for the CPU.
_PROCESSOR = "gfx000"
_LONGEST_NAME_IN_WORDS = 8
_PLACE = "the target list"


def split_list(typed: TargetList) -> list[str]:
    """Split a target list into its entries, without duplicates.

    An entry is a target in its usual spelling, `all`, `auto`, or a run of other words. A space
    separates targets but not the words of a product name, so such a run may hold several names.
    """
    text = typed if isinstance(typed, str) else " ".join(typed)
    entries = []
    for part in _BETWEEN.split(_DECORATION.sub(" ", text)):
        for stands_alone, words in groupby(part.split(), key=_stands_alone):
            if stands_alone:
                entries += [_usual_spelling(word) for word in words]
            else:
                entries.append(" ".join(words))
    if not entries:
        raise KpackError("the target list is empty", "write it like 'gfx90a;gfx1100'")
    entries = [entry for entry in dict.fromkeys(entries) if entry != _PROCESSOR]
    if not entries:
        raise KpackError(f"the target list names no GPU: {_PROCESSOR} is the machine's processor")
    return entries


def resolve_keys(entries: Iterable[str], registry: Registry) -> list[TargetId]:
    """Resolve the entries from `split_list` to registry keys. Groups are not expanded."""
    unknown = UnknownKeys(registry)
    targets = []
    for entry in entries:
        words = [_usual_spelling(entry)] if _stands_alone(entry) else _named_keys(entry, registry)
        for word in words:
            target = parse_target_id(word)
            if node := registry.find(target.processor):
                target = TargetId(node.key, target.flags)
            elif target.processor != SPIRV:
                unknown.add(target, _PLACE)
            targets.append(target)
    unknown.refuse()
    for target in expand_groups(targets, registry):
        refuse_foreign_features(target, registry, _PLACE)
    return list(dict.fromkeys(targets))


def expand_groups(targets: Iterable[TargetId], registry: Registry) -> list[TargetId]:
    """Replace each group in `targets` with its GPUs, and drop duplicates."""
    expanded = []
    for target in targets:
        if registry.compiles_for(target.processor):
            expanded.append(target)
        else:
            expanded += [TargetId(gpu, target.flags) for gpu in registry.members(target.processor)]
    return list(dict.fromkeys(expanded))


def refuse_conflicts(targets: Sequence[TargetId]) -> None:
    """Raise, as clang would, if a feature is set in only some of a processor's entries."""
    first: dict[str, TargetId] = {}
    for target in targets:
        other = first.setdefault(target.processor, target)
        if other.features != target.features:
            raise KpackError(
                f"the compiler would reject '{other}' beside '{target}'",
                f"set a feature in every entry for {target.processor}, or in none",
            )


def _usual_spelling(word: str) -> str:
    word = _FEATURE_AFTER_HYPHEN.sub(":", _TRIPLE.sub("", word.lower()))
    return "auto" if word == "native" else word


def _stands_alone(word: str) -> bool:
    """Whether `word` is a whole entry, and cannot be part of a product's name."""
    word = _usual_spelling(word)
    return word in ("all", "auto") or re.match(rf"gfx\d|{SPIRV}", word) is not None


def _named_keys(phrase: str, registry: Registry) -> list[str]:
    """Return the keys that `phrase` names. The longest name wins, and no word may be left over."""
    words = phrase.split()
    keys = []
    start = 0
    while start < len(words):
        for end in range(min(start + _LONGEST_NAME_IN_WORDS, len(words)), start, -1):
            if key := _named_key(" ".join(words[start:end]), registry):
                keys.append(key)
                start = end
                break
        else:
            raise _unknown_name(phrase, " ".join(words[start:]), registry)
    return keys


def _named_key(name: str, registry: Registry) -> str | None:
    """Return the key, with any features, for a product, a version like 10.3.0, or a user's key."""
    name, colon, features = name.lower().partition(":")
    if " " in features:
        return None
    name = version_target(name) or name
    node = registry.find(re.sub(r"^gfx[ _-]", "gfx", name))
    key = node.key if node else registry.products.key_of(name)
    if key is None:
        return None
    return key + colon + features


def _unknown_name(phrase: str, unread: str, registry: Registry) -> UnknownKeyError:
    """Build the error for `phrase`, whose last words, `unread`, are not a known name.

    It suggests no registry file, because a product name should not be registered as a key.
    """
    advice = "name its target, such as gfx1100: `kpack detect` prints this machine's"
    if meanings := registry.products.meanings(unread):
        problem = f"'{unread}' is ambiguous; it may mean:"
        return UnknownKeyError(problem, *meanings, advice, keys=(unread,))
    lines = [f"unknown GPU name '{phrase}'"]
    if node := registry.find(f"gfx{phrase}"):
        lines.append(f"did you mean {node.key}?")
    elif similar := registry.products.similar(phrase):
        lines.append(f"known names that are like it, but may be other chips: {', '.join(similar)}")
    return UnknownKeyError(*lines, advice, keys=(phrase,))
