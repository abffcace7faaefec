"""Binaries as real toolchains link them."""

import io
import struct

import pytest
from elftools.elf.elffile import ELFFile

import kpack
from fixtures.wheels import binary
from tests.binary.samples import EVERY, GPUS, LIBRARIES, PROGRAMS, patched
from tests.bundles import HIPF, HIPK, KPKW, Binary, files_of
from tests.support import (
    LIBRARY,
    MARKER,
    assert_same_kernels,
    extract,
    load,
    paths,
    runs_fixtures,
    warnings_of,
    wheel_of,
)

MAGICS = {"kpack": KPKW, "rocm": HIPK}


@pytest.mark.parametrize("name", EVERY)
def test_split_thin_and_merge_keep_every_kernel(tmp_path, name, each_loader):
    fat = wheel_of(tmp_path, name)
    split = kpack.split(fat, tmp_path / "split", verify=True)
    thin = kpack.thin(fat, tmp_path / "thin", gpus="gfx1100", verify=True)
    merged = kpack.merge(paths(split), tmp_path / "merged")
    assert_same_kernels(fat, split, GPUS)
    assert_same_kernels(fat, thin, ["gfx1100"])
    assert_same_kernels(fat, merged, GPUS)
    assert kpack.verify(tmp_path / "merged", against=fat).findings == ()
    assert not warnings_of(split)

    host = files_of(*paths(split, "host"))[LIBRARY]
    assert {magic for magic, _, _ in Binary(host).wrappers()} == {MAGICS[each_loader]}
    assert {".rocm_kpack_ref", ".kpackrf"} & Binary(host).sections.keys()
    # A compressed fixture's device code fills too few pages for one to be freed.
    if "compressed" not in name:
        assert len(host) < len(binary(name)) - 4000
        assert len(files_of(*paths(thin))[LIBRARY]) < len(binary(name))


@runs_fixtures
@pytest.mark.parametrize("name", [*LIBRARIES, *PROGRAMS])
def test_the_system_loads_every_rewrite(tmp_path, name):
    def handed(wheel):
        return load(extract(wheel, LIBRARY, wheel.parent), name in PROGRAMS)

    fat = wheel_of(tmp_path, name)
    count = len(handed(fat))
    (amds,) = paths(kpack.split(fat, tmp_path / "amds", loader="rocm"), "host")
    assert sorted(handed(amds)) == [(HIPK, n, MARKER) for n in range(count)]
    split = kpack.split(fat, tmp_path / "split")

    (thin,) = paths(kpack.thin(fat, tmp_path / "thin", gpus="gfx1100,gfx90a"))
    (merged,) = paths(kpack.merge(paths(split), tmp_path / "merged"))
    for wheel in (thin, merged):
        wrappers = Binary(files_of(wheel)[LIBRARY]).wrappers()
        assert set(handed(wheel)) == {(HIPF, 0, start[:32]) for _, start, _ in wrappers}
        again = kpack.split(wheel, wheel.parent / "again", verify=True)
        assert len(handed(paths(again, "host")[0])) == count


def test_data_appended_to_an_executable_stays_last(tmp_path, out):
    result = kpack.split(wheel_of(tmp_path, binary("pie") + b"an archive"), out)
    assert files_of(*paths(result, "host"))[LIBRARY].endswith(b"an archive")


def test_a_segment_that_is_aligned_only_by_page(tmp_path, repack):
    """patchelf 0.18 writes such segments, and the system loads them."""
    content = binary("lld.so")
    elf = ELFFile(io.BytesIO(content))
    rows = enumerate(elf.iter_segments())
    number = next(n for n, row in rows if row["p_vaddr"] - row["p_offset"] == 0x1000)
    content = patched(content, elf["e_phoff"] + 56 * number + 48, struct.pack("<Q", 0x10000))
    assert files_of(repack(wheel_of(tmp_path, content)))[LIBRARY] != content


def test_a_mark_in_the_headers_padding_is_kept(tmp_path, repack):
    content = patched(binary("plain.so"), 9, b"AI\2")
    after = files_of(repack(wheel_of(tmp_path, content)))[LIBRARY]
    assert after != content and after[:16] == content[:16]
