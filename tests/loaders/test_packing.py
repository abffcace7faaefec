"""Which packs a split gets with kpack's loader, and what `merge` makes of them."""

import random
import re
from dataclasses import replace

import pytest
import zstandard

import kpack
from fixtures.wheels import binary
from kpack.formats.bundle import Entry, read_bundle
from kpack.formats.bundle_pack import lay_out
from kpack.gpus.registry_file import load_registry
from kpack.gpus.target_id import TargetId
from kpack.io.data import Memory
from kpack.io.scratch import Scratch
from kpack.io.workers import Workers
from kpack.loaders.lookup import RuntimeModel, was_built_for
from kpack.loaders.native.bundles import _window_log, store_bundles
from kpack.loaders.native.listings import majors_of
from tests.binary.rewrites import parsed
from tests.binary.samples import EVERY
from tests.bundles import bundle, code, files_of, form_of, library
from tests.damage import replace_in
from tests.support import LIBRARY, packs_in, paths, reader, rewrite_wheel, warnings_of, wheel_of


def packs(result):
    files = files_of(*paths(result, "device"))
    return {group: files[name] for group, name in packs_in(files).items()}


def marker_of(result):
    (marker,) = parsed(files_of(*paths(result, "host"))[LIBRARY]).markers
    return marker


@pytest.mark.parametrize(
    ("name", "options", "is_compressed"),
    [
        ("plain.so", {}, True),
        ("links-hip6.so", {}, True),
        ("windows/links-hip6.dll", {}, False),
        ("windows/links-hip6.dll", {"compress": True}, True),
        ("links-hip7.so", {}, True),
        ("links-hip7.so", {"compression_level": 0}, False),
        ("compressed-v2.so", {}, True),
    ],
)
def test_packs_are_compressed_only_for_a_runtime_that_reads_that(
    tmp_path, out, name, options, is_compressed
):
    pack = packs(kpack.split(wheel_of(tmp_path, name), out, verify=True, **options))["gfx11"]
    first_bundle = pack[int.from_bytes(pack[56:64], "little") :]
    assert form_of(first_bundle) == ((2, 1) if is_compressed else None)


@pytest.mark.parametrize("runtime", ["libamdhip64-1a2b.so.6.0.2", "libamdhip64-1a2b.so.7.2"])
def test_a_wheel_with_its_own_old_runtime_needs_no_flag(tmp_path, out, runtime):
    fat = wheel_of(tmp_path, "links-hip6.so", files={f"demo.libs/{runtime}": binary("libstub.so")})
    assert not warnings_of(kpack.split(fat, out, verify=True, strict=True))


def test_compression_is_refused_for_a_shipped_runtime_that_cannot_read_it(tmp_path, out):
    shipped = {"demo.libs/libamdhip64.so.6.0.2": binary("libstub.so")}
    with pytest.raises(kpack.KpackError, match="old-runtime"):
        kpack.split(wheel_of(tmp_path, "links-hip6.so", files=shipped), out, compress=True)


def test_a_family_stores_what_its_gpus_have_in_common_once(tmp_path, out):
    common = code("alike", size=100_000)
    objects = {gpu: common + gpu.encode() for gpu in ("gfx1100", "gfx1101", "gfx1102")}
    result = kpack.split(wheel_of(tmp_path, library(bundle(objects, (3, 1)))), out, verify=True)
    assert len(packs(result)["gfx11"]) < 0.55 * len(common)


@pytest.mark.parametrize(
    ("by", "groups"),
    [
        ("family", {"gfx11"}),
        ("sub-family", {"gfx110x", "gfx115x"}),
        ("target", {"gfx1100", "gfx1101", "gfx1151"}),
    ],
)
def test_one_pack_for_each_group(tmp_path, out, by, groups):
    fat = wheel_of(tmp_path, library(bundle(["gfx1100", "gfx1101", "gfx1151"])))
    assert packs(kpack.split(fat, out, by=by, verify=True)).keys() == groups


def test_a_budget_divides_only_the_family_that_does_not_fit(tmp_path, out):
    sizes = {"gfx1100": 60_000, "gfx1151": 60_000, "gfx90a": 5000, "gfx942": 5000}
    objects = {gpu: code(gpu, size=size) for gpu, size in sizes.items()}
    fat = wheel_of(tmp_path, library(bundle(objects, (3, 1))))
    result = kpack.split(fat, out, max_size="50kB", max_host_size="1MB", verify=True)
    assert packs(result).keys() == {"gfx9", "gfx110x", "gfx115x"}
    assert all(path.stat().st_size <= 50_000 for path in paths(result, "device"))


def test_binaries_for_three_platforms_in_one_wheel(tmp_path, out):
    files = {"demo/arm.so": binary("aarch64/lld.so"), "demo/a.dll": binary("windows/lld.dll")}
    (host,) = paths(kpack.split(wheel_of(tmp_path, files=files), out, verify=True), "host")
    assert {name for name in files_of(host) if "kpack3" in name} == {
        "demo/_kpack/libkpack3_demo.so.1",
        "demo/_kpack/libkpack3_demo-aarch64.so.1",
        "demo/kpack3-demo.dll",
    }


