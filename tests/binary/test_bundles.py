"""The targets, forms and damage that bundles come with."""

import struct

import pytest

import kpack
from fixtures.wheels import binary
from tests.binary.samples import GPUS, patched
from tests.bundles import FORMS, HIPF, HIPK, Binary, bundle, code, files_of, kernels, library
from tests.support import (
    LIBRARY,
    assert_same_kernels,
    extract,
    load,
    paths,
    runs_fixtures,
    warnings_of,
    wheel_of,
    with_amds_loader,
)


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
def test_a_wrapper_with_spirv_stays_in_the_host(tmp_path, out, each_loader):
    fat = wheel_of(tmp_path, "spirv.so")
    result = kpack.split(fat, out, verify=True)
    assert f"{LIBRARY}: 1 wrapper stayed in the host: SPIR-V" in warnings_of(result)
    assert_same_kernels(fat, result, ["gfx90a", "gfx1100", "gfx1201"])
    (host,) = paths(result, "host")
    assert kernels(files_of(host), LIBRARY, "gfx1030") == kernels(files_of(fat), LIBRARY, "gfx1030")
    assert [magic for magic, _, _ in load(extract(host, LIBRARY, out))] == [
        HIPK if each_loader == "rocm" else HIPF,
        HIPF,
    ]
    merged = kpack.merge(paths(result), tmp_path / "merged")
    assert_same_kernels(fat, merged, GPUS)
    assert len(load(extract(*paths(merged), LIBRARY, out))) == 2


@with_amds_loader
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
