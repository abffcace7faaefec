"""Whether a release can be shipped: the refusals, PyPI's rules and the report."""

import hashlib
import json
import random

import pytest

import kpack
from kpack.release import pypi
from tests.bundles import bundle, code, files_of, library
from tests.releases import LINUX_311, LINUX_312, release_of
from tests.support import paths, wheel_of


def build_for(folder, gpus, **options):
    return wheel_of(folder, library(bundle(gpus.split())), tag=LINUX_311, **options)


def kinds_of(result):
    return [notice.kind for wheel in result.wheels for notice in wheel.notices]


@pytest.mark.parametrize(
    ("first", "second", "gpus"),
    [
        ({"build": "1"}, {"build": "2"}, "gfx90a gfx1100"),
        ({}, {}, "gfx90a"),
        ({"version": "1.0+navi"}, {"version": "1.0+mi200"}, "gfx90a"),
        ({"version": "1.0+rocm7.gfx1100"}, {"version": "1.0+rocm7"}, "gfx90a gfx1100"),
    ],
)
def test_builds_for_different_gpus_are_pointed_to_combine(tmp_path, out, first, second, gpus):
    fat = [build_for(tmp_path / "a", "gfx1100", **first), build_for(tmp_path / "b", gpus, **second)]
    with pytest.raises(kpack.KpackError, match="kpack combine") as refusal:
        kpack.split(fat, out)
    assert refusal.value.kind == "needs-combine" and not out.exists()


@pytest.mark.parametrize(
    ("first", "second", "gpus"),
    [
        ({"build": "1"}, {"build": "2"}, "gfx1100"),
        ({"version": "1.0+rocm6.4"}, {"version": "1.0+rocm7.1"}, "gfx1100 gfx1201"),
        ({"version": "1.0"}, {"version": "1.1"}, "gfx90a"),
    ],
)
def test_a_rebuild_or_another_release_is_no_rival(tmp_path, out, first, second, gpus):
    fat = [build_for(tmp_path, "gfx1100", **first), build_for(tmp_path, gpus, **second)]
    assert kpack.split(fat, out, verify=True).verified


def test_a_source_distribution_is_said_to_be_left(tmp_path, out, cli):
    fat, sdist = wheel_of(tmp_path / "in"), tmp_path / "in/demo-1.0.tar.gz"
    sdist.write_bytes(b"source")
    assert kinds_of(kpack.split([fat, sdist], dry_run=True)) == ["source-left"]
    done = cli("split", tmp_path / "in", "-o", out)
    assert done.status == 0 and f"{sdist} is a source distribution" in done.err


def test_variants_are_not_for_pypi_and_agree_on_their_label(tmp_path, out):
    fat = release_of(tmp_path, {LINUX_311: ["gfx90a"], LINUX_312: ["gfx1100"]})
    result = kpack.split(fat, out, variant_label="amd", verify=True)
    (release,) = result.releases
    assert list(release.variants) == paths(result, "variant") and len(release.variants) == 2
    uploaded = {file for project in release.projects for file in project.files}
    assert uploaded == set(out.iterdir()).difference(release.variants)
    for variant in release.variants:
        described = json.loads(files_of(variant)["demo-1.0.dist-info/variant.json"])
        assert described["variants"] == {"amd": {"amd": {"gfx_arch": ["gfx1100", "gfx90a"]}}}


def test_a_larger_plain_install_is_warned_of(tmp_path, cli):
    """The fat wheel stores once what the families have in common; their wheels cannot."""
    common = random.Random(0).randbytes(15_000)
    codes = {gpu: code(gpu) + common for gpu in ("gfx90a", "gfx1030", "gfx1100", "gfx1201")}
    fat = wheel_of(tmp_path, library(bundle(codes)), tag=LINUX_311)
    done = cli("split", fat, "--dry-run")
    (wheel,) = kpack.split(fat, dry_run=True).wheels
    share = f"{wheel.installs['demo'] / wheel.size:.0%} of the fat wheel"
    assert "a plain install would download" in done.err and share in done.err
    assert "--default auto would" in done.out
    assert done.out.endswith("only if you accept the warnings: larger-download.\n")
    assert kinds_of(kpack.split(fat, dry_run=True, default="auto")) == []


def test_a_download_has_one_line_and_its_other_names_are_left_to_verbose(tmp_path, cli):
    fat = wheel_of(tmp_path, library(bundle(["gfx1100", "gfx1101", "gfx942"])))
    brief, long = (" ".join(cli("split", fat, "--dry-run", *v).out.split()) for v in ([], ["-v"]))
    assert "demo[device-gfx11] gfx1100 gfx1101 RX 7900 XTX" in brief
    assert "device-gfx110x" in long and "device-gfx110x" not in brief


