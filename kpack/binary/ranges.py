"""Ranges of addresses or of file offsets."""

from collections.abc import Iterable


def span(start: int, size: int) -> range:
    return range(start, start + size)


def subtract(whole: range, parts: Iterable[range]) -> list[range]:
    """Return the ranges that are left of `whole` without `parts`."""
    left, position = [], whole.start
    for part in sorted(filter(None, parts), key=lambda part: part.start):
        left.append(range(position, min(part.start, whole.stop)))
        position = max(position, part.stop)
    left.append(range(position, whole.stop))
    return list(filter(None, left))
