"""What a pack holds."""

import struct
import zipfile

import pytest
import zstandard

import kpack
from tests.bundles import bundle, code, envelope, files_of, library, pack_contents
from tests.support import (
    Like,
    pack_of,
    paths,
    wheel_of,
    with_amds_loader,
)


@with_amds_loader
def test_a_pack_has_the_fields_that_the_loader_reads(tmp_path, out):
    content = library(bundle(["gfx90a:xnack+", "gfx90a:xnack-"]), bundle(["gfx90a"]))
    (device,) = paths(kpack.split(wheel_of(tmp_path, content), out), "device")
    toc, objects = pack_contents(pack_of(files_of(device), "gfx90a"))
    assert (toc["format_version"], toc["group_name"], toc["gfx_arch_family"]) == (
        1,
        "demo",
        "gfx90a",
    )
    assert toc["gfx_arches"] == ["gfx90a", "gfx90a:xnack+", "gfx90a:xnack-"]
    key = list(toc["toc"])[1]
    assert key == Like("[0-9a-f]{32}#1")
    entry = toc["toc"][key]["gfx90a:xnack-"]
    assert entry == {"type": "hsaco", "ordinal": 2, "original_size": 5000}
    assert objects == [code(t, 0) for t in ("gfx90a:xnack+", "gfx90a:xnack-", "gfx90a")]
    assert zipfile.ZipFile(device).infolist()[0].compress_type == zipfile.ZIP_STORED


@with_amds_loader
def test_equal_code_objects_are_stored_once(tmp_path, out):
    fat = wheel_of(tmp_path, library(bundle(["gfx1100"]), bundle(["gfx1100"], (3, 1))))
    _, objects = pack_contents(pack_of(files_of(*paths(kpack.split(fat, out))), "gfx1100"))
    assert len(objects) == 1


def test_a_short_bundle_is_not_completed_from_the_one_decoded_before(tmp_path, out):
    """Both claim the same size and hash, and one thread decodes them into the same buffer."""
    raw = bundle(["gfx1100"])
    whole = envelope(raw, (3, 1))
    # The frame states the full size too, but stops before its last block.
    blocks = (len(raw) - 100 << 3).to_bytes(3, "little") + raw[:-100]
    frame = whole[32:][: zstandard.frame_header_size(whole[32:])] + blocks
    short = whole[:8] + struct.pack("<Q", 32 + len(frame)) + whole[16:32] + frame
    with pytest.raises(kpack.KpackError, match="damaged bundle"):
        kpack.split(wheel_of(tmp_path, library(whole, short)), out, jobs=1)
