"""Nothing from a package's metadata gets into a command, unless it is a valid name or version."""

import pytest

import kpack
from kpack.diagnostics.notices import messages
from tests.commands.doctor.installs import examine, name_index, unpack
from tests.support import LIBRARY, paths, wheel_of

HOSTILE = ["1.0$(touch x)", "1.0`id`", '1.0"; id; "', "1.0 --index-url=x", "\x1b[2J", "1" * 5000]


def rewrite_metadata(site, pattern, old, new):
    for path in site.glob(f"{pattern}.dist-info/METADATA"):
        path.write_text(path.read_text().replace(old, new))


def commands(verdict):
    texts = [*(finding.message for finding in verdict.findings), *messages(verdict.notices)]
    return [text.partition("run: ")[2] for text in texts if "run: " in text]


@pytest.mark.parametrize("text", HOSTILE, ids=lambda text: ascii(text[:12]))
@pytest.mark.parametrize("field", ["1.0", "demo"])
@pytest.mark.parametrize("changed", ["demo-*", "demo_device*", "*"])
def test_invalid_text_is_in_no_command(tmp_path, out, cli, text, field, changed):
    if field == "demo" and text[0] == "1":
        text = f"demo{text}"
    result = kpack.split(wheel_of(tmp_path), out)
    site = unpack(tmp_path / "env", *paths(result, "host"), *out.glob("*gfx11*"))
    rewrite_metadata(site, changed, field, text)
    for lost in (None, *site.glob("demo.kpack/*"), site / LIBRARY):
        if lost:
            lost.unlink()
        verdict = examine(site, "gfx1100,gfx90a")
        assert not verdict.ok
        for command in commands(verdict):
            assert (
                len(command) < 200 and not set(command) & set("$`;\x1b") and "index" not in command
            )
    assert "\x1b" not in cli("doctor", "--env", tmp_path / "env", "--gpus", "gfx1100").out


@pytest.mark.parametrize(
    ("version", "quoted"), [("1.0+rocm7.1", '"demo==1.0+rocm7.1"'), ("1!2.0", "'demo==1!2.0'")]
)
def test_a_valid_version_is_quoted_for_the_shell(tmp_path, version, quoted):
    site = unpack(tmp_path / "env", wheel_of(tmp_path, version=version))
    (site / LIBRARY).unlink()
    assert commands(examine(site)) == [f"pip install --force-reinstall --no-deps {quoted}"]


URL = "https://wheels.example/rocm%2B7/simple/?a=1&b=2"
CLEAN = "uv cache clean demo-device-gfx11"
PIN, EXTRA = '"demo-device-gfx11==1.0"', "device-gfx90a"


@pytest.fixture
def project(tmp_path, out, monkeypatch):
    """Makes a project around an install for gfx1100. Returns its site-packages."""

    def make(tool, settings="", lock="", is_locked=True, environment="app/.venv"):
        result = kpack.split(wheel_of(tmp_path), out)
        site = unpack(tmp_path / environment, *paths(result, "host"), *out.glob("*gfx11*"))
        (site / "demo-1.0.dist-info/INSTALLER").write_text(f"{tool} 2.0\n")
        (folder := tmp_path / "app").mkdir(exist_ok=True)
        (folder / "pyproject.toml").write_text(settings)
        if is_locked:
            (folder / f"{tool.lower()}.lock").write_text(f'[[package]]\nname = "Demo"\n{lock}')
        monkeypatch.chdir(folder)
        return site

    return make


def without_pack(site):
    (pack,) = site.glob("demo.kpack/*.kpack")
    pack.unlink()
    return site


