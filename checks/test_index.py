"""`make index`: the manual's recipe publishes to a real index on loopback, and users install."""

import os
import re
import shutil
import socket
import subprocess
import sys
import time
import tomllib
from contextlib import suppress

import pytest

import kpack
from fixtures.wheels import make_wheel
from tests.bundles import files_of, kernels
from tests.releases import WINDOWS, release_of
from tests.support import LIBRARY, ROOT, Environment, packs_in, run

RECIPE = re.search(r"```sh\n(.*?)```", (ROOT / "docs/releasing.md").read_text(), re.DOTALL)[1]
MINOR = sys.version_info.minor
HERE, NEXT = (f"cp3{n}-cp3{n}-manylinux_2_17_x86_64" for n in (MINOR, MINOR + 1))
GPUS = {
    HERE: ["gfx90a", "gfx1100"],
    NEXT: ["gfx90a", "gfx1100", "gfx1030"],
    WINDOWS: ["gfx1100", "gfx1201"],
}
FORCE = "ROCM_BOOTSTRAP_FORCE_GFX_ARCH"


class Index:
    def __init__(self, folder, url):
        self.folder, self.url, self.simple = folder, url, f"{url}/simple/"

    def publish(self, version, default, share=True):
        """Returns the files of the fat wheel for this machine."""
        job = self.folder / f"job-{version}"
        fat = release_of(job / "wheelhouse", GPUS, salt=version, version=version)
        assert "--share --default all" in RECIPE
        recipe = RECIPE.replace("--default all", f"--default {default}")
        self._run(recipe if share else recipe.replace("--share ", ""), job)
        return files_of(fat[0])

    def publish_dependent(self):
        headers = "Requires-Dist: demo\n"
        wheel = make_wheel(
            self.folder, {"app.py": b""}, name="app", tag="py3-none-any", headers=headers
        )
        self._run(f"twine upload {wheel.name}", self.folder)

    def _run(self, script, folder):
        twine = {"REPOSITORY_URL": self.url, "USERNAME": "any", "PASSWORD": "any"}
        settings = os.environ | {f"TWINE_{name}": value for name, value in twine.items()}
        run("bash", "-e", "-o", "pipefail", "-c", script, cwd=folder, env=settings)


@pytest.fixture
def index(tmp_path, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    (packages := tmp_path / "packages").mkdir()
    command = ["run", "-i", "127.0.0.1", "-p", port, "-a", ".", "-P", ".", "--disable-fallback"]
    server = subprocess.Popen(
        [sys.executable, "-m", "pypiserver", *map(str, command), packages],
        stderr=subprocess.DEVNULL,
    )
    for _ in range(300):
        with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
            break
        time.sleep(0.1)
    monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)  # no other index
    monkeypatch.setenv(FORCE, "gfx1100")
    yield Index(tmp_path, f"http://127.0.0.1:{port}")
    server.terminate()
    server.wait()


def install(index, installer, name, *arguments):
    """Into the environment `name`. All of one installer's environments share a cache."""
    environment, cache = Environment(index.folder / f"{installer}-{name}"), index.folder / installer
    python = environment.prefix / "bin/python"
    if installer == "pip":
        command = [
            "pip",
            "--isolated",
            "--python",
            python,
            "install",
            "--disable-pip-version-check",
        ]
        command += ["--trusted-host", "127.0.0.1"]  # without it, pip caches nothing over HTTP
    else:
        command = ["uv", "--no-config", "pip", "install", "--python", python]
    run(sys.executable, "-m", *command, "--cache-dir", cache, "-i", index.simple, *arguments)
    return environment


def served(environment, fat):
    """The GPUs that get their kernels. No GPU may get any others."""
    files, gpus = environment.files(), set()
    for gpu in GPUS[HERE]:
        found = kernels(files, LIBRARY, gpu)
        if any(found):
            assert found == kernels(fat, LIBRARY, gpu)
            gpus.add(gpu)
    return gpus


@pytest.mark.parametrize(
    ("default", "gpus", "share"),
    [
        ("none", set(), True),
        ("all", {"gfx90a", "gfx1100"}, True),
        ("gfx90a,gfx1201", {"gfx90a"}, False),
        ("auto", {"gfx1100"}, True),
        ("auto", {"gfx1100"}, False),
    ],
)
def test_install_upgrade_and_depend(index, default, gpus, share):
    old = index.publish("1.0", default, share)
    for installer in ("pip", "uv"):
        assert served(install(index, installer, "user", "demo"), old) == gpus
        assert "gfx90a" in served(install(index, installer, "extra", "demo[device-gfx90a]"), old)
    new = index.publish("1.1", default, share)
    index.publish_dependent()
    for installer in ("pip", "uv"):
        for name, arguments in [("user", "-U demo"), ("extra", "-U demo"), ("app", "app")]:
            environment = install(index, installer, name, *arguments.split())
            assert (environment.site / "demo-1.1.dist-info").is_dir()
            assert served(environment, new) == gpus, (installer, name)


