"""Bundles that host code can reach without a wrapper stay where they are."""

import sys
from dataclasses import replace

import lief
import pytest

import kpack
from fixtures.wheels import BIN, binary
from kpack.binary import rewrite
from kpack.binary.elf.pointers import unpacked_slots
from kpack.binary.fatbin import read_fat_binary
from kpack.binary.pe import directories as pe_directories
from kpack.io.data import Memory
from tests.binary import rewrites
from tests.binary.samples import GPUS
from tests.bundles import HIPF, HIPK, Binary, entries, files_of
from tests.support import (
    LIBRARY,
    MARKER,
    assert_same_kernels,
    extract,
    load,
    paths,
    run,
    runs_fixtures,
    warnings_of,
    wheel_of,
    with_amds_loader,
)


@runs_fixtures
@pytest.mark.parametrize(
    ("name", "kept"),
    [
        ("private-unwrapped-first", 0),
        ("private-unwrapped-last", 1),
        ("private-second-pointer", 0),
        ("second-pointer", 0),
    ],
)
def test_a_bundle_that_may_be_used_without_a_wrapper_keeps_its_address(
    tmp_path, out, name, kept, each_loader
):
    fat = wheel_of(tmp_path, f"{name}.so")
    result = kpack.split(fat, out, verify=True)
    assert "may be used without a wrapper" in warnings_of(result)
    before = Binary(binary(f"{name}.so"))
    start = before.sections[".hip_fatbin"][0]
    start += kept * before.at(start).rindex(b"__CLANG_OFFLOAD_BUNDLE__")
    host = extract(paths(result, "host")[0], LIBRARY, out)
    assert Binary(host.read_bytes()).at(start)[:15000] == before.at(start)[:15000]
    assert {magic for magic, _, _ in load(host)} == {HIPK if each_loader == "rocm" else HIPF}


@pytest.mark.parametrize("name", ["unwrapped-first.so", "unwrapped-last.so"])
def test_a_library_that_exports_all_of_its_device_code_is_left_whole(tmp_path, out, name):
    result = kpack.split(wheel_of(tmp_path, name), out, verify=True)
    assert "left whole: it has no room for the marker" in warnings_of(result)
    assert files_of(*paths(result))[LIBRARY] == binary(name)


POINTED_TO = ["pointer-relr.so", "pointer-relr-lld.so", "pointer-no-pie", "windows/pointer.dll"]
EXPORTED = ["exported.so", "windows/exported.dll"]


def first_bundle(content):
    """The address and the bytes of the first bundle in a fat fixture."""
    parsed = Binary(content)
    address, _, _ = parsed.sections.get(".hip_fatbin") or parsed.sections[".hip_fat"]
    return address, parsed.at(address)[: parsed.at(address).rindex(b"__CLANG_OFFLOAD_BUNDLE__")]


@pytest.mark.parametrize("name", [*POINTED_TO, *EXPORTED])
def test_a_wrapped_bundle_that_host_code_also_reaches_survives_every_command(tmp_path, name):
    fat = wheel_of(tmp_path, name)
    address, stored = first_bundle(binary(name))
    stored = stored.rstrip(b"\0")
    split = kpack.split(fat, tmp_path / "split", verify=True)
    assert "may be used without a wrapper" in warnings_of(split)
    assert_same_kernels(fat, split, GPUS)
    # Compressed, the merged bundles would fit over the one that has to stay.
    merged = kpack.merge(paths(split), tmp_path / "merged", compress=True)
    assert_same_kernels(fat, merged, GPUS)
    thin = kpack.thin(fat, tmp_path / "thin", gpus="gfx1100", verify=True)
    for result in (split, merged, thin):
        assert Binary(files_of(*paths(result))[LIBRARY]).at(address).startswith(stored)


@pytest.mark.parametrize("name", [*POINTED_TO, *EXPORTED])
def test_only_the_bundle_that_is_reached_is_pinned(name):
    found = read_fat_binary(Memory(binary(name)), name)
    address, _ = first_bundle(binary(name))
    assert found.pinned == (range(address, address + found.bundles[address].data.size),)


def test_a_pinned_bundle_inside_another_frees_none_of_the_outer_one():
    found = rewrites.parsed(binary("exported.so"))
    (outer,) = found.pinned
    nested = replace(found, pinned=(outer, outer[100:200]))
    host = rewrites.whole(rewrite.shrunk(nested, [rewrites.MARKER] * len(found.wrappers)))
    assert host == rewrites.split(binary("exported.so"))


@pytest.mark.parametrize("name", ["pointer-relr.so", "pointer-relr-lld.so", "windows/pointer.dll"])
def test_lief_finds_the_same_relocated_slots(name):
    found, parsed = read_fat_binary(Memory(binary(name)), name), lief.parse(binary(name))
    if "windows" in name:
        listed = [e for block in parsed.relocations for e in block.entries]
        expected = [entry.address for entry in listed if entry.type == entry.type.DIR64]
        slots = pe_directories.pointer_slots(found.image, found.image.headers)
    else:
        expected = [r.address for r in parsed.relocations if r.encoding == r.ENCODING.RELR]
        slots = unpacked_slots(found.image.content(found.image.section((".relr.dyn",))))
    assert len(expected) > 5
    assert list(slots) == expected


@pytest.mark.parametrize("name", ["exported-by-compiler.so", "windows/exported-by-compiler.dll"])
def test_the_names_that_compilers_export_pin_nothing(name):
    parsed = lief.parse(binary(name))
    exports = parsed.get_export().entries if "windows" in name else parsed.dynamic_symbols
    assert "__hip_fatbin_1a2b3c" in [export.name for export in exports]
    assert read_fat_binary(Memory(binary(name)), name).pinned == ()


@runs_fixtures
@with_amds_loader
def test_wrappers_that_point_through_exported_names(tmp_path, out):
    fat = wheel_of(tmp_path, "shared-bundle.so")
    result = kpack.split(fat, out, verify=True)
    assert_same_kernels(fat, result, GPUS)
    host = extract(paths(result, "host")[0], LIBRARY, out)
    assert sorted(load(host)) == [(HIPK, n, MARKER) for n in range(3)]
    for name in ("first", "second"):
        address = lief.parse(host).get_dynamic_symbol(name).value
        assert entries(Binary(host.read_bytes()).at(address)) == entries(
            Binary(binary("shared-bundle.so")).at(address)
        )


@runs_fixtures
@pytest.mark.parametrize(
    ("name", "start"),
    [
        ("exported.so", "(ctypes.c_char * 24).in_dll(library, 'my_kernels').raw"),
        (
            "pointer-relr.so",
            "ctypes.c_char_p.in_dll(library, 'also_loaded_by_hand').value[:24]",
        ),
    ],
)
def test_host_code_still_finds_its_bundle_once_loaded(tmp_path, out, name, start):
    host = extract(paths(kpack.split(wheel_of(tmp_path, name), out), "host")[0], LIBRARY, out)
    script = f"import ctypes; library = ctypes.CDLL({str(host)!r}); print({start})"
    printed = run(sys.executable, "-c", script, env={"LD_LIBRARY_PATH": str(BIN)})
    assert printed.splitlines()[-1] == "b'__CLANG_OFFLOAD_BUNDLE__'"
