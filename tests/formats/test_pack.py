"""Reading packs as AMD's loader does, and accounting for all that they hold."""

import struct
import tracemalloc

import msgpack
import pytest
import zstandard

import kpack
from kpack import KpackError
from kpack.formats.pack import read_pack
from kpack.formats.pack_faults import pack_faults
from kpack.io.data import Memory
from tests.bundles import files_of
from tests.support import ROOT, paths, wheel_of, with_amds_loader

CODE = [b"first kernel" * 50, b"second kernel" * 30_000]
FRAMES = [zstandard.ZstdCompressor(write_checksum=True).compress(code) for code in CODE]


def entry(number, **changes):
    return {"type": "hsaco", "ordinal": number, "original_size": len(CODE[number]), **changes}


def assemble(body, table):
    return struct.pack("<4sIQ48x", b"KPAK", 1, 64 + len(body)) + body + table


def pack(frames=FRAMES, before=b"", after=b"", **changes):
    """A pack as AMD's splitter writes it. A field that is changed to None is left out."""
    part = struct.pack("<I", len(frames))
    for frame in frames:
        part += struct.pack("<I", len(frame)) + frame
    fields = {
        "format_version": 1,
        "group_name": "demo",
        "gfx_arch_family": "gfx90a",
        "gfx_arches": ["gfx90a:xnack+"],
        "toc": {"a#0": {"gfx90a:xnack+": entry(0)}, "a#1": {"gfx90a:xnack+": entry(1)}},
        "compression_scheme": "zstd-per-kernel",
        "zstd_offset": 64 + len(before),
        "zstd_size": len(part),
        **changes,
    }
    present = {name: value for name, value in fields.items() if value is not None}
    return assemble(before + part + after, msgpack.packb(present))


def plain_pack(*blobs):
    fields = msgpack.unpackb(pack()[struct.unpack_from("<Q", pack(), 8)[0] :])
    del fields["zstd_offset"], fields["zstd_size"]
    fields |= {"compression_scheme": "none", "blobs": list(blobs)}
    return assemble(b"".join(CODE), msgpack.packb(fields))


def with_first(listing, target="gfx90a:xnack+"):
    return pack(toc={"a#0": {target: listing}, "a#1": {"gfx90a:xnack+": entry(1)}})


def decoded(content):
    found = []
    for by_target in read_pack(Memory(content), "p").kernels.values():
        found += [b"".join(kernel.decode()) for kernel in by_target.values()]
    return found


def faults(content):
    return list(pack_faults(Memory(content), read_pack(Memory(content), "p")))


FIRST, SECOND = {"offset": 64, "size": 600}, {"offset": 664, "size": len(CODE[1])}
GOOD = {
    "zstd": pack(),
    "plain": plain_pack(FIRST, SECOND),
    "family with features": pack(gfx_arch_family="gfx90a:xnack+"),
    "metadata": with_first(entry(0, metadata={"note": [1]})),
}


@pytest.mark.parametrize("case", GOOD)
def test_a_good_pack_is_read_and_has_no_fault(case):
    assert decoded(GOOD[case]) == CODE
    assert faults(GOOD[case]) == []
    assert read_pack(Memory(GOOD[case]), "p").group_name == "demo"


@pytest.mark.parametrize("level", [0, 3])
@pytest.mark.parametrize("library", ["plain.so", "xnack.so", "generic.so", "mixed-targets.so"])
@with_amds_loader
def test_what_kpack_writes_and_wrote_has_no_fault(tmp_path, out, library, level):
    result = kpack.split(wheel_of(tmp_path, library), out, compression_level=level)
    for wheels in (paths(result), (ROOT / "fixtures/stored/1/split").iterdir()):
        packs = [c for name, c in files_of(*wheels).items() if name.endswith(".kpack")]
        assert packs
        assert [faults(content) for content in packs] == [[]] * len(packs)