@pytest.mark.parametrize(
    ("tool", "is_locked", "add", "again"),
    [
        (
            "pip",
            False,
            f'pip install --index-url "{URL}" "demo[{EXTRA}]==1.0"',
            f'pip install --force-reinstall --no-deps --index-url "{URL}" {PIN}',
        ),
        (
            "uv",
            False,
            f'uv pip install --index "{URL}" "demo[{EXTRA}]==1.0"',
            f'{CLEAN} && uv pip install --reinstall --no-deps --index "{URL}" {PIN}',
        ),
        (
            "uv",
            True,
            f'uv add --index "{URL}" "demo[{EXTRA}]"',
            f'{CLEAN} && uv pip install --reinstall --no-deps --index "{URL}" {PIN}',
        ),
        (
            "Poetry",
            True,
            f'poetry source add demo-index "{URL}" && poetry source add --priority supplemental'
            f' pypi && poetry add "demo[{EXTRA},plots]==1.0"',
            f'poetry run pip install --force-reinstall --no-deps --index-url "{URL}" {PIN}',
        ),
        ("pdm", True, f'pdm add "demo[{EXTRA},plots]==1.0"', "pdm sync --reinstall"),
    ],
)
def test_each_tools_command_names_the_publishers_index(project, tool, is_locked, add, again):
    site = project(tool, '[project]\ndependencies = ["demo[plots]>=1", "!"]', is_locked=is_locked)
    name_index(site, URL)
    verdict = examine(site, "gfx90a")
    assert commands(verdict) == [add] and URL in verdict.findings[0].message
    assert commands(examine(without_pack(site))) == [again]


@pytest.mark.parametrize("tool", ["pip", "uv", "Poetry", "pdm"])
@pytest.mark.parametrize("text", ["$(id)", "`id`", '"; id; "', "!!", "\\", " x", "\n", "é"])
def test_an_index_that_a_shell_would_interpret_is_in_no_advice(project, tool, text):
    site = project(tool)
    name_index(site, f"https://wheels.example/{text}")
    (finding,) = examine(site, "gfx90a").findings
    assert finding.message.endswith("install the device wheels of this release")


def test_a_project_keeps_its_own_index(project):
    settings = f'[[tool.uv.index]]\nurl = "{URL}/"'
    lock = '[[package]]\nname = "demo-device-gfx11"\nsource = {registry = "https://mirror.example"}'
    site = project("uv", settings, lock)
    name_index(site, URL)
    assert commands(examine(site, "gfx90a")) == [f'uv add "demo[{EXTRA}]"']
    assert commands(examine(without_pack(site)))[0].endswith(f'"https://mirror.example" {PIN}')


@pytest.mark.parametrize(
    ("tool", "table", "command"),
    [
        ("uv", "project.optional-dependencies", "uv sync --inexact --extra mi200"),
        ("uv", "dependency-groups", "uv sync --inexact --group mi200"),
        ("Poetry", "project.optional-dependencies", "poetry install --extras mi200"),
        ("Poetry", "dependency-groups", "poetry install --with mi200"),
        (
            "pdm",
            "dependency-groups",
            "pdm lock --update-reuse --group :all && pdm install --group mi200",
        ),
    ],
)
def test_a_group_that_has_the_extra_is_selected(project, tool, table, command):
    site = project(tool, f'[{table}]\nmi200 = ["demo[device-gfx9]"]\nnew = ["demo[device-gfx12]"]')
    assert commands(examine(site, "gfx90a")) == [command]


def test_one_gpus_command_does_not_undo_anothers(project):
    site = project("Poetry", '[tool.poetry.dependencies]\ndemo = {version = "*", extras = ["a"]}')
    assert set(commands(examine(site, "gfx90a,gfx1201"))) == {
        'poetry add "demo[a,device-gfx1201,device-gfx90a]==1.0"'
    }


def test_the_project_is_named_if_it_is_not_here(project, tmp_path, monkeypatch):
    site = project("uv", "not TOML")
    monkeypatch.chdir(tmp_path)
    assert f"; in {tmp_path / 'app'}, run: uv add" in examine(site, "gfx90a").findings[0].message


@pytest.mark.parametrize(("tool", "start"), [("uv", "uv pip install"), ("Poetry", "poetry add")])
def test_an_environment_outside_the_project(project, tool, start):
    """Poetry keeps its environments in a cache. One of uv's is the project's only if it says so."""
    site = project(tool, environment="elsewhere/env")
    assert f"; run: {start} " in examine(site, "gfx90a").findings[0].message
