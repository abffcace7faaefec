"""Ways to damage a split release."""

import struct

import msgpack
import zstandard

import kpack
from kpack.formats.bundle import read_entries
from kpack.formats.bundle_pack import lay_out, plain_bundle, write_bundle_pack
from kpack.formats.pack import PackedCodeObject, read_pack, write_pack
from kpack.io.data import Memory
from tests.bundles import Binary, bundle, entries, packed_bundle
from tests.support import (
    packs_in,
    rewrite_wheel,
)


def pack_name(files, processor="gfx1100"):
    """The one pack that holds `processor`'s code: its own, or its family's."""
    packs = packs_in(files)
    return packs.get(processor) or packs[processor[:-2]]


def edit_toc(change, processor="gfx1100"):
    """Change the table of a pack in AMD's format."""

    def edit(files):
        name = pack_name(files, processor)
        (start,) = struct.unpack_from("<Q", files[name], 8)
        toc = msgpack.unpackb(files[name][start:])
        change(toc)
        files[name] = files[name][:start] + msgpack.packb(toc)

    return edit


def edit_code(change, processor="gfx1100"):
    """Write a sound pack anew, once `change` has edited its code: a dict for each wrapper."""

    def edit(files):
        name = pack_name(files, processor)
        rewritten = _amds_pack if files[name].startswith(b"KPAK") else _kpacks_pack
        files[name] = rewritten(files[name], change)

    return edit


def _amds_pack(content, change):
    pack = read_pack(Memory(content), "pack")
    tables = list(pack.kernels.values())
    offers = [{t: b"".join(kernel.decode()) for t, kernel in one.items()} for one in tables]
    change(offers)
    for table, offer in zip(tables, offers, strict=True):
        table.clear()
        for target, code in offer.items():
            table[target] = PackedCodeObject(
                Memory(zstandard.compress(code)), len(code), compressed=True
            )
    return b"".join(write_pack(pack, pack.group_name, compressed=True).chunks())


def _kpacks_pack(content, change):
    (count,) = struct.unpack_from("<I", content, 8)
    offers = [entries(packed_bundle(content, index)) for index in range(count)]
    change(offers)
    stored = []
    for offer in offers:
        whole = Memory(bundle(offer))
        layout = lay_out(read_entries(whole, whole.size)[0][1:])
        code = [whole.slice(entry.offset, entry.size) for entry in layout.sources]
        stored.append(plain_bundle(layout, code) if offer else None)
    new = b"".join(write_bundle_pack(stored)[0].chunks())
    # It still states the identity that the host asks for.
    return new[:24] + content[24:56] + new[56:]


def edit_kernel(change):
    """Put a kernel with other content in the place of the pack's first."""
    return edit_code(lambda offers: offers[0].update(gfx1100=change(offers[0]["gfx1100"])))


swap_kernels = edit_code(list.reverse)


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
