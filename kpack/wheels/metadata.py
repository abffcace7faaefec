"""`METADATA` and `WHEEL`, edited as bytes: no library writes back exactly what it read."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from kpack.errors import KpackError

# One header with its continuation lines. As in `email.parser`, any other line ends the headers.
_HEADER = re.compile(rb"[!-9;-~]+:[^\r\n]*(?:(?:\r\n?|\n)[ \t][^\r\n]*)*(?:\r\n?|\n|\Z)")
_EXTRA = re.compile(r"""extra\s*==\s*["']([^"']+)["']""")
_BYTE_ORDER_MARK = b"\xef\xbb\xbf"
_SHOWN_OF_A_LINE = 100

# A header's name and value.
Field = tuple[str, str]


@dataclass(frozen=True)
class Headers:
    """The header `lines`, each with its continuation lines and line ending, then the `body`."""

    lines: tuple[bytes, ...] = ()
    body: bytes = b""

    @classmethod
    def parse(cls, content: bytes) -> "Headers":
        content, lines, position = content.removeprefix(_BYTE_ORDER_MARK), [], 0
        while match := _HEADER.match(content, position):
            lines.append(match[0])
            position = match.end()
        return cls(tuple(lines), content[position:])

    def encode(self) -> bytes:
        return b"".join(self.lines) + self.body

    def fields(self) -> Iterator[Field]:
        """Yield each header's lower-case name and unfolded value."""
        return map(_field, self.lines)

    @cached_property
    def _values(self) -> dict[str, list[str]]:
        values: dict[str, list[str]] = {}
        for name, value in self.fields():
            values.setdefault(name, []).append(value)
        return values

    def all(self, name: str) -> list[str]:
        return list(self._values.get(name.lower(), ()))

    def first(self, name: str) -> str:
        return next(iter(self.all(name)), "")

    def adding(self, fields: Iterable[Field]) -> "Headers":
        ending = b"\r\n" if self.lines and self.lines[0].endswith(b"\r\n") else b"\n"
        lines = [line if line.endswith((b"\n", b"\r")) else line + ending for line in self.lines]
        for name, value in fields:
            if not value.isprintable():
                raise KpackError(f"'{value}' cannot go into {name}: it is not one line of text")
            lines.append(f"{name}: {value}".encode() + ending)
        return replace(self, lines=tuple(lines))

    def keeping(self, wanted: Callable[[str, str], bool]) -> "Headers":
        """Return a copy with only the headers for which `wanted(lower_name, value)` is true."""
        return replace(self, lines=tuple(line for line in self.lines if wanted(*_field(line))))

    def allowing_extras(self) -> "Headers":
        """Upgrade to metadata version 2.1 if older: PyPI refuses `Provides-Extra` before that."""
        old = re.compile(rb"(?i)^(metadata-version:\s*)(?:1\.\d|2\.0)")
        return replace(self, lines=tuple(old.sub(rb"\g<1>2.1", line) for line in self.lines))

    @property
    def extras(self) -> list[str]:
        return [canonicalize_name(extra) for extra in self.all("Provides-Extra")]

    def requirements(self) -> list[tuple[str | None, Requirement]]:
        """Return each valid requirement, with the extra that it belongs to."""
        parsed = ((extra_of(text), parse_requirement(text)) for text in self.all("Requires-Dist"))
        return [(extra, requirement) for extra, requirement in parsed if requirement]


def _field(line: bytes) -> Field:
    name, _, value = line.decode("utf-8", "replace").partition(":")
    return name.lower(), " ".join(value.split())


def extra_of(requirement: str) -> str | None:
    match = _EXTRA.search(requirement)
    return canonicalize_name(match[1]) if match else None


def extra_in(field: Field) -> str | None:
    """Return the extra that a header declares, or adds a requirement to."""
    name, value = field
    if name == "provides-extra":
        return canonicalize_name(value)
    return extra_of(value) if name == "requires-dist" else None


def shown(field: Field) -> str:
    """Quote the start of a header for a message."""
    return f"'{field[0]}: {field[1][:_SHOWN_OF_A_LINE]}'"


@lru_cache(4096)  # the hosts of a release repeat each other's lines
def parse_requirement(text: str) -> Requirement | None:
    """Parse `text`, or return None if `packaging` cannot. kpack never writes such a line."""
    try:
        return Requirement(text)
    # Older versions of `packaging` let errors from their internals escape.
    except (ValueError, SyntaxError, RecursionError):
        return None


def without_marker(text: str) -> Requirement | None:
    """Parse only the part before the `;`, since `packaging` may be unable to read the marker."""
    has_url = re.match(r"[^;@]*@", text)
    return parse_requirement(text.partition(" ;" if has_url else ";")[0])


def normalized(field: Field) -> Field:
    """Normalize `field`, so that headers with the same meaning compare equal."""
    name, value = field[0].lower(), field[1]
    if name == "provides-extra":
        return name, canonicalize_name(value)
    requirement = parse_requirement(value) if name == "requires-dist" else None
    return name, str(requirement or value)


def holds(requirement: Requirement, environment: Mapping[str, str]) -> bool:
    """Whether the requirement's marker is true. One that cannot be evaluated counts as false."""
    try:
        return requirement.marker is None or requirement.marker.evaluate(dict(environment))
    except (ValueError, KeyError):
        return False


def conditional(requirement: str, marker: str) -> str:
    """Add `marker` to `requirement`, joined by `and` to any marker that it already has."""
    if parse_requirement(requirement) is None:
        raise KpackError(f"'{requirement}' is not a valid requirement")
    parsed = Requirement(requirement)  # a new object, since the cached one must keep its marker
    own, parsed.marker = parsed.marker, None
    if own and " or " in marker:
        marker = f"({marker})"
    # A URL would swallow the semicolon.
    separator = " ; " if parsed.url else "; "
    return f"{parsed}{separator}({own}) and {marker}" if own else f"{parsed}{separator}{marker}"


def under_extra(requirement: str, extra: str) -> Field:
    """Return the header that makes `requirement` part of `extra`."""
    return "Requires-Dist", conditional(requirement, f'extra == "{extra}"')
