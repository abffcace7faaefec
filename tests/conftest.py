import os
import zipfile
from types import SimpleNamespace

import pytest

import kpack
from kpack.cli.main import main
from kpack.loaders import LOADERS
from tests.repacking import merge, thin
from tests.support import (
    paths,
    snapshot,
)


@pytest.fixture(autouse=True)
def _no_settings_from_outside(monkeypatch):
    starts = ("HSA_", "ROCM_", "ROCR_", "HIP_", "CUDA_", "SOURCE_DATE_EPOCH", "LD_LIBRARY_PATH")
    for name in list(os.environ):
        if name.startswith(starts):
            monkeypatch.delenv(name)


@pytest.fixture
def amds_loader(monkeypatch):
    """Every split of this test is as if `--loader rocm` had been given."""
    monkeypatch.setitem(LOADERS, "kpack", LOADERS["rocm"])


@pytest.fixture(params=["kpack", "rocm"])
def each_loader(request):
    """Runs a test once for each format."""
    if request.param == "rocm":
        request.getfixturevalue("amds_loader")
    return request.param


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


@pytest.fixture(params=[kpack.split, thin, merge], ids=lambda function: function.__name__)
def repack(request, out):
    """Runs the command, checks what must always hold, and returns the main output."""

    def run(fat):
        result = request.param(fat, out)
        assert kpack.verify(out, against=fat).findings == ()
        for wheel in paths(result):
            assert zipfile.ZipFile(wheel).testzip() is None
        return paths(result)[0]

    return run


@pytest.fixture(params=[kpack.split, thin, kpack.merge], ids=lambda function: function.__name__)
def refuses(request, tmp_path, out):
    def check(wheel, message, folder=out):
        before = snapshot(tmp_path)
        with pytest.raises(kpack.KpackError, match=message):
            request.param(wheel, folder)
        assert snapshot(tmp_path) == before

    return check
