"""`make index`: long random walks over releases on an index, with pip, uv and Poetry."""

import shutil
import subprocess
import sys

import pytest

from checks.indexes import static_index
from checks.projects import Project
from tests.bundles import files_of
from tests.histories import Release, User, fat_wheel, make_releases
from tests.support import ROOT, run

# The last kpack that wrote format 4.
EARLIER_KPACK = "fa73abb"


@pytest.fixture(scope="module")
def releases(tmp_path_factory):
    """That of format 4 has every database file that the others have."""
    folder = tmp_path_factory.mktemp("releases")
    archive = subprocess.check_output(["git", "archive", EARLIER_KPACK, "kpack"], cwd=ROOT)
    subprocess.run(["tar", "-x"], input=archive, cwd=folder, check=True)
    fat = fat_wheel(folder / "fat", "1.0")
    run(sys.executable, "-m", "kpack", "split", fat, "-o", "old", "--by", "target", cwd=folder)
    earlier = Release("1.0", folder / "old", files_of(fat))
    host = files_of(*earlier.folder.glob("demo-*"))
    assert b'"format": 4' in host["demo-1.0.dist-info/kpack.json"]
    return make_releases(folder) | {"format 4": earlier}


class FromIndex:
    """As `tests.histories.Folder`, with an index that the manual's recipe fills."""

    def __init__(self, folder, tool, index):
        self.project, self.tool, self.index = Project(folder, tool, index), tool, index
        self.site, self.must_reinstall = self.project.site, False

    def publish(self, release):
        shutil.copytree(release.folder, self.index.folder / "site/files", dirs_exist_ok=True)
        if self.tool == "poetry" and list(release.folder.glob(f"demo-{release.version}-1-*")):
            for host in self.index.folder.glob(f"site/files/demo-{release.version}-py3-*"):
                host.unlink()  # as the manual says of a rebuild
            self.project.shell("rm -f poetry.lock")
            shutil.rmtree(self.project.folder.parent / ".cache", ignore_errors=True)
            self.must_reinstall = True
        recipe = self.index.recipe[self.index.recipe.index("for wheel in") :]
        run("bash", "-ec", recipe, cwd=self.index.folder)

    def install(self, *arguments):
        if self.must_reinstall:
            self.must_reinstall = False
            self.uninstall("demo")
        if self.tool != "poetry":
            self.project.shell(f"{self.tool} install " + " ".join(map(repr, arguments)))
        elif "--upgrade" in arguments:
            self.project.shell("poetry update")
        else:
            self.project.declare(*arguments)
            self.project.shell("poetry lock; poetry install")

    def uninstall(self, *names):
        command = "pip uninstall -y" if self.tool == "pip" else "uv pip uninstall"
        self.project.shell(f"{command} {' '.join(names)}; rm -f poetry.lock")


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("tool", ["pip", "uv pip", "poetry"])
def test_a_long_random_walk(tmp_path, releases, tool, seed):
    with static_index(tmp_path / "index") as index:
        User(FromIndex(tmp_path, tool, index), releases).walk(f"long {seed}", 30)


@pytest.mark.parametrize("gpu", [None, "gfx1100"])
def test_poetry_upgrades_from_fat_to_split(tmp_path, releases, gpu):
    with static_index(tmp_path / "index") as index:
        user = User(FromIndex(tmp_path, "poetry", index), releases)
        user.install("fat")
        user.install("by family", gpu)