def locked_project(index, requirement):
    project = index.folder / "project"
    project.mkdir()
    (project / "pyproject.toml").write_text(
        f'[project]\nname = "p"\nversion = "1"\nrequires-python = ">=3.{MINOR}"\n'
        f'dependencies = ["{requirement}"]\n'
    )

    def uv(*arguments):
        options = ["--default-index", index.simple, "--cache-dir", index.folder / "uv"]
        options += ["--python", sys.executable, "--no-config", "--project", project]
        return run(sys.executable, "-m", "uv", *arguments, *options)

    uv("lock")
    return project, uv


@pytest.mark.parametrize("share", [False, True])
@pytest.mark.parametrize(
    ("default", "requirement"), [("all", "demo"), ("none", "demo[device-all]")]
)
def test_uv_locks_a_release_whose_platforms_differ(index, default, requirement, share):
    fat = index.publish("1.0", default, share)
    project, uv = locked_project(index, requirement)
    uv("sync", "--locked")
    assert served(Environment(project / ".venv"), fat) == {"gfx90a", "gfx1100"}

    # The same lock, on the release's other platform.
    exported = index.folder / "requirements.txt"
    exported.write_text(uv("export", "--locked"))
    windows = ["--python-platform", "windows", "--python-version", "3.12"]
    install(index, "uv", "windows", *windows, "--target", index.folder / "win", "-r", exported)
    found = [path.as_posix() for path in (index.folder / "win").rglob("*.kpack")]
    assert set(packs_in(found)) == set(GPUS[WINDOWS])


@pytest.mark.parametrize("sees_a_gpu", [True, False])
def test_a_lock_holds_the_choice_of_the_machine_that_wrote_it(index, monkeypatch, sees_a_gpu):
    fat = index.publish("1.0", "auto")
    if not sees_a_gpu:
        monkeypatch.setenv("ROCM_BOOTSTRAP_DISABLE_DETECTION", "1")
    project, uv = locked_project(index, "demo")
    locked = {
        package["name"] for package in tomllib.loads((project / "uv.lock").read_text())["package"]
    }
    assert ("demo-device-gfx9" in locked) != sees_a_gpu
    monkeypatch.delenv("ROCM_BOOTSTRAP_DISABLE_DETECTION", raising=False)
    monkeypatch.setenv(FORCE, "gfx90a")
    shutil.rmtree(index.folder / "uv")
    uv("sync", "--frozen")
    assert served(Environment(project / ".venv"), fat) == {"gfx1100"} | (
        set() if sees_a_gpu else {"gfx90a"}
    )


@pytest.mark.parametrize("installer", ["pip", "uv"])
def test_a_cached_choice_is_named_by_doctor_and_mended_by_the_extra(index, monkeypatch, installer):
    fat = index.publish("1.0", "auto")
    install(index, installer, "first", "demo")
    monkeypatch.setenv(FORCE, "gfx90a")
    environment = install(index, installer, "second", "demo")
    assert served(environment, fat) == {"gfx1100"}
    (finding,) = kpack.doctor(environment.prefix).findings
    assert "cache" in finding.message and "demo[device-gfx90a]" in finding.message
    assert "gfx90a" in served(install(index, installer, "second", "demo[device-gfx90a]"), fat)
    assert kpack.doctor(environment.prefix).ok


@pytest.mark.parametrize("installer", ["pip", "uv"])
def test_only_binary(index, installer):
    only = ["--only-binary", ":all:"]
    fat = index.publish("1.0", "all")
    assert served(install(index, installer, "all", *only, "demo"), fat) == {"gfx90a", "gfx1100"}
    fat = index.publish("1.1", "auto")
    with pytest.raises(AssertionError, match="demo-device-auto"):
        install(index, installer, "refused", *only, "demo==1.1")
    allowed = install(
        index, installer, "auto", *only, "--no-binary", "demo-device-auto", "demo==1.1"
    )
    assert served(allowed, fat) == {"gfx1100"}
