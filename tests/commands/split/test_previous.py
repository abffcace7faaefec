"""`--previous`: a release is checked against the last one, and keeps its layout and choices."""

import json
import re
import sys
from pathlib import Path

import pytest

import kpack
from fixtures.wheels import BIN
from tests.bundles import bundle, code, files_of, kernels, library
from tests.releases import LINUX_311, LINUX_312, WINDOWS, release_of, with_build_tag
from tests.support import LIBRARY, Environment, snapshot, wheel_of

GPUS = ["gfx90a", "gfx942", "gfx1100", "gfx1101", "gfx1102"]
SHARED = "demo/aotriton.images/amd-gfx11xx/a.aks2"
SMALL = ["--max-size", "34kB", "--max-host-size", "1MB"]


def database(gpu):
    return f"demo/rocblas/library/TensileLibrary_lazy_{gpu}.dat"


@pytest.fixture
def release(tmp_path, out, cli):
    """Splits a version into `out`, and returns the file with its JSON."""

    def split(version, *flags, gpus=GPUS, name="demo"):
        files = {database(gpu): f"{version} {gpu}".encode() for gpu in gpus}
        content = library(bundle({gpu: code(gpu, size=40_000) for gpu in gpus}))
        files[SHARED] = version.encode()
        fat = wheel_of(tmp_path / "fat", content, files=files, version=version, name=name)
        done = cli("split", fat, "-o", out, "--json", "--verify", "--allow=owner-changed", *flags)
        (saved := tmp_path / f"{name}-{version}.json").write_text(done.out)
        return saved

    return split


def described(saved):
    return json.loads(saved.read_text())["releases"][0]


def groups(saved):
    own = described(saved)["projects"]
    return [one["name"].removeprefix("demo-device-") for one in own[:-2]]


def test_a_dropped_gpu_is_refused_unless_it_is_named(release, out):
    old = release("1.0")
    for flags in ([], ["--allow-drop", "gfx90a"]):
        error = json.loads(release("2.0", "--previous", old, *flags, gpus=GPUS[2:]).read_text())
        assert error["error"]["kind"] == "gpu-dropped" and "gfx942" in error["error"]["message"]
        assert not list(out.glob("*2.0*"))
    new = release("2.0", "--previous", old, "--allow-drop", "MI250X, gfx94x", gpus=GPUS[2:])
    assert described(new)["previous"]["dropped_gpus"] == ["gfx90a", "gfx942"]
    assert described(new)["previous"]["downloads"]["gfx942"]["after"] is None


@pytest.mark.parametrize(
    ("new", "lost"),
    [
        ({LINUX_311: ["gfx90a", "gfx1100"], WINDOWS: ["gfx90a"]}, "win_amd64.whl has no .*gfx1100"),
        ({LINUX_312: ["gfx1100"], WINDOWS: ["gfx90a", "gfx1100"]}, "x86_64.whl has no .*gfx90a"),
        ({WINDOWS: ["gfx1100"]}, "demo-2.0 has no code for gfx90a"),
        ({LINUX_312: ["gfx90a", "gfx1100"], WINDOWS: ["gfx1100"]}, None),
    ],
)
def test_each_host_is_compared_with_the_one_that_it_replaces(tmp_path, cli, new, lost):
    old = release_of(tmp_path, {LINUX_311: ["gfx90a", "gfx1100"], WINDOWS: ["gfx1100"]})
    (saved := tmp_path / "old.json").write_text(cli("split", *old, "--dry-run", "--json").out)
    fat = release_of(tmp_path, new, version="2.0")
    options = {"dry_run": True, "previous": saved, "allow_drop": "cp311"}
    if lost is None:
        assert kpack.split(fat, **options).releases[0].previous.version == "1.0"
        return
    with pytest.raises(kpack.KpackError, match=lost):
        kpack.split(fat, **options)


def test_the_downloads_and_the_new_names_are_reported(release, tmp_path, cli):
    old = release("1.0")
    new = release("2.0", "--previous", old, gpus=[*GPUS, "gfx1201"])
    compared = described(new)["previous"]
    then, now = (json.loads(one.read_text())["wheels"][0]["downloads"] for one in (old, new))
    assert compared["downloads"] == {
        gpu: {"before": then.get(gpu), "after": now[gpu]} for gpu in now
    }
    assert compared["new_projects"] == ["demo-device-gfx12"]
    said = cli("split", *tmp_path.glob("fat/*2.0*"), "--dry-run", "--previous", old).out
    assert "New project names, to register: demo-device-gfx12\n" in said
    (line,) = (line for line in said.splitlines() if line.startswith("    gfx942 "))
    assert f"{then['gfx942'] / 1000:.1f} kB" in line and line.endswith("%")


