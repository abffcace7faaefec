"""Public wheels, thinned by name from the index that pip uses, come out as they do from disk."""

import pytest
from pip._internal.commands import create_command

import kpack
from checks import corpus
from tests.bundles import files_of

# The second one's RECORD is wrong, and the third has thousands of members.
PROJECTS = ("gafime-rocm", "onnxruntime-rocm", "cupy-rocm-7-0")


@pytest.fixture
def index_url(monkeypatch):
    """pip's index, from its files and its variables. Its certificates come along."""
    options, _ = create_command("download").parse_args([])
    if options.cert:
        monkeypatch.setenv("SSL_CERT_FILE", options.cert)
    return options.index_url


@pytest.mark.parametrize("project", PROJECTS)
def test_by_name(tmp_path, index_url, project):
    row = next(row for row in corpus.rows() if row["requirement"].startswith(f"{project}=="))
    options = {"gpus": "gfx1100", "verify": True}
    (local,) = kpack.thin(corpus.fetch(project), tmp_path / "local", **options).wheels
    (remote,) = kpack.thin(
        row["requirement"], tmp_path / "out", index_url=index_url, python=row["python"], **options
    ).wheels
    fetch, (output,) = remote.fetch, remote.outputs
    print(f"\n{project}: {fetch.fetched_bytes:,} of {remote.size:,} bytes", end=", ")
    print(f"{fetch.requests} requests, checked by {fetch.checked}")
    assert list((tmp_path / "out").iterdir()) == [output.path]
    assert files_of(output.path) == files_of(local.outputs[0].path)
