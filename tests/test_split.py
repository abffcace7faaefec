"""`split`: its outputs, its options and its refusals."""

import hashlib
import json
import os
import pty
import struct
import subprocess
import textwrap
import zipfile

import pytest
import zstandard

import kpack
from fixtures.wheels import binary, make_wheel
from tests.bundles import bundle, code, envelope, files_of, library, pack_contents
from tests.support import (
    KPACK,
    LIBRARY,
    Like,
    assert_record_is_right,
    assert_same_kernels,
    brought,
    metadata,
    pack_of,
    packs_in,
    paths,
    snapshot,
    warnings_of,
    wheel_of,
)


def keys(result):
    return [
        path.name.split("-")[0].removeprefix("demo_device_") for path in paths(result, "device")
    ]


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, ["gfx9", "gfx11", "gfx12"]),
        ({"by": "sub-family"}, ["gfx9_0", "gfx110x", "gfx12_0"]),
        ({"by": "target"}, ["gfx90a", "gfx1100", "gfx1201"]),
        ({"gpus": "GFX110X-all; gfx90a,"}, ["gfx9", "gfx11"]),
    ],
)
def test_grouping(tmp_path, out, options, expected):
    result = kpack.split(wheel_of(tmp_path), out, **options)
    assert keys(result) == expected
    assert sorted(out.iterdir()) == sorted(paths(result))
    for wheel in paths(result):
        assert_record_is_right(wheel)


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


def test_equal_code_objects_are_stored_once(tmp_path, out):
    fat = wheel_of(tmp_path, library(bundle(["gfx1100"]), bundle(["gfx1100"], (3, 1))))
    _, objects = pack_contents(pack_of(files_of(*paths(kpack.split(fat, out))), "gfx1100"))
    assert len(objects) == 1


def test_extras_and_device_metadata(tmp_path, out):
    headers = "Requires-Python: >=3.9\nLicense: BSD\n"
    licence = {"demo-1.0.dist-info/licenses/LICENSE": b"terms"}
    result = kpack.split(wheel_of(tmp_path, headers=headers, files=licence), out)
    (host,) = paths(result, "host")
    names = "gfx9 gfx11 gfx12 gfx9-0 gfx110x gfx12-0 gfx90a gfx1100 gfx1201 all"
    assert metadata(host).get_all("Provides-Extra") == [f"device-{name}" for name in names.split()]
    assert brought(result, "device-all") == paths(result)
    _, device = brought(result, "device-gfx1100")
    assert metadata(device).get_all("Requires-Dist") == ["demo == 1.0"]
    assert (metadata(device)["Requires-Python"], metadata(device)["License"]) == (">=3.9", "BSD")
    assert files_of(device)["demo_device_gfx11-1.0.dist-info/licenses/LICENSE"] == b"terms"


@pytest.mark.parametrize("effort", ["fast", "default", "small"])
def test_the_bytes_do_not_depend_on_the_jobs(tmp_path, effort):
    # Large enough to be spooled, and deflated in several blocks.
    padded = binary("mixed-forms.so") + code("tail", size=100_000) * 100
    fat = wheel_of(
        tmp_path, padded, files={"demo/b.so": binary("xnack.so")}, method=zipfile.ZIP_DEFLATED
    )
    results = [kpack.split(fat, tmp_path / str(jobs), jobs=jobs, effort=effort) for jobs in (1, 5)]
    assert [p.read_bytes() for p in paths(results[0])] == [
        p.read_bytes() for p in paths(results[1])
    ]
    assert files_of(*paths(results[1], "host"))[LIBRARY].endswith(code("tail", size=100_000) * 100)


def test_more_effort_gives_smaller_wheels(tmp_path):
    fat = wheel_of(tmp_path, "mixed-forms.so")
    results = [kpack.split(fat, tmp_path / e, effort=e) for e in ("fast", "default", "small")]
    fast, default, small = (sum(p.stat().st_size for p in paths(result)) for result in results)
    assert fast > default > small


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


def test_untouched_members_keep_their_compressed_bytes(tmp_path, out):
    fat = wheel_of(tmp_path, files={"demo/a.txt": b"text " * 999}, method=zipfile.ZIP_STORED)
    assert b"text " * 999 in paths(kpack.split(fat, out), "host")[0].read_bytes()


