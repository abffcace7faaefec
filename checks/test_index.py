"""`make index`: the manual's recipes publish to real indexes on loopback, and users install.

Each row of the switch's table prints the files that were downloaded.
"""

import os
import re
import shutil
import sys
import tomllib
from types import SimpleNamespace

import pytest

import kpack
from checks.indexes import INSTALLERS, block, static_index, uploaded_index
from checks.projects import Project
from checks.runtime.support import install, loaded, rebuilt
from fixtures.wheels import binary
from tests.bundles import files_of, kernels
from tests.releases import WINDOWS, release_of
from tests.support import KPACK, LIBRARY, ROOT, Environment, run, wheel_of

MINOR = sys.version_info.minor
HERE, NEXT = (f"cp3{n}-cp3{n}-manylinux_2_17_x86_64" for n in (MINOR, MINOR + 1))
GPUS = {
    HERE: ["gfx90a", "gfx1100", "gfx1201"],
    NEXT: ["gfx90a", "gfx1100", "gfx1030"],
    WINDOWS: ["gfx1100", "gfx1201"],
}
EVERY_GPU = set(GPUS[HERE])
FAMILY = {"gfx90a": "gfx9", "gfx1100": "gfx11", "gfx1201": "gfx12"}
FORCE = "ROCM_BOOTSTRAP_FORCE_GFX_ARCH"

each_installer = pytest.mark.parametrize("installer", INSTALLERS)


@pytest.fixture(autouse=True)
def _settings(monkeypatch):
    monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)  # no other index
    monkeypatch.setenv(FORCE, "gfx1100")


@pytest.fixture
def index(tmp_path):
    with static_index(tmp_path) as opened:
        yield opened


def publish(index, version, flags="", gpus=GPUS, **options):
    """Returns the files of the fat wheel for this machine."""
    job = index.job()
    fat = release_of(job / "wheelhouse", gpus, salt=index.jobs, version=version, **options)
    index.publish(job, flags)
    return files_of(fat[0])


def served(environment, fat):
    """The GPUs that get their kernels. No GPU may get any others."""
    files, gpus = environment.files(), set()
    for gpu in GPUS[HERE]:
        found = kernels(files, LIBRARY, gpu)
        if any(found):
            assert found == kernels(fat, LIBRARY, gpu)
            gpus.add(gpu)
    return gpus


def families_in(file_names):
    return set(re.findall(r"demo_device_(gfx\w+)-", " ".join(file_names)))


@pytest.fixture(scope="module", params=[uploaded_index, static_index], ids=["twine", "static"])
def filled(request, tmp_path_factory):
    """1.0 has `auto`, 1.1 a list, and 1.2 the default. Three packages depend on it."""
    with request.param(tmp_path_factory.mktemp("index")) as index:
        index.has_metadata_files = request.param is static_index
        index.fat = {
            "1.0": publish(index, "1.0", "--default auto"),
            "1.1": publish(index, "1.1", "--default gfx90a,gfx1201"),
            "1.2": publish(index, "1.2"),
        }
        index.publish_dependents(app="demo", narrow="demo[device-gfx11]")
        yield index


# What is installed, one command after the other; the release; the GPUs that then have kernels.
TABLE = [
    ("demo", "1.2", EVERY_GPU),
    ("app", "1.2", EVERY_GPU),
    ("demo[device-gfx11]==1.1, -U demo", "1.2", EVERY_GPU),
    ("demo[device-gfx11]", "1.2", {"gfx1100"}),
    ("app demo[device-gfx11]", "1.2", {"gfx1100"}),
    ("demo[device-gfx11], app", "1.2", {"gfx1100"}),
    ("demo[device-gfx1100,device-gfx120x]", "1.2", EVERY_GPU),
    ("demo[device-gfx1100] demo-device-gfx12", "1.2", {"gfx1100", "gfx1201"}),
    ("app narrow", "1.2", {"gfx1100"}),
    ("demo==1.1", "1.1", {"gfx90a", "gfx1201"}),
    ("demo[device-gfx1100]==1.1", "1.1", {"gfx1100"}),
    ("demo==1.0", "1.0", {"gfx1100"}),
    ("--only-binary :all: demo==1.0", "1.0", EVERY_GPU),
    ("demo[device-gfx90a]==1.0", "1.0", {"gfx90a"}),
]


