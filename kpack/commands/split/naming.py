"""The two names that keep a host from ever loading another build's kernels.

AMD's loader compares nothing: it opens the path in the marker and takes what is stored under the
key. So the key is a hash of the code that belongs under it, and the path differs between releases.
"""

import hashlib
import json
from collections.abc import Iterable, Mapping, Sequence

import xxhash

from kpack.binary.fatbin import FatBinary
from kpack.commands.split.options import SplitOptions
from kpack.formats.bundle import Bundle
from kpack.formats.marker import PLACEHOLDER
from kpack.formats.pack import SUFFIX
from kpack.io.streams import sha256
from kpack.io.workers import Workers
from kpack.wheels.names import WheelName, escaped
from kpack.wheels.reader import Wheel

_KERNEL_NAME_DIGITS = 32
_RELEASE_TAG_DIGITS = 12


def kernel_names(binaries: Mapping[str, FatBinary], workers: Workers) -> dict[str, str]:
    """For each binary, a hash of its wrappers' bundles, in order. Nothing else plays a part."""
    bundles = [bundle for binary in binaries.values() for bundle in binary.bundles.values()]
    digests = workers.map(_bundle_digest, bundles, lambda bundle: bundle.data.size)
    names = {}
    for name, binary in binaries.items():
        in_order = [digests[bundle] for bundle in binary.bundle_of_each_wrapper]
        names[name] = sha256(in_order).hex()[:_KERNEL_NAME_DIGITS]
    return names


def _bundle_digest(bundle: Bundle) -> bytes:
    # SHA-256 would add an eighth to a split's time. This guards against accidents, not forgery.
    digest = xxhash.xxh3_128()
    for chunk in bundle.data.chunks():
        digest.update(chunk)
    return digest.digest()


def fingerprint(wheel: Wheel) -> str:
    """A hash of what the wheel's directory says about its files, which takes no unpacking."""
    listing = sorted((member.name, member.size, member.crc or 0) for member in wheel.payload)
    return _tag([wheel.name.tag, listing])


def pack_file_name(
    host: WheelName, own_kernel_names: Iterable[str], release: Sequence[str], options: SplitOptions
) -> str:
    """The name of the host's packs, with a placeholder for the GPU.

    It changes with all that decides which device wheel owns a pack. Otherwise an old device wheel,
    when it is uninstalled, would take a new one's pack with it.

    Args:
        host: The host wheel.
        own_kernel_names: Those of its binaries.
        release: The fingerprints of all wheels of the release. They count where the wheels'
            content decides the grouping, or where packs are shared.
        options: The choices of the split.
    """
    facts: list[object] = []
    if not options.share:
        facts += [host.version, host.build, sorted(set(own_kernel_names))]
    keys = options.choice.keys if options.choice else ()
    facts += [options.by, keys, options.prefix, options.max_size]
    if options.share or options.max_size:
        facts += [host.release, sorted(release), options.effort, options.compression_level]
        facts += [options.databases, options.exclude, options.device_requires]
    return f"{escaped(host.project)}_{_tag(facts)}_{PLACEHOLDER}{SUFFIX}"


def _tag(facts: object) -> str:
    return hashlib.sha256(json.dumps(facts).encode()).hexdigest()[:_RELEASE_TAG_DIGITS]
