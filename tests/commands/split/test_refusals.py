"""What `split` refuses."""

import textwrap

import pytest

import kpack
from fixtures.wheels import binary, make_wheel
from tests.bundles import bundle, code, files_of, kernels, library
from tests.support import (
    LIBRARY,
    assert_same_kernels,
    paths,
    snapshot,
    wheel_of,
    with_amds_loader,
)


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
    assert all(kernels(files_of(*out.glob("0/one*")), LIBRARY, "gfx1172"))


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
@with_amds_loader
def test_a_shipped_runtime_must_have_the_pack_loader(tmp_path, out, name, old, new):
    fat = wheel_of(tmp_path, files={name: binary(old)})
    with pytest.raises(kpack.KpackError, match=r"(?s)old-runtime.*lacks the pack loader"):
        kpack.split(fat, out)
    assert not out.exists()
    assert len(paths(kpack.split(fat, out, allow="old-runtime"), "device")) == 3
    assert (
        len(paths(kpack.split(wheel_of(tmp_path, files={name: binary(new)}), out), "device")) == 3
    )


def test_a_gpu_without_code_is_refused(tmp_path, out):
    with pytest.raises(kpack.KpackError, match=r"no code for gfx942\n.*gfx90a, gfx1100, gfx1201"):
        kpack.split(wheel_of(tmp_path), out, gpus="gfx90a,gfx942")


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
