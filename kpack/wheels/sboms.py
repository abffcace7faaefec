"""Software bills of materials (SBOMs), which PEP 770 keeps in a wheel's `.dist-info/sboms`."""

import hashlib
import json
import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple
from urllib.parse import quote

from kpack import limits
from kpack.diagnostics.notices import Notice, notice
from kpack.io.streams import hex_digests
from kpack.sizes import counted
from kpack.wheels.names import WheelName
from kpack.wheels.reader import Wheel

FOLDER = "sboms/"
_HEX = re.compile(rb"\b[0-9a-f]{32,128}\b")
# Both CycloneDX and SPDX name the algorithm beside each hash.
_ALGORITHM = re.compile(rb"(?<![a-z0-9])(md5|sha[-_]?(?:1|224|256|384|512)|sha3[-_]\d{3})(?!\d)")


class AddedLibrary(NamedTuple):
    """A library that a tool put into a wheel. `licence` is an SPDX identifier."""

    name: str
    version: str
    licence: str
    member: str
    sha256: bytes


def write_sbom(wheel: WheelName, libraries: Sequence[AddedLibrary], kpack_version: str) -> bytes:
    """Describe `libraries` in CycloneDX 1.4, as auditwheel does. It has no date or random part."""
    purl = f"pkg:pypi/{wheel.project}@{quote(wheel.version, safe='')}"
    project = {"name": wheel.project, "version": wheel.version, "purl": purl}
    components = []
    for library in libraries:
        own = f"pkg:generic/{library.name}@{library.version}"
        components.append(
            {
                "type": "library",
                "bom-ref": f"{own}#{quote(library.member)}",
                "name": library.name,
                "version": library.version,
                "purl": own,
                "hashes": [{"alg": "SHA-256", "content": library.sha256.hex()}],
                "licenses": [{"license": {"id": library.licence}}],
                "properties": [{"name": "kpack:path", "value": library.member}],
            }
        )
    references = [component["bom-ref"] for component in components]
    document = {
        "bomFormat": "CycloneDX",
        "specVersion": "1.4",
        "version": 1,
        "metadata": {
            "component": {"type": "library", "bom-ref": purl, **project},
            "tools": [{"name": "kpack", "version": kpack_version}],
        },
        "components": components,
        "dependencies": [{"ref": purl, "dependsOn": references}, *({"ref": r} for r in references)],
    }
    return json.dumps(document, indent=1).encode() + b"\n"


def stale_hash_notes(wheel: Wheel, written: Iterable[str]) -> list[Notice]:
    """Note each of the wheel's own SBOMs that lists the hash of a file that is now `written`."""
    notes = []
    for sbom, names in _hashed(wheel, (name for name in written if name in wheel.members)).items():
        others = f" and of {counted(len(names) - 1, 'other file')}" if names[1:] else ""
        message = f"{sbom} lists the hash of {names[0]}{others}, which kpack rewrites"
        notes.append(notice("stale-sbom", message))
    return notes


def _hashed(wheel: Wheel, members: Iterable[str]) -> dict[str, list[str]]:
    """Map each of the wheel's SBOMs, in any text format, to the `members` whose hash it lists."""
    texts = {
        wheel.dist_info + file: wheel.read_dist_info(file).lower()
        for file, member in wheel.dist_info_members.items()
        if file.startswith(FOLDER) and member.size <= limits.METADATA_BYTES
    }
    listed = {sbom: set(_HEX.findall(text)) for sbom, text in texts.items()}
    named = {name for text in texts.values() for name in _ALGORITHM.findall(text)}
    algorithms = {
        re.sub(r"(?<=sha)[-_]", "", spelled.decode()).replace("-", "_") for spelled in named
    }
    algorithms &= hashlib.algorithms_guaranteed
    if not algorithms or not any(listed.values()):
        return {}
    found: dict[str, list[str]] = {}
    for member in members:
        digests = hex_digests(wheel.members[member].chunks(), algorithms).values()
        for sbom, hashes in listed.items():
            if any(digest.encode() in hashes for digest in digests):
                found.setdefault(sbom, []).append(member)
    return found
