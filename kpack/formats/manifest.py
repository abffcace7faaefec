"""`kpack.json`: what kpack did to a wheel, kept in its `.dist-info`."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import Literal

from kpack.errors import KpackError

FILE_NAME = "kpack.json"
_FORMAT = 1


@dataclass(frozen=True)
class Manifest:
    role: Literal["host", "device", "thinned"]
    gpus: tuple[str, ...]
    # True when other GPUs' code was left out on purpose.
    partial: bool = False
    # Names the fat wheel's content. A host and its device wheels have the same one.
    build: str = ""
    # A host's device wheels, by project name.
    wheels: tuple[str, ...] = ()
    # The extras that the split added to a host.
    extras: tuple[str, ...] = ()
    # SHA-256 by member name, of rewritten binaries and of all the packs that they read.
    sha256: Mapping[str, str] = field(default_factory=dict)

    def encode(self) -> bytes:
        return json.dumps({"format": _FORMAT, **asdict(self)}, indent=1).encode() + b"\n"


def read_manifest(content: bytes) -> Manifest:
    try:
        fields = json.loads(content)
    except (ValueError, RecursionError):
        fields = None
    match fields:
        case {"format": int(version)} if version > _FORMAT:
            raise KpackError(f"{FILE_NAME} has format {version}, which needs a newer kpack")
        case {
            "role": "host" | "device" | "thinned",
            "gpus": list(gpus),
            "partial": bool(partial),
            "build": str(build),
            "wheels": list(wheels),
            "extras": list(extras),
            "sha256": dict(sha256),
        } if all(isinstance(text, str) for text in (*gpus, *wheels, *extras, *sha256.values())):
            role, names = fields["role"], (tuple(wheels), tuple(extras))
            return Manifest(role, tuple(gpus), partial, build, *names, sha256)
    raise KpackError(f"{FILE_NAME} is damaged")
