"""The two names that keep a host from ever loading another build's kernels.

AMD's loader compares nothing: it opens the path in the marker and takes what is stored under the
key. So the key is a hash of the code that belongs under it, and the path differs between releases.
"""

import hashlib
import json

import xxhash

from kpack.binary.fatbin import FatBinary
from kpack.formats.bundle import Bundle

_KERNEL_NAME_DIGITS = 32
_RELEASE_TAG_DIGITS = 12


def bundle_digest(bundle: Bundle) -> bytes:
    # SHA-256 would add an eighth to a split's time. This guards against accidents, not forgery.
    digest = xxhash.xxh3_128()
    for chunk in bundle.data.chunks():
        digest.update(chunk)
    return digest.digest()


def kernel_name(binary: FatBinary) -> str:
    """A hash of every wrapper's bundle, in order. Host code and file names play no part."""
    digests = {bundle: bundle_digest(bundle) for bundle in binary.bundles.values()}
    in_order = b"".join(digests[bundle] for bundle in binary.bundle_of_each_wrapper)
    return hashlib.sha256(in_order).hexdigest()[:_KERNEL_NAME_DIGITS]


def release_tag(facts: object) -> str:
    """The part of a pack's file name that stands for `facts`, which JSON must be able to hold."""
    return hashlib.sha256(json.dumps(facts).encode()).hexdigest()[:_RELEASE_TAG_DIGITS]
