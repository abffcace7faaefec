"""Rewrite a binary in memory, as the commands do, without a wheel around it."""

from kpack.binary import rewrite
from kpack.binary.fatbin import read_fat_binary
from kpack.formats.bundle import write_bundle
from kpack.formats.compressed import ZSTD, CompressionForm, write_envelope
from kpack.formats.marker import RocmMarker
from kpack.io.buffers import Buffers
from kpack.io.data import Memory

MARKER = RocmMarker("0123456789abcdef", (".kpack/demo_@GFXARCH@.kpack",))


def parsed(content):
    return read_fat_binary(Memory(content), "library")


def whole(data):
    return data.read(0, data.size)


def stored(chunks, *_):
    return Memory(b"".join(map(bytes, chunks)))


def rebuilt(bundle, keep, form):
    """`bundle` with its host entry and the entries that `keep` accepts, in `form`."""
    kept = [entry for entry in bundle.entries if entry.kind == "host" or keep(entry)]
    code = bundle.extract(kept, stored, Buffers())
    raw = write_bundle([(entry.id, code[entry]) for entry in kept])
    return write_envelope(raw, form, 3, stored) if form else raw


def has_spirv(bundle):
    return any(entry.target == "amdgcnspirv" for entry in bundle.entries)


def split(content):
    fat = parsed(content)
    payloads = [b.data if has_spirv(b) else MARKER for b in fat.bundle_of_each_wrapper]
    return whole(rewrite.shrunk(fat, payloads))


def thin(content, *gpus, compress=False):
    """None if the thinned bundles do not fit."""
    fat, bundles = parsed(content), {}
    for bundle in fat.bundles.values():
        form = CompressionForm(2, ZSTD) if compress else None
        if bundle.envelope:
            form = bundle.envelope.form
        bundles[bundle] = rebuilt(bundle, lambda entry: entry.target in gpus, form)
    payloads = [bundles[bundle] for bundle in fat.bundle_of_each_wrapper]
    return whole(rewrite.shrunk(fat, payloads)) if rewrite.fits(fat, payloads) else None


def merge(host, original):
    """The split `host` with the bundles of `original` again."""
    fat = parsed(original)
    bundles = {}
    for bundle in fat.bundles.values():
        bundles[bundle] = bundle.data if has_spirv(bundle) else rebuilt(bundle, bool, None)
    payloads = [bundles[bundle] for bundle in fat.bundle_of_each_wrapper]
    return whole(rewrite.extended(parsed(host), payloads))