@each_installer
@pytest.mark.parametrize(("commands", "version", "gpus"), TABLE, ids=[row[0] for row in TABLE])
def test_the_switch(filled, capsys, installer, commands, version, gpus):
    name, fetched = re.sub(r"\W", "_", commands), set()
    for command in commands.split(", "):
        environment = filled.install(installer, name, *command.split())
        fetched |= environment.fetched
    with capsys.disabled():
        kind = "static" if filled.has_metadata_files else "twine"
        short = sorted("-".join(file.split("-")[:2]) for file in fetched)
        print(f"\n{kind:6} {installer:3} {commands:38} {' '.join(short)}", end=" ")
    assert served(environment, filled.fat[version]) == gpus
    # Here pip meets plain `demo` first. Without metadata files, it must download to read them.
    looks_first = (installer, commands, filled.has_metadata_files) == ("pip", "app narrow", False)
    if not looks_first:
        assert families_in(fetched) == {FAMILY[gpu] for gpu in gpus}


def test_a_resolver_that_prefers_the_lowest_version(filled):
    environment = filled.install("uv", "lowest", "--resolution", "lowest", "demo==1.2")
    assert served(environment, filled.fat["1.2"]) == EVERY_GPU


@pytest.mark.parametrize(
    ("requirement", "gpus"), [("demo", EVERY_GPU), ("demo[device-gfx1100]", {"gfx1100"})]
)
def test_pip_with_required_hashes(filled, tmp_path, requirement, gpus):
    (tmp_path / "in.txt").write_text(requirement)
    command = ["pip", "compile", tmp_path / "in.txt", "--generate-hashes", "-i", filled.simple]
    locked = run(sys.executable, "-m", "uv", "--no-config", "--no-cache", *command)
    (tmp_path / "locked.txt").write_text(locked)
    arguments = ["--require-hashes", "-r", tmp_path / "locked.txt"]
    environment = filled.install("pip", f"hashes-{len(gpus)}", *arguments)
    assert served(environment, filled.fat["1.2"]) == gpus


def test_the_switch_holds_back_no_kind_of_version(index):
    """Each is installed over the one before, and has other kernels."""
    versions = ["1.0", "2.0.dev1", "2.0rc1", "2.0", "2.0+rocm7.1", "2.0.post1", "2.0.0.1"]
    for number, version in enumerate(versions):
        fat = publish(index, version, gpus={HERE: GPUS[HERE]})
        for installer in INSTALLERS:
            upgrade = ["-U", "--pre"] if re.search("dev|rc1", version) else ["-U"]
            plain = index.install(installer, "plain", *upgrade, "demo", cache=f"a{number}")
            assert served(plain, fat) == EVERY_GPU, (installer, version)
            extra = "demo[device-gfx1100]"
            narrow = index.install(installer, "narrow", *upgrade, extra, cache=f"b{number}")
            assert served(narrow, fat) == {"gfx1100"}, (installer, version)


def test_a_rebuild_with_other_device_wheels(index):
    publish(index, "1.0", "--default auto", build="1")
    fat = publish(index, "1.0", "--by target", build="2")
    for installer in INSTALLERS:
        assert served(index.install(installer, "user", "demo"), fat) == EVERY_GPU


@each_installer
def test_upgrades_end_with_the_right_kernels_in_amds_runtime(index, installer):
    """From the fat release to a split one, and on to another. No kernel is executed."""
    builds = [binary("plain.so"), rebuilt(binary("plain.so")), binary("plain.so")]
    before = None
    for number, library in enumerate(builds):
        job = index.job()
        fat = wheel_of(job / "wheelhouse", library, version=f"1.{number}")
        (index.publish if number else index.publish_unsplit)(job)
        reference = install([fat], job / "fat") / LIBRARY
        expected = {gpu: loaded(reference, gpu) for gpu in sorted(EVERY_GPU)}
        assert expected != before
        before = expected

        plain = index.install(installer, "plain", "-U", "demo", cache=f"a{number}")
        assert bool(families_in(plain.fetched)) == bool(number)
        assert {gpu: loaded(plain.site / LIBRARY, gpu) for gpu in expected} == expected
        narrow = index.install(
            installer, "narrow", "-U", "demo[device-gfx1100]", cache=f"b{number}"
        )
        assert families_in(narrow.fetched) == ({"gfx11"} if number else set())
        assert loaded(narrow.site / LIBRARY, "gfx1100") == expected["gfx1100"]


def locked_project(index, text, default_index=None):
    project = index.folder / "project"
    project.mkdir(exist_ok=True)
    (project / "pyproject.toml").write_text(text)

    def uv(*arguments):
        options = ["--default-index", default_index or index.simple, "--project", project]
        options += ["--python", sys.executable, "--cache-dir", index.folder / "uv"]
        # Unlike --no-config, these leave the project's own settings in force.
        settings = {name: value for name, value in os.environ.items() if not name.startswith("UV_")}
        settings |= {"XDG_CONFIG_HOME": str(project), "XDG_CONFIG_DIRS": str(project)}
        if default_index is None:
            options.append("--no-config")
        return run(sys.executable, "-m", "uv", *arguments, *options, env=settings)

    uv("lock")
    return project, uv


