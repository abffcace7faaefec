"""Binaries as real toolchains link them, and as they are damaged."""

import re
import struct

import lief
import pytest

import kpack
from fixtures.wheels import binary, make_wheel
from tests.bundles import FORMS, HIPF, HIPK, Binary, bundle, code, files_of, kernels, library
from tests.support import (
    LIBRARY,
    MARKER,
    assert_same_kernels,
    brought,
    extract,
    load,
    packs_in,
    paths,
    runs_fixtures,
    warnings_of,
    wheel_of,
)

LINKS = """plain mixed-targets mixed-forms compressed compressed-v2 shared-bundle old-driver
new-driver rdc-old rdc-new lto lld gold relr relr-lld noseparate-code pages-64k pages-64k-lld
last-section stripped patchelf patchelf-last"""
LIBRARIES = [f"{name}.so" for name in LINKS.split()]
PROGRAMS = ["pie", "no-pie", "pie-lld", "no-pie-lld", "no-pie-patchelf"]
AARCH64 = ["aarch64/bfd.so", "aarch64/lld.so", "aarch64/pie"]
WINDOWS = [f"windows/{name}" for name in ("lld.dll", "bfd.dll", "compressed.dll", "program.exe")]
EVERY = [*LIBRARIES, "asan.so", *PROGRAMS, *AARCH64, *WINDOWS]
GPUS = ["gfx90a", "gfx1030", "gfx1100", "gfx1201"]


@pytest.mark.parametrize("name", EVERY)
def test_split_thin_and_merge_keep_every_kernel(tmp_path, name):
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
    assert {magic for magic, _, _ in Binary(host).wrappers()} == {HIPK}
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
    split = kpack.split(fat, tmp_path / "split")
    assert sorted(handed(paths(split, "host")[0])) == [(HIPK, n, MARKER) for n in range(count)]

    (thin,) = paths(kpack.thin(fat, tmp_path / "thin", gpus="gfx1100,gfx90a"))
    (merged,) = paths(kpack.merge(paths(split), tmp_path / "merged"))
    for wheel in (thin, merged):
        wrappers = Binary(files_of(wheel)[LIBRARY]).wrappers()
        assert set(handed(wheel)) == {(HIPF, 0, start[:32]) for _, start, _ in wrappers}
        again = kpack.split(wheel, wheel.parent / "again", verify=True)
        assert len(handed(paths(again, "host")[0])) == count


def test_feature_variants_and_a_plain_target_both_load(tmp_path, out):
    fat = wheel_of(tmp_path, files={"demo/xnack.so": binary("xnack.so")})
    result = kpack.split(fat, out)
    assert_same_kernels(
        fat, result, ["gfx90a:xnack+", "gfx90a:sramecc+:xnack-"], [LIBRARY, "demo/xnack.so"]
    )
    assert not any(":" in name for name in files_of(*paths(result)))


@pytest.mark.parametrize("by", ["family", "sub-family", "target"])
def test_a_generic_library_loads_beside_a_specific_one(tmp_path, out, by):
    fat = wheel_of(tmp_path, files={"demo/generic.so": binary("generic.so")})
    result = kpack.split(fat, out, by=by)
    assert_same_kernels(fat, result, ["gfx1100", "gfx1151"], [LIBRARY, "demo/generic.so"])
    assert "gfx1170" not in result.wheels[0].downloads


@runs_fixtures
def test_a_wrapper_with_spirv_stays_in_the_host(tmp_path, out):
    fat = wheel_of(tmp_path, "spirv.so")
    result = kpack.split(fat, out, verify=True)
    assert f"{LIBRARY}: 1 wrapper stayed in the host: SPIR-V" in warnings_of(result)
    assert_same_kernels(fat, result, ["gfx90a", "gfx1100", "gfx1201"])
    (host,) = paths(result, "host")
    assert kernels(files_of(host), LIBRARY, "gfx1030") == kernels(files_of(fat), LIBRARY, "gfx1030")
    assert [magic for magic, _, _ in load(extract(host, LIBRARY, out))] == [HIPK, HIPF]
    merged = kpack.merge(paths(result), tmp_path / "merged")
    assert_same_kernels(fat, merged, GPUS)
    assert len(load(extract(*paths(merged), LIBRARY, out))) == 2


def test_spirv_is_not_needed_when_the_chosen_gpus_have_code(tmp_path, out):
    result = kpack.split(wheel_of(tmp_path, "spirv.so"), out, gpus="gfx1100", verify=True)
    host = files_of(*paths(result, "host"))[LIBRARY]
    assert [magic for magic, _, _ in Binary(host).wrappers()] == [HIPK, HIPK]


@pytest.mark.parametrize("windows", [False, True])
def test_every_bundle_form_in_one_library(tmp_path, out, windows):
    targets = ["gfx90a", "gfx1100"]
    content = library(
        *(bundle(targets, form, salt) for salt, form in enumerate(FORMS[1:])), windows=windows
    )
    fat = wheel_of(tmp_path, content)
    result = kpack.split(fat, out)
    assert not warnings_of(result)
    assert kernels(files_of(*paths(result)), LIBRARY, "gfx90a") == [
        code("gfx90a", n) for n in range(6)
    ]


