"""Which packs the loader opens on each kind of machine, and what it says about the GPUs."""

import re
import subprocess
from dataclasses import replace

import pytest

from kpack.binary.fatbin import read_fat_binary
from kpack.errors import KpackError
from kpack.formats.marker import NativeMarker
from kpack.gpus.registry_file import load_registry
from kpack.io.data import Memory
from kpack.loaders.native.listings import packs_opened
from tests.bundles import bundle, library
from tests.gpus.samples import unique_id
from tests.loaders.recording import (
    fat_bundles,
    installed,
    record_library,
    record_python,
    runtime_of,
    topology,
)
from tests.support import LIBRARY, runs_fixtures, wheel_of

pytestmark = runs_fixtures

OVERRIDE = "HSA_OVERRIDE_GFX_VERSION"
GPUS = ["gfx90a", "gfx942", "gfx950", "gfx1030", "gfx1100", "gfx1102", "gfx1151", "gfx1201"]
GFX110X = ["gfx1100", "gfx1102"]
FAT = library(bundle(GPUS))
SERVED = f"It has code for {', '.join(GPUS)}."


def divided(folder, *gpus, content=FAT, **options):
    return installed(wheel_of(folder, content), folder, *gpus, by="sub-family", **options) / LIBRARY


@pytest.fixture(scope="module")
def plain_install(tmp_path_factory):
    return divided(tmp_path_factory.mktemp("plain"))


@pytest.mark.parametrize(
    ("machine", "setting", "code"),
    [
        (["gfx942"], {}, ["gfx942"]),
        (["gfx942"] * 8, {}, ["gfx942"]),
        (["gfx1102"], {}, GFX110X),
        (["gfx1100", "gfx1036"], {}, GFX110X),
        (["gfx1036", "gfx1100"], {}, GFX110X),
        (["gfx1100", "gfx1036"], {"HIP_VISIBLE_DEVICES": "0"}, GFX110X),
        (["gfx1100", "gfx1036"], {OVERRIDE: "11.0.0"}, GFX110X),
        (["gfx1201", "gfx1103"], {}, ["gfx1201"]),
        (["gfx1031"], {OVERRIDE: "10.3.0"}, ["gfx1030"]),
        (["gfx1101"], {OVERRIDE: "11.0.0"}, GFX110X),
    ],
)
def test_one_kind_of_gpu_gets_one_pack_in_place(plain_install, tmp_path, machine, setting, code):
    seen = record_library(
        plain_install, SHOW_MAPPING="1", **topology(tmp_path, *machine), **setting
    )
    assert (seen.bundles, seen.messages) == (fat_bundles(FAT, *code), [])
    (mapping,) = seen.mappings
    assert mapping.endswith(".kpack")


@pytest.mark.parametrize(
    ("machine", "setting", "code"),
    [
        (["gfx1100", "gfx942"], {}, [*GFX110X, "gfx942"]),
        (["gfx1100", "gfx942"], {"HIP_VISIBLE_DEVICES": "0"}, [*GFX110X, "gfx942"]),
        (["gfx1201", "gfx1151"], {}, ["gfx1201", "gfx1151", *GFX110X]),
        (["gfx1151"], {}, [*GFX110X, "gfx1151"]),
        (["gfx942"], {OVERRIDE: " 9.0.10"}, ["gfx90a", "gfx942"]),
        (["gfx942"], {OVERRIDE: "+9.0.10"}, ["gfx90a", "gfx942"]),
        (["gfx1151"], {OVERRIDE: "11.0.0"}, [*GFX110X, "gfx1151"]),
        (["gfx1150"], {}, [*GFX110X, "gfx1151"]),
        (["gfx1100", "gfx1031"], {}, [*GFX110X, "gfx1030"]),
        (["gfx1100", "gfx1036"], {"HIP_VISIBLE_DEVICES": "1"}, [*GFX110X, "gfx1030"]),
        (["gfx1036"], {}, ["gfx1030"]),
    ],
)
def test_all_that_the_gpus_could_use_is_opened(plain_install, tmp_path, machine, setting, code):
    seen = record_library(plain_install, **topology(tmp_path, *machine), **setting)
    assert seen.bundles == fat_bundles(FAT, *code)


