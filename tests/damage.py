"""Ways to damage a split release."""

import struct

import msgpack
import zstandard

import kpack
from kpack.formats.pack import Kernel, read_pack, write_pack
from kpack.io.data import Memory
from tests.bundles import Binary
from tests.support import (
    packs_in,
    rewrite_wheel,
)


def pack_name(files, processor="gfx1100"):
    return packs_in(files)[processor]


def edit_toc(change, processor="gfx1100"):
    def edit(files):
        name = pack_name(files, processor)
        (start,) = struct.unpack_from("<Q", files[name], 8)
        toc = msgpack.unpackb(files[name][start:])
        change(toc)
        files[name] = files[name][:start] + msgpack.packb(toc)

    return edit


def edit_kernel(change):
    """Put a sound kernel with other content in the place of the pack's first."""

    def edit(files):
        name = pack_name(files)
        pack = read_pack(Memory(files[name]), name)
        by_target = next(iter(pack.kernels.values()))
        target, kernel = next(iter(by_target.items()))
        code = change(b"".join(kernel.decode()))
        by_target[target] = Kernel(Memory(zstandard.compress(code)), len(code), compressed=True)
        files[name] = b"".join(write_pack(pack, pack.group_name, compressed=True).chunks())

    return edit


def swap_kernels(toc):
    first, second = toc["toc"]
    toc["toc"][first], toc["toc"][second] = toc["toc"][second], toc["toc"][first]


def poke(member, where, value=None):
    def edit(files):
        name = member(files) if callable(member) else member
        content = bytearray(files[name])
        offset = where(Binary(files[name])) if callable(where) else where
        content[offset] = content[offset] ^ 1 if value is None else value
        files[name] = bytes(content)

    return edit


def replace_in(suffix, old, new):
    def edit(files):
        (name,) = (name for name in files if name.endswith(suffix))
        assert old in files[name]
        files[name] = files[name].replace(old, new)

    return edit


HOST, DEVICE = "demo-*", "*gfx11-*"


def kinds(folder, against=None):
    verdict = kpack.verify(folder, against=against)
    assert verdict.ok == (not verdict.findings)
    return {finding.kind for finding in verdict.findings}


def as_amd_would_write(folder):
    """No kpack.json, and extras named `gfx1100` and `all`."""

    def change(files):
        for name in list(files):
            if name.endswith("kpack.json"):
                del files[name]
            elif name.endswith("METADATA"):
                files[name] = files[name].replace(b'"device-', b'"').replace(b": device-", b": ")

    for wheel in folder.iterdir():
        rewrite_wheel(wheel, change)
