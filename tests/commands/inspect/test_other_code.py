"""`inspect` on GPU code that `split` and `thin` leave alone."""

import shutil

import pytest

import kpack
from fixtures.wheels import BIN, binary, make_wheel
from tests.bundles import bundle
from tests.support import wheel_of

CODE_OBJECT = binary("gfx1100.co")
BUNDLE = bundle(["gfx90a:xnack+", "gfx942"])
COMPRESSED = bundle(["gfx1201"], (3, 1))

FILES = {
    "demo/kernel.txt": CODE_OBJECT,
    "demo/kernels": BUNDLE,
    "demo/small.py": COMPRESSED,
    "demo/embeds.so": binary("libstub.so") + CODE_OBJECT + bytes(100) + CODE_OBJECT,
}
EXPECTED = {
    "demo/kernel.txt": ("code object", len(CODE_OBJECT), 1, ("gfx1100",)),
    "demo/kernels": ("bundle", len(BUNDLE), 2, ("gfx90a", "gfx942")),
    "demo/small.py": ("bundle", len(COMPRESSED), 1, ("gfx1201",)),
    "demo/embeds.so": ("embedded", 2 * len(CODE_OBJECT), 2, ("gfx1100",)),
}


def rows(found):
    return {one.file: (one.kind, one.size, one.count, one.targets) for one in found.other_code}


def packed_and_unpacked(wheel):
    shutil.unpack_archive(wheel, wheel.with_suffix(""), "zip")
    return wheel, wheel.with_suffix("")


def test_it_is_found_under_any_name_in_wheels_folders_and_files(tmp_path):
    wheel, folder = packed_and_unpacked(make_wheel(tmp_path, FILES))
    for path in (wheel, folder):
        found = kpack.inspect(path)
        assert (found.state, found.code, rows(found)) == ("other GPU code", {}, EXPECTED)
    for name, expected in EXPECTED.items():
        assert list(rows(kpack.inspect(folder / name)).values()) == [expected]


@pytest.mark.parametrize("name", ["openmp.so", "object.o", "archive.a", "elf32.so"])
def test_no_device_code_is_not_said_of_a_binary_that_has_some(tmp_path, name):
    for path in (BIN / name, *packed_and_unpacked(wheel_of(tmp_path, name))):
        found = kpack.inspect(path)
        assert found.state == "other GPU code"
        assert all(one.size and one.targets for one in found.other_code)


def test_a_large_member_is_searched_too(tmp_path):
    found = kpack.inspect(wheel_of(tmp_path, binary("libstub.so") + bytes(9 << 20) + CODE_OBJECT))
    assert list(rows(found).values()) == [("embedded", len(CODE_OBJECT), 1, ("gfx1100",))]


def test_a_file_that_is_named_is_searched_whatever_it_starts_with(tmp_path):
    (tmp_path / "cache.bin").write_bytes(b"a header" + CODE_OBJECT)
    assert rows(kpack.inspect(tmp_path / "cache.bin")) == {
        "cache.bin": ("embedded", len(CODE_OBJECT), 1, ("gfx1100",))
    }


def test_databases_and_wrapped_bundles_do_not_count_twice(tmp_path):
    files = {"demo/rocblas/library/a_gfx1100.co": CODE_OBJECT}
    wheel = wheel_of(tmp_path, binary("plain.so") + CODE_OBJECT, files=files)
    for path in packed_and_unpacked(wheel):
        found = kpack.inspect(path)
        assert (found.state, found.databases) == ("fat", {"gfx1100": len(CODE_OBJECT)})
        assert found.code == kpack.inspect(BIN / "plain.so").code
        assert rows(found) == {"demo/libdemo.so": ("embedded", len(CODE_OBJECT), 1, ("gfx1100",))}


def test_the_report_gives_sizes_and_gpus(tmp_path, cli):
    wheel = make_wheel(tmp_path, FILES)
    lines = [" ".join(line.split()) for line in cli("inspect", wheel).out.splitlines()]
    assert f"loose bundles {len(BUNDLE) / 1000:.1f} kB 2 code objects gfx90a gfx942" in lines
    assert f"{len(BUNDLE) / 1000:.1f} kB demo/kernels" in lines
    download = kpack.inspect(wheel).download
    assert download.other_code > download.host_code > 0