@pytest.mark.parametrize(
    "setting",
    [
        {OVERRIDE: "11.0.0 "},
        {OVERRIDE: "gfx1100"},
        {f"{OVERRIDE}_2": "10.3.0"},
        {"HIP_VISIBLE_DEVICES": "0, 1"},
        {"HIP_VISIBLE_DEVICES": '"0"'},
        {"CUDA_VISIBLE_DEVICES": "GPU-1"},
        {"ROCR_VISIBLE_DEVICES": "0x0"},
    ],
)
def test_a_setting_that_is_in_doubt_means_all_packs(plain_install, tmp_path, setting):
    seen = record_library(plain_install, **topology(tmp_path, "gfx1100", "gfx1036"), **setting)
    assert seen.bundles == fat_bundles(FAT)


def test_a_runtime_that_may_be_patched_gets_code_for_a_built_in_gpu(plain_install, tmp_path):
    setting = topology(tmp_path, "gfx1100", "gfx1036") | runtime_of(6.4, tmp_path)
    assert record_library(plain_install, **setting).bundles == fat_bundles(FAT, "gfx1030", *GFX110X)


def test_a_built_in_gpu_is_not_spare_while_the_other_has_no_pack(tmp_path):
    seen = record_library(divided(tmp_path, "gfx1030"), **topology(tmp_path, "gfx1036", "gfx1100"))
    assert seen.bundles == fat_bundles(FAT, "gfx1030")


def test_a_gpu_without_its_pack_gets_those_that_an_override_could_name(tmp_path):
    seen = record_library(divided(tmp_path, "gfx1100"), **topology(tmp_path, "gfx1151"))
    assert seen.bundles == fat_bundles(FAT, *GFX110X)


@pytest.mark.parametrize(("gpu", "code"), [("gfx942", []), ("gfx1150", ["gfx1100"])])
def test_a_gpu_that_only_another_library_serves(tmp_path, gpu, code):
    fat = library(bundle(["gfx908", "gfx90a", "gfx1100"]))
    wheel = wheel_of(tmp_path, fat, files={"demo/other.so": library(bundle([gpu]))})
    path = installed(wheel, tmp_path, by="target") / LIBRARY
    said = record_library(path, KPACK_DEBUG="1", **topology(tmp_path, gpu)).messages
    (marker,) = read_fat_binary(Memory(path.read_bytes()), "").markers
    assert re.findall(r"uses .*_(gfx.*)\.kpack", "\n".join(said)) == code
    assert [pack.gpus[0] for pack in packs_opened(marker, gpu)] == code
    assert record_library(path, **topology(tmp_path, gpu)).messages == []


def test_gfx1250_gets_its_strict_code_too(tmp_path):
    fat = library(bundle(["gfx1250", "gfx1250-strict", "gfx1201"]))
    site = installed(wheel_of(tmp_path, fat), tmp_path, by="target")
    seen = record_library(site / LIBRARY, **topology(tmp_path, "gfx1250"))
    assert seen.bundles == fat_bundles(fat, "gfx1250", "gfx1250-strict")


def test_the_model_opens_the_packs_that_the_loader_opens(tmp_path):
    fat = library(bundle([*GPUS, "gfx9-generic", "gfx12-generic", "gfx1010"]))
    path = installed(wheel_of(tmp_path, fat), tmp_path, by="target") / LIBRARY
    (marker,) = read_fat_binary(Memory(path.read_bytes()), "").markers
    for gpu in set(load_registry().gpus) - {"gfx1250-strict"}:
        said = record_library(path, KPACK_DEBUG="1", **topology(tmp_path, gpu)).messages
        used = re.findall(r"uses .*/(.*)", "\n".join(said))
        assert set(used) == {pack.file_name for pack in packs_opened(marker, gpu)}, gpu


