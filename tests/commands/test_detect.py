"""`kpack detect`."""

import json
import sys

import pytest

import kpack
from tests.gpus.samples import VISIBILITY, pretend_machine, script, write_sysfs


@pytest.fixture(autouse=True)
def _nothing_is_hidden(monkeypatch):
    for name in VISIBILITY:
        monkeypatch.delenv(name, raising=False)


def detected(folder):
    return [gpu.target for gpu in kpack.detect(sysfs=folder)]


def test_detect_reads_sysfs(tmp_path, cli):
    write_sysfs(tmp_path, 0, 90010, None, 90010, *[0] * 6, 120500, 110700)
    assert cli("detect", "--sysfs", tmp_path).out == "gfx90a\ngfx90a\ngfx1250\ngfx1170\n"
    verbose = cli("detect", "--sysfs", tmp_path, "--verbose").out
    for text in (
        "gfx1170 -> gfx117x -> gfx11",
        "sub-family gfx117x: gfx11-7-generic",
        "[device-gfx1170]",
    ):
        assert text in verbose


def test_detect_obeys_the_variables(tmp_path, monkeypatch):
    write_sysfs(tmp_path, 0, 110702, 100301)
    with pytest.raises(kpack.UnknownKeyError, match="gfx1172"):
        detected(tmp_path)
    monkeypatch.setenv("HSA_OVERRIDE_GFX_VERSION", "10.3.0")
    assert detected(tmp_path) == ["gfx1030", "gfx1030"]
    monkeypatch.setenv("HSA_OVERRIDE_GFX_VERSION_1", "9.0.10")
    assert detected(tmp_path) == ["gfx90a", "gfx1030"]
    monkeypatch.setenv("HSA_OVERRIDE_GFX_VERSION", "10.3")
    with pytest.raises(kpack.KpackError, match="three numbers"):
        detected(tmp_path)
    monkeypatch.delenv("HSA_OVERRIDE_GFX_VERSION")
    monkeypatch.setenv("ROCM_BOOTSTRAP_FORCE_GFX_ARCH", "gfx942, GFX1100")
    assert detected(tmp_path) == ["gfx942", "gfx1100"]
    monkeypatch.setenv("ROCM_BOOTSTRAP_DISABLE_DETECTION", "1")
    with pytest.raises(kpack.KpackError, match="turns detection off"):
        detected(tmp_path)


@pytest.mark.skipif(sys.platform == "win32", reason="the stand-in programs are shell scripts")
def test_detect_falls_back_on_rocms_programs(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    script(tmp_path / "offload-arch", "echo sm_80; exit 1")
    script(
        tmp_path / "hipInfo", r"printf 'Name: Radeon\r\ngcnArchName:   gfx90a:sramecc+:xnack-\r\n'"
    )
    assert [(gpu.target, gpu.source) for gpu in kpack.detect(sysfs=tmp_path)] == [
        ("gfx90a", "hipInfo")
    ]


def test_no_gpu_is_a_clear_message(tmp_path, cli):
    done = cli("detect", "--sysfs", write_sysfs(tmp_path, 0))
    assert done.status == 1 and done.err.startswith("error: no AMD GPU found")


def test_a_hidden_gpu_is_marked_and_the_output_stays_a_list(tmp_path, monkeypatch, cli):
    pretend_machine(monkeypatch, tmp_path, "gfx1036", "gfx1100")
    monkeypatch.setenv("HIP_VISIBLE_DEVICES", "1")
    done = cli("detect")
    assert (done.status, done.out) == (0, "gfx1036\ngfx1100\n")
    assert "gfx1036, number 1 of 2, is hidden" in done.err and "gfx1100" not in done.err
    assert [gpu["hidden"] for gpu in json.loads(cli("detect", "--json").out)] == [True, False]


def test_notices_are_shown_once(tmp_path, monkeypatch, cli):
    pretend_machine(monkeypatch, tmp_path, "gfx1103", "gfx1103")
    monkeypatch.setenv("HSA_OVERRIDE_GFX_VERSION", "10.3.0")
    done = cli("detect", "--json")
    assert done.err.count("another major version") == 1
    assert json.loads(done.out)[0]["notices"][0]["kind"] == "override-mismatch"
