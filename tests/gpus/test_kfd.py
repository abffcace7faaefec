"""The Linux detection that stands alone."""

import ast
import subprocess
import sys
from pathlib import Path

import pytest

from kpack.gpus import kfd
from tests.gpus.samples import write_sysfs


@pytest.mark.parametrize(
    ("variables", "targets"),
    [
        ({}, ["gfx1036", "gfx90a"]),
        ({"HIP_VISIBLE_DEVICES": ""}, ["gfx1036", "gfx90a"]),
        ({"HSA_OVERRIDE_GFX_VERSION_1": "10.3.0"}, ["gfx1030", "gfx90a"]),
        ({"HSA_OVERRIDE_GFX_VERSION_2": "9.0.8"}, ["gfx1036", "gfx908", "gfx90a"]),
        ({"HSA_OVERRIDE_GFX_VERSION": " +10.03.0"}, ["gfx1030"]),
        ({"HSA_OVERRIDE_GFX_VERSION": "'10.3.0'"}, []),  # with these, the runtime finds no GPU
        ({"HSA_OVERRIDE_GFX_VERSION": "10.3.0 "}, []),
        ({"HSA_OVERRIDE_GFX_VERSION": "10.3"}, []),
        ({"ROCM_BOOTSTRAP_FORCE_GFX_ARCH": "gfx000 GFX942:xnack-;gfx1100"}, ["gfx942", "gfx1100"]),
        ({"ROCM_BOOTSTRAP_DISABLE_DETECTION": "1"}, []),
        ({"ROCM_BOOTSTRAP_DISABLE_DETECTION": "0"}, ["gfx1036", "gfx90a"]),
    ],
)
def test_machine_targets(tmp_path, monkeypatch, variables, targets):
    write_sysfs(tmp_path, 0, "gfx1036", None, "gfx90a", "gfx90a")
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    assert kfd.machine_targets(tmp_path) == targets


def test_a_machine_without_the_driver(tmp_path, monkeypatch):
    assert kfd.machine_targets(tmp_path) == []
    monkeypatch.setenv("HSA_OVERRIDE_GFX_VERSION", "11.0.0")
    assert kfd.machine_targets(tmp_path) == ["gfx1100"]


def test_a_copy_runs_without_kpack_and_has_python_3_8s_syntax(tmp_path):
    source = Path(kfd.__file__).read_text()
    ast.parse(source, feature_version=(3, 8))
    write_sysfs(tmp_path, 0, "gfx942")
    (tmp_path / "copy_of_it.py").write_text(f"{source}\nprint(*machine_targets(Path('.')))")
    command = [sys.executable, "-I", "-S", "copy_of_it.py"]
    assert subprocess.check_output(command, cwd=tmp_path, text=True) == "gfx942\n"