def test_with_no_driver_one_large_pack_is_used_but_none_is_joined(tmp_path):
    large = bundle({"gfx90a": bytes(17 << 20), "gfx1100": b"small"}, (2, 1))
    fat = library(large, bundle(["gfx90a"]), order=[0, 1, 1, 1, 1, 1])
    path = divided(tmp_path, content=fat, compression_level=0)
    seen = record_library(path, SHOW_MAPPING="1")
    assert {target: len(code) for target, code in seen.bundles[0].items()} == {"gfx90a": 17 << 20}
    assert seen.mappings == set(map(str, path.parents[1].glob("demo.kpack/*gfx9*")))


def messages(path, folder, *gpus, closed=(), **setting):
    return record_library(path, **topology(folder, *gpus, closed=closed), **setting).messages


def test_a_container_gets_advice_for_the_gpu_that_it_can_open(tmp_path):
    path = divided(tmp_path, "gfx1201")
    for setting in ({}, {"HIP_VISIBLE_DEVICES": "0"}):
        (said,) = messages(path, tmp_path, "gfx90a", "gfx1100", closed=[0], **setting)
        assert "demo[device-gfx1100]" in said


@pytest.mark.parametrize("variable", ["HIP_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES"])
@pytest.mark.parametrize("order", [[1], [1, 0], [0, 1]])
def test_uuids_do_what_numbers_do(tmp_path, variable, order):
    path, machine = divided(tmp_path, "gfx1100"), topology(tmp_path, "gfx90a", "gfx1100")
    by_number, by_uuid = (
        record_library(path, **machine, **{variable: ",".join(words)})
        for words in (map(str, order), [f"GPU-{unique_id(number):016x}" for number in order])
    )
    assert by_uuid == by_number
    # The gfx90a is named only if it is visible, and has a placeholder only if it comes first.
    assert len(by_uuid.messages) == (0 in order)
    assert ("gfx90a" in by_uuid.bundles[0]) == (order[0] == 0)


REMEDY = " To run {}'s code on the {}, set HSA_OVERRIDE_GFX_VERSION={}"


@pytest.mark.parametrize(
    ("machine", "setting", "named", "remedy"),
    [
        (["gfx1031"], {}, "gfx1031", REMEDY.format("gfx1030", "gfx1031", "10.3.0")),
        (["gfx1103"] * 2, {}, "gfx1103", REMEDY.format("gfx1100", "gfx1103", "11.0.0")),
        (["gfx908", "gfx1010"], {}, "gfx908 or gfx1010", ""),
        (["gfx1100", "gfx1010"], {"HIP_VISIBLE_DEVICES": "1"}, "gfx1010", ""),
        (
            ["gfx942"],
            {OVERRIDE: "9.4.0"},
            "gfx940",
            f" The GPU is really a gfx942: unset {OVERRIDE}",
        ),
    ],
)
def test_no_gpu_is_served(plain_install, tmp_path, machine, setting, named, remedy):
    expected = [f"kpack: demo 1.0 has no GPU code for {named}. {SERVED}{remedy}"]
    assert messages(plain_install, tmp_path, *machine, **setting) == expected


@pytest.mark.parametrize("gpu", ["gfx900", "gfx90c", "gfx1010"])
def test_code_that_the_gpu_cannot_run_is_not_advised(tmp_path, gpu):
    path = divided(tmp_path, content=library(bundle(["gfx906", "gfx1012"])))
    expected = f"kpack: demo 1.0 has no GPU code for {gpu}. It has code for gfx906, gfx1012."
    assert messages(path, tmp_path, gpu) == [expected]