def test_the_report_names_the_gpus_that_were_left_out(tmp_path, cli):
    said = cli("split", wheel_of(tmp_path), "--dry-run", "--gpus", "gfx90a,gfx1100").out
    assert "--gpus dropped the code for gfx1201." in said
    assert "# for gfx90a, gfx1100\n" in said and "any GPU" not in said


def test_the_index_reaches_the_release_notes_and_the_manifest(tmp_path, out, cli):
    url = "https://example.org/whl/rocm7.1"
    said = cli("split", wheel_of(tmp_path), "-o", out, "--index-url", url, "--verify").out
    assert f'pip install "demo==1.0" --index-url {url} ' in said
    files = files_of(*out.glob("demo-*"))
    assert json.loads(files["demo-1.0.dist-info/kpack.json"])["index_url"] == url
    assert url.encode() in files["demo/libdemo.so"]


@pytest.mark.parametrize(
    "url",
    ["https://me:secret@a.org/", "https://a.org/?secret", "https://a.org/$(secret)", "secret"],
)
def test_an_index_url_that_is_not_plain_is_refused_unrepeated(tmp_path, cli, url):
    done = cli("split", wheel_of(tmp_path), "--dry-run", "--index-url", url)
    assert done.status == 1 and "plain URL" in done.err and "secret" not in done.err


def test_the_version_of_kpack_and_the_fat_wheels_hash_are_recorded(tmp_path, out):
    fat = wheel_of(tmp_path)
    digest, result = hashlib.sha256(fat.read_bytes()).hexdigest(), kpack.split(fat, out)
    manifest = json.loads(files_of(*paths(result, "host"))["demo-1.0.dist-info/kpack.json"])
    assert manifest["kpack_version"] == result.kpack_version == kpack.__version__
    assert manifest["source_sha256"] == list(result.wheels[0].source_sha256) == [digest]
    repacked = wheel_of(tmp_path / "again", date=(2027, 1, 1, 0, 0, 0))
    assert "SHA-256" in " ".join(kpack.verify(out, against=repacked).unchecked)
    assert "SHA-256" not in " ".join(kpack.verify(out, against=fat).unchecked)


def test_the_report_ends_with_downloads_commands_and_a_verdict(tmp_path, out, cli):
    fat = wheel_of(tmp_path, tag=LINUX_311)
    lines = [" ".join(line.split()) for line in cli("split", fat, "-o", out).out.splitlines()]
    installs = [line.partition("% ")[2] for line in lines if "% " in line]
    assert installs == [
        "demo",
        "demo[device-gfx90a] gfx90a MI250X",
        "demo[device-gfx1100] gfx1100 RX 7900 XTX",
        "demo[device-gfx1201] gfx1201 RX 9070 XT",
    ]
    assert 'pip install "demo==1.0" # for any GPU' in lines
    assert any(line.startswith('pip install "demo[device-gfx1100]==1.0"') for line in lines)
    assert lines[-1].startswith("Verdict: ready to publish, once --verify")
    verdict = cli("split", fat, "-o", out, "--verify").out.splitlines()[-1]
    assert verdict.startswith("Verdict: ready to publish. Verified")


@pytest.mark.parametrize(
    ("options", "reason", "kinds"),
    [
        ({"version": "1.0+rocm7.1"}, "no local version", ["local-version"]),
        ({"tag": "py3-none-linux_x86_64"}, "auditwheel repair", []),
        ({"headers": "Requires-Dist: a @ https://example.org/a.whl\n"}, "by URL", []),
        ({"files": {"demo/padding": bytes(65 << 20)}}, "more than 50 times", ["pypi-refuses"]),
    ],
)
def test_what_pypi_would_refuse(tmp_path, options, reason, kinds):
    result = kpack.split(wheel_of(tmp_path, **{"tag": LINUX_311, **options}), dry_run=True)
    (objection,) = result.releases[0].pypi_objections
    assert reason in objection and kinds_of(result) == kinds


def test_a_file_past_pypis_limit_names_the_flag(tmp_path, cli, monkeypatch):
    monkeypatch.setattr(pypi, "FILE_LIMIT", 3000)
    done = cli("split", wheel_of(tmp_path, tag=LINUX_311), "--dry-run", "--strict")
    assert done.status == 0 and "past PyPI's default limit" in done.err
    assert "--max-size 100MB would" in done.out and "but not for PyPI" in done.out


@pytest.mark.parametrize(
    ("size", "unpacked", "kinds"),
    [
        (100_000_000, 5_000_000_000, []),
        (100_000_001, 1, ["too-large-for-pypi"]),
        (1000, 64 << 20, []),
        (2_000_000, 100_000_001, ["pypi-refuses"]),
    ],
)
def test_the_edges_of_pypis_limits(size, unpacked, kinds):
    assert [notice.kind for notice in pypi.file_notices("a.whl", size, unpacked)] == kinds
