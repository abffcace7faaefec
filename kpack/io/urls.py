"""URLs, with their secrets kept apart from the part that may be shown."""

import re
from dataclasses import dataclass, field
from urllib.parse import unquote, urlsplit

from kpack.errors import KpackError

_SCHEME = re.compile(r"\s*[a-z][a-z0-9+.-]+://", re.IGNORECASE)
_PORTS = {"http": 80, "https": 443}

Origin = tuple[str, str, int]


@dataclass(frozen=True)
class Url:
    """An HTTP or HTTPS URL. As text, it has no login, and no query, which may hold a token.

    Attributes:
        shown: The scheme, the host and the path.
        origin: The scheme, the host and the port.
        login: The user's name and password, if the URL had them.
    """

    shown: str
    origin: Origin
    query: str = field(repr=False)
    fragment: str = field(repr=False)
    login: tuple[str, str] | None = field(repr=False)

    def __str__(self) -> str:
        return self.shown

    @property
    def address(self) -> str:
        """What to ask the server for."""
        return f"{self.shown}?{self.query}" if self.query else self.shown

    @property
    def file_name(self) -> str:
        return unquote(urlsplit(self.shown).path.rpartition("/")[2])


def is_url(text: str) -> bool:
    return bool(_SCHEME.match(text))


def parse_url(text: str, what: str) -> Url:
    """Parse `text`. An error calls it `what`, since nobody can tell which part is a password."""
    try:
        parts = urlsplit(text.strip())
        port = parts.port
    except ValueError:
        advice = "in a password, write / ? # [ and ] as %2F %3F %23 %5B and %5D"
        raise KpackError(f"{what} has no valid host and port", advice) from None
    if parts.scheme not in _PORTS or not parts.hostname:
        raise KpackError(f"{what} does not start with https:// or http://, and a host")
    login = None
    if parts.username is not None:
        login = unquote(parts.username), unquote(parts.password or "")
    # S3 reads a + in a path as a space.
    path = parts.path.replace("+", "%2B").replace(" ", "%20")
    return Url(
        shown=f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{path}",
        origin=(parts.scheme, parts.hostname, port or _PORTS[parts.scheme]),
        query=parts.query,
        fragment=parts.fragment,
        login=login,
    )