def test_the_report_and_the_manifest(tmp_path, out, cli):
    fat = wheel_of(tmp_path)
    dry = cli("split", fat, "-o", out, "--dry-run", "--json")
    assert not out.exists()
    text = cli("split", fat, "-o", out)
    assert (text.status, text.err) == (0, "")
    assert "demo_device_gfx11-1.0" in text.out and "One GPU's owner downloads" in text.out
    (wheel,) = json.loads(dry.out)["wheels"]
    for output in wheel["outputs"]:
        content = (out / output["path"]).read_bytes()
        assert (output["size"], output["sha256"]) == (
            len(content),
            hashlib.sha256(content).hexdigest(),
        )
    assert [output["gpus"] for output in wheel["outputs"]] == [
        [],
        ["gfx90a"],
        ["gfx1100"],
        ["gfx1201"],
    ]
    assert (
        wheel["downloads"]["gfx1100"] == wheel["outputs"][0]["size"] + wheel["outputs"][2]["size"]
    )


def test_progress_is_drawn_on_a_terminal(tmp_path, out):
    reader, terminal = pty.openpty()
    command = [*KPACK, "split", wheel_of(tmp_path), "-o", out]
    subprocess.run(command, stderr=terminal, stdout=subprocess.DEVNULL, check=True)
    os.close(terminal)
    assert b"packing demo" in os.read(reader, 1 << 16)
    os.close(reader)


def test_one_error_lists_the_unknown_keys_of_all_wheels(tmp_path, out, cli):
    odd = ["gfx1172", "gfx1154", "gfx1300:xnack+", "gfx13-generic"]
    wheels = [
        wheel_of(tmp_path, name="good"),
        wheel_of(
            tmp_path,
            library(bundle(["gfx1100", "gfx1172"]), bundle(["gfx1172"], salt=1)),
            name="one",
        ),
        wheel_of(tmp_path, library(bundle(odd, (3, 1))), name="two"),
        make_wheel(tmp_path, {"three/aotriton.images/amd-gfx13xx/a.aks2": b""}, name="three"),
    ]
    refused = cli("split", *wheels, "-o", out)
    assert (refused.status, refused.out, out.exists()) == (1, "", False)
    assert refused.err.startswith("error: unknown bundle key 'gfx1154'\n")
    for key in ("gfx1172", "gfx1300", "gfx13-generic", "gfx13xx"):
        assert refused.err.count(f"unknown bundle key '{key}'") == 1
    assert f"in {wheels[1].name}: {LIBRARY} (2 code objects)" in refused.err
    assert "nearest known: gfx1170, gfx1171 (sub-family gfx117x)" in refused.err

    pasted = refused.err.partition("pass --registry FILE with:\n")[2]
    for number, text in enumerate((pasted, textwrap.dedent(pasted))):
        (registry := tmp_path / "more.toml").write_text(text)
        assert (
            cli(
                "split", *wheels, "-o", out / str(number), "--registry", registry, "--verify"
            ).status
            == 0
        )
    assert "gfx1172" in packs_in(files_of(*out.glob("0/one_device_gfx11-*")))


def test_a_key_outside_the_chosen_gpus_is_not_skipped(tmp_path, out):
    with pytest.raises(kpack.UnknownKeyError) as caught:
        kpack.split(
            wheel_of(tmp_path, library(bundle(["gfx1100", "gfx1172"]))), out, gpus="gfx1100"
        )
    assert caught.value.keys == ("gfx1172",)
    assert caught.value.toml == '[targets.gfx1172]\nsub-family = "gfx117x"\n'


@pytest.mark.parametrize("target", ["gfx11", "GFX1100", "gfx11_0"])
def test_a_bundle_entry_must_name_a_processor_exactly(tmp_path, out, target):
    with pytest.raises(kpack.UnknownKeyError, match=f"'{target}'"):
        kpack.split(wheel_of(tmp_path, library(bundle([target]))), out)


def test_features_in_a_binary(tmp_path, out):
    with pytest.raises(kpack.KpackError, match="gfx1170 has no feature 'xnack'"):
        kpack.split(wheel_of(tmp_path, library(bundle(["gfx1170:xnack+"]))), out)
    fat = wheel_of(tmp_path, library(bundle(["gfx1250:xnack+", "gfx1250-strict"])))
    assert_same_kernels(fat, kpack.split(fat, out), ["gfx1250:xnack+", "gfx1250-strict"])


