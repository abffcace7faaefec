import os
from types import SimpleNamespace

import pytest

from kpack.cli.main import main

pytest.register_assert_rewrite("tests.support", "tests.bundles")


@pytest.fixture(autouse=True)
def _no_settings_from_outside(monkeypatch):
    starts = ("HSA_", "ROCM_", "ROCR_", "HIP_", "CUDA_", "SOURCE_DATE_EPOCH", "LD_LIBRARY_PATH")
    for name in list(os.environ):
        if name.startswith(starts):
            monkeypatch.delenv(name)


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def cli(capsys):
    def call(*arguments):
        try:
            status = main([str(argument) for argument in arguments])
        except SystemExit as stop:
            status = stop.code
        captured = capsys.readouterr()
        return SimpleNamespace(status=status, out=captured.out, err=captured.err)

    return call
