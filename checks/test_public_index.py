"""Public wheels, thinned by name from the index that pip uses, come out as they do from disk.

With its dependencies, one installs from its lock, and AMD's runtime loads its kernels.
"""

import sys
import tomllib

import pytest
from pip._internal.commands import create_command

import kpack
from checks import corpus
from checks.runtime.support import assert_same, fat_libraries, observe
from tests.commands.thin.fetching.support import without_origin
from tests.support import KPACK, Environment, run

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
        row["requirement"],
        tmp_path / "out",
        index_url=index_url,
        python=row["python"],
        no_deps=True,
        **options,
    ).wheels
    fetch, (output,) = remote.fetch, remote.outputs
    print(f"\n{project}: {fetch.fetched_bytes:,} of {remote.size:,} bytes", end=", ")
    print(f"{fetch.requests} requests, checked by {fetch.checked}")
    assert list((tmp_path / "out").iterdir()) == [output.path]
    assert without_origin(output.path) == without_origin(local.outputs[0].path)


@pytest.mark.parametrize("installer", ["pip", "uv"])
def test_with_its_dependencies(tmp_path, index_url, installer):
    def install(name, file):
        environment = Environment(tmp_path / name)
        python = "--python", environment.prefix / "bin/python"
        tool = ["pip", *python] if installer == "pip" else ["uv", "--system-certs", "pip"]
        own = python if installer == "uv" else ()
        run(sys.executable, "-m", *tool, "install", *own, "--no-cache-dir", "-r", file)
        run(sys.executable, "-m", *tool, "check", *own)
        return environment

    (listed := tmp_path / "requirements.txt").write_text(
        "onnxruntime-rocm==1.22.2.post3\ncupy-rocm-7-0==14.2.0\n"
    )
    thin, mine = [*KPACK, "thin", "-r", listed, "--python", sys.executable], tmp_path / "mine"
    print(run(*thin, "--gpus", "RX 7900 XTX", "-o", mine))
    locked = tomllib.loads((mine / "pylock.toml").read_text())["packages"]
    thinned = {package["name"] for package in locked if "path" in package["wheels"][0]}
    assert (
        thinned == {"onnxruntime-rocm", "cupy-rocm-7-0"} < {package["name"] for package in locked}
    )

    fat, thin_form = install("fat", listed), install("thin", mine / "pylock.toml")
    libraries = fat_libraries(fat.site)
    expected, found = (observe(form.site, libraries, ["gfx1100"]) for form in (fat, thin_form))
    assert_same(expected, found, "the environment from the lock")
    sizes = [
        sum((form.site / name).stat().st_size for name in libraries) for form in (fat, thin_form)
    ]
    print(f"{len(libraries)} libraries: {sizes[0]:,} bytes, then {sizes[1]:,}")
    assert sizes[1] < sizes[0] / 2
    run(*KPACK, "doctor", "--env", thin_form.prefix, "--gpus", "gfx1100")
