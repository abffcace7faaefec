from pathlib import Path

import pytest


@pytest.fixture(autouse=True)
def _nothing_from_this_machine(monkeypatch, tmp_path):
    """The results must not depend on this machine's GPUs or its ROCm."""
    (tmp_path / "no-gpus/class/kfd/kfd/topology/nodes").mkdir(parents=True)
    monkeypatch.setattr("kpack.gpus.detection.SYSFS", tmp_path / "no-gpus")
    monkeypatch.setattr("kpack.scan.hip_runtimes._SYSTEM_ROOTS", ())
    monkeypatch.setattr("kpack.scan.hip_runtimes.CONFIGURATION", Path("no such file"))
