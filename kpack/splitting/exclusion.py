"""`--exclude`: members that stay in the host untouched."""

import fnmatch
import re
from collections.abc import Iterable, Sequence

from kpack.errors import KpackError
from kpack.wheels.reader import Wheel


def matching(pattern: str, names: Iterable[str]) -> list[str]:
    """Return the member `names` that match a shell pattern, in which `*` also matches `/`.

    A pattern matches a member's path, the end of that path from any `/` on, or a folder that holds
    the member. So `libfoo.so`, `lib/libfoo*` and `torch/lib` all do what one expects.
    """
    path = pattern.strip().replace("\\", "/").removeprefix("./").strip("/")
    rule = re.compile(fnmatch.translate(f"*/{path}/*"))
    return [name for name in names if rule.match(f"/{name}/")]


def excluded_in(wheel: Wheel, patterns: Iterable[str]) -> set[str]:
    names = [member.name for member in wheel.payload]
    return {name for pattern in patterns for name in matching(pattern, names)}


def refuse_unmatched(patterns: Sequence[str], wheels: Iterable[Wheel]) -> None:
    """Raise if a pattern matches nothing in any wheel: it is most likely mistyped."""
    for wheel in wheels:
        patterns = [pattern for pattern in patterns if not excluded_in(wheel, [pattern])]
    if patterns:
        lines = [f"--exclude '{pattern}' matches no member" for pattern in dict.fromkeys(patterns)]
        raise KpackError(*lines, "write it like libfoo.so, 'torch/lib/libfoo*' or torch/share")