@pytest.mark.parametrize("form", [None, (1, 0), (3, 1)])
def test_magic_bytes_inside_a_payload_have_no_effect(tmp_path, out, form):
    decoy = bundle(["gfx1172"]) + b"CCOB\3\0\1\0" + bundle(["gfx9999"], (3, 1))
    fat = wheel_of(tmp_path, library(bundle({"gfx1100": decoy}, form)))
    assert kernels(files_of(*paths(kpack.split(fat, out))), LIBRARY, "gfx1100") == [decoy] * 6


@pytest.mark.parametrize(
    "entry",
    [
        "hip-amdgcn-amd-amdhsa-gfx906",
        "hcc-amdgcn-amd-amdhsa--gfx906",
        "hipv4-amdgcn-amd-amdhsa-unknown-gfx906",
    ],
)
def test_entry_ids_of_every_age(tmp_path, out, entry):
    result = kpack.split(wheel_of(tmp_path, library(bundle({entry: b"code"}))), out)
    assert kernels(files_of(*paths(result)), LIBRARY, "gfx906") == [b"code"] * 6


@runs_fixtures
@pytest.mark.parametrize(
    ("name", "kept"), [("unwrapped-first", 0), ("unwrapped-last", 1), ("second-pointer", 0)]
)
def test_a_bundle_that_may_be_used_without_a_wrapper_keeps_its_address(tmp_path, out, name, kept):
    fat = wheel_of(tmp_path, f"{name}.so")
    result = kpack.split(fat, out, verify=True)
    assert "may be used without a wrapper" in warnings_of(result)
    before = Binary(binary(f"{name}.so"))
    start = before.sections[".hip_fatbin"][0]
    start += kept * before.at(start).rindex(b"__CLANG_OFFLOAD_BUNDLE__")
    host = extract(paths(result, "host")[0], LIBRARY, out)
    assert Binary(host.read_bytes()).at(start)[:15000] == before.at(start)[:15000]
    assert {magic for magic, _, _ in load(host)} == {HIPK}


@pytest.mark.parametrize(
    "path", ["demo/libfoo.so.1.2", "demo/foo.pyd", "demo/foo", "demo/data.txt"]
)
def test_a_library_is_found_by_its_content(tmp_path, out, path):
    fat = wheel_of(tmp_path, path=path)
    assert_same_kernels(fat, kpack.split(fat, out), GPUS, [path])


@pytest.mark.parametrize(
    "name", ["plain.debug", "archive.a", "object.o", "elf32.so", "big-endian.so"]
)
def test_files_that_no_loader_registers_are_copied(tmp_path, out, name):
    result = kpack.split(wheel_of(tmp_path, files={f"demo/{name}": binary(name)}), out)
    assert files_of(*paths(result, "host"))[f"demo/{name}"] == binary(name)
    assert not warnings_of(result)


@pytest.mark.parametrize(
    "start", [b"MZ", b"MZ" + bytes(100), b"\x7fELF\2\1", b"\x7fELF\2\1" + b"\xff" * 100]
)
def test_a_file_that_only_starts_like_a_binary_is_ordinary(tmp_path, out, start):
    result = kpack.split(wheel_of(tmp_path, files={"demo/sample": start}), out)
    assert files_of(*paths(result, "host"))["demo/sample"] == start


def patched(content, offset, new):
    return content[:offset] + new + content[offset + len(new) :]


PLAIN = binary("plain.so")
UNSAFE = {
    "no wrapper table": binary("no-wrappers.so"),
    "version 1 wrappers": patched(PLAIN, Binary(PLAIN).table[1] + 4, b"\2"),
    "is not supported": patched(PLAIN, 18, b"\x16"),
    "other than HIP": library(bundle({"openmp-amdgcn-amd-amdhsa--gfx90a": b"code"})),
    "two code objects": library(bundle({"gfx90a": b"a", "hip-amdgcn-amd-amdhsa--gfx90a": b"b"})),
    "SPIR-V serves": library(bundle(["gfx90a", "amdgcnspirv"])),
}


@pytest.mark.parametrize("reason", UNSAFE)
def test_what_cannot_be_rewritten_safely_is_left_whole(tmp_path, out, reason):
    fat = wheel_of(tmp_path, files={"demo/odd.so": UNSAFE[reason]})
    result = kpack.split(fat, out, verify=True)
    assert files_of(*paths(result, "host"))["demo/odd.so"] == UNSAFE[reason]
    (warning,) = result.wheels[0].warnings
    assert warning.startswith("demo/odd.so was left whole") and reason in warning


def test_a_split_binary_is_never_split_again(tmp_path, out):
    host = files_of(*paths(kpack.split(wheel_of(tmp_path), tmp_path / "first"), "host"))[LIBRARY]
    with pytest.raises(kpack.KpackError, match=f"{LIBRARY} is already split"):
        kpack.split(wheel_of(tmp_path / "second", host), out)


