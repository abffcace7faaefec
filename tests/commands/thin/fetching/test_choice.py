"""Which wheel is chosen, and what is never looked up."""

import sys

import pytest

import kpack
from fixtures.wheels import make_wheel
from tests.commands.thin.fetching.server import JSON
from tests.commands.thin.fetching.support import NAME, fetch
from tests.support import Environment, run, runs_fixtures

ANY = "py3-none-any"


@pytest.fixture
def publish(server, tmp_path):
    def add(version, tag=ANY, build="", headers="", **link):
        wheel = make_wheel(
            tmp_path / "in", {}, version=version, tag=tag, build=build, headers=headers
        )
        server.add(wheel, **link)

    return add


@runs_fixtures
@pytest.mark.parametrize(
    ("requirement", "chosen"),
    [
        ("Demo", "2.0-2-cp312-cp312-manylinux_2_17_x86_64"),
        ("demo==3.0", f"3.0-{ANY}"),
        ("demo<2", f"1.0+rocm7.10-{ANY}"),
        ("demo==1.0+rocm7.2", f"1.0+rocm7.2-{ANY}"),
        ("demo>=2.0rc1", f"7.0rc1-{ANY}"),
        ("demo>6", f"7.0rc1-{ANY}"),
    ],
)
def test_the_choice_is_pips(server, publish, tmp_path, out, requirement, chosen):
    for version in ("1.0", "1.0+rocm7.2", "1.0+rocm7.10", "2.0", "7.0rc1"):
        publish(version)
    for build in ("1", "2"):
        publish("2.0", "cp312-cp312-manylinux_2_17_x86_64", build)
    publish("3.0", yanked=True)
    publish("4.0", python=">=3.13")
    publish("5.0", headers="Requires-Python: >=3.13\n")
    publish("6.0", "cp313-cp313-manylinux_2_17_x86_64")
    for server.speaks_json in (False, True):
        assert fetch(server, out, requirement).source.name == f"demo-{chosen}.whl"
    assert [path.name for path in out.iterdir()] == [f"demo-{chosen}.whl"]
    pip = [sys.executable, "-m", "pip", "--isolated", "--disable-pip-version-check", "download"]
    pip += ["--no-cache-dir", "--only-binary=:all:", "--python-version=3.12", "-i", server.index]
    run(*pip, requirement, "-d", tmp_path / "pip")
    assert [path.name for path in (tmp_path / "pip").iterdir()] == [f"demo-{chosen}.whl"]


def test_an_error_says_what_is_on_offer(publish, refused):
    publish("1.0", "cp39-cp39-win_amd64")
    publish("1.0", "cp310-cp310-linux_x86_64")
    publish("2.0", yanked=True)
    publish("3.0", python=">=3.13")
    publish("4.0", headers="Requires-Python: <3\n")
    refused("(?s)no wheels with a matching Python.*cp39.*cp310", "demo<2")
    refused("yanked", "demo==2.*")
    refused("Python>=3.13", "demo==3")


def test_the_python_is_the_active_environments(server, publish, tmp_path, out, monkeypatch):
    publish("1.0")
    publish("2.0", "py399-none-any")
    (other := tmp_path / "other/bin/python").parent.mkdir(parents=True)
    other.write_text("#!/bin/sh\n")
    other.chmod(0o755)

    def version(python=None):
        return fetch(server, out, "demo", python=python).source.name.split("-")[1]

    real = Environment(tmp_path / "real").prefix
    monkeypatch.setenv("VIRTUAL_ENV", str(real))
    monkeypatch.setenv("PATH", str(other.parent))
    assert (version(), version(sys.executable), version("3.99")) == ("1.0", "1.0", "2.0")
    monkeypatch.delenv("VIRTUAL_ENV")
    monkeypatch.delenv("CONDA_PREFIX", raising=False)
    assert version(real) == "1.0"
    with pytest.raises(kpack.KpackError, match=f"{other} does not say"):
        version()


@pytest.mark.parametrize(
    ("python", "message"), [("nowhere", "no Python at"), ("true", "does not say")]
)
def test_a_python_that_is_none(refused, python, message):
    refused(message, python=python)


@pytest.mark.parametrize("source", [NAME, "torch.whl", "wheels/torch", "./torch", "libtorch.so.2"])
def test_a_mistyped_path_stays_off_the_network(server, refused, source):
    refused("No such file", source)
    assert not server.log


def test_a_name_needs_an_index(out):
    with pytest.raises(kpack.KpackError, match=r"torch: No such file.*\n.*--index-url"):
        kpack.thin("torch", out, gpus="gfx1100")


@pytest.mark.parametrize(
    ("kind", "page"), [(JSON, b"[]"), (JSON, b"{"), (JSON, b'{"files": [1]}'), ("image/png", b"")]
)
def test_a_page_that_is_no_index(server, refused, kind, page):
    server.before = lambda request: request.answer(200, {"Content-Type": kind}, page)
    refused("cannot read the page|not the page of a package index")


def test_a_link_to_a_local_file_is_not_followed(server, fat, refused):
    server.files_at = fat.parent.as_uri()
    refused("the index's link to .* does not start with https://")
