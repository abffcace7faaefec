"""`--previous`: a release is checked against the last one, and keeps its layout and choices."""

import json

import pytest

import kpack
from fixtures.wheels import BIN
from tests.bundles import bundle, code, library
from tests.releases import LINUX_311, LINUX_312, WINDOWS, release_of, with_build_tag
from tests.support import wheel_of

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