@pytest.mark.parametrize(
    "flags", [[], ["--by", "target"], ["--by", "sub-family"], ["--max-size", "1MB"], SMALL]
)
def test_the_grouping_is_kept(release, flags):
    old = release("1.0", *flags)
    new = release("2.0", "--previous", old)
    newer = release("3.0", "--previous", new, "--max-size", "10MB")
    assert groups(old) == groups(new) == groups(newer)
    assert described(newer)["previous"]["new_projects"] == []


def test_a_flag_or_a_size_limit_changes_the_grouping(release):
    old = release("1.0", "--by", "target")
    assert groups(release("2.0", "--previous", old, "--by", "auto")) == ["gfx9", "gfx11"]
    assert "gfx11" not in groups(release("4.0", "--previous", release("3.0"), *SMALL))[-1:]


def test_the_json_of_format_3_is_read(tmp_path):
    saved = BIN.parent / "stored/3/release.json"
    fat = with_build_tag(saved.parent / "fat", tmp_path)
    (new,) = kpack.split(fat, dry_run=True, previous=saved).releases
    assert set(groups(saved)) <= {one.name.removeprefix("demo-device-") for one in new.projects}
    assert "gfx1100" in groups(saved) and new.previous.downloads["gfx1100"].before > 0


def test_the_order_of_the_files_keys_changes_no_byte(release):
    old = release("1.0")
    expected = release("2.0", "--previous", old).read_text()
    reordered = json.loads(old.read_text(), object_pairs_hook=lambda pairs: dict(pairs[::-1]))
    old.write_text(json.dumps(reordered))
    assert release("2.0", "--previous", old).read_text() == expected


@pytest.mark.parametrize("encoding", ["utf-16", "utf-8-sig"])
def test_a_file_that_powershell_saved_is_read(release, encoding):
    old = release("1.0", "--by", "target")
    expected = groups(old)
    old.write_bytes(old.read_text().replace("/", "\\\\").replace("\n", "\r\n").encode(encoding))
    assert groups(release("2.0", "--previous", old)) == expected


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "it is empty"),
        ("demo-1.0-py3-none-any.whl (18.8 kB)", "not JSON"),
        ('{"error": {"kind": "bad-input", "message": ""}}', "a run that failed"),
        ('{"wheels": [], "releases": []}', "describes no release"),
        ('{"wheels": [], "releases": [{"projects": 3}]}', "describes no release"),
        ("[]", "describes no release"),
        (None, "a release of other, not of demo"),
    ],
)
def test_a_file_that_is_not_the_last_release_is_refused(release, tmp_path, cli, content, cause):
    saved = release("1.0", name="other")
    if content is not None:
        saved.write_text(content)
    done = cli("split", wheel_of(tmp_path), "-o", tmp_path / "new", "--previous", saved)
    assert done.status == 1 and cause in done.err and not (tmp_path / "new").exists()


def saved_as(path, done):
    assert done.status == 0, done.err
    path.write_text(done.out)
    return path


def test_the_choices_are_kept_unless_a_flag_gives_others(release, tmp_path, out, cli):
    url = "https://example.org/simple/"
    old = release("1.0", "--index-url", url, "--default", "gfx942", "--prefix", "code", "--share")
    newer = described(release("3.0", "--previous", release("2.0", "--previous", old)))
    assert (newer["index_url"], newer["default"]) == (url, "gfx942")
    assert newer["previous"]["new_projects"] == [] and list(out.glob("code_gfx9-3.0-*"))
    assert url.encode() in files_of(*out.glob("demo-3.0-*"))[LIBRARY]
    flags = ["--dry-run", "--previous", old, "--no-share", "--default", "all"]
    said = cli("split", *tmp_path.glob("fat/*2.0*"), *flags).out
    assert f"Kept from the last release: --prefix code --index-url {url}\n" in said


def test_the_choices_of_a_release_without_a_record_are_kept(release):
    old = release("1.0", "--index-url", "https://example.org/", "--prefix", "a.b", *SMALL)
    stored = json.loads(old.read_text())
    del stored["releases"][0]["record"]
    old.write_text(json.dumps(stored))
    new = release("2.0", "--previous", old)
    assert described(new)["index_url"] == "https://example.org/" and groups(new) == groups(old)


LINUX_313 = "cp313-cp313-manylinux_2_28_x86_64"
MACOS, MUSL = "cp312-cp312-macosx_14_0_arm64", "cp312-cp312-musllinux_1_2_x86_64"