@pytest.mark.parametrize(
    ("name", "old", "new"),
    [
        ("demo.libs/libamdhip64-1a2b.so.7.2", "libstub.so", "runtime-with-loader.so"),
        ("demo/amdhip64_7.dll", "windows/stub.dll", "windows/runtime-with-loader.dll"),
    ],
)
def test_a_shipped_runtime_must_have_the_pack_loader(tmp_path, out, name, old, new):
    fat = wheel_of(tmp_path, files={name: binary(old)})
    with pytest.raises(kpack.KpackError, match=r"(?s)cannot read kernel packs.*kpack thin"):
        kpack.split(fat, out)
    assert not out.exists()
    assert len(paths(kpack.split(fat, out, force=True))) == 4
    assert len(paths(kpack.split(wheel_of(tmp_path, files={name: binary(new)}), out))) == 4


def test_a_wheel_without_device_code_is_copied(tmp_path, out, cli):
    plain = wheel_of(tmp_path, "libstub.so")
    done = cli("split", plain, "-o", out, "--verify")
    assert done.status == 0 and "no device code" in done.out
    assert [path.read_bytes() for path in out.iterdir()] == [plain.read_bytes()]


def test_a_gpu_without_code_is_refused(tmp_path, out):
    with pytest.raises(kpack.KpackError, match=r"no code for gfx942\n.*gfx90a, gfx1100, gfx1201"):
        kpack.split(wheel_of(tmp_path), out, gpus="gfx90a,gfx942")


def test_a_release_of_many_wheels(tmp_path, out):
    wheels = [wheel_of(tmp_path, tag=f"cp31{n}-cp31{n}-linux_x86_64") for n in (1, 2)]
    wheels.append(wheel_of(tmp_path, "windows/lld.dll", tag="cp312-cp312-win_amd64"))
    result = kpack.split(wheels, out, verify=True)
    assert len(set(paths(result))) == len(list(out.iterdir())) == 12
    assert kpack.verify(out, against=wheels).ok


def test_outputs_that_would_collide_are_refused(tmp_path, out):
    with pytest.raises(kpack.KpackError, match="would both be written"):
        kpack.split([wheel_of(tmp_path / "a"), wheel_of(tmp_path / "b")], out)
    with pytest.raises(kpack.KpackError, match="would both be written"):
        kpack.split(
            [wheel_of(tmp_path, name="a"), wheel_of(tmp_path, name="b")], out, prefix="same"
        )
    assert not out.exists()


def test_a_late_refusal_leaves_nothing_of_the_earlier_wheels(tmp_path, out):
    damaged = bundle(["gfx1100"], (3, 1)).replace(code("gfx1100", 0)[:4], b"flip")
    with pytest.raises(kpack.KpackError, match="damaged bundle"):
        kpack.split(
            [wheel_of(tmp_path), wheel_of(tmp_path, library(damaged), name="late")], out / "a/b"
        )
    assert not out.exists()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"prefix": "x\nRequires-Dist: evil"}, "not a valid package name"),
        ({"prefix": "x\n"}, "not a valid package name"),
        ({"device_requires": ["x\nRequires-Dist: evil"]}, "not a valid requirement"),
        ({"device_requires": ["x @ file:///a\rName:evil"]}, "not a valid requirement"),
        ({"variant_label": "a\n"}, "variant label"),
        ({"overlay_root": "../outside"}, "no folder"),
        ({"overlay_root": "missing"}, "no folder"),
        ({"by": "vendor"}, "cannot group"),
        ({"effort": "heroic"}, "unknown effort"),
        ({"jobs": 0}, "at least 1"),
        ({"gpus": " ; "}, "empty"),
        ({"gpus": "all"}, "not a choice"),
        ({"tmp_dir": "/no/such/folder"}, "/no/such/folder"),
    ],
)
def test_bad_options_are_refused(tmp_path, out, options, message):
    fat = wheel_of(tmp_path)
    before = snapshot(tmp_path)
    with pytest.raises(kpack.KpackError, match=message):
        kpack.split(fat, out, **options)
    assert snapshot(tmp_path) == before


@pytest.mark.parametrize("fields", ["Name: demo\nVersion: 1.0 beta!", "Name: a;b\nVersion: 1.0"])
def test_metadata_that_contradicts_the_file_name_is_refused(tmp_path, out, fields):
    fat = wheel_of(tmp_path, files={"demo-1.0.dist-info/METADATA": fields.encode()})
    with pytest.raises(kpack.KpackError, match="disagree on the name or version"):
        kpack.split(fat, out)


def test_a_script_is_left_whole_because_its_place_is_unknown(tmp_path, out):
    fat = wheel_of(tmp_path, files={"demo-1.0.data/scripts/tool": binary("pie")})
    assert "scripts/tool was left whole" in warnings_of(kpack.split(fat, out))
