"""Hashes of whole files, from the user or from an index."""

import hashlib
import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from kpack.errors import KpackError
from kpack.io.data import Data
from kpack.io.streams import hex_digests
from kpack.io.workers import Workers

# Those that pip knows, in the order in which to prefer them.
ALGORITHMS = ("sha256", "sha512", "sha384", "sha224", "sha1", "md5")


class Digest(NamedTuple):
    algorithm: str
    value: str  # in lower-case hex

    def __str__(self) -> str:
        return f"{self.algorithm}:{self.value}"


# A file must have one hash of each group.
HashGroups = Sequence[Sequence[Digest]]


def parse_digest(text: str) -> Digest:
    """Parse `sha256:HEX` as pip has it, `sha256=HEX` as a URL does, or a bare SHA-256."""
    algorithm, _, value = text.strip().lower().replace("=", ":").rpartition(":")
    if (algorithm := algorithm or "sha256") in ALGORITHMS:
        digits = 2 * hashlib.new(algorithm, usedforsecurity=False).digest_size
        if re.fullmatch(f"[0-9a-f]{{{digits}}}", value):
            return Digest(algorithm, value)
    raise KpackError(f"cannot read the hash '{text}'", "write sha256: and 64 hexadecimal digits")


def groups_in(fragment: str) -> HashGroups:
    """Parse the hashes after a URL's `#`. One that cannot be checked is an error."""
    fields = filter(None, fragment.split("&"))
    return [[parse_digest(field)] for field in fields if not field.startswith("egg=")]


def matches(hashes: Mapping[str, str], allowed: Sequence[Digest]) -> bool | None:
    """Whether a file with `hashes`, by algorithm, has one of `allowed`. None if it is unclear."""
    if any(hashes.get(digest.algorithm) == digest.value for digest in allowed):
        return True
    return False if all(digest.algorithm in hashes for digest in allowed) else None


def wrong_hash(
    name: str, whose: str, allowed: Sequence[Digest], found: Mapping[str, str]
) -> KpackError:
    return KpackError(
        f"{name} does not have {whose} hash",
        *(f"expected {digest}" for digest in allowed),
        *(f"found    {algorithm}:{value}" for algorithm, value in found.items()),
    )


def checked_hashes(
    content: Data, name: str, groups: HashGroups, whose: str, workers: Workers
) -> dict[str, str]:
    """Hash the file `name`. Raise unless it has one hash of each of `groups`, which are `whose`."""
    algorithms = {"sha256", *(digest.algorithm for allowed in groups for digest in allowed)}
    workers.begin(f"hashing {name.partition('-')[0]}", content.size)
    found = hex_digests(workers.counted(content.chunks()), algorithms)
    for allowed in groups:
        if not matches(found, allowed):
            raise wrong_hash(name, whose, allowed, found)
    return found