def depending_on(requirement):
    return (
        f'[project]\nname = "p"\nversion = "1"\nrequires-python = ">=3.{MINOR}"\n'
        f'dependencies = ["{requirement}"]\n'
    )


@pytest.mark.parametrize(
    ("flags", "requirement", "gpus"),
    [
        ("", "demo", EVERY_GPU),
        ("--share", "demo", EVERY_GPU),
        ("", "demo[device-gfx1100]", {"gfx1100"}),
        ("--default none", "demo[device-all]", EVERY_GPU),
        ("--default auto", "demo[device-all]", EVERY_GPU),
    ],
)
def test_uv_locks_a_release_whose_platforms_differ(index, flags, requirement, gpus):
    fat = publish(index, "1.0", flags)
    project, uv = locked_project(index, depending_on(requirement))
    uv("sync", "--locked")
    assert served(Environment(project / ".venv"), fat) == gpus

    # The same lock, on the release's other platform.
    exported = index.folder / "requirements.txt"
    exported.write_text(uv("export", "--locked"))
    windows = ["--python-platform", "windows", "--python-version", "3.12"]
    index.install("uv", "windows", *windows, "--target", index.folder / "win", "-r", exported)
    expected = {FAMILY[gpu] for gpu in gpus.intersection(GPUS[WINDOWS])}
    assert families_in(os.listdir(index.folder / "win")) == expected

    fat = publish(index, "1.1", flags)
    uv("lock", "--upgrade-package", "demo")
    uv("sync", "--locked")
    assert served(Environment(project / ".venv"), fat) == gpus


def test_an_explicit_index_as_the_manual_sets_it_up(index, tmp_path):
    fat = publish(index, "1.0", gpus={HERE: ["gfx90a", "gfx1100"]})
    text = block("publishing.md", "toml", "explicit").replace("https://example.org", index.url)
    with static_index(tmp_path / "stands-in-for-pypi") as pypi:
        project, uv = locked_project(index, text, pypi.simple)
        uv("sync", "--locked")
        assert served(Environment(project / ".venv"), fat) == {"gfx1100"}
        assert pypi.log.read_text() == ""

        # With a source for the host alone, uv asks the other index.
        (project / "uv.lock").unlink()
        with pytest.raises(AssertionError, match="demo-device"):
            locked_project(index, re.sub(r"(?m)^demo-device.*\n", "", text), pypi.simple)
        assert "/simple/demo-device" in pypi.log.read_text()


def test_poetry_as_the_manual_sets_it_up(index, tmp_path):
    fat = publish(index, "1.0")
    with static_index(tmp_path / "stands-in-for-pypi") as pypi:
        sources = block("publishing.md", "toml", "poetry").replace("https://example.org", index.url)
        sources = sources.replace('"PyPI"', f'"stand-in"\nurl = "{pypi.simple}"')
        project = Project(tmp_path, "any", index)
        project.declare("demo[device-gfx1100]", sources)
        project.shell("poetry install")
        assert pypi.log.read_text() == ""
    assert served(Environment(project.prefix), fat) == {"gfx1100"}


def test_pixi_as_the_manual_sets_it_up(index, tmp_path):
    pixi = ROOT / "build/pixi/bin/pixi"
    if not pixi.exists():
        run("micromamba", "create", "-y", "-q", "-p", pixi.parents[1], "-c", "conda-forge", "pixi")
    fat = publish(index, "1.0")
    with static_index(tmp_path / "stands-in-for-pypi") as pypi:
        tables = block("publishing.md", "toml", "pypi-options")
        tables = tables.replace("https://example.org", index.url)
        tables = tables.replace("options]", f'options]\nindex-url = "{pypi.simple}"')
        # With a map of its own, pixi does not download the one from conda's names to PyPI's.
        (tmp_path / "names.json").write_text("{}")
        (tmp_path / "pixi.toml").write_text(
            '[workspace]\nchannels = ["conda-forge"]\nplatforms = ["linux-64"]\n'
            'conda-pypi-map = { conda-forge = "names.json" }\n'
            f'[dependencies]\npython = "3.{MINOR}.*"\n{tables}'
        )
        run(pixi, "install", cwd=tmp_path, env=os.environ | {"PIXI_CACHE_DIR": str(tmp_path / "c")})
        assert pypi.log.read_text() == ""
    site = tmp_path / f".pixi/envs/default/lib/python3.{MINOR}/site-packages"
    files = {p.relative_to(site).as_posix(): p.read_bytes() for p in site.rglob("*") if p.is_file()}
    assert served(SimpleNamespace(files=lambda: files), fat) == {"gfx1100"}


