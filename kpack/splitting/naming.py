"""The tag in a pack's name, which keeps two releases' device wheels from owning one file."""

import hashlib
import json
from collections.abc import Iterable, Sequence

from kpack.splitting.options import SplitOptions
from kpack.wheels.names import WheelName
from kpack.wheels.reader import Wheel

_RELEASE_TAG_DIGITS = 12


def fingerprint(wheel: Wheel) -> str:
    """Hash the wheel's tag and its files' names, sizes and CRCs, which needs no unpacking."""
    listing = sorted((member.name, member.size, member.crc or 0) for member in wheel.payload)
    return _tag([wheel.name.tag, listing])


def release_tag(
    host: WheelName, release: Sequence[str], options: SplitOptions, code_names: Iterable[str]
) -> str:
    """Make the tag for the host's packs.

    The tag changes with everything that decides which device wheel owns a pack. Otherwise,
    uninstalling an old device wheel would delete a new one's pack.

    Args:
        release: The fingerprints of all wheels of the release. They count only if the wheels'
            content decides the grouping, or if packs are shared.
        code_names: Hashes of the code that the packs hold.
    """
    facts: list[object] = [] if options.share else [host.version, host.build]
    if names := sorted(set(code_names)):
        facts.append(names)
    keys = options.choice.keys if options.choice else ()
    facts += [options.by, keys, options.prefix, options.max_size]
    if options.share or options.max_size:
        facts += [host.release, sorted(release), options.effort, options.compression_level]
        facts += [options.databases, options.exclude, options.device_requires]
    return _tag(facts)


def _tag(facts: object) -> str:
    return hashlib.sha256(json.dumps(facts).encode()).hexdigest()[:_RELEASE_TAG_DIGITS]
