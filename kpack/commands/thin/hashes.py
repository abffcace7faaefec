"""Hashes of whole files, from the user or from an index."""

import hashlib
import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from kpack.errors import KpackError
from kpack.io.data import Data
from kpack.io.workers import Workers

# Those that pip knows, in the order in which to prefer them.
ALGORITHMS = ("sha256", "sha512", "sha384", "sha224", "sha1", "md5")


class Digest(NamedTuple):
    algorithm: str
    value: str  # in lower-case hex

    def __str__(self) -> str:
        return f"{self.algorithm}:{self.value}"


def parse_digest(text: str) -> Digest:
    """Parse `sha256:HEX` as pip has it, `sha256=HEX` as a URL does, or a bare SHA-256."""
    algorithm, _, value = text.strip().lower().replace("=", ":").rpartition(":")
    if (algorithm := algorithm or "sha256") in ALGORITHMS:
        digits = 2 * hashlib.new(algorithm, usedforsecurity=False).digest_size
        if re.fullmatch(f"[0-9a-f]{{{digits}}}", value):
            return Digest(algorithm, value)
    raise KpackError(f"cannot read the hash '{text}'", "write sha256: and 64 hexadecimal digits")


def digests_in(fragment: str) -> tuple[Digest, ...]:
    """Parse the hashes after a URL's `#`. One that cannot be checked is an error."""
    fields = filter(None, fragment.split("&"))
    return tuple(parse_digest(one) for one in fields if not one.startswith("egg="))


def refuse_other_hash(
    content: Data, name: str, allowed: Sequence[Digest], whose: str, workers: Workers
) -> None:
    """Raise unless the file `name` has one of the hashes `allowed`, which are `whose`."""
    workers.begin(f"hashing {name.partition('-')[0]}", content.size)
    found = _digests(workers.counted(content.chunks()), {one.algorithm for one in allowed})
    if set(found).isdisjoint(allowed):
        raise KpackError(
            f"{name} does not have {whose} hash",
            *(f"expected {one}" for one in allowed),
            *(f"found    {one}" for one in found),
        )


def _digests(chunks: Iterable[bytes], algorithms: Iterable[str]) -> list[Digest]:
    hashers = {name: hashlib.new(name, usedforsecurity=False) for name in sorted(algorithms)}
    for chunk in chunks:
        for hasher in hashers.values():
            hasher.update(chunk)
    return [Digest(name, hasher.hexdigest()) for name, hasher in hashers.items()]