@pytest.mark.parametrize("name", [*EVERY[::4], "no-pie", "windows/lld.dll"])
def test_merge_leaves_no_trace_of_the_loader(tmp_path, out, name):
    fat = wheel_of(tmp_path, name)
    merged = files_of(*paths(kpack.merge(paths(kpack.split(fat, out)), tmp_path / "merged")))
    assert merged.keys() == files_of(fat).keys()
    assert b"kpack3" not in merged[LIBRARY] and b"__hipRegisterFatBinary\0" in merged[LIBRARY]


def test_the_marker_knows_which_gpus_the_fat_binary_served(tmp_path, out):
    (host,) = paths(kpack.split(wheel_of(tmp_path), out, gpus="gfx1100"), "host")
    split = parsed(files_of(host)[LIBRARY])
    gpus = ("gfx90a", "gfx1030", "gfx1100", "gfx1201")
    served = [gpu for gpu in gpus if was_built_for(split, gpu)]
    assert served == ["gfx90a", "gfx1100", "gfx1201"]


@pytest.mark.parametrize(
    "listed", [b"gfx90a,gfx1201", b"gfx1102,gfx1100"], ids=["dropped", "related"]
)
def test_verify_finds_a_flipped_bit_in_a_list_of_gpus(tmp_path, out, listed):
    (host,) = paths(kpack.split(wheel_of(tmp_path), out, gpus="gfx1100"), "host")
    rewrite_wheel(host, replace_in(LIBRARY, listed, listed[:-1] + bytes([listed[-1] ^ 1])))
    assert any("checksum" in finding.message for finding in kpack.verify(out).findings)


@pytest.mark.parametrize("claim", [("gfx908", "gfx1201"), ("gfx90a", "gfx1200")])
def test_verify_holds_the_dropped_gpus_to_the_fat_binary(tmp_path, out, claim):
    fat = wheel_of(tmp_path)
    result = kpack.split(fat, out, gpus="gfx1100")
    assert kpack.verify(out, against=fat).ok
    (host,), marker = paths(result, "host"), marker_of(result)
    wrong = replace(marker, dropped_gpus=claim)
    rewrite_wheel(host, replace_in(LIBRARY, marker.text(), wrong.text()))
    findings = kpack.verify(out, against=fat).findings
    assert any("GPUs that were left out" in finding.message for finding in findings)


def test_database_files_count_when_a_family_is_held_to_a_budget(tmp_path, out):
    gpus = ("gfx1100", "gfx1151")
    files = {f"demo/rocblas/library/a_{gpu}.co": code(gpu, size=60_000) for gpu in gpus}
    fat = wheel_of(tmp_path, library(bundle(list(gpus), (3, 1))), files=files | reader())
    result = kpack.split(fat, out, max_size="50kB", max_host_size="1MB")
    assert packs(result).keys() == {"gfx110x", "gfx115x"}


def test_generic_code_is_listed_last_but_tried_first_by_the_gpu_that_needs_it(tmp_path, out):
    fat = wheel_of(tmp_path, library(bundle(["gfx11-generic", "gfx90a", "gfx1100"])))
    marker = marker_of(kpack.split(fat, out, by="target"))
    assert list(packs_in(marker.search_paths)) == ["gfx90a", "gfx1100", "gfx11-generic"]
    runtime = RuntimeModel(load_registry(), lambda path: None)
    tried = runtime.paths_tried(marker, "demo/lib", TargetId("gfx1101"))
    assert list(packs_in(tried)) == ["gfx11-generic", "gfx1100"]


@pytest.mark.parametrize(
    ("old", "new", "reason"),
    [
        (b"libc.so.6\0", b"libc.so\0\0\0", "not built for its platform"),
        (b"libc.so.6\0", b"ld-musl.1\0", "not built for its platform"),
        (b"\3\0\x3e\0\1\0", b"\3\0\xf3\0\1\0", "not built for its platform"),
        (b"__hipRegisterFatBinary\0", b"__hipRegisterFatBinarY\0", "it does not import"),
    ],
    ids=["musl", "vendored musl", "risc-v", "no import"],
)
def test_a_library_that_cannot_use_the_loader_is_left_whole(tmp_path, out, old, new, reason):
    content = binary("relr.so").replace(old, new)
    result = kpack.split(wheel_of(tmp_path, content), out)
    assert reason in warnings_of(result) and files_of(paths(result)[0])[LIBRARY] == content


