"""`make index`: no way to install a public wheel's split release ends without kernels.

After each install, AMD's runtime loads the library on a pretend GPU of each family. It must load
the fat wheel's code, or none. No kernel is executed.
"""

import shutil
import sys

import pytest

import kpack
from checks import corpus
from checks.indexes import block, static_index
from checks.pretend_gpu import launch_each
from checks.projects import Project
from checks.runtime.support import fat_libraries, install
from fixtures.wheels import make_wheel

NAME, VERSION = "gafime-rocm", "0.4.7"
PYTHON = f"3.{sys.version_info.minor}"
GPUS = ("gfx90a", "gfx1030", "gfx1100", "gfx1201")
EVERY_GPU = set(GPUS)
NARROW = f"{NAME}[device-gfx1100]"

each_installer = pytest.mark.parametrize("tool", ["pip", "uv pip"])
UNINSTALL = {"pip": "pip uninstall -y", "uv pip": "uv pip uninstall"}


@pytest.fixture(scope="module")
def fat():
    return corpus.fetch(f"{NAME}=={VERSION}", python=PYTHON)


@pytest.fixture(scope="module")
def served(fat, tmp_path_factory):
    """Gives the GPUs for which the runtime loads a project's kernels."""
    control = install([fat], tmp_path_factory.mktemp("fat") / "site", python=PYTHON)
    (library,) = fat_libraries(control)

    def digests(site):
        results = launch_each(site / library, GPUS)
        return {gpu: one.gpus[0].digest for gpu, one in zip(GPUS, results, strict=True) if one.ok}

    expected = digests(control)
    assert len(set(expected.values())) == len(GPUS)

    def gpus_of(project):
        found = digests(project.site)
        assert found.items() <= expected.items()
        return set(found)

    return gpus_of


def publish_dependency(index):
    """The wheel requires this project, of which the checks need nothing."""
    job = index.job()
    options = {"name": "gafime", "version": VERSION, "tag": "py3-none-any"}
    make_wheel(job / "wheelhouse", {"gafime_stand_in.py": b""}, **options)
    index.publish_unsplit(job)


@pytest.fixture(scope="module")
def publisher(fat, tmp_path_factory):
    with static_index(tmp_path_factory.mktemp("publisher")) as index:
        publish_dependency(index)
        job = index.job()
        shutil.copy(fat, job / "wheelhouse")
        index.publish(job)
        yield index


@pytest.fixture
def mirror(publisher, tmp_path):
    """Makes a copy of the publisher's index that lacks some families' device wheels."""
    with static_index(tmp_path / "mirror") as index:
        shutil.copytree(publisher.folder / "site", index.folder / "site", dirs_exist_ok=True)

        def without(*families):
            for family in families:
                shutil.rmtree(index.folder / f"site/simple/{NAME}-device-{family}")
            return index

        yield without


@each_installer
def test_an_index_that_lacks_one_device_wheel(tmp_path, mirror, served, tool):
    project = Project(tmp_path, tool, mirror("gfx9"))
    project.shell(f"{tool} install {NAME}")
    assert served(project)
    (finding,) = kpack.doctor(project.prefix, gpus="gfx90a").findings
    assert f"{NAME}[device-gfx90a]" in finding.message


@each_installer
def test_an_index_with_only_one_gpus_device_wheels(tmp_path, mirror, served, tool):
    project = Project(tmp_path, tool, mirror("gfx9", "gfx10", "gfx12"))
    project.shell(f"{tool} install {NAME}")
    assert served(project) == {"gfx1100"}


@each_installer
def test_an_index_with_no_device_wheel(tmp_path, mirror, tool):
    project = Project(tmp_path, tool, mirror("gfx9", "gfx10", "gfx11", "gfx12"))
    with pytest.raises(AssertionError, match=f"{NAME}-device-gfx"):
        project.shell(f"{tool} install {NAME}")
    assert not list(project.site.glob("gafime*"))


@each_installer
@pytest.mark.parametrize(("extra", "gpus"), [("all", EVERY_GPU), ("gfx1100", {"gfx1100"})])
def test_a_plain_install_from_a_download(tmp_path, publisher, served, tool, extra, gpus):
    project = Project(tmp_path, tool, publisher)
    recipe = block("publishing.md", "sh", "pip download").replace("NAME", NAME)
    download, install_offline = recipe.replace("gfx1100", extra).splitlines()
    project.shell(download)
    project.shell(install_offline.replace("pip", tool, 1))
    assert served(project) == gpus