@each_installer
def test_a_release_that_is_yanked_as_the_manual_says(index, installer):
    old, fat = publish(index, "1.0"), publish(index, "2.0")
    page = index.folder / "site/simple/demo/index.html"
    text, count = re.subn(r'(href="[^"]*demo-2\.0-)', r'data-yanked="" \1', page.read_text())
    page.write_text(text)
    assert count == len(GPUS)
    assert served(index.install(installer, "latest", "demo"), old) == EVERY_GPU
    assert served(index.install(installer, "pinned", "demo==2.0"), fat) == EVERY_GPU
    narrow = index.install(installer, "narrow", "demo[device-gfx1100]==2.0")
    assert served(narrow, fat) == {"gfx1100"}
    assert kpack.verify("demo==2.0", index_url=index.simple).ok


@pytest.mark.parametrize("flags", ["", "--share"])
def test_one_more_python_keeps_a_lock_valid(index, flags):
    job = index.job()
    (first,) = release_of(job / "wheelhouse", {HERE: GPUS[HERE]})
    index.publish(job, flags)
    project, uv = locked_project(index, depending_on("demo"))
    later = index.job()
    release_of(later / "wheelhouse", {HERE: GPUS[HERE], NEXT: GPUS[HERE]})
    index.publish(later, f"--previous {job}/release.json")
    shutil.rmtree(index.folder / "uv")
    uv("sync", "--frozen")
    assert served(Environment(project / ".venv"), files_of(first)) == EVERY_GPU
    verdict = kpack.verify("demo==1.0", index_url=index.simple)
    assert verdict.ok and f"demo-1.0-{NEXT}.whl" in verdict.checked


def test_the_workflow_publishes_with_the_hosts_last(tmp_path):
    steps = re.findall(r"- run: (.*)", block("publishing.md", "yaml", "twine upload"))
    recipe = "\n".join(step for step in steps if not step.startswith("pipx "))
    assert "kpack verify --index-url" in recipe.splitlines()[-1]
    with uploaded_index(tmp_path, recipe) as index:
        earlier = release_of(tmp_path / "earlier", GPUS, version="0.9")
        last = run(*KPACK, "split", *earlier, "--dry-run", "--json")
        (tmp_path / "previous.json").write_text(last)
        index.recipe = f"cp ../previous.json .; INDEX={index.simple}\n{recipe}"
        fat = publish(index, "1.0", "--variant-label amd")
        assert served(index.install("uv", "user", "demo"), fat) == EVERY_GPU
    uploaded = sorted((tmp_path / "packages").iterdir(), key=lambda path: path.stat().st_mtime_ns)
    assert [path.name for path in uploaded[-3:]] == sorted(f"demo-1.0-{tag}.whl" for tag in GPUS)
    assert len(list(tmp_path.glob("job-1/dist/*-amd.whl"))) == 3
    assert not [path for path in uploaded if path.name.endswith("-amd.whl")]


@pytest.mark.parametrize("sees_a_gpu", [True, False])
def test_a_lock_holds_the_choice_of_the_machine_that_wrote_it(index, monkeypatch, sees_a_gpu):
    fat = publish(index, "1.0", "--default auto")
    if not sees_a_gpu:
        monkeypatch.setenv("ROCM_BOOTSTRAP_DISABLE_DETECTION", "1")
    project, uv = locked_project(index, depending_on("demo"))
    locked = {
        package["name"] for package in tomllib.loads((project / "uv.lock").read_text())["package"]
    }
    assert ("demo-device-gfx9" in locked) != sees_a_gpu
    monkeypatch.delenv("ROCM_BOOTSTRAP_DISABLE_DETECTION", raising=False)
    monkeypatch.setenv(FORCE, "gfx90a")
    shutil.rmtree(index.folder / "uv")
    uv("sync", "--frozen")
    assert served(Environment(project / ".venv"), fat) == ({"gfx1100"} if sees_a_gpu else EVERY_GPU)


@each_installer
def test_a_cached_choice_is_named_by_doctor_and_mended_by_the_extra(
    tmp_path, monkeypatch, installer
):
    with uploaded_index(tmp_path) as index:
        fat = publish(index, "1.0", "--default auto")
        index.install(installer, "first", "demo", cache="shared")
        monkeypatch.setenv(FORCE, "gfx90a")
        environment = index.install(installer, "second", "demo", cache="shared")
        assert served(environment, fat) == {"gfx1100"}
        (finding,) = kpack.doctor(environment.prefix).findings
        assert "cache" in finding.message and "demo[device-gfx90a]" in finding.message
        index.install(installer, "second", "demo[device-gfx90a]", cache="shared")
    assert "gfx90a" in served(environment, fat)
    assert kpack.doctor(environment.prefix).ok
