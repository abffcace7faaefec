"""Put text from installed metadata, which anyone may have written, into shell commands.

A word is made only of text that is valid, and so holds nothing that a shell would interpret.
Other text becomes `UNSAFE`, and a command that holds that is not suggested.
"""

import re
from collections.abc import Collection

from packaging.version import VERSION_PATTERN

UNSAFE = "\0"

_NAME = re.compile(r"[a-z0-9](?:[a-z0-9._-]*[a-z0-9])?", re.ASCII | re.IGNORECASE)
_VERSION = re.compile(VERSION_PATTERN, re.ASCII | re.IGNORECASE | re.VERBOSE)
# Between double quotes, none of these means anything to a POSIX shell or to PowerShell.
_URL = re.compile(r"(?:https?|file)://[\w.~:/?#\[\]@&()*+,;=%-]+", re.ASCII | re.IGNORECASE)
_PATH = re.compile(r"(?:/|[a-z]:/)[\w .~:/@&()+,=-]+", re.IGNORECASE)
# No wheel can have a longer name or version: its file name would be too long.
_LONGEST = 255
_LONGEST_URL = 2048


def name(text: str) -> str:
    """Return the name of a project, an extra or a group."""
    return text if len(text) <= _LONGEST and _NAME.fullmatch(text) else UNSAFE


def version(text: str) -> str:
    return text if len(text) <= _LONGEST and _VERSION.fullmatch(text) else UNSAFE


def url(text: str) -> str:
    return f'"{text}"' if len(text) <= _LONGEST_URL and _URL.fullmatch(text) else UNSAFE


def path(text: str) -> str:
    return f'"{text}"' if len(text) <= _LONGEST_URL and _PATH.fullmatch(text) else UNSAFE


def requirement(project: str, pin: str | None, extras: Collection[str] = ()) -> str:
    """Return the quoted requirement on `project`. With a `pin`, it asks for just that version."""
    text = name(project) + (f"[{','.join(map(name, sorted(extras)))}]" if extras else "")
    text += "" if pin is None else f"=={version(pin)}"
    # Between double quotes, bash would treat the "!" of a version epoch as history expansion.
    return f"'{text}'" if "!" in text else f'"{text}"'
