"""Parse and format sizes and counts."""

import re
from collections.abc import Sequence

from kpack.errors import KpackError

_SIZE = re.compile(r"(\d{1,18}(?:\.\d{0,18})?|\.\d{1,18})\s*(?:([kmgt])(i)?)?b?", re.IGNORECASE)


def parse_size(size: int | str) -> int:
    """Convert `100MB`, `100 MiB` or `2g` to bytes. Without an `i`, units are powers of 1,000."""
    match = _SIZE.fullmatch(str(size).strip().strip("'\""))
    if match is None:
        raise KpackError(f"cannot read the size '{size}': write it like 100MB, 1.5 GiB or 2g")
    number, unit, binary = match.groups()
    power = "kmgt".index(unit.lower()) + 1 if unit else 0
    count = round(float(number) * (1024 if binary else 1000) ** power)
    if count < 1:
        raise KpackError(f"the size '{size}' is zero")
    return int(count)


def format_size(count: int) -> str:
    for unit, scale, digits in (("GB", 10**9, 2), ("MB", 10**6, 1), ("kB", 10**3, 1)):
        if abs(count) >= scale:
            return f"{count / scale:.{digits}f} {unit}"
    return f"{count} B"


def counted(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def some_of(names: Sequence[str]) -> str:
    """Shorten a list of names for a message, as in "a.so and 3 more"."""
    return names[0] if len(names) == 1 else f"{names[0]} and {len(names) - 1:,} more"
