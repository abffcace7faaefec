"""What happens to a wheel's compressed bytes at each effort."""

import random
import shutil
import struct
import zipfile

import pytest

import kpack
from fixtures.wheels import binary
from kpack.output import deflating
from tests.bundles import bundle, files_of, library
from tests.output.test_deflating import host_code
from tests.support import LIBRARY, Environment, paths, run, wheel_of

UNTOUCHED = {
    "demo/text.bin": host_code(90_000),
    "demo/noise.bin": random.Random(0).randbytes(5000),
    "demo/empty": b"",
}


def compressed_bytes(wheel, name):
    with zipfile.ZipFile(wheel) as archive:
        info = archive.getinfo(name)
    content = wheel.read_bytes()
    lengths = struct.unpack_from("<HH", content, info.header_offset + 26)
    return content[info.header_offset + 30 + sum(lengths) :][: info.compress_size]


def rewritten(command, fat, out, **options):
    if command == "thin":
        (wheel,) = paths(kpack.thin(fat, out, gpus=["gfx1100"], **options))
        return wheel
    result = kpack.split(fat, out / "split", **options)
    if command == "split":
        return paths(result, "host")[0]
    return paths(kpack.merge(out / "split", out / "merged", **options))[0]


@pytest.mark.parametrize("effort", ["fast", "default"])
@pytest.mark.parametrize("command", ["split", "thin", "merge"])
def test_untouched_members_keep_their_compressed_bytes(tmp_path, out, command, effort):
    # With too little to take out, thin would try harder so as not to grow the wheel.
    content = library(bundle(["gfx906", "gfx90a", "gfx942", "gfx1100"]))
    fat = wheel_of(tmp_path, content, files=UNTOUCHED)
    wheel = rewritten(command, fat, out, effort=effort)
    for name in UNTOUCHED:
        assert compressed_bytes(wheel, name) == compressed_bytes(fat, name)


@pytest.mark.parametrize("method", [zipfile.ZIP_DEFLATED, zipfile.ZIP_STORED])
@pytest.mark.parametrize("command", ["split", "thin"])
def test_small_recompresses_and_keeps_the_smaller(tmp_path, out, command, method):
    fat = wheel_of(tmp_path, files=UNTOUCHED, method=method)
    wheel = rewritten(command, fat, out, effort="small")
    assert UNTOUCHED.items() <= files_of(wheel).items()
    for name in ("demo/noise.bin", "demo/empty"):
        assert compressed_bytes(wheel, name) == compressed_bytes(fat, name)
    assert len(compressed_bytes(wheel, "demo/text.bin")) < len(
        compressed_bytes(fat, "demo/text.bin")
    )
    assert kpack.verify(wheel.parent, against=fat).findings == ()


def test_small_recompresses_a_member_of_several_pieces(tmp_path, out, monkeypatch):
    monkeypatch.setattr(deflating, "PIECE", 250_000)
    content = host_code(300_000) * 5
    fat = wheel_of(tmp_path, files={"demo/pieces.bin": content}, method=zipfile.ZIP_STORED)
    wheel = rewritten("split", fat, out, effort="small")
    assert len(compressed_bytes(wheel, "demo/pieces.bin")) < 750_000
    assert files_of(wheel)["demo/pieces.bin"] == content


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    """A fat wheel whose library has enough host code to be spliced, and its split host."""
    folder = tmp_path_factory.mktemp("large")
    tail = b"".join(host_code(3_000_000, seed) for seed in range(2)) * 4
    fat = wheel_of(folder, binary("plain.so") + tail)
    return fat, rewritten("split", fat, folder, jobs=2), tail


def test_a_large_library_keeps_the_inputs_blocks(large, out):
    fat, host, tail = large
    before = compressed_bytes(fat, LIBRARY)
    middle = before[len(before) // 2 :][:100_000]
    for wheel in (host, rewritten("thin", fat, out / "thin")):
        assert middle in compressed_bytes(wheel, LIBRARY)
        assert tail in files_of(wheel)[LIBRARY]
    assert rewritten("split", fat, out, jobs=1).read_bytes() == host.read_bytes()


@pytest.mark.parametrize("installer", ["pip", "uv"])
def test_installers_read_a_spliced_library(large, tmp_path, installer):
    _, host, _ = large
    environment = Environment(tmp_path / "env", installer).install("--no-deps", host)
    assert environment.files()[LIBRARY] == files_of(host)[LIBRARY]


@pytest.mark.skipif(not shutil.which("unzip"), reason="needs unzip")
def test_unzip_reads_a_spliced_library(large):
    assert "No errors detected" in run("unzip", "-t", large[1])
