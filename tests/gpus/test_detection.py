"""`auto`, and the GPUs that the runtime lists."""

from types import SimpleNamespace

import pytest

import kpack
from kpack import KpackError
from kpack.gpus.detection import GpuChoice, choose_gpus, under_override, visible_gpus
from kpack.gpus.registry_file import load_registry
from kpack.scan.choice import override_advice
from tests.gpus.samples import pretend_machine, script

REGISTRY = load_registry()


@pytest.mark.parametrize("word", ["auto", "native", "NATIVE"])
def test_only_gpus_that_were_not_named_count_as_detected(tmp_path, monkeypatch, word):
    pretend_machine(monkeypatch, tmp_path, "gfx1036", "gfx1100", "gfx1100")
    assert choose_gpus(f"MI300X {word} gfx1100", REGISTRY) == GpuChoice(
        keys=("gfx942", "gfx1036", "gfx1100"), detected=("gfx1036",)
    )


def test_a_list_without_auto_needs_no_gpu(tmp_path, monkeypatch):
    pretend_machine(monkeypatch, tmp_path)
    assert choose_gpus("gfx90a:xnack+,gfx90a,rdna3", REGISTRY) == GpuChoice(("gfx90a", "gfx110x"))
    with pytest.raises(KpackError, match="no AMD GPU found"):
        choose_gpus("auto", REGISTRY)


def test_a_target_is_hidden_only_if_all_of_its_gpus_are(tmp_path, monkeypatch):
    pretend_machine(monkeypatch, tmp_path, "gfx1036", "gfx1100", "gfx1100")
    monkeypatch.setenv("HIP_VISIBLE_DEVICES", "2")
    choice = choose_gpus("auto", REGISTRY)
    assert (choice.keys, choice.hidden) == (("gfx1036", "gfx1100"), ("gfx1036",))


@pytest.mark.parametrize(
    ("variables", "listed"),
    [
        ({}, "gfx1036 gfx1100 gfx942"),
        ({"HIP": "2,0"}, "gfx942 gfx1036"),
        ({"HIP": ""}, ""),
        ({"HIP": "1,7,0"}, "gfx1100"),
        ({"HIP": "1,x,0"}, "gfx1100"),
        ({"HIP": "-1"}, ""),
        ({"HIP": "1,1,2"}, "gfx1100 gfx942"),
        ({"HIP": "1, 2"}, "gfx1100"),
        ({"CUDA": "1"}, "gfx1100"),
        ({"CUDA": "1", "HIP": "2"}, "gfx942"),
        ({"ROCR": "2,1", "HIP": "1"}, "gfx1100"),
        ({"ROCR": "GPU-00000000000000ab,0"}, "gfx942 gfx1036"),
        ({"ROCR": "0", "HIP": "GPU-00000000000000ab"}, ""),
    ],
)
def test_the_visibility_variables(tmp_path, monkeypatch, variables, listed):
    with_id = {"gfx_target_version": 90402, "unique_id": 0xAB}
    pretend_machine(monkeypatch, tmp_path, "gfx1036", "gfx1100", with_id)
    for prefix, value in variables.items():
        monkeypatch.setenv(f"{prefix}_VISIBLE_DEVICES", value)
    assert visible_gpus(REGISTRY) == tuple(listed.split())


def test_a_gpu_that_cannot_be_opened_has_no_number(tmp_path, monkeypatch):
    closed = {"gfx_target_version": 100306, "drm_render_minor": 128}
    given = {"gfx_target_version": 110002, "drm_render_minor": 129}
    pretend_machine(monkeypatch, tmp_path / "sys", closed, given)
    assert visible_gpus(REGISTRY) == ("gfx1036", "gfx1102")  # none opens, so nothing is known
    (tmp_path / "dev/dri").mkdir(parents=True)
    (tmp_path / "dev/dri/renderD129").touch()
    monkeypatch.setenv("HIP_VISIBLE_DEVICES", "0")
    monkeypatch.setenv("HSA_OVERRIDE_GFX_VERSION_1", "11.0.0")
    assert visible_gpus(REGISTRY) == ("gfx1100",)
    assert choose_gpus("auto", REGISTRY).hidden == ("gfx1036",)


