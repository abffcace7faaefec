"""What `doctor` says first, for a bug report."""

import json
import platform
import shutil
import sys

import pytest

import kpack
from fixtures.wheels import BIN, binary
from tests.commands.doctor.installs import examine, unpack
from tests.gpus.samples import pretend_machine
from tests.support import wheel_of


def test_the_report_starts_with_the_system(tmp_path, cli, monkeypatch):
    unpack(tmp_path / "env", wheel_of(tmp_path, "links-hip7.so"))
    (tmp_path / "env/pyvenv.cfg").write_text("home = /nowhere\nversion_info = 3.11.4.final.0\n")
    runtime = tmp_path / "rocm/lib/libamdhip64.so.7.1.70100"
    runtime.parent.mkdir(parents=True)
    shutil.copy(BIN / "hip/libamdhip64.so.7", runtime)
    runtime.with_name("libamdhip64.so.7").symlink_to(runtime.name)
    shutil.copy(BIN / "hip/libamdhip64.so.6", runtime.parent)
    pretend_machine(monkeypatch, tmp_path / "sys", "gfx1036", "gfx1100")
    monkeypatch.setenv("ROCM_PATH", str(tmp_path / "rocm"))
    monkeypatch.setenv("HIP_VISIBLE_DEVICES", "1")
    assert cli("doctor", "--env", tmp_path / "env").out.splitlines()[:5] == [
        "GPUs         gfx1100, gfx1036 (hidden)",
        "variable     HIP_VISIBLE_DEVICES=1",
        f"HIP runtime  {runtime} (7.1.70100)",
        "Python       3.11.4",
        f"kpack        {kpack.__version__}",
    ]
    assert json.loads(cli("doctor", "--env", tmp_path / "env", "--json").out)["system"] == {
        "environment": str(tmp_path / "env"),
        "judged_gpus": ["gfx1100"],
        "gpus": ["gfx1100"],
        "hidden_gpus": ["gfx1036"],
        "variables": {"HIP_VISIBLE_DEVICES": "1"},
        "hip_runtimes": {str(runtime): "7.1.70100"},
        "python": "3.11.4",
        "kpack": kpack.__version__,
    }
    assert cli("doctor", "--env", tmp_path / "env", "-q").out == ""


@pytest.mark.parametrize(
    ("file", "content", "version"),
    [
        ("pyvenv.cfg", "version = 3.11.2", "3.11.2"),
        ("conda-meta/python-3.11.9-h1_0.json", "", "3.11.9"),
        ("conda-meta/python-dateutil-2.9.0-0.json", "", "3.11"),
    ],
)
def test_python_is_the_environments(tmp_path, file, content, version):
    site = unpack(tmp_path / "env", wheel_of(tmp_path))
    (tmp_path / "env" / file).parent.mkdir(exist_ok=True)
    (tmp_path / "env" / file).write_text(content)
    assert examine(site).system.python == version


def test_the_running_python_and_a_machine_with_nothing(tmp_path, cli, monkeypatch):
    site = unpack(tmp_path / "env", wheel_of(tmp_path))
    monkeypatch.setattr(sys, "prefix", str(tmp_path / "env"))
    assert examine(site).system.python == platform.python_version()
    lines = cli("doctor", BIN / "plain.so", "--gpus", "gfx90a").out.splitlines()
    assert lines[:2] == ["GPUs         none found", "HIP runtime  none found"]
    assert lines[2].startswith("kpack ")


@pytest.mark.parametrize(
    ("name", "tags", "version"),
    [
        ("libamdhip64.so", b"\0hip_7.14\0hip_7.2\0", "7.14 or later"),
        ("libamdhip64.so.7", b"", "7"),
        ("libamdhip64.so", b"", None),
    ],
)
def test_a_runtime_that_a_package_ships(tmp_path, name, tags, version):
    export = b"\0__hipRegisterFatBinary"
    runtime = binary("hip/libamdhip64.so.7").replace(export, tags.ljust(len(export), b"\0"))
    site = unpack(tmp_path / "env", wheel_of(tmp_path, files={f"demo/{name}": runtime}))
    assert examine(site).system.hip_runtimes == {str(site / "demo" / name): version}