@each_installer
def test_a_plain_install_beside_a_leftover_switch(tmp_path, publisher, served, tool):
    project = Project(tmp_path, tool, publisher)
    project.shell(f'{tool} install "{NARROW}"')
    assert served(project) == {"gfx1100"}
    project.shell(f"{UNINSTALL[tool]} {NAME} {NAME}-device-gfx11; {tool} install {NAME}")
    assert "gfx1100" in served(project)


@each_installer
def test_exactly_two_groups(tmp_path, publisher, served, tool):
    project = Project(tmp_path, tool, publisher)
    project.shell(
        block("releasing.md", "sh", "NAME-device-gfx9").replace("NAME", NAME).replace("pip", tool)
    )
    assert served(project) == {"gfx90a", "gfx1100"}


# Each locks the main dependencies together with the group's, and installs the main ones alone.
# A lock that is there already is kept as far as possible.
LOCK_AND_SYNC = {
    "pip": "touch lock.txt; pip install -c lock.txt -r main.in -r group.in;"
    "pip freeze > lock.txt; pip uninstall -y -r lock.txt; pip install -c lock.txt -r main.in",
    "pip-tools": "pip-compile main.in group.in -o lock.txt;"
    "pip-compile -c lock.txt main.in -o requirements.txt;"
    "pip-sync --python-executable .venv/bin/python",
    "uv": "uv lock; uv sync --locked",
    "poetry": "poetry lock; poetry sync",
}
each_locker = pytest.mark.parametrize("tool", LOCK_AND_SYNC)


def lock_and_sync(project, requirement, in_group=None):
    more = f'[dependency-groups]\ngpu = ["{in_group}"]\n' if in_group else ""
    if in_group and project.tool == "poetry":
        more += "[tool.poetry.group.gpu]\noptional = true\n"
    project.declare(requirement, more)
    (project.folder / "main.in").write_text(requirement)
    (project.folder / "group.in").write_text(in_group or "")
    project.shell(LOCK_AND_SYNC[project.tool].replace("pip-compile", "pip-compile --strip-extras"))


@each_locker
def test_a_plain_lock(tmp_path, publisher, served, tool):
    project = Project(tmp_path, tool, publisher)
    lock_and_sync(project, NAME)
    assert served(project) == EVERY_GPU


@each_locker
def test_the_extra_is_taken_out_of_a_lock(tmp_path, publisher, served, tool):
    project = Project(tmp_path, tool, publisher)
    lock_and_sync(project, NARROW)
    assert served(project) == {"gfx1100"}
    lock_and_sync(project, NAME)
    assert "gfx1100" in served(project)


@each_locker
def test_the_extra_is_in_a_group_that_is_not_installed(tmp_path, publisher, served, tool):
    project = Project(tmp_path, tool, publisher)
    lock_and_sync(project, NAME, in_group=NARROW)
    assert "gfx1100" in served(project)


# How each installs one of the application's extras. pip and pip-tools have a lock for each.
WITH_EXTRA = {
    "pip": "pip lock -r {0}.in -o pylock.{0}.toml; pip freeze | xargs -r pip uninstall -y;"
    "pip install -r pylock.{0}.toml",
    "pip-tools": "pip-compile {0}.in; pip-sync --python-executable .venv/bin/python {0}.txt",
    "uv": "uv sync --extra {0}",
    "poetry": "poetry sync --extras {0}",
}


@each_locker
def test_an_extra_of_the_application_for_each_gpu(tmp_path, publisher, served, tool):
    project, gpus = Project(tmp_path, tool, publisher), {"mi200": "gfx90a", "rx7900": "gfx1100"}
    tables = block("releasing.md", "toml", "conflicts").replace("NAME", NAME)
    project.declare(None, tables)
    for extra, gpu in gpus.items():
        (project.folder / f"{extra}.in").write_text(f"{NAME}[device-{gpu}]")
        project.shell(WITH_EXTRA[tool].format(extra))
        # Poetry has one version of the switch for the whole lock.
        assert served(project) == (EVERY_GPU if tool == "poetry" else {gpu})
