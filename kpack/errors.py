"""The errors that kpack raises on purpose."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

# What comes before the host of a URL; USER:PASSWORD@ in a mistyped one; and a URL's query.
_LOGIN = re.compile(r"(?<=://)[^\s/]+(?=@)|(?<![^\s/'\"`=])[^\s/:'\"`=]+:(?!//)\S+(?=@)")
_QUERY = re.compile(r"(?<=\w\?)[\w.-]+=[^\s'\"`]+")


def without_secrets(text: str) -> str:
    """Hide the logins and the queries of the URLs in `text`, even if they are mistyped."""
    return _QUERY.sub("***", _LOGIN.sub("***", text))


def printable(text: str) -> str:
    """Escape control characters, so that a name from a wheel is safe to print."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


class KpackError(Exception):
    """Input that kpack refuses. The first line says what is wrong; the rest, where and what to do.

    `kind` is a stable name for programs to test. docs/findings.md lists them all.
    """

    def __init__(self, *lines: str, kind: str = "bad-input") -> None:
        lines = tuple(map(without_secrets, lines))
        super().__init__(*lines)
        self.lines, self.kind = lines, kind

    def __str__(self) -> str:
        return "\n  ".join(map(printable, self.lines))


class UnknownKeyError(KpackError):
    """GPU names that are not in the registry. `toml` is a registry file that would add `keys`."""

    def __init__(self, *lines: str, keys: tuple[str, ...] = (), toml: str = "") -> None:
        super().__init__(*lines, kind="unknown-key")
        self.keys = keys
        self.toml = toml


@contextmanager
def located(place: str) -> Iterator[None]:
    """Prefix `place` to a `KpackError` from the block. The code that raises seldom knows it."""
    try:
        yield
    except KpackError as error:
        error.lines = (f"{place}: {error.lines[0]}", *error.lines[1:])
        raise


@contextmanager
def os_errors_explained() -> Iterator[None]:
    """Turn a missing file, a full disk and the like into a `KpackError`."""
    try:
        yield
    except OSError as error:
        paths = [str(path) for path in (error.filename, error.filename2) if path]
        message = ": ".join([*paths[-1:], error.strerror or str(error)])
        raise KpackError(message, kind="system") from error
    except RecursionError:
        # The standard library makes and removes folders by recursion.
        raise KpackError("folders are nested too deeply") from None