@pytest.mark.parametrize(
    ("old", "new", "suggested", "typed"),
    [
        (LINUX_311, None, "cp311", "gfx906 cp311"),
        (MACOS, None, "macosx_14_0_arm64", "macosx"),
        (MUSL, None, "musllinux_1_2_x86_64", "musllinux"),
        ("cp313-cp313t-win_amd64", "cp313-cp313-win_amd64", "cp313t", "cp313t"),
        ("cp310-abi3-win_amd64", "cp311-abi3-win_amd64", "cp310", "cp310"),
        ("cp311-cp311-manylinux2014_x86_64", LINUX_311, None, None),
        ("cp311-cp311-win_amd64", "cp310-abi3-win_amd64", None, None),
        (MACOS, MACOS.replace("14", "15"), None, None),
    ],
)
def test_a_dropped_python_or_platform_must_be_named(tmp_path, cli, old, new, suggested, typed):
    def split(tag, version, *flags):
        tags = {LINUX_312: ["gfx1100"], **({tag: []} if tag else {})}
        fat = release_of(tmp_path, tags, version=version)
        return cli("split", *fat, "--dry-run", "--json", *flags)

    flags = ["--previous", saved_as(tmp_path / "old.json", split(old, "1.0"))]
    done = split(new, "2.0", *flags)
    assert done.status == bool(suggested)
    if suggested:
        assert done.err.endswith(f"--allow-drop {suggested}\n") and "host-dropped" in done.out
        assert split(new, "2.0", *flags, "--allow-drop", "cp31,win32").status == 1
        for words in (suggested, typed):
            assert split(new, "2.0", *flags, "--allow-drop", words).status == 0


def test_other_kernels_need_a_new_version_or_a_build_tag(tmp_path, out, cli):
    tags = {LINUX_311: ["gfx1100"]}
    first = cli("split", *release_of(tmp_path, tags), "-o", tmp_path / "first", "--json")
    options = {"previous": saved_as(tmp_path / "old.json", first), "out": out}
    with pytest.raises(kpack.KpackError, match="new version or a build tag") as refusal:
        kpack.split(release_of(tmp_path, tags, salt=1), **options)
    assert refusal.value.kind == "already-published" and not out.exists()
    (rebuild,) = kpack.split(release_of(tmp_path, tags, salt=1, build="1"), **options).releases
    assert all(project.files for project in rebuild.projects)
    assert rebuild.advice[0].startswith("Delete the earlier build's hosts")


@pytest.mark.parametrize(
    "flags", [[], ["--by", "target"], SMALL, ["--default", "auto"], ["--share"]]
)
@pytest.mark.parametrize("with_the_old", [True, False])
def test_one_more_python_gives_only_new_files(tmp_path, out, cli, flags, with_the_old):
    content = library(bundle({gpu: code(gpu, size=40_000) for gpu in GPUS}))
    old, new = (wheel_of(tmp_path, content, tag=tag) for tag in (LINUX_311, LINUX_312))
    first = saved_as(tmp_path / "1.json", cli("split", old, "-o", out, "--json", *flags))
    published = snapshot(out)
    given = [old, new] if with_the_old else [new]
    done = cli("split", *given, "-o", out, "--json", "--previous", first)
    second = saved_as(tmp_path / "2.json", done)
    uploads = {Path(file) for own in described(second)["projects"] for file in own["files"]}
    assert snapshot(out).items() >= published.items()
    assert uploads == snapshot(out).keys() - published.keys() and uploads
    assert kpack.verify(out, against=[old, new]).ok
    later = wheel_of(tmp_path, content, tag=LINUX_312, version="2.0")
    with pytest.raises(kpack.KpackError, match="--allow-drop cp311"):
        kpack.split(later, dry_run=True, previous=second)


@pytest.mark.parametrize("with_the_old", [True, False])
def test_pythons_are_added_to_a_release_that_shares(tmp_path, out, cli, with_the_old, each_loader):
    runs = [[LINUX_311, LINUX_312], [LINUX_313, WINDOWS, "cp313-cp313-win_amd64"], [MUSL]]
    flags, fat, published = ["--share", "--loader", each_loader], [], {}
    for number, tags in enumerate(runs):
        new = release_of(tmp_path, dict.fromkeys(tags, ("gfx90a", "gfx1100")), salt=number)
        fat += new
        done = cli("split", *(fat if with_the_old else new), "-o", out, "--json", *flags)
        flags = ["--previous", saved_as(tmp_path / f"{number}.json", done)]
        uploads = {Path(file) for own in described(flags[1])["projects"] for file in own["files"]}
        assert snapshot(out).items() >= published.items()
        assert uploads == snapshot(out).keys() - published.keys()
        assert kpack.verify(out, against=fat).ok
        published = snapshot(out)
    tags = {path.stem.split("-", 2)[2] for path in out.glob("demo_device_gfx9-*")}
    assert tags == {"py3-none-manylinux_2_28_x86_64", "py3-none-win_amd64", LINUX_313, MUSL}


