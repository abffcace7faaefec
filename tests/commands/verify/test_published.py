"""`verify NAME==VERSION --index-url`: what an index really serves."""

import pytest

import kpack
from kpack.wheels.names import project_of_file
from tests.commands.thin.fetching.server import Server
from tests.releases import LINUX_311, LINUX_312, WINDOWS, release_of
from tests.support import paths

MACOS = "cp312-cp312-macosx_14_0_arm64"
BOTH = ["gfx90a", "gfx1100"]
HOSTS = {LINUX_311: BOTH, LINUX_312: BOTH, WINDOWS: ["gfx1100"]}


def findings(files, yanked=(), release="demo==1.0"):
    def list_project(request):
        if "/simple/" in request.place:
            project = request.place.split("/")[-2]
            request._page([link for link in server.links if project_of_file(link[0]) == project])
            return True
        return False

    with Server() as server:
        server.before = list_project
        for path in dict.fromkeys(files):
            server.add(path, yanked=path in yanked)
        verdict = kpack.verify(release, index_url=server.index)
    return [f"{finding.kind}: {finding}" for finding in verdict.findings]


@pytest.mark.parametrize(
    ("built", "options"),
    [
        ({}, {}),
        ({}, {"share": True, "default": "auto", "device_requires": "sdk-@GFXARCH@==7"}),
        ({}, {"default": "none", "max_size": "1MB", "prefix": "other"}),
        ({"version": "1.0rc1", "build": "2"}, {"by": "target"}),
        ({"version": "1.0+rocm7.1"}, {}),
    ],
)
def test_a_whole_release_is_ok_and_no_wheel_may_be_missing(tmp_path, out, built, options):
    result = kpack.split(release_of(tmp_path, HOSTS, **built), out, **options)
    files, release = list(dict.fromkeys(paths(result))), f"demo=={built.get('version', '1.0')}"
    assert findings(files, release=release) == []
    assert findings(files, paths(result, "host"), release) == []
    for wheel in {*paths(result, "device")[-1:], *paths(result, "switch")[1::2]}:
        absent = findings(set(files) - {wheel}, release=release)
        assert absent and all("is not on the index" in line for line in absent)
        assert "is yanked" in findings(files, [wheel], release)[0]


@pytest.mark.parametrize("gpus", [[], BOTH], ids=["for the CPU", "fat"])
def test_a_wheel_that_another_job_uploaded_is_found(tmp_path, out, gpus):
    split = paths(kpack.split(release_of(tmp_path, HOSTS), out))
    (stranger,) = release_of(tmp_path / "other", {MACOS: gpus})
    (found,) = findings([*split, stranger])
    assert found.startswith(f"hosts-disagree: {stranger.name}: it is not split")


def test_hosts_of_two_runs_are_found(tmp_path):
    linux = kpack.split(release_of(tmp_path, {LINUX_311: BOTH}), tmp_path / "a")
    windows = kpack.split(release_of(tmp_path, {WINDOWS: ["gfx1100"]}), tmp_path / "b")
    found = "\n".join(findings([*paths(linux), *paths(windows, "host"), *paths(windows, "device")]))
    assert "hosts-disagree" in found and "is of another split" in found


def test_an_added_python_needs_its_own_device_wheels_beside_the_shared_ones(tmp_path, out, cli):
    first = cli("split", *release_of(tmp_path, {LINUX_311: BOTH}), "-o", out, "--share", "--json")
    (tmp_path / "release.json").write_text(first.out)
    later = release_of(tmp_path, {LINUX_312: BOTH}, salt=1)
    own = paths(kpack.split(later, out, previous=tmp_path / "release.json"), "device")
    assert findings(out.iterdir()) == []
    for missing in (own[:1], own):
        found = findings(set(out.iterdir()) - set(missing))
        assert len(found) == len(missing) and all(LINUX_312 in line for line in found)


def test_a_rebuild_is_ok_once_the_first_builds_hosts_are_gone(tmp_path, out):
    for build in ("", "1"):
        kpack.split(release_of(tmp_path, HOSTS, salt=build, build=build), out / f"b{build}")
    files, first = set(out.glob("*/*.whl")), set(out.glob("b/demo-*"))
    assert ["Poetry" in line for line in findings(files)] == [True] * len(HOSTS)
    assert findings(files - first) == findings(files, yanked=first) == []


def test_what_is_not_there_or_not_split_is_not_ok(tmp_path):
    fat = release_of(tmp_path, HOSTS)
    assert "none of its wheels is split" in findings(fat)[0]
    assert "no wheel of this version" in findings(fat, release="demo==2.0")[0]
    assert "no wheel of this version" in findings([])[0]


@pytest.mark.parametrize("release", ["demo", "demo>=1", "demo==1.*", "demo==1,==2", "dist/"])
def test_only_an_exact_version_is_taken(tmp_path, cli, release):
    done = cli("verify", release, "--index-url", tmp_path.as_uri())
    assert done.status == 2 and "NAME==VERSION" in done.err


def test_no_index_is_asked_unless_it_is_named(cli):
    done = cli("verify", "demo==1.0")
    assert done.status == 2 and "--index-url" in done.err
