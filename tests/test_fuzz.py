"""Mutate our own fixtures. The only outcomes are a result or a `KpackError`.

`make fuzz` runs many more rounds, through KPACK_FUZZ_ROUNDS.
"""

import os
import random
import zipfile

import msgpack
import pytest

import kpack
from fixtures.wheels import binary
from kpack.binary import rewrite
from kpack.binary.fatbin import read_fat_binary
from kpack.formats.bundle import read_bundle
from kpack.formats.manifest import read_manifest
from kpack.formats.marker import RocmMarker
from kpack.formats.pack import read_pack
from kpack.gpus.lists import refuse_conflicts, resolve_keys, split_list
from kpack.gpus.registry_file import load_registry
from kpack.io.buffers import Buffers
from kpack.io.data import Memory
from tests.bundles import FORMS, Binary, bundle, files_of
from tests.gpus.samples import MORE
from tests.support import LIBRARY, pack_of, paths, wheel_of, with_amds_loader

ROUNDS = int(os.environ.get("KPACK_FUZZ_ROUNDS", "300"))
ONCE_FAILED = (609, 1883, 10514)
EDGES = [0, 1, 8, 0x7F, 0xFF, 4096, 0xFFFF, 2**31, 2**32 - 1, 2**40, 2**63 - 1, 2**63, 2**64 - 1]


def mutate(content, rng, regions):
    mutant = bytearray(content)
    for _ in range(rng.choice([1, 1, 2, 5])):
        start, size = rng.choice(regions or [(0, len(content))])
        at, width = start + rng.randrange(size), rng.choice([2, 4, 8])
        match rng.randrange(8):
            case 0 | 1 | 2:
                mutant[at : at + 1] = [rng.randrange(256)]
            case 3 | 4:
                at -= at % width
                mutant[at : at + width] = rng.choice(EDGES).to_bytes(8, "little")[:width]
            case 5:
                mutant[at : at + 1] = [content[at] ^ 1 << rng.randrange(8)]
            case 6:
                mutant[at : at + width] = content[start + rng.randrange(size) :][:width]
            case 7:
                del mutant[at : rng.choice([at + 1, None])]
    return bytes(mutant)


def fuzz(parse, content, regions=(), rounds=ROUNDS):
    parse(content)
    refused = 0
    for seed in (*range(rounds), *ONCE_FAILED):
        try:
            parse(mutate(content, random.Random(seed), regions))
        except kpack.KpackError as error:
            assert str(error).replace("\n", "").isprintable()
            refused += 1
        except Exception as error:
            error.add_note(f"seed {seed}")
            raise
    assert refused, "no mutation reached the parser's checks"


@pytest.mark.parametrize("form", FORMS, ids=str)
def test_bundle(form):
    def parse(content):
        found = read_bundle(Memory(content), "bundle")
        sizes = found.extract(found.entries, lambda chunks, _: sum(map(len, chunks)), Buffers())
        assert all(size == entry.size for entry, size in sizes.items())

    content = bundle(["gfx90a:xnack+", "gfx1100"], form)
    fuzz(parse, content, [(0, 40), (0, 220), (0, len(content))])


@pytest.mark.parametrize("level", [0, 3])
@with_amds_loader
def test_pack(tmp_path, out, level):
    def parse(content):
        for entries in read_pack(Memory(content), "pack").kernels.values():
            assert all(sum(map(len, kernel.decode())) == kernel.size for kernel in entries.values())

    result = kpack.split(wheel_of(tmp_path), out, compression_level=level)
    content = pack_of(files_of(*paths(result)), "gfx1100")
    fuzz(parse, content, [(0, 90), (len(content) - 300, 300), (0, len(content))])


def test_marker():
    content = msgpack.packb({"kernel_name": "a/b.so", "kpack_search_paths": ["../@GFXARCH@"]})
    fuzz(lambda mutant: RocmMarker.read(Memory(mutant)), content)


def test_manifest(tmp_path, out):
    fuzz(
        read_manifest,
        files_of(*paths(kpack.split(wheel_of(tmp_path), out)))["demo-1.0.dist-info/kpack.json"],
    )


def header_regions(content):
    parsed = Binary(content)
    named = (".hipFatBinSegment", ".hipFatB", ".rela.dyn")
    regions = [(0, 900), (len(content) - 2200, 2200)]
    return regions + [parsed.sections[name][1:] for name in named if name in parsed.sections]


@pytest.mark.parametrize(
    "name", ["plain.so", "no-pie-lld", "shared-bundle.so", "windows/lld.dll", "windows/bfd.dll"]
)
def test_wrappers_and_headers(name):
    def parse(content):
        found = read_fat_binary(Memory(content), name)
        if found is None or found.obstacle or found.is_split:
            return
        payloads = [RocmMarker("a", ("b",))] * len(found.wrappers)
        if rewrite.fits(found, payloads):
            assert 0 < rewrite.shrunk(found, payloads).size < len(content) + 65536

    fuzz(parse, binary(name), header_regions(binary(name)))


def test_target_list():
    registry = load_registry()

    def parse(content):
        refuse_conflicts(resolve_keys(split_list(content.decode("latin-1")), registry))

    fuzz(parse, b"gfx90a:xnack+:sramecc-;GFX110X-all, gfx11-generic amdgcnspirv")


def test_registry_file(tmp_path):
    def parse(content):
        (tmp_path / "more.toml").write_bytes(content)
        kpack.targets(registry=tmp_path / "more.toml")

    fuzz(parse, MORE.encode(), rounds=ROUNDS // 3)


def test_archive(tmp_path):
    fat = wheel_of(tmp_path)

    def parse(content):
        fat.write_bytes(content)
        kpack.verify(fat, jobs=1)
        kpack.split(fat, tmp_path / "out", dry_run=True, jobs=1)

    content = fat.read_bytes()
    fuzz(parse, content, [(0, 120), (len(content) - 1000, 1000)], ROUNDS // 3)


@pytest.mark.parametrize("name", ["plain.so", "windows/lld.dll"])
def test_a_split_binary_through_merge(tmp_path, name):
    split = paths(kpack.split(wheel_of(tmp_path, name), tmp_path / "split", default="none"))
    without_manifest = []
    for wheel in split:
        files = {
            n: c for n, c in files_of(wheel).items() if not n.endswith(("kpack.json", "RECORD"))
        }
        without_manifest.append(files)

    def parse(content):
        for wheel, files in zip(split, without_manifest, strict=True):
            with zipfile.ZipFile(wheel, "w") as archive:
                for member, original in files.items():
                    archive.writestr(member, content if member == LIBRARY else original)
        kpack.verify(split, jobs=1)
        kpack.merge(split, tmp_path / "out", dry_run=True, jobs=1, effort="fast")

    content = without_manifest[0][LIBRARY]
    fuzz(parse, content, header_regions(content), ROUNDS // 10)