def test_debian_13_needs_no_override_but_the_stand_ins_pack(plain_install, tmp_path):
    debian = runtime_of(5.7, tmp_path)
    assert messages(plain_install, tmp_path, "gfx1031", **debian) == []
    (said,) = messages(divided(tmp_path, "gfx1100"), tmp_path, "gfx1031", **debian)
    assert said.endswith('installed for gfx1031. Run: pip install "demo[device-gfx1030]==1.0"')


def test_a_flipped_bit_in_the_lists_of_gpus_is_found(plain_install):
    (marker,) = read_fat_binary(Memory(plain_install.read_bytes()), "").markers
    text = marker.text()
    start = text.index(",".join(marker.release_gpus.served).encode())
    for position in range(start, text.rindex(b"gfx")):
        flipped = bytearray(text)
        flipped[position] ^= 1 << position % 7
        with pytest.raises(KpackError, match="damaged marker"):
            NativeMarker.read(Memory(bytes(flipped)))


def test_it_is_told_about_the_release_and_not_about_each_library(tmp_path):
    other = {"demo/other.so": library(bundle(["gfx1030"]))}
    site = installed(wheel_of(tmp_path, library(bundle(["gfx1100"])), files=other), tmp_path)
    program = "for path in paths: library = ctypes.CDLL(path)"
    served, unserved = (
        record_python(program, site / LIBRARY, site / "demo/other.so", **topology(tmp_path, gpu))
        for gpu in ("gfx1030", "gfx1031")
    )
    assert served.messages == []
    (said,) = unserved.messages
    assert "It has code for gfx1030, gfx1100." in said


def test_nothing_is_said_if_every_gpu_is_hidden(plain_install, tmp_path):
    assert messages(plain_install, tmp_path, "gfx1031", HIP_VISIBLE_DEVICES="") == []


def test_a_gpu_newer_than_kpack_may_run_generic_code(tmp_path):
    fat = library(bundle(["gfx11-generic"]))
    path = divided(tmp_path, content=fat)
    seen = record_library(path, **topology(tmp_path, "gfx1159"))
    assert (seen.bundles, seen.messages) == (fat_bundles(fat), [])
    assert "has no GPU code for gfx1170" in messages(path, tmp_path, "gfx1170")[0]


def test_a_gpu_that_the_release_left_out_is_named(tmp_path):
    path = divided(tmp_path, gpus="gfx1100")
    assert messages(path, tmp_path, "gfx1100", "gfx1201") == [
        "kpack: demo 1.0 was published without its GPU code for gfx1201"
    ]
    assert messages(path, tmp_path, "gfx1100", "gfx1151") == []  # it is built in
    (said,) = messages(path, tmp_path, "gfx1102")
    assert said.endswith(
        f"code for gfx1100. To run gfx1100's code on the gfx1102, set {OVERRIDE}=11.0.0"
    )


@pytest.mark.parametrize(
    ("url", "given"),
    [
        ("https://example.org/simple?a=1&b=%2B;c", "https://example.org/simple?a=1&b=%2B;c"),
        ('http://x/%n"$(a)`b`\\! é\x1b', "http://x/%n%22%24(a)%60b%60%5C%21%20%C3%A9%1B"),
    ],
)
def test_the_index_in_the_advice_stays_text(tmp_path, url, given):
    path = divided(tmp_path, "gfx90a")
    (marker,) = read_fat_binary(Memory(path.read_bytes()), "").markers
    # This is a marker that `split` might refuse to write. Losing a pack makes room for the URL.
    changed = replace(marker, index_url=url, packs=marker.packs[-1:]).text()
    path.write_bytes(path.read_bytes().replace(marker.text(), changed.ljust(len(marker.text()))))
    (said,) = messages(path, tmp_path, "gfx1201")
    command = said.partition("Run: pip ")[2]
    words = subprocess.check_output(["sh", "-c", f"printf '%s\\n' {command}"], text=True)
    assert words.splitlines() == ["install", "--index-url", given, "demo[device-gfx1201]==1.0"]