REFUSED = {
    "header version": (pack().replace(b"KPAK\1", b"KPAK\2"), "not a kernel pack of version 1"),
    "table version": (pack(format_version=2), "of version 2"),
    "no checksum": (pack([FRAMES[0], FRAMES[1][:-4]]), "cut short"),
    "no last block": (pack([FRAMES[0], FRAMES[1][:-12]]), "cut short"),
    "bad checksum": (pack([FRAMES[0], FRAMES[1][:-4] + bytes(4)]), "does not decompress"),
    "byte after a frame": (pack([FRAMES[0] + b"\0", FRAMES[1]]), "stray bytes follow its zstd"),
    "empty frame": (pack([b"", FRAMES[1]]), "not a zstd frame"),
    "bytes after the frames": (
        pack(after=b"\0", zstd_size=13 + sum(map(len, FRAMES))),
        "its kernels take",
    ),
    "wrong size": (with_first(entry(0, original_size=601)), "does not have its 601 bytes"),
    "no such ordinal": (with_first(entry(0, ordinal=2)), "refers to kernel 2"),
    "boolean ordinal": (with_first(entry(0, ordinal=False)), "malformed"),
    "targets in a map": (pack(gfx_arches={"gfx90a:xnack+": 1}), "malformed"),
    "no targets": (pack(gfx_arches=None), "lacks 'gfx_arches'"),
    "unknown scheme": (pack(compression_scheme="lz4"), "'lz4' is unknown"),
    "key twice": (pack().replace(b"a#1", b"a#0"), "'a#0' twice"),
    "field twice": (pack(toC={}).replace(b"toC", b"toc"), "'toc' twice"),
    "byte after the table": (pack() + b"\0", "stray bytes follow its table"),
    "too many targets": (pack(gfx_arches=[""] * 1025), "past the limit of 1,024"),
}


@pytest.mark.parametrize("case", REFUSED)
def test_a_damaged_pack_is_refused(case):
    content, message = REFUSED[case]
    with pytest.raises(KpackError, match=f"p: damaged pack.*{message}"):
        decoded(content)


FAULTY = {
    "padding": (pack()[:63] + b"\1" + pack()[64:], "padding"),
    "gap before": (pack(before=b"\0"), "nothing refers to the bytes from offset 0x40"),
    "gap after": (pack(after=b"\0"), "nothing refers to the bytes"),
    "overlap": (plain_pack(FIRST, SECOND | {"offset": 663}), "overlap at offset 0x297"),
    "spare kernel": (pack([*FRAMES, FRAMES[0]]), "no entry refers to kernel 2"),
    "type": (with_first(entry(0, type="spirv")), "does not have the type"),
    "unknown field": (pack(extra=[1]), "unknown field 'extra'"),
    "other scheme's field": (pack(blobs=[]), "unknown field 'blobs'"),
    "unknown entry field": (with_first(entry(0, extra=1)), "unknown field 'extra'"),
    "unknown blob field": (plain_pack(FIRST | {"x": 1}, SECOND), "unknown field 'x'"),
    "no version": (pack(format_version=None), "lacks the field 'format_version'"),
    "unlisted target": (with_first(entry(0), "gfx90a"), "entries for gfx90a, which"),
    "idle target": (pack(gfx_arches=["gfx90a:xnack+", "gfx90a"]), "gfx90a, which has no entry"),
    "target twice": (pack(gfx_arches=["gfx90a:xnack+"] * 2), "twice"),
    "family": (pack(gfx_arch_family="gfx90c"), "gfx_arch_family is 'gfx90c'"),
    "empty key": (
        pack(FRAMES[:1], toc={"a#0": {"gfx90a:xnack+": entry(0)}, "b#0": {}}),
        "'b#0' has no entry",
    ),
}


@pytest.mark.parametrize("case", FAULTY)
def test_what_the_loader_tolerates_is_a_fault(case):
    content, message = FAULTY[case]
    (fault,) = faults(content)
    assert message in fault


@pytest.mark.parametrize("field", ["extra", "group_name", "gfx_arches", "blobs", "toc"])
def test_a_table_full_of_empty_maps_takes_little_memory(field):
    content = pack(**{field: [{}] * 500_000})
    tracemalloc.start()
    try:
        if field == "extra":
            read_pack(Memory(content), "p")
        else:
            with pytest.raises(KpackError):
                read_pack(Memory(content), "p")
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 4 * len(content)
