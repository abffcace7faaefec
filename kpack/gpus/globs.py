"""Path patterns with a placeholder for a GPU's name. Matching is linear in the path's length.

A pattern matches the end of a path, from the start of any folder's name:

    *         any text within one name
    **        any number of folders; at the end, everything below
    {a,b}     a or b
    {target}  a GPU, a generic target or a group, with or without its features
"""

import re
from functools import cached_property

_TARGET = (
    r"(?<![A-Za-z0-9])"
    r"(?P<key>gfx\d+(?:-\d+)?-generic|gfx\d[0-9a-fx]*(?:-strict)?)"
    r"(?![A-Za-z0-9])"
    r"(?:[-:](?:xnack|sramecc)[+-]){0,2}"
)
_PLACEHOLDERS = {
    "target": _TARGET,
    # MIOpen appends a compute-unit count with no separator: gfx90a6e, gfx110060.
    "fixed-width-target": r"(?P<key>gfx(?:[6-9]|\d\d)[0-9a-f]{2}(?:-strict)?)",
    # For folders always named after a GPU, so that a new style of name is refused as unknown.
    "any-target": r"(?P<key>gfx[^/]{1,255})",
    # CMake's names hold no punctuation: gfx950:xnack+ becomes gfx950_xnackp.
    "cmake-target": r"(?P<key>gfx\d+[a-z]?(?:_strict)?)(?:_(?:xnack|sramecc)[p_]){0,2}",
    "version": r"[\d.]{1,32}",
}
_BRACES = re.compile(r"\{([^{}]*)\}")
# Each choice multiplies the ways in which a name can match.
_MOST_BRACES = 4


class Glob:
    """A path pattern, compiled on first use."""

    def __init__(self, text: str) -> None:
        self.text = text

    @cached_property
    def _regex(self) -> re.Pattern[str]:
        return re.compile(_translate(self.text), re.DOTALL)

    @cached_property
    def _longest_literal(self) -> str:
        """Text that every matching path contains. A substring test is faster than the regex."""
        return max(re.split(r"\{[^{}]*\}|[*/]", self.text), key=len)

    def match(self, path: str) -> re.Match[str] | None:
        """Match `path`. If the pattern has a GPU placeholder, the group `key` is the GPU's name."""
        if self._longest_literal not in path:
            return None
        return self._regex.match(f"/{path}")


def glob_mistake(text: str, needs_target: bool) -> str | None:
    """Say why a user's pattern is malformed, or could match no path. None if it is sound."""
    if "\\" in text:
        return "write / between folders; a pattern is not a regular expression"
    names = text.split("/")
    if text.endswith("/"):
        return f"it names a folder; for the files in it, write '{text}**'"
    if {"", ".", ".."}.intersection(names):
        return "write it from a folder's name on, with no leading /, no . and no .."
    for name in names:
        if "**" in name and name != "**":
            return "** stands for whole folders, so it needs a / on each side"
        if stray := re.search(r"[{}\[\]?()|^$<>]", _BRACES.sub("", name)):
            return f"'{stray[0]}' has no meaning here; use *, **, {{a,b}} and {{target}}"
    braces = _BRACES.findall(text)
    if len(braces) > _MOST_BRACES:
        return f"it has more than {_MOST_BRACES} pairs of braces"
    for inside in braces:
        if "*" in inside:
            return "a * cannot stand between braces"
        if inside != "target" and "," not in inside:
            return f"unknown placeholder {{{inside}}}; the GPU's name is {{target}}"
    if braces.count("target") > 1:
        return "it has {target} twice; write * for one of them"
    if needs_target and "target" not in braces:
        return "it needs {target}, where the path spells the GPU's name"
    return None


def _translate(text: str) -> str:
    """Translate a pattern to a regular expression that matches "/" + path.

    The text after a wildcard is matched at its first occurrence, in an atomic group. Later
    occurrences could add no match, and trying them all would take polynomial time.
    """
    regex, run = "", ""
    names = text.split("/")
    for name in names:
        if name != "**":
            run += "/" + _translate_name(name)
        elif run:
            regex += f"(?>.*?{run}(?=/))"
            run = ""
    if names[-1] == "**":
        return regex
    return rf"{regex}.*?{run}\Z"


def _translate_name(name: str) -> str:
    first, *rest = map(_translate_piece, name.split("*"))
    if not rest:
        return first
    middle = "".join(f"(?>[^/]*?{piece})" for piece in rest[:-1])
    return f"{first}{middle}[^/]*{rest[-1]}"


def _translate_piece(piece: str) -> str:
    """Translate a part of a pattern that has no `*`."""
    regex = ""
    for position, part in enumerate(_BRACES.split(piece)):
        is_between_braces = position % 2 == 1
        if not is_between_braces:
            regex += re.escape(part)
        elif part in _PLACEHOLDERS:
            regex += _PLACEHOLDERS[part]
        else:
            choices = [re.escape(choice.strip()) for choice in part.split(",")]
            regex += f"(?:{'|'.join(choices)})"
    return regex
