"""Name what differs between two builds, so that a maintainer can find it in the source."""

import re
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator, Sequence

from kpack.proofs.sameness.layout import SectionRole
from kpack.proofs.sameness.program import Program, Symbol

# With -fgpu-rdc, clang adds the source file's id to the names of static kernels and variables.
_PRIVATE_NAME = re.compile(rb"\.(?:static|intern)\.[0-9a-f]{8,}\0")
_PRIVATE_NAMES = (
    "the names of static kernels, which hold an id of the build (compile with -cuid=FILE)"
)
# A message shows only the first few names, and a sure difference says more than a doubt.
_SURE_NAMES = 3
_STRAY = (
    "{} (perhaps: it takes an address that is outside every variable, as GCC does for"
    " `table[i - N]`, so kpack cannot tell whether N is the same; subtract N from a volatile"
    " index, or compile that file with clang)"
)


def describe(first: Program, other: Program, found: Sequence[str | int]) -> list[str]:
    """Name each difference in `found`, a name or an address in `first`. Likely causes go first."""
    ours, theirs = first.symbols(False), other.symbols(False)
    if not ours or not theirs:
        ours, theirs = first.symbols(True), other.symbols(True)
    # Whatever changed its size has moved all that follows it, which then differs too.
    names = [*_private_names(first, other), *_resized(ours, theirs)]
    addresses = [offset for offset in found if isinstance(offset, int)]
    for function, counterpart in zip(first.functions(), other.functions(), strict=False):
        if len(function) != len(counterpart):
            addresses.insert(0, function.start)
            break
    names += _names_at(first, ours, addresses)
    return list(
        dict.fromkeys([*names, *(message for message in found if isinstance(message, str))])
    )


def describe_strays(first: Program, places: list[int], names: Sequence[str]) -> list[str]:
    """Add the `places` with a stray address to the `names` of what differs, and say why."""
    symbols = first.symbols(False) or first.symbols(True)
    takers = list(dict.fromkeys(_names_at(first, symbols, places)))
    others = [name for name in names if name not in takers]
    return [*others[:_SURE_NAMES], _STRAY.format(takers[0]), *takers[1:], *others[_SURE_NAMES:]]


def _private_names(*programs: Program) -> list[str]:
    def names_in(program: Program) -> set[bytes]:
        data = (part.content for part in program.parts if part.role is SectionRole.DATA)
        return {
            name
            for content in data
            for chunk in content.chunks()
            for name in _PRIVATE_NAME.findall(chunk)
        }

    ours, theirs = map(names_in, programs)
    return [_PRIVATE_NAMES] if ours and theirs and ours.isdisjoint(theirs) else []


def _resized(ours: Sequence[Symbol], theirs: Sequence[Symbol]) -> list[str]:
    """Return the symbols whose size differs between the builds, or that one build lacks."""
    sizes = Counter((symbol.name, symbol.size) for symbol in sorted(ours, key=lambda s: s.address))
    sizes.subtract((symbol.name, symbol.size) for symbol in theirs)
    return [name for (name, _), count in sizes.items() if count]


def _names_at(program: Program, symbols: Sequence[Symbol], addresses: list[int]) -> Iterator[str]:
    rising, names = sorted(set(addresses)), {}

    def call(name: str, start: int, end: int) -> None:
        for address in rising[bisect_left(rising, start) : bisect_left(rising, end)]:
            names[address] = name

    # The most exact name comes last.
    for part in program.parts:
        call(f"section {part.name}", part.address, part.end)
    for function in program.functions():
        call(f"the function at {function.start:#x}", function.start, function.stop)
    for symbol in symbols:
        call(symbol.name, symbol.address, symbol.address + symbol.size)
    return (names.get(address, "the relocations") for address in addresses)
