"""The deflate streams that kpack assembles, judged by zlib."""

import os
import random
import sys
import zlib
from functools import cache

import pytest
from deflate import deflate_compress
from isal import isal_zlib

from kpack.io.data import Edit, Memory, edited
from kpack.io.session import Resources
from kpack.output import deflating
from kpack.wheels.compression import EFFORTS, deflate_piece
from kpack.wheels.deflate.blocks import confirmed_end, cut_open, likely_start_bits
from kpack.wheels.deflate.inflation import WINDOW, Inflation
from kpack.wheels.deflate.splicing import Inflated, find_splices
from kpack.wheels.members import DEFLATED, Member, Stamp

SEEDS = range(int(os.environ.get("KPACK_FUZZ_ROUNDS", 0)) // 100 or 5)


@cache
def host_code(size, seed=0):
    """Bytes that deflate as machine code does: to a third, with matches of all distances."""
    rng = random.Random(seed)
    words = [rng.randbytes(rng.randint(2, 24)) for _ in range(1500)]
    return b"".join(rng.choices(words, k=size // 12))[:size]


def mixture(rng):
    """Code, between stretches that make stored blocks, long matches and false block starts."""
    parts = []
    for number in range(5):
        parts.append(host_code(300_000, number)[: rng.randint(100_000, 300_000)])
        other = [rng.randbytes(70_000), bytes(200_000), by_zlib(host_code(200_000), rng), b""]
        parts.append(rng.choice(other))
    return b"".join(parts)


def by_zlib(plain, rng, level=6, strategy=zlib.Z_DEFAULT_STRATEGY, flushes=()):
    # A low memLevel makes small blocks, so that a small file has many.
    deflater = zlib.compressobj(level, zlib.DEFLATED, -15, rng.randint(4, 6), strategy)
    parts = []
    for offset in range(0, len(plain), 30_000):
        parts.append(deflater.compress(plain[offset : offset + 30_000]))
        if flushes:
            parts += [deflater.flush(kind) for kind in rng.choices(flushes, k=rng.randint(0, 2))]
    return b"".join(parts) + deflater.flush()


def with_empty_blocks(plain, rng):
    deflater, parts = zlib.compressobj(wbits=-15), []
    for offset in range(0, len(plain), 50_000):
        parts += [deflater.compress(plain[offset : offset + 50_000])]
        parts += [deflater.flush(zlib.Z_SYNC_FLUSH), b"\0\0\0\xff\xff" * rng.choice([1, 3, 3000])]
    return b"".join(parts) + deflater.flush()


FLUSHES = (zlib.Z_SYNC_FLUSH, zlib.Z_FULL_FLUSH, zlib.Z_PARTIAL_FLUSH, zlib.Z_BLOCK)
DEFLATERS = {
    "zlib": by_zlib,
    "zlib 1": lambda plain, rng: by_zlib(plain, rng, level=1),
    "stored": lambda plain, rng: by_zlib(plain, rng, level=0),
    "fixed codes": lambda plain, rng: by_zlib(plain, rng, strategy=zlib.Z_FIXED),
    "flushes": lambda plain, rng: by_zlib(plain, rng, flushes=FLUSHES),
    "empty blocks": with_empty_blocks,
    "libdeflate": lambda plain, rng: bytes(deflate_compress(plain, rng.randint(1, 9))),
    "ISA-L": lambda plain, rng: isal_zlib.compress(plain, rng.randint(0, 3), wbits=-15),
}


def inflated(plain, stream, step=16_384):
    """As `unpack` gives it, but with checkpoints close enough for a small file."""
    stamp, checkpoints = Stamp((2026, 1, 1, 0, 0, 0)), []
    member = Member("a", stamp, len(plain), DEFLATED, Memory(stream), zlib.crc32(plain))
    assert b"".join(member.chunks(step, checkpoints)) == plain
    return Inflated(Memory(plain), member.stored, checkpoints)


def random_edits(rng, size):
    edits, position = [], 0
    near_ends = [0, 1, WINDOW - 1, size - WINDOW, size - 1, size]
    for offset in sorted([*rng.sample(near_ends, 2), *rng.sample(range(size), rng.randint(0, 3))]):
        if offset >= position:
            removed = min(rng.choice([0, 1, 8, 50_000]), size - offset)
            edits.append(Edit(offset, removed, rng.randbytes(rng.choice([0, 1, 8, 40_000]))))
            position = offset + removed
    return edits


def deflated(content, effort="default", jobs=2):
    with Resources(jobs).session() as session:
        stream = deflating.Deflater(session.workers, session.scratch, EFFORTS[effort]).start(
            content
        )()
        return stream.head(stream.size)


def piece_of(plain, level, is_last=True):
    stream = deflate_piece(Memory(plain), level, is_last)
    return stream.head(stream.size)


def read_by_zlib(stream):
    inflater = zlib.decompressobj(-15)
    plain = inflater.decompress(stream)
    assert inflater.eof
    assert inflater.unused_data == b""
    return plain


@pytest.fixture(autouse=True)
def _small_pieces(monkeypatch):
    monkeypatch.setattr(deflating, "PIECE", 400_000)


@pytest.fixture
def keep_any_blocks(monkeypatch):
    monkeypatch.setattr("kpack.wheels.deflate.splicing._TOLERANCE", 100)


@pytest.mark.usefixtures("keep_any_blocks")
@pytest.mark.parametrize("deflater", DEFLATERS)
def test_zlib_reads_back_every_edited_file(deflater):
    spliced = 0
    for seed in SEEDS:
        rng = random.Random(f"{deflater} {seed}")
        plain = mixture(rng)
        source = inflated(plain, DEFLATERS[deflater](plain, rng), rng.choice([16_384, 40_002]))
        content = edited(source, random_edits(rng, len(plain)))
        stream = deflated(content, rng.choice(["fast", "default"]))
        assert read_by_zlib(stream) == content.head(content.size), seed
        for splice in find_splices(content, None):
            spliced += splice.blocks.head(splice.blocks.size) in stream
    if deflater in ("zlib", "zlib 1", "flushes", "empty blocks"):
        assert spliced >= len(SEEDS) // 2


def edited_code():
    plain = host_code(2_000_000)
    source = inflated(plain, by_zlib(plain, random.Random(1)))
    return edited(source, [Edit(100, 4, b"edit"), Edit(900_000, 100_000, b"marker")])


def test_most_of_an_edited_file_keeps_its_blocks():
    content = edited_code()
    splices, stream = list(find_splices(content, 6)), deflated(content)
    assert len(splices) == 2
    assert sum(splice.end - splice.start for splice in splices) > 0.7 * content.size
    assert all(splice.blocks.head(splice.blocks.size) in stream for splice in splices)
    assert deflated(content, jobs=1) == deflated(content, jobs=7) == stream


def test_weak_blocks_are_not_kept(request):
    plain = host_code(2_000_000)
    # Each full flush forgets the history.
    stream = by_zlib(plain, random.Random(1), level=1, flushes=[zlib.Z_FULL_FLUSH])
    content = inflated(plain, stream, step=160_000)
    assert list(find_splices(content, 6)) == []
    request.getfixturevalue("keep_any_blocks")
    assert list(find_splices(content, 6))


def test_blocks_are_not_kept_where_deflating_is_a_small_part_of_the_work():
    content = edited_code()
    source, _, _ = next(content.spans())
    source.unpacked_size *= 10
    assert list(find_splices(content, 6)) == []
    assert list(find_splices(content, None)), "ISA-L would do worse"


def test_a_run_that_is_tiny_already_keeps_its_blocks_even_then(monkeypatch):
    monkeypatch.setattr("kpack.wheels.deflate.splicing._HIGH_RATIO", 2)
    content = edited_code()
    source, _, _ = next(content.spans())
    source.unpacked_size *= 10
    assert len(list(find_splices(content, 6))) == 2


WRONG_GUESSES = {
    "late start": lambda s: s._replace(start=s.start + 1),
    "moved": lambda s: s._replace(start=s.start + 1, end=s.end + 1),
    "early end": lambda s: s._replace(end=s.end - 1),
    "starts within a block": lambda s: s._replace(blocks=s.blocks.slice(1)),
    "ends within a block": lambda s: s._replace(blocks=s.blocks.slice(0, s.blocks.size - 1)),
    "one wrong bit": lambda s: s._replace(
        blocks=edited(s.blocks, [Edit(50_000, 1, bytes([s.blocks.read(50_000, 1)[0] ^ 4]))])
    ),
}


@pytest.mark.parametrize("case", WRONG_GUESSES)
def test_a_wrong_splice_is_noticed_and_deflated_afresh(monkeypatch, case):
    content = edited_code()
    first, second = find_splices(content, 6)
    monkeypatch.setattr(deflating, "find_splices", lambda *_: [WRONG_GUESSES[case](first), second])
    assert read_by_zlib(deflated(content)) == content.head(content.size)


def test_blocks_that_hold_a_final_one_are_not_confirmed():
    plain = host_code(100_000)
    assert confirmed_end(Memory(piece_of(plain, 6, False)), Memory(plain), 0) == len(plain)
    assert confirmed_end(Memory(piece_of(plain, 6, True)), Memory(plain), 0) is None


def test_a_stream_can_be_cut_at_every_bit():
    plain = host_code(600_000)
    packed, shifts = by_zlib(plain, random.Random(1)), set()
    for bit in likely_start_bits(packed, len(packed)):
        blocks = cut_open(packed, bit)
        end = confirmed_end(blocks, Memory(plain), 0)
        assert end is not None
        assert read_by_zlib(blocks.head(blocks.size) + b"\3\0") == plain[:end]
        shifts.add(bit % 8)
    assert shifts == set(range(8))


@pytest.mark.parametrize("level", [None, 6, 10])
def test_pieces_join_into_one_stream(level):
    for seed in SEEDS:
        rng = random.Random(seed)
        plain = mixture(rng)[-rng.randint(100_000, 700_000) :]
        cuts = [0, *sorted(rng.choices(range(len(plain)), k=2)), len(plain)]
        pieces = [plain[cuts[n] : cuts[n + 1]] for n in range(3)] + [b"", b"a", bytes(1000)]
        rng.shuffle(pieces)
        opened = [piece_of(piece, level, is_last=False) for piece in pieces[:-1]]
        stream = b"".join([*opened, piece_of(pieces[-1], level)])
        assert read_by_zlib(stream) == b"".join(pieces), seed


def test_a_piece_keeps_most_of_libdeflates_blocks():
    plain = host_code(2_000_000)
    whole = piece_of(plain, 6)
    assert piece_of(plain, 6, is_last=False).startswith(whole[: len(whole) * 3 // 4])


def test_isal_gives_up_no_reference_that_it_does_not_hold():
    history = host_code(WINDOW)[1:]
    before = sys.getrefcount(history)
    chunks = list(Inflation(Memory(piece_of(b"text", 6)), history).chunks())
    after = sys.getrefcount(history)
    assert (chunks, after) == ([b"text"], before)