def test_the_variables_do_not_count_within_a_forced_list(tmp_path, monkeypatch):
    pretend_machine(monkeypatch, tmp_path)
    monkeypatch.setenv("ROCM_BOOTSTRAP_FORCE_GFX_ARCH", "gfx1100")
    monkeypatch.setenv("HIP_VISIBLE_DEVICES", "1")
    assert visible_gpus(REGISTRY) == ("gfx1100",)


def test_listing_never_raises(tmp_path, monkeypatch):
    pretend_machine(monkeypatch, tmp_path, "gfx1172", "gfx1100")
    assert visible_gpus(REGISTRY) == ("gfx1100",)
    monkeypatch.setenv("HSA_OVERRIDE_GFX_VERSION", "eleven")
    assert visible_gpus(REGISTRY) == ()


@pytest.mark.parametrize(("override", "kinds"), [("11.0.0", []), ("10.3.0", ["override-mismatch"])])
def test_an_override_of_another_major_version(tmp_path, monkeypatch, override, kinds):
    pretend_machine(monkeypatch, tmp_path, "gfx1103")
    monkeypatch.setenv("HSA_OVERRIDE_GFX_VERSION", override)
    assert [notice.kind for notice in choose_gpus("auto", REGISTRY).notices] == kinds


@pytest.mark.parametrize(
    ("capability", "setting", "keys", "kinds"),
    [
        (0xF837A280, None, ("gfx1250", "gfx1250-strict"), ["gfx1250-revision"]),
        (0xF837A280, "0", ("gfx1250-strict",), []),
        (0xF837A280, "1", ("gfx1250",), []),
        (0xF877A280, None, ("gfx1250",), []),
        (0xF877A280, "0", ("gfx1250",), []),
    ],
)
def test_the_revisions_of_gfx1250(tmp_path, monkeypatch, capability, setting, keys, kinds):
    pretend_machine(monkeypatch, tmp_path, {"gfx_target_version": 120500, "capability": capability})
    if setting:
        monkeypatch.setenv("HSA_DISABLE_GFX12_STRICT", setting)
    choice = choose_gpus("auto", REGISTRY)
    assert (choice.keys, [notice.kind for notice in choice.notices]) == (keys, kinds)
    assert visible_gpus(REGISTRY) == keys[:1]


@pytest.mark.parametrize(
    ("variable", "value", "listed"),
    [
        ("ROCR", "GPU-ab1,0", "gfx942 gfx1036"),
        ("ROCR", "GPU-ab,0", ""),
        ("ROCR", "GPU-", ""),
        ("ROCR", "0,0,1", "gfx1036"),
        ("ROCR", "1,GPU-AB1,0", "gfx942"),
        ("HIP", "GPU-ab1", "gfx942"),
        ("HIP", "GPU-AB1", ""),
    ],
)
def test_the_start_of_a_uuid_and_a_repeated_gpu(tmp_path, monkeypatch, variable, value, listed):
    first = {"gfx_target_version": 90402, "unique_id": 0xAB1 << 52}
    second = {"gfx_target_version": 90010, "unique_id": 0xAB2 << 52}
    pretend_machine(monkeypatch, tmp_path, "gfx1036", first, second)
    monkeypatch.setenv(f"{variable}_VISIBLE_DEVICES", value)
    assert visible_gpus(REGISTRY) == tuple(listed.split())


def test_wsl_without_its_variable(tmp_path, monkeypatch):
    script(tmp_path / "offload-arch", '[ "$HSA_ENABLE_DXG_DETECTION" = 1 ] && echo gfx1201')
    monkeypatch.setenv("PATH", str(tmp_path))
    assert [gpu.target for gpu in kpack.detect(sysfs=tmp_path / "none")] == ["gfx1201"]


def test_windows_ignores_the_override(tmp_path, monkeypatch):
    pretend_machine(monkeypatch, tmp_path, "gfx1031")
    monkeypatch.setenv("HSA_OVERRIDE_GFX_VERSION", "10.3.0")
    named = GpuChoice(("gfx1031",))
    assert under_override(named, REGISTRY).keys == ("gfx1031", "gfx1030")
    assert override_advice("gfx1031", ["gfx1030"], REGISTRY)
    monkeypatch.setattr("kpack.gpus.kfd.sys", SimpleNamespace(platform="win32"))
    assert choose_gpus("auto", REGISTRY).keys == ("gfx1031",)
    assert under_override(named, REGISTRY, any_version=True) == named
    assert override_advice("gfx1031", ["gfx1030"], REGISTRY) == []
