"""The command line of `thin`: what it accepts, and what it prints."""

import json
import random
import shlex

import pytest

import kpack
from kpack.sizes import format_size
from tests.bundles import bundle, files_of, library
from tests.commands.thin.support import installed, state, tree_of
from tests.support import wheel_of


@pytest.mark.parametrize(
    "arguments",
    [
        ["--env", ""],
        ["--tree", ""],
        ["", "-o", "out"],
        ["--env", ".", "--tree", "."],
        ["--tree", ".", "-o", "out"],
        ["--tree", ".", "a.whl"],
        ["a.whl"],
        ["--dry-run"],
    ],
)
def test_wrong_usage(tmp_path, cli, monkeypatch, arguments):
    monkeypatch.chdir(installed(tmp_path / "site", wheel_of(tmp_path)))
    before = state(tmp_path)
    assert cli("thin", "--gpus", "gfx1100", *arguments).status == 2
    assert state(tmp_path) == before


def test_the_sizes_before_and_after(tmp_path, out, cli):
    fat = wheel_of(tmp_path)
    report = cli("thin", fat, "--gpus", "gfx1100", "-o", out).out
    wheels = (fat, out / fat.name)
    packed = [format_size(wheel.stat().st_size) for wheel in wheels]
    on_disk = [format_size(sum(map(len, files_of(wheel).values()))) for wheel in wheels]
    assert f"wheel:   {' -> '.join(packed)}" in report
    assert f"on disk: {' -> '.join(on_disk)}" in report


@pytest.mark.parametrize(("folder", "word"), [("a b'$(touch x)", "a b'$(touch x)"), ("-e", "./-e")])
def test_the_install_command_is_quoted(tmp_path, cli, monkeypatch, folder, word):
    monkeypatch.chdir(tmp_path)
    fat = wheel_of(tmp_path)
    line = cli("thin", fat, "--gpus", "gfx1100", f"--output={folder}").out.splitlines()[-1]
    command = ["pip", "install", "--force-reinstall", "--no-deps", f"{word}/{fat.name}"]
    assert line.strip() == shlex.join(command)


def test_escape_codes_stay_text(tmp_path, cli):
    root = tree_of(tmp_path / "tree", {"a\x1b[2J.so": "plain.so"})
    tree = cli("thin", "--tree", root, "--gpus", "gfx1100", "-v")
    wheel = cli("thin", wheel_of(tmp_path), "--gpus", "gfx1100", "-o", tmp_path / "\x1b[2J")
    assert "rewritten: a\\x1b[2J.so" in tree.out and "pip install WHEEL..." in wheel.out
    assert "\x1b" not in tree.out + tree.err + wheel.out + wheel.err


def test_a_packages_version_is_in_no_command(tmp_path, cli):
    metadata = {"demo-1.0.dist-info/METADATA": b"Name: demo\nVersion: 1.0$(touch x)\n"}
    site = installed(tmp_path / "site", wheel_of(tmp_path, files=metadata))
    done = cli("thin", "--env", site, "--gpus", "gfx1100")
    assert done.status == 0 and "1.0$(touch x)" in done.out and "pip" not in done.out + done.err


@pytest.mark.parametrize("flag", ["--env", "--tree"])
def test_in_place_reports(tmp_path, cli, flag):
    site = installed(tmp_path / "site", wheel_of(tmp_path, "pages-64k.so"))
    before = (site / "demo/libdemo.so").stat().st_size
    arguments = ("thin", flag, site, "--gpus", "gfx1100", "--verify", "--strict")
    planned = json.loads(cli(*arguments, "--dry-run", "--json").out)
    assert (planned["dry_run"], planned["verified"], planned["notices"]) == (True, True, [])
    report = cli(*arguments).out
    after = (site / "demo/libdemo.so").stat().st_size
    assert all(format_size(size) in report for size in (before, after))
    assert "Verified" in report and f"Saved {format_size(before - after)}." in report


def test_the_report_says_when_compress_would_shrink_the_download(tmp_path, out, cli):
    """Two GPUs' code repeats further apart than deflate can see."""
    shared = random.Random(0).randbytes(100_000)
    targets = {gpu: shared + gpu.encode() for gpu in ("gfx90a", "gfx1100", "gfx1101")}
    fat = wheel_of(tmp_path, library(bundle(targets)))

    def thinned(gpus, **options):
        return kpack.thin(fat, gpus=gpus, dry_run=True, **options).wheels[0]

    estimate, real = thinned("gfx11"), thinned("gfx11", compress=True)
    assert estimate.size_with_compress == pytest.approx(real.outputs[0].size, rel=0.05)
    assert real.size_with_compress is None and thinned("gfx90a").size_with_compress is None
    report = cli("thin", fat, "--gpus", "gfx11", "-o", out).out
    assert f"would be about {format_size(estimate.size_with_compress)}" in report


def test_the_report_lists_what_stays_largest_first(tmp_path, cli):
    files = {"a.so": "plain.so", "b.so": "xnack.so", "asm/gfx942/a": bytes(2_000_000)}
    lines = cli("thin", "--tree", tree_of(tmp_path, files), "--gpus", "gfx1100").out.splitlines()
    assert "Still there for other GPUs: 2.0 MB" in lines[3]
    assert lines[4].split() == ["2.0", "MB", "asm", "files", "named", "for", "gfx942"]
    assert lines[5].split()[2:5] == ["b.so", "code", "for"]
