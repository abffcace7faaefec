"""No history of installs breaks a split release. `make index` takes longer walks."""

import subprocess

import pytest

import kpack
from fixtures.wheels import BIN
from kpack.cli.main import main
from tests.histories import GPUS, SWITCH, Folder, User, fat_wheel, make_release, make_releases
from tests.loaders.reading import places_seen
from tests.loaders.recording import topology
from tests.support import runs_fixtures

pytestmark = runs_fixtures


@pytest.fixture(scope="module")
def releases(tmp_path_factory):
    return make_releases(tmp_path_factory.mktemp("releases"))


@pytest.fixture(params=["pip", "uv"])
def user(request, tmp_path, releases):
    return User(Folder(tmp_path, request.param), dict(releases))


@pytest.mark.parametrize(("installer", "seed"), [("pip", 0), *(("uv", n) for n in range(4))])
def test_a_random_walk(tmp_path, releases, installer, seed):
    User(Folder(tmp_path, installer), releases).walk(seed, 10)


@pytest.mark.parametrize("gpu", [None, "gfx1100"])
def test_from_fat_to_split(user, gpu):
    user.install("fat")
    user.install("by family", gpu)
    assert user.served() == ({"gfx1100", "gfx1101"} if gpu else set(GPUS))


@pytest.mark.parametrize("uninstalls", [False, True])
def test_from_split_to_fat_and_back(user, uninstalls):
    for name in ("by family", "fat", "by family"):
        if uninstalls and user.current:
            user.uninstall()
        user.install(name)


def test_leftovers_are_uninstalled_under_a_fat_release(user):
    user.install("by family")
    user.install("fat again")
    user.remove_leftovers()
    assert list(user.installed()) == ["demo"]


@pytest.mark.parametrize("is_told", [False, True], ids=["alone", "with --previous"])
def test_back_and_forth_across_a_regrouping(user, tmp_path, capsys, is_told):
    if is_told:
        main(["split", str(fat_wheel(tmp_path, "3.0")), "--dry-run", "--json"])
        (last := tmp_path / "last.json").write_text(capsys.readouterr().out)
        user.releases["by target"] = make_release(tmp_path, "4.1", by="target", previous=last)
        user.publish("by target")
    for name in ("by family", "by target") * 2:
        user.install(name, "gfx1101")
    user.remove_leftovers()


def test_from_format_4_by_way_of_a_fat_release(user):
    for name in ("format 4", "by family", "fat again", "in one wheel"):
        user.install(name)
    user.remove_leftovers()


def test_previous_objects_to_no_database_that_format_4_moved_and_today_redirects(tmp_path):
    last = BIN.parent / "stored/4/release.json"
    fat = fat_wheel(tmp_path, "2.0")
    options = {"previous": last, "allow_drop": "gfx9,gfx10,gfx11,gfx12,win,linux_aarch64"}
    assert kpack.split(fat, dry_run=True, by="target", **options).releases[0].record.owners == {}
    with pytest.raises(kpack.KpackError, match=r"owner-changed.*miopen/gfx1100.*--databases"):
        kpack.split(fat, dry_run=True, exclude="libMIOpen.so", **options)


def test_a_host_alone_reads_no_old_file_and_says_what_is_missing(user, tmp_path):
    user.install("by family")
    user.installer.install("--no-deps", "demo==4.0")
    assert user.served() == set()
    messages = places_seen(
        user.site / "demo/lib/librocblas.so", **topology(tmp_path, "gfx1100")
    ).messages
    assert messages[0].endswith('pip install "demo[device-gfx1100]==4.0"')


def test_a_host_is_reinstalled_after_a_rebuild(user):
    user.install("by family", "gfx1100")
    user.publish("rebuilt")
    user.upgrade_by_name()
    user.expect(["gfx1100"])
    user.uninstall()
    user.install("by family", "gfx1100")
    assert user.current is user.releases["rebuilt"]


def test_upgrading_the_switch_by_name_takes_no_one_to_a_pre_release(user):
    user.install("in one wheel")
    user.installer.install("--upgrade", SWITCH, "demo-device-all")
    assert user.installed()["demo"] == "6.0"
    user.expect(GPUS)


def test_an_uninstalled_host_leaves_no_package(user, tmp_path):
    user.install("by family")
    user.uninstall()
    python = user.installer.environment.prefix / "bin/python"
    command = [python, "-c", "import demo; print(demo.__file__)"]
    assert "ModuleNotFoundError" in subprocess.run(command, capture_output=True, text=True).stderr
    # An editable install's finder comes last, so even a namespace package would hide it.
    (tmp_path / "demo.py").write_text("")
    (user.site / "finder.py").write_text(
        "from importlib.machinery import PathFinder\n"
        f"def find_spec(name, *_): return PathFinder.find_spec(name, [{str(tmp_path)!r}])\n"
    )
    (user.site / "editable.pth").write_text("import finder, sys; sys.meta_path.append(finder)")
    assert subprocess.check_output(command, text=True).strip() == str(tmp_path / "demo.py")