@pytest.mark.parametrize(
    ("old", "new", "fault"),
    [
        (b"\0demo.kpack\0", b"\0demo.kpacK\0", "two different folders"),
        (b"\x0011\0gfx1100\0", b"\x0012\0gfx1100\0", "wrong GPUs"),
        (b"\x0011\0gfx1100\0", b"\x0011\0gfx1101\0", "wrong GPUs"),
        (b"kpack3\0demo\0", b"kpack0\0demo\0", "is not a loader that"),
        (b"$ORIGIN/", b"$ORIGIM/", "link to kpack's loader is not as"),
    ],
)
def test_verify_finds_a_marker_that_would_misguide_the_loader(tmp_path, out, old, new, fault):
    (host,) = paths(kpack.split(wheel_of(tmp_path), out), "host")
    rewrite_wheel(host, replace_in(LIBRARY, old, new))
    assert any(fault in finding.message for finding in kpack.verify(out).findings)


def test_a_dll_for_another_processor_is_left_whole(tmp_path, out):
    content = binary("windows/lld.dll").replace(b"PE\0\0\x64\x86", b"PE\0\0\x64\xaa")
    assert "not built for its platform" in warnings_of(
        kpack.split(wheel_of(tmp_path, content), out)
    )


def test_a_program_with_a_fixed_address_keeps_its_string_table_in_place(tmp_path, out):
    # patchelf 0.14 and strip would break it otherwise.
    assert marker_of(kpack.split(wheel_of(tmp_path, "no-pie"), out)).loader_path == "fklv/so.kpack3"


def test_verify_finds_a_host_without_its_loader(tmp_path, out):
    (host,) = paths(kpack.split(wheel_of(tmp_path), out), "host")
    rewrite_wheel(host, lambda files: files.pop(next(one for one in files if "libkpack" in one)))
    assert any("its loader, " in finding.message for finding in kpack.verify(out).findings)


def test_a_familys_generic_code_is_in_the_familys_pack(tmp_path, out):
    fat = wheel_of(tmp_path, library(bundle(["gfx1100", "gfx11-generic"])))
    assert packs(kpack.split(fat, out)).keys() == {"gfx11"}


def test_a_pack_with_an_unusual_name_in_it_is_tried_on_every_gpu(tmp_path, out):
    assert majors_of(["gfx1100", "gfx9-generic"]) == ("11", "9")
    assert majors_of(["gfx1100", "mygpu"]) == ()
    marker = marker_of(kpack.split(wheel_of(tmp_path), out, gpus="gfx1100"))
    runtime = RuntimeModel(load_registry(), lambda path: None)
    assert not runtime.paths_tried(marker, "", TargetId("gfx90a"))
    marker = replace(marker, packs=(marker.packs[0]._replace(majors=()),))
    assert runtime.paths_tried(marker, "", TargetId("gfx90a"))


def test_the_window_reaches_back_over_a_whole_code_object():
    def window_log(*sizes):
        entries = [Entry(f"hipv4-{n}", n << 30, size) for n, size in enumerate(sizes, 1)]
        return _window_log(lay_out(entries))

    assert [window_log(1, 30 << 20), window_log(1, 30 << 20, 1)] == [24, 26]
    # RCCL's gfx1100 code is within reach, and its gfx942 code is not.
    assert [window_log(132_467_696, 1), window_log(195_935_784, 1)] == [27, 24]


@pytest.mark.parametrize("form", [None, (2, 1)], ids=["plain", "compressed"])
def test_large_code_objects_are_compressed_together(form):
    large = random.Random(1).randbytes(20 << 20)
    objects = {"gfx90a": b"small", "gfx1100": large, "gfx1101": b"other" + large}
    fat = read_bundle(Memory(bundle(objects, form)), "fat")
    parts = [(fat, fat.entries[1:2], 3), (fat, fat.entries[2:], 3)]
    with Workers(2) as workers, Scratch() as scratch:
        stored = store_bundles(parts, workers, scratch)
        small, both = (stored[part].body.head(stored[part].body.size) for part in parts)
    assert len(both) < 1.01 * len(large)
    assert zstandard.decompress(both) == large + objects["gfx1101"] + bytes(4096 - 5)
    assert zstandard.decompress(small).rstrip(b"\0") == b"small"


@pytest.mark.parametrize("form", [None, (3, 1)])
@pytest.mark.parametrize("windows", [False, True])
def test_the_ids_of_the_entries_stay_readable(tmp_path, form, windows):
    """aiter searches a library for them, to decide whether to compile."""
    gpus = ["gfx90a", "gfx1100", "gfx1201"]
    content = bundle({gpu: code(gpu, size=9000) for gpu in gpus}, form)
    fat = wheel_of(tmp_path, library(content, windows=windows))

    def found(wheel):
        return set(re.findall("amdhsa--(gfx[^\0]+)", files_of(wheel)[LIBRARY].decode("latin-1")))

    assert found(*paths(kpack.split(fat, tmp_path / "all"), "host")) == set(gpus)
    assert found(*paths(kpack.split(fat, tmp_path / "two", gpus=gpus[1:]), "host")) == set(gpus[1:])
    thinned = kpack.thin(fat, tmp_path / "thin", gpus=gpus[1:], compress=True)
    assert found(*paths(thinned, "thinned")) == set(gpus[1:])
