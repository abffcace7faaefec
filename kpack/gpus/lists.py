"""Parse target lists as people, build scripts and ROCm's programs write them."""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby

from kpack.errors import KpackError, UnknownKeyError
from kpack.gpus.kfd import version_target
from kpack.gpus.registry import Registry
from kpack.gpus.target_id import SPIRV, TargetId, parse_target_id
from kpack.gpus.unknown import UnknownKeys, refuse_foreign_features

TargetList = str | Iterable[str]

# What ends an entry: separators, and leftovers from pasting a list, such as quotes and brackets.
_BETWEEN = re.compile(r"""[\r\n;,\\"'`\[\]()\u2018\u2019\u201c\u201d\ufeff\u200b]+""")
# What programs print around a GPU's name.
_DECORATION = re.compile(
    r"""\((?:TM|R)\) | \u2122 | \u00ae
    | \b(?:Marketing\ |gcnArch|Market_|Device\ )?Name:  # rocminfo, hipInfo and amd-smi
    | \bGPU\[\d+\]\s*: | \b(?:Card\ Series|GFX\ Version):  # rocm-smi
    | (?:\b[\da-f:]{5,10}\.\d\ [^:]{1,40}:\ )?Advanced\ Micro\ Devices,\ Inc\.\ \[AMD/ATI\]  # lspci
    | \[1002:[\da-f]{4}\] | \((?:rev|prog-if)\ [^)]{1,30}\)
    | \b(?:AMD\ )?Ryzen\ [\w +]{1,30}\ (?:w/|with)(?=\ (?:AMD\ )?Radeon)  # a processor's name
    """,
    re.IGNORECASE | re.VERBOSE,
)
# The PCI ID list names a device as in "Navi 32 [Radeon RX 7700 XT / 7800 XT]".
_PCI_NAME = re.compile(
    r"(\b(?=[A-Z])(?:(?!(?i:gfx))[\w /-]){1,40}"
    r" \[(?:Radeon(?! HD)|Instinct|AMD Custom|BC-)[^\]]{0,200}\])"
)
# A shop's title starts with the board's maker and its own product line.
_BOARD_MAKER = re.compile(
    r"(?:acer|asrock|asus|biostar|gigabyte|msi|powercolor|sapphire|xfx|yeston)\b.{0,60}?"
    r"(?=\b(?:radeon|rx))",
    re.IGNORECASE,
)
# After a name in such a title, this could be a suffix that changes the chip, or another GPU.
_MAY_MATTER = re.compile(r"^(?!oc\b)[a-z]{1,2}\b|\b(?:rx|mi) ?\d", re.IGNORECASE)
_TRIPLE = re.compile(r"^(?:hip(?:v4)?-)?amdgcn-amd-amdhsa--?(?=gfx)")
# A file's name cannot hold a colon, so Tensile writes gfx90a-xnack-.
_FEATURE_AFTER_HYPHEN = re.compile(r"-(?=(?:xnack|sramecc)[+-])")
# What rocm_agent_enumerator prints for the CPU.
_PROCESSOR = "gfx000"
_LONGEST_NAME_IN_WORDS = 16
_PLACE = "the target list"


def split_list(typed: TargetList) -> list[str]:
    """Split a target list into its entries, without duplicates.

    An entry is a target in its usual spelling, `all`, `auto`, or a run of other words. A space
    separates targets but not the words of a product name, so such a run may hold several names.
    """
    text = typed if isinstance(typed, str) else " ".join(typed)
    entries: list[str] = []
    for part in _PCI_NAME.split(_DECORATION.sub(" ", text)):
        entries += [part] if _PCI_NAME.fullmatch(part) else _entries(part)
    if not entries:
        raise KpackError("the target list is empty", "write it like 'gfx90a;gfx1100'")
    entries = [entry for entry in dict.fromkeys(entries) if entry != _PROCESSOR]
    if not entries:
        raise KpackError(f"the target list names no GPU: {_PROCESSOR} is the machine's processor")
    return entries


def read_list(typed: TargetList, registry: Registry) -> list[str]:
    """Return what `split_list` does, with this machine's GPUs in place of `auto`."""
    entries = split_list(typed)
    if "auto" not in entries:
        return entries
    from kpack.gpus.detection import find_gpus  # slow to import, and seldom needed

    return replace_auto(entries, [gpu.target for gpu in find_gpus(registry)])


def replace_auto(entries: list[str], gpus: list[str]) -> list[str]:
    position = entries.index("auto")
    return entries[:position] + gpus + entries[position + 1 :]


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


def _entries(text: str) -> Iterator[str]:
    for part in _BETWEEN.split(text):
        for stands_alone, words in groupby(part.split(), key=_stands_alone):
            if stands_alone:
                yield from map(_usual_spelling, words)
            else:
                yield " ".join(words)


def _usual_spelling(word: str) -> str:
    word = _FEATURE_AFTER_HYPHEN.sub(":", _TRIPLE.sub("", word.lower()))
    return "auto" if word == "native" else word


def _stands_alone(word: str) -> bool:
    """Whether `word` is a whole entry, and cannot be part of a product's name."""
    word = _usual_spelling(word)
    return word in ("all", "auto") or re.match(rf"gfx\d|{SPIRV}", word) is not None


def _named_keys(phrase: str, registry: Registry) -> list[str]:
    """Return the keys that `phrase` names. No word may be left over, unless it describes a card."""
    if key := _described_key(phrase, registry):
        return [key]
    keys, words = [], phrase.split()
    while words:
        key, rest = _first_name(words, registry)
        if key is None:
            raise _unknown_name(phrase, " ".join(words), registry)
        keys.append(key)
        words = rest
    return keys


def _described_key(phrase: str, registry: Registry) -> str | None:
    """Return the one target that a shop's title or a PCI device's name mentions, if it is one."""
    if maker := _BOARD_MAKER.match(phrase):
        key, rest = _first_name(phrase[maker.end() :].split(), registry)
        return None if _MAY_MATTER.search(" ".join(rest)) else key
    if _PCI_NAME.fullmatch(phrase):
        chip, _, models = phrase.removesuffix("]").partition(" [")
        names = [chip, *(f"RX {name}" for name in models.split("/"))]
        keys = {_first_name(name.split(), registry)[0] for name in names} - {None}
        return keys.pop() if len(keys) == 1 else None
    return None


def _first_name(words: list[str], registry: Registry) -> tuple[str | None, list[str]]:
    """Return the key of the longest name that `words` start with, and the words after it."""
    for end in range(min(_LONGEST_NAME_IN_WORDS, len(words)), 0, -1):
        name = " ".join(words[:end])
        if key := _named_key(name, registry):
            return key, words[end:]
        if registry.products.candidates(name):
            break  # A shorter name would be a guess.
    return None, words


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
    if len(keys := registry.products.candidates(unread)) > 1:
        problem = f"'{unread}' is ambiguous; it may mean:"
        meanings = map(registry.products.describe, keys)
        return UnknownKeyError(problem, *meanings, advice, keys=(unread,))
    lines = [f"unknown GPU name '{phrase}'"]
    if node := registry.find(f"gfx{phrase}"):
        lines.append(f"did you mean {node.key}?")
    elif similar := registry.products.similar(phrase):
        lines.append(f"known names that are like it, but may be other chips: {', '.join(similar)}")
    return UnknownKeyError(*lines, advice, keys=(phrase,))
