"""The tag in a pack's name, which keeps two releases' device wheels from owning one file."""

import hashlib
import json
from collections.abc import Iterable, Mapping, Sequence, Set
from dataclasses import dataclass, fields, is_dataclass

from kpack.gpus.division import Division
from kpack.gpus.globs import Glob
from kpack.gpus.layouts import DatabaseLayout
from kpack.gpus.registry import Registry
from kpack.loaders.interface import Loader
from kpack.splitting.options import SplitOptions
from kpack.wheels.names import WheelName
from kpack.wheels.reader import Wheel

_RELEASE_TAG_DIGITS = 12


def fingerprint(wheel: Wheel) -> str:
    """Hash the wheel's tag and its files' names, sizes and CRCs, which needs no unpacking."""
    listing = sorted((member.name, member.size, member.crc or 0) for member in wheel.payload)
    return _tag([wheel.name.tag, listing])


@dataclass(frozen=True)
class PackNames:
    """Makes the tags for one host's packs.

    A tag must change with everything that decides which device wheel owns a pack. Otherwise,
    uninstalling an old device wheel would delete a new one's pack. So it covers every option,
    whether or not that is known to matter.
    """

    of_release: str

    @classmethod
    def of(
        cls, host: WheelName, others: Sequence[str], division: Division, options: SplitOptions
    ) -> "PackNames":
        """`others` are the fingerprints of the wheels whose content decides the grouping."""
        # Hosts that share their packs must name them alike, and `others` then covers them all.
        own = [] if options.share else [host.build]
        return cls(_tag([host.release, own, sorted(others) or division, options]))

    def tag(self, code_names: Iterable[str]) -> str:
        """Return the tag for packs whose code has the hashes `code_names`."""
        return _tag([self.of_release, sorted(set(code_names))])


def _tag(facts: object) -> str:
    text = json.dumps(facts, default=_plain)
    return hashlib.sha256(text.encode()).hexdigest()[:_RELEASE_TAG_DIGITS]


def _plain(value: object) -> object:
    """Turn `value` into what JSON can hold. An option of a new type fails here, and is not lost."""
    if is_dataclass(value):
        values = (getattr(value, one.name) for one in fields(value) if one.compare)
        return [list(one.items()) if isinstance(one, Mapping) else one for one in values]
    if isinstance(value, Set):
        return sorted(value)
    if isinstance(value, Registry):
        return [value.nodes, value.layouts]
    if isinstance(value, DatabaseLayout):
        return [value.files, value.shared, list(value.fixed.items()), value.borrowed]
    if isinstance(value, Glob):
        return value.text
    if isinstance(value, Loader):
        return value.name
    raise TypeError(type(value))