GOOD = bundle(["gfx90a"])
ZSTD, ZLIB = bundle(["gfx90a"], (3, 1)), bundle(["gfx90a"], (2, 0))
DAMAGED = {
    "not a bundle": patched(GOOD, 0, b"xx"),
    "entry outside": patched(GOOD, 32 + 24 + 30, struct.pack("<Q", 1 << 30)),
    "entry too long": patched(GOOD, 32 + 24 + 30 + 8, struct.pack("<Q", 1 << 62)),
    "entry in the table": patched(GOOD, 32 + 24 + 30, bytes(8)),
    "huge count": patched(GOOD, 24, struct.pack("<Q", 1 << 40)),
    "truncated zstd": ZSTD[:-900],
    "truncated zlib": ZLIB[:-900],
    "truncated version 1": bundle(["gfx90a"], (1, 1))[:-900],
    "flipped bit": patched(ZSTD, len(ZSTD) - 500, b"\0\1"),
    "total size lies": patched(ZSTD, 8, struct.pack("<Q", 1 << 40)),
    "raw size too large": patched(ZSTD, 16, struct.pack("<Q", 1 << 30)),
    "raw size past the limit": patched(ZSTD, 16, struct.pack("<Q", 1 << 50)),
    "raw size too small": patched(ZSTD, 16, struct.pack("<Q", 5000)),
    "new version": patched(ZSTD, 4, b"\4"),
}


@pytest.mark.parametrize("damage", DAMAGED)
def test_a_damaged_bundle_is_named_with_its_offset(tmp_path, out, damage):
    content = library(DAMAGED[damage])
    offset = Binary(content).sections[".hip_fatbin"][1]
    with pytest.raises(kpack.KpackError, match=f"{LIBRARY}: damaged bundle at offset {offset:#x}"):
        kpack.split(wheel_of(tmp_path, content), out)
    assert not out.exists()


@pytest.mark.parametrize("name", WINDOWS)
def test_windows_headers_stay_right(tmp_path, out, name):
    fat = wheel_of(tmp_path, name, "demo/lib/a.dll", tag="cp312-cp312-win_amd64")
    content = files_of(*paths(kpack.split(fat, out), "host"))["demo/lib/a.dll"]
    before, after = lief.PE.parse(binary(name)), lief.PE.parse(content)
    assert len(content) < len(binary(name))
    assert after.optional_header.checksum == after.compute_checksum()
    assert after.optional_header.sizeof_image == before.optional_header.sizeof_image
    assert [str(block) for block in after.relocations] == [
        str(block) for block in before.relocations
    ]
    assert [bytes(entry.payload) for entry in after.debug] == [
        bytes(e.payload) for e in before.debug
    ]
    assert [symbol.name for symbol in after.symbols] == [symbol.name for symbol in before.symbols]
    assert re.search(rb"\.\./\.kpack/demo_\w+_@GFXARCH@\.kpack", content)


def test_a_signature_is_dropped_and_trailing_debug_data_is_followed(tmp_path, out):
    content = binary("windows/bfd.dll")
    content += bytes(-len(content) % 8)
    debug = lief.PE.parse(content).data_directory(lief.PE.DataDirectory.TYPES.DEBUG_DIR)
    entry = lief.PE.parse(content).rva_to_offset(debug.rva)
    content = patched(content, entry + 16, struct.pack("<III", 8, 0, len(content))) + b"DEBUGGED"
    directory = struct.unpack_from("<I", content, 0x3C)[0] + 136 + 4 * 8
    content = (
        patched(content, directory, struct.pack("<II", len(content), 16))
        + b"\x10\0\0\0\0\2\2\0SIGNED!!"
    )
    result = kpack.split(wheel_of(tmp_path, content), out, verify=True)
    after = files_of(*paths(result, "host"))[LIBRARY]
    assert "signature was dropped" in warnings_of(result)
    assert after[directory : directory + 8] == bytes(8)
    assert after[struct.unpack_from("<I", after, entry + 24)[0] :] == b"DEBUGGED"


def test_data_appended_to_an_executable_stays_last(tmp_path, out):
    result = kpack.split(wheel_of(tmp_path, binary("pie") + b"an archive"), out)
    assert files_of(*paths(result, "host"))[LIBRARY].endswith(b"an archive")


def windows_wheel(folder, targets):
    files = {"demo/a.dll": library(bundle(targets), windows=True)}
    return make_wheel(folder, files, tag="cp312-cp312-win_amd64")


def test_a_windows_wheel_for_gfx117x(tmp_path, out):
    fat = windows_wheel(tmp_path, ["gfx1100", "gfx1170", "gfx1171"])
    result = kpack.split(fat, out, by="target")

    def packs(extra):
        return sorted(packs_in(files_of(*brought(result, extra))))

    assert packs("device-gfx1170") == ["gfx1170"]
    assert packs("device-gfx117x") == ["gfx1170", "gfx1171"]
    assert_same_kernels(fat, result, ["gfx1100", "gfx1170", "gfx1171"], ["demo/a.dll"])
    with pytest.raises(kpack.UnknownKeyError, match="unknown bundle key 'gfx1172'"):
        kpack.split(windows_wheel(tmp_path / "new", ["gfx1100", "gfx1170", "gfx1172"]), out)
