"""The path patterns, against a plain matcher that tries every way."""

import random
from fnmatch import fnmatchcase

from kpack.gpus.globs import Glob


def matches(pattern, names):
    if not pattern or not names:
        return not pattern and not names
    if pattern == ["**"]:
        return True
    if pattern[0] == "**":
        return matches(pattern[1:], names) or matches(pattern, names[1:])
    return fnmatchcase(names[0], pattern[0]) and matches(pattern[1:], names[1:])


def test_taking_the_first_occurrence_loses_no_match():
    rng = random.Random(1)
    outcomes = set()
    for _ in range(400):
        pattern = rng.choices(
            ["a", "ab", "*", "**", "a*", "*b", "*a*b", "a*a*"], k=rng.randint(1, 4)
        )
        glob = Glob("/".join(pattern))
        for _ in range(20):
            names = rng.choices(["a", "b", "ab", "aab", "aba"], k=rng.randint(1, 6))
            expected = matches(["**", *pattern], names)
            assert bool(glob.match("/".join(names))) == expected, (pattern, names)
            outcomes.add(expected)
    assert outcomes == {True, False}
