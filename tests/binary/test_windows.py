"""What is particular to DLLs: checksums, signatures, debug data."""

import re
import struct

import lief
import pytest

import kpack
from fixtures.wheels import binary, make_wheel
from tests.binary import rewrites
from tests.binary.samples import WINDOWS, patched
from tests.bundles import HIPK, Binary, bundle, files_of, library
from tests.support import (
    LIBRARY,
    assert_same_kernels,
    brought,
    packs_in,
    paths,
    warnings_of,
    wheel_of,
)


@pytest.mark.parametrize("name", WINDOWS)
def test_windows_headers_stay_right(tmp_path, out, name, each_loader):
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
    assert re.search(rb"\.\./(demo)?\.kpack[/\0]", content)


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
    result = kpack.split(wheel_of(tmp_path, content), out, verify=True, allow="signature-dropped")
    after = files_of(*paths(result, "host"))[LIBRARY]
    assert "loses its Authenticode signature" in warnings_of(result)
    assert after[directory : directory + 8] == bytes(8)
    assert after[struct.unpack_from("<I", after, entry + 24)[0] :] == b"DEBUGGED"


DLL = binary("windows/bfd.dll")
CERTIFICATES = {
    "into its sections": (Binary(DLL).sections[".text"][1], 16),
    "past the end": (len(DLL) - 8, 16),
    "before its symbols": (lief.PE.parse(DLL).header.pointerto_symbol_table, 16),
}


@pytest.mark.parametrize("where", CERTIFICATES)
def test_a_misplaced_certificate_directory_leaves_the_dll_whole(tmp_path, where):
    directory = struct.unpack_from("<I", DLL, 0x3C)[0] + 136 + 4 * 8
    content = patched(DLL, directory, struct.pack("<II", *CERTIFICATES[where]))
    fat = wheel_of(tmp_path, files={"demo/odd.dll": content})
    split = kpack.split(fat, tmp_path / "split", verify=True)
    thin = kpack.thin(fat, tmp_path / "thin", gpus="gfx1100", verify=True)
    for result in (split, thin):
        assert files_of(*paths(result))["demo/odd.dll"] == content
        assert f"left whole: its certificate directory points {where}" in warnings_of(result)


def test_a_merge_writes_over_the_scraps_that_amds_splitter_leaves():
    fat = binary("windows/lld.dll")
    sections = Binary(fat).sections
    # As there, the marker is outside the device-code section, which keeps its name.
    address, offset, _ = sections[".text"]
    host = patched(fat, offset, rewrites.MARKER.encode())
    for number in range(2):
        wrapper = struct.pack("<IIQQ", HIPK, 1, Binary(fat).base + address, number)
        host = patched(host, Binary(fat).table[1] + 24 * number, wrapper)
    assert Binary(rewrites.merge(host, fat)).sections.keys() == sections.keys()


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


def directory_entry(content, number):
    return struct.unpack_from("<I", content, 0x3C)[0] + 136 + number * 8


def test_damaged_export_names_matter_only_if_device_code_is_exported(tmp_path, out):
    content = binary("windows/lld.dll")
    (table,) = struct.unpack_from("<I", content, directory_entry(content, 0))
    names_field = lief.PE.parse(content).rva_to_offset(table) + 32
    fat = wheel_of(tmp_path, patched(content, names_field, struct.pack("<I", 0x7000000)))
    assert_same_kernels(fat, kpack.split(fat, out), ["gfx1100"])
    assert_same_kernels(fat, kpack.thin(fat, tmp_path / "thin", gpus="gfx1100"), ["gfx1100"])


def test_an_import_table_may_end_with_its_section(tmp_path, out):
    """Such a DLL still shows which runtime it links. Only its link to the loader is refused."""
    content = binary("windows/links-hip6.dll")
    dll, entry = lief.PE.parse(content), directory_entry(content, 1)
    start = dll.rva_to_offset(struct.unpack_from("<I", content, entry)[0])
    rows = content[start : start + 20 * len(dll.imports)]
    section = dll.get_section(".text")
    at = min(section.virtual_size, section.sizeof_raw_data) - len(rows)
    content = patched(content, section.offset + at, rows)
    content = patched(content, entry, struct.pack("<I", section.virtual_address + at))
    fat = wheel_of(tmp_path, content)
    with pytest.raises(kpack.KpackError, match=r"amdhip64_6\.dll never reads kernel packs"):
        kpack.split(fat, out, loader="rocm")
    assert "its import table does not end" in warnings_of(kpack.split(fat, out))
    assert_same_kernels(fat, kpack.thin(fat, tmp_path / "thin", gpus="gfx1100"), ["gfx1100"])