@pytest.mark.parametrize("installer", ["pip", "uv"])
@pytest.mark.parametrize("is_added", [True, False])
def test_an_added_python_and_a_published_one_get_their_own_kernels(
    tmp_path, out, cli, installer, is_added
):
    here, other = (f"cp3{n}-cp3{n}-linux_x86_64" for n in (sys.version_info.minor, 9))
    flags, fat = ["--share"], {}
    for salt, tag in enumerate([other, here] if is_added else [here, other]):
        (fat[tag],) = release_of(tmp_path, {tag: ["gfx1100"]}, salt=salt)
        done = cli("split", fat[tag], "-o", out, "--json", *flags)
        flags = ["--previous", saved_as(tmp_path / f"{salt}.json", done)]
    installed = Environment(tmp_path / "env", installer).install("demo", links=out).files()
    found = kernels(installed, LIBRARY, "gfx1100")
    assert found == kernels(files_of(fat[here]), LIBRARY, "gfx1100") and all(found)


@pytest.mark.parametrize(
    "tag",
    ["cp310-abi3-manylinux_2_28_x86_64", "cp311-cp311-manylinux2014_x86_64", "py3-none-any"],
)
def test_a_host_that_would_take_over_shared_wheels_is_refused(tmp_path, out, cli, tag):
    old, new = release_of(tmp_path, dict.fromkeys([LINUX_311, tag], ("gfx1100",)))
    last = saved_as(tmp_path / "old.json", cli("split", old, "-o", out, "--json", "--share"))
    with pytest.raises(kpack.KpackError, match=f"could pair the published {old.name} with"):
        kpack.split(new, dry_run=True, previous=last)


@pytest.mark.parametrize(("tag", "gpus"), [(MACOS, []), (LINUX_312, ["gfx90a", "gfx1100"])])
def test_a_wheel_that_would_disagree_with_the_published_hosts_is_refused(tmp_path, cli, tag, gpus):
    flags = ["-o", tmp_path / "first", "--json", "--default", "none"]
    first = cli("split", *release_of(tmp_path, {LINUX_311: ["gfx1100"]}), *flags)
    last = saved_as(tmp_path / "old.json", first)
    with pytest.raises(kpack.KpackError, match="require other device wheels"):
        kpack.split(release_of(tmp_path, {tag: gpus}), dry_run=True, previous=last)


def test_a_dry_run_has_published_nothing(tmp_path, out, cli):
    last = saved_as(tmp_path / "old.json", cli("split", wheel_of(tmp_path), "--dry-run", "--json"))
    (release,) = kpack.split(wheel_of(tmp_path), out, previous=last).releases
    assert {file for project in release.projects for file in project.files} == set(out.iterdir())


def test_a_fixed_path_may_not_pass_to_another_project(release, tmp_path):
    old = release("1.0", "--loader", "rocm")
    fat = release("2.0", "--previous", old).parent / "fat/demo-2.0-py3-none-linux_x86_64.whl"
    assert kpack.split(fat, dry_run=True, previous=old)
    for change in ({"by": "target"}, {"prefix": "other"}):
        with pytest.raises(kpack.KpackError, match=r"owner-changed.*from demo-device-gfx"):
            kpack.split(fat, dry_run=True, previous=old, **change)


@pytest.mark.parametrize("has_record", [True, False])
@pytest.mark.parametrize("size", ["Infinity", "NaN", "-1", "1e400", "9" * 400, '"7"', "null"])
def test_an_impossible_size_is_refused(release, tmp_path, cli, size, has_record):
    stored = json.loads((old := release("1.0")).read_text())
    if not has_record:
        del stored["releases"][0]["record"]
    old.write_text(re.sub(r'"gfx942": \d+', f'"gfx942": {size}', json.dumps(stored)))
    done = cli("split", wheel_of(tmp_path, version="2.0"), "--dry-run", "--previous", old)
    assert done.status == 1 and "is damaged" in done.err


def test_flags_that_contradict_each_other_are_wrong_usage(tmp_path, cli):
    flags = ["--dry-run", "--compress", "--compression-level", "0"]
    assert cli("split", wheel_of(tmp_path), *flags).status == 2
