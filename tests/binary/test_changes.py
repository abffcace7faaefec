"""Every byte of a rewritten binary is the original's, or a change that the manual lists."""

import dataclasses
import random
import struct

import pytest

import kpack
from fixtures.wheels import BIN, binary
from kpack.binary import rewrite
from kpack.formats.compressed import ZLIB, ZSTD, CompressionForm
from kpack.io.data import Memory
from kpack.proofs.accounting.changes import unexplained_changes
from tests.binary.rewrites import MARKER, merge, parsed, rebuilt, split, thin, whole
from tests.binary.samples import EVERY, patched
from tests.bundles import Binary, bundle, code, envelope, files_of, library
from tests.support import LIBRARY, paths, wheel_of

PINNED = ["private-unwrapped-first.so", "private-unwrapped-last.so", "windows/pointer.dll"]
PLAIN = binary("plain.so")


def changes(before, after, by_kpack=True):
    return list(unexplained_changes(parsed(before), parsed(after), by_kpack))


def rewrites(fat):
    """What each chain of commands makes of `fat`, where the bundles fit."""
    host, thinned = split(fat), thin(fat, "gfx90a", "gfx1100")
    merged = merge(host, fat)
    found = {
        "split": host,
        "merged": merged,
        "thinned": thin(fat, "gfx1100"),
        "compressed": thin(fat, "gfx1100", compress=True),
        "thinned twice": thinned and thin(thinned, "gfx1100"),
        "thinned and split": thinned and split(thinned),
        "merged and thinned": thin(merged, "gfx1100"),
        "merged twice": merge(split(merged), merged),
    }
    return {chain: content for chain, content in found.items() if content}


@pytest.mark.parametrize("name", [*EVERY, *PINNED, "spirv.so", "shared-bundle.so"])
def test_every_chain_of_rewrites_is_explained(name):
    fat = binary(name)
    for chain, content in rewrites(fat).items():
        assert changes(fat, content) == [], chain
        assert changes(fat, content, by_kpack=False) == [], chain


@pytest.mark.parametrize("name", ["mixed-forms.so", "xnack.so", "spirv.so", "windows/bfd.dll"])
def test_what_the_commands_write_is_explained(tmp_path, name):
    fat = wheel_of(tmp_path, name)
    host = kpack.split(fat, tmp_path / "split", loader="rocm")
    results = [
        host,
        kpack.thin(fat, tmp_path / "thin", gpus="gfx90a"),
        kpack.merge(paths(host), tmp_path / "merged"),
        kpack.merge(paths(host), tmp_path / "compressed", compress=True),
    ]
    for result in results:
        assert changes(binary(name), files_of(*paths(result))[LIBRARY]) == []


@pytest.mark.parametrize("folder", ["split", "thin"])
def test_what_the_first_release_wrote_is_explained(folder):
    name = "demo-1.0-py3-none-linux_x86_64.whl"
    before, after = (files_of(BIN.parent / "stored/1" / at / name) for at in (".", folder))
    libraries = [path for path in before if parsed(before[path]) and after[path] != before[path]]
    assert libraries
    for path in libraries:
        assert changes(before[path], after[path]) == []


def left_to_the_caller(content):
    """The offsets of the plain code objects, and of the values in markers."""
    found, offsets = parsed(content), set()
    for address, stored in found.bundles.items():
        start = found.code.offset_of(address)
        for entry in stored.code_objects.values() if not stored.envelope else ():
            offsets.update(range(start + entry.offset, start + entry.offset + entry.size))
    for value in (MARKER.kernel_name, *MARKER.search_paths):
        start = content.find(value.encode())
        if start >= 0:
            offsets.update(range(start, start + len(value)))
    return offsets


def is_noticed(fat, damaged):
    try:
        after = parsed(damaged)
    except kpack.KpackError:
        return True
    return after is None or any(unexplained_changes(fat, after, True))


@pytest.mark.parametrize(
    "name", ["plain.so", "no-pie-lld", "last-section.so", "windows/lld.dll", *PINNED[1:]]
)
@pytest.mark.parametrize("chain", ["split", "merged", "thinned"])
def test_a_flipped_bit_is_noticed_anywhere(name, chain):
    fat, content = parsed(binary(name)), rewrites(binary(name))[chain]
    free = left_to_the_caller(content)
    anywhere = [offset for offset in range(len(content)) if offset not in free]
    # Most of a fixture is padding, so half of the flips go where it is not.
    filled = [offset for offset in anywhere if content[offset]]
    chance = random.Random(name + chain)
    for offset in chance.sample(anywhere, 20) + chance.sample(filled, 20):
        flipped = bytes([content[offset] ^ 1 << chance.randrange(8)])
        assert is_noticed(fat, patched(content, offset, flipped)), hex(offset)


def program_header(content, kind, flags=0):
    """The offset of the first program header of this type that has these flags."""
    (table,) = struct.unpack_from("<Q", content, 32)
    for offset in range(table, len(content), 56):
        found_kind, found_flags = struct.unpack_from("<II", content, offset)
        if found_kind == kind and found_flags & flags == flags:
            return offset
    raise LookupError(kind)


