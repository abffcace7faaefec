"""`--exclude`: members that stay in the host untouched."""

import fnmatch
import re
from collections.abc import Iterable

from kpack.errors import KpackError
from kpack.wheels.reader import Wheel


class Exclusions:
    """Shell patterns, in which `*` also matches `/`.

    A pattern matches a member's path, the end of that path from any `/` on, or a folder that holds
    the member. So `libfoo.so`, `lib/libfoo*` and `torch/lib` all do what one expects.
    """

    def __init__(self, patterns: Iterable[str]) -> None:
        self._unmatched = dict.fromkeys(patterns)
        self._rules = {pattern: _compile(pattern) for pattern in self._unmatched}

    def among(self, names: Iterable[str]) -> set[str]:
        """Return the member `names` that are excluded, and record which patterns matched."""
        excluded = set()
        for name in names:
            for pattern, rule in self._rules.items():
                if rule.match(f"/{name}/"):
                    excluded.add(name)
                    self._unmatched.pop(pattern, None)
        return excluded

    def refuse_unmatched(self) -> None:
        """Raise if a pattern has matched nothing in any wheel: it is most likely mistyped."""
        if self._unmatched:
            lines = [f"--exclude '{pattern}' matches no member" for pattern in self._unmatched]
            raise KpackError(*lines, "write it like libfoo.so, 'torch/lib/libfoo*' or torch/share")


def excluded_in(wheel: Wheel, patterns: Iterable[str]) -> set[str]:
    return Exclusions(patterns).among(member.name for member in wheel.payload)


def _compile(pattern: str) -> re.Pattern[str]:
    path = pattern.strip().replace("\\", "/").removeprefix("./").strip("/")
    return re.compile(fnmatch.translate(f"*/{path}/*"))