@pytest.mark.parametrize("by_kpack", [True, False])
def test_a_code_segment_that_lost_its_execute_flag(by_kpack):
    host = split(PLAIN)
    found = changes(PLAIN, patched(host, program_header(host, 1, flags=1) + 4, b"\4"), by_kpack)
    assert ("program header of type 0x1 " if by_kpack else "other permissions") in found[0]


@pytest.mark.parametrize("by_kpack", [True, False])
def test_a_removed_dynamic_segment(by_kpack):
    host = split(PLAIN)
    (found,) = changes(PLAIN, patched(host, program_header(host, 2), bytes(4)), by_kpack)
    assert ("program header of type 0x2 " if by_kpack else "PT_DYNAMIC") in found


@pytest.mark.parametrize("by_kpack", [True, False])
@pytest.mark.parametrize("name", ["pointer-relr.so", "windows/exported.dll", PINNED[0]])
def test_a_rewrite_that_overlooked_a_hand_loaded_bundle(name, by_kpack):
    mistaken = dataclasses.replace(parsed(binary(name)), pinned=())
    host = whole(rewrite.shrunk(mistaken, [MARKER] * len(mistaken.wrappers)))
    assert list(unexplained_changes(mistaken, parsed(host), by_kpack))


def test_a_hand_loaded_bundle_that_was_zeroed():
    fat = binary("pointer-relr.so")
    offset = Binary(fat).sections[".hip_fatbin"][1]
    (found,) = changes(fat, patched(split(fat), offset, bytes(16000)))
    assert "which host code may load by hand, is lost" in found


@pytest.mark.parametrize("name", ["pie", "windows/program.exe"])
def test_appended_data_is_kept_and_none_is_added(name):
    fat = binary(name) + b"an archive"
    for chain, content in rewrites(fat).items():
        assert changes(fat, content) == [], chain
        assert changes(fat, content[:-1] + b"?"), chain
        assert changes(fat, content[:-1]), chain
        assert changes(fat, content + b"\0"), chain


def test_a_dropped_signature_is_explained():
    dll = binary("windows/bfd.dll")
    directory = struct.unpack_from("<I", dll, 0x3C)[0] + 136 + 4 * 8
    fat = patched(dll, directory, struct.pack("<II", len(dll), 8)) + b"SIGNED!!"
    for chain, content in rewrites(fat).items():
        assert changes(fat, content) == [], chain


def with_bundle(fat, stored):
    found = parsed(fat)
    return whole(rewrite.shrunk(found, [Memory(stored)] * len(found.wrappers)))


BOTH, THINNED = ["gfx90a", "gfx1100"], bundle(["gfx1100"])


@pytest.mark.parametrize(
    ("before", "after", "is_allowed"),
    [
        (None, (2, ZSTD), True),
        (None, (3, ZSTD), False),
        (None, (2, ZLIB), False),
        ((1, ZLIB), (1, ZLIB), True),
        ((1, ZSTD), (2, ZSTD), False),
        ((2, ZSTD), (3, ZSTD), False),
        ((3, ZLIB), (3, ZLIB), True),
    ],
)
def test_the_form_of_a_thinned_bundle(before, after, is_allowed):
    fat = library(bundle(BOTH, before))
    (old,) = parsed(fat).bundles.values()
    new = rebuilt(old, lambda entry: entry.target == "gfx1100", CompressionForm(*after))
    fault = "the bundle of wrapper 0 is compressed in another form than the original's"
    assert changes(fat, with_bundle(fat, whole(new))) == ([] if is_allowed else [fault])


DAMAGED_BUNDLES = {
    "has an entry that the original's does not": THINNED.replace(b"gfx1100", b"gfx1101", 1),
    "has bytes between its code objects": patched(THINNED, 3000, b"!"),
    "has an entry at an unexpected offset": patched(THINNED, 32, b"\1"),
}


@pytest.mark.parametrize("form", [None, (2, ZSTD)])
@pytest.mark.parametrize("fault", DAMAGED_BUNDLES)
def test_a_thinned_bundle_whose_hash_is_right_but_not_its_content(form, fault):
    fat = library(bundle(BOTH, form))
    assert changes(fat, with_bundle(fat, envelope(THINNED, form))) == []
    (found,) = changes(fat, with_bundle(fat, envelope(DAMAGED_BUNDLES[fault], form)))
    assert found == f"the bundle of wrapper 0 {fault}"


def test_code_objects_are_left_to_the_caller():
    fat = library(bundle(BOTH))
    assert changes(fat, with_bundle(fat, bundle({"gfx1100": code("another")}))) == []


def test_a_binary_that_is_left_whole_may_not_change():
    fat = binary("no-wrappers.so")
    assert changes(fat, fat) == []
    assert changes(fat, patched(fat, len(fat) - 1, b"\1")) != []
