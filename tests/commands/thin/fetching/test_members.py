"""Which members are downloaded, and what comes of them."""

import json
import shlex
import sys
import zipfile

import pytest

import kpack
from fixtures.wheels import binary, make_torch, make_wheel
from kpack import limits
from tests.bundles import files_of
from tests.commands.thin.fetching.support import (
    NAME,
    OWN,
    assert_as_from_disk,
    fetch,
    lock,
    noise,
    torch,
    without_origin,
)
from tests.support import Environment, paths, run, wheel_of

ANY = "py3-none-any"


def test_only_what_is_kept_is_downloaded(server, fat, out):
    result = fetch(server, out, verify=True)
    assert_as_from_disk(out, fat)
    kept = files_of(out / NAME).keys()
    needed = sum(i.compress_size for i in zipfile.ZipFile(fat).infolist() if i.filename in kept)
    assert needed < server.sent == result.fetch.fetched_bytes < 1.02 * needed
    assert result.size == fat.stat().st_size > 1.6 * needed
    assert len(server.log) - 1 == result.fetch.requests <= 7
    assert (result.fetch.checked, result.fetch.unrecorded_files) == ("members", 0)


@pytest.mark.parametrize(
    "gpus", ["gfx90a", "gfx1100", "gfx11", "gfx942,gfx1030", "gfx1151", "gfx12"]
)
def test_every_kind_of_database(server, tmp_path, out, gpus):
    server.add(fat := make_torch(tmp_path / "in", ANY))
    assert fetch(server, out, gpus=gpus, verify=True).fetch.fetched_bytes < fat.stat().st_size
    assert_as_from_disk(out, fat, gpus)


@pytest.mark.parametrize(
    "options", [{"local_version": True}, {"effort": "small"}, {"compress": True, "gpus": "all"}]
)
def test_other_options(server, fat, out, options):
    fetch(server, out, verify=True, **options)
    assert_as_from_disk(out, fat, **options)


def test_a_gpu_that_reads_another_gpus_files(server, tmp_path, out):
    server.add(fat := torch(tmp_path / "in", {"torch/lib/libgeneric.so": binary("generic.so")}))
    planned = fetch(server, out, gpus="gfx1101", dry_run=True).fetch.planned_bytes
    fetched = fetch(server, out, gpus="gfx1101").fetch.fetched_bytes
    assert_as_from_disk(out, fat, "gfx1101")
    assert OWN in files_of(out / NAME) and planned == pytest.approx(fetched, rel=0.005)


def test_a_symlink_keeps_another_gpus_file(server, tmp_path, out):
    link = OWN.replace("_3_", "_link_")
    server.add(
        fat := torch(tmp_path / "in", {link: b"Kernels_0_gfx942.co"}, modes={link: 0o120777})
    )
    fetch(server, out)
    assert_as_from_disk(out, fat)
    assert OWN.replace("3_gfx1100", "0_gfx942") in files_of(out / NAME)


@pytest.mark.parametrize("method", [zipfile.ZIP_STORED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA])
def test_other_compression_methods(server, tmp_path, out, method):
    server.add(fat := torch(tmp_path / "in", method=method))
    fetch(server, out)
    assert_as_from_disk(out, fat)


def test_a_wheel_that_would_grow_is_fetched_whole_and_copied(server, tmp_path, out):
    files = {"demo/share/miopen/db/gfx900_56.db.txt": noise("a", 40)}
    files |= {"demo/share/miopen/db/gfx110060.db.txt": noise("b", 5000)}
    server.add(fat := make_wheel(tmp_path / "in", files, tag=ANY))
    result = fetch(server, out, "demo", verify=True)
    assert (result.outputs[0].role, result.fetch.checked) == ("copy", "index-hash")
    assert_as_from_disk(out, fat)


def test_a_long_path_does_not_keep_a_wheel_from_shrinking(tmp_path, out):
    files = {"demo/share/miopen/db/gfx900_56.db.txt": noise("a", 700)}
    files |= {"demo/share/miopen/db/gfx110060.db.txt": noise("b", 5000)}
    folder = tmp_path.joinpath(*(noise(str(number), 100).hex() for number in range(12)))
    fat = make_wheel(folder, files, tag=ANY)
    (output,) = kpack.thin(fat, out, gpus="gfx1100").wheels[0].outputs
    assert output.role == "thinned" and output.size <= fat.stat().st_size


def test_zip64(server, tmp_path, out):
    """Over 4 GiB and 65,535 members. Most of the file is a hole, which is another GPU's."""
    small, fat = torch(tmp_path / "small"), tmp_path / NAME
    with zipfile.ZipFile(fat, "w") as archive:
        for number in range(66_000):
            archive.writestr(f"torch/lib/aotriton.images/amd-gfx942/{number}", b"")
        hole = archive.infolist()[-1]
        hole.file_size = hole.compress_size = 1 << 32
        archive.start_dir += hole.file_size
        for name, content in files_of(small).items():
            archive.writestr(name, content)
    server.add(fat, sha256="")
    result = fetch(server, out)
    assert result.size > 1 << 32 and server.sent < 10_000_000
    kpack.thin(small, tmp_path / "local", gpus="gfx1100")
    assert without_origin(out / NAME) == without_origin(tmp_path / "local" / NAME)


def test_files_urls_and_requirements_in_one_run(server, fat, tmp_path, out):
    local = wheel_of(tmp_path, name="local")
    url = server.add(linked := wheel_of(tmp_path, name="linked"))
    sources = ["torch", local, f"linked[x] @ {url}", "torch"]
    result = lock(server, out, *sources, no_deps=True, verify=True)
    assert [one.source.name for one in result.wheels] == [NAME, local.name, linked.name]
    assert [one.fetch and one.fetch.extras for one in result.wheels] == [(), None, ("x",)]
    assert sorted(out.iterdir()) == sorted(paths(result))


def test_a_dry_run_says_what_a_real_one_downloads(server, fat, out, cli):
    planned = fetch(server, out, dry_run=True).fetch
    assert server.sent == planned.fetched_bytes < 8000
    assert not out.exists()
    real = fetch(server, out).fetch.fetched_bytes
    assert planned.planned_bytes == pytest.approx(real, rel=0.005)
    report = cli("thin", "torch", "-i", server.index, "--gpus", "gfx1100", "--dry-run").out
    assert f"{NAME}: would download {real / 1000:.1f} kB of 1.6 MB (59%)" in report


@pytest.mark.parametrize("tells_length", [True, False])
def test_a_dry_run_without_ranges(server, fat, out, tells_length):
    server.ranges, server.tells_length = "none", tells_length
    planned = fetch(server, out, dry_run=True).fetch
    assert planned.planned_bytes == (fat.stat().st_size if tells_length else None)
    assert (planned.fetched_bytes, planned.requests) == (0, 2)


def test_the_reports_command_installs_the_wheel_and_its_dependencies(server, tmp_path, out, cli):
    headers = 'Requires-Dist: one\nProvides-Extra: more\nRequires-Dist: two; extra == "more"\n'
    server.add(torch(tmp_path / "in", headers=headers))
    for name in ("one", "two"):
        server.add(make_wheel(tmp_path / "in", {f"{name}.py": b""}, name=name, tag=ANY))
    report = cli(
        "thin", "torch[more]", "-i", server.index, "--no-deps", "--gpus", "gfx1100", "-o", out
    )
    assert " of 1.6 MB (59%) in 7 requests" in report.out
    assert "CRC and its hash in RECORD, but no hash of the whole wheel" in report.out
    pip, *words = shlex.split(report.out.partition("To install:\n")[2].splitlines()[0])
    environment = Environment(tmp_path / "env")
    run(
        sys.executable,
        "-m",
        pip,
        "--isolated",
        "--python",
        environment.prefix,
        *words,
        "--no-cache-dir",
        "--disable-pip-version-check",
    )
    installed = environment.files()
    assert {"one.py", "two.py", OWN} <= installed.keys()
    assert not any("gfx942" in name for name in installed)


def test_progress(server, fat, out):
    steps = {}
    result = fetch(server, out, progress=lambda step, *counts: steps.update({step: counts}))
    downloads = [counts for step, counts in steps.items() if step.startswith("downloading")]
    assert all(done == total for done, total in downloads)
    assert sum(done for done, _ in downloads) == pytest.approx(result.fetch.fetched_bytes, rel=0.01)


def test_the_json(server, fat, out, cli):
    found = cli("thin", "torch", "-i", server.index, "--gpus", "gfx1100", "-o", out, "--json").out
    names = "url index_url extras fetched_bytes reused_bytes planned_bytes requests checked"
    assert list(json.loads(found)["wheels"][0]["fetch"]) == [*names.split(), "unrecorded_files"]


@pytest.mark.parametrize("limit", ["MEMBERS", "ZIP_DIRECTORY_BYTES", "UNPACKED_BYTES"])
def test_limits_apply_before_the_download(server, fat, refused, monkeypatch, limit):
    monkeypatch.setattr(limits, limit, 25)
    refused("past the limit")
    assert server.sent < 8000


def test_an_unknown_gpu_is_refused_before_the_download(server, tmp_path, refused):
    server.add(torch(tmp_path / "in", {OWN.replace("gfx1100", "gfx1999"): b""}))
    refused("gfx1999")
    assert server.sent < 8000


def test_a_split_release_names_the_extra(server, tmp_path, refused, each_loader):
    (host,) = paths(kpack.split(torch(tmp_path / "in"), tmp_path / "split"), "host")
    server.add(host)
    command = f'pip install "torch[device-gfx1100]==2.9.0+rocm7.1" --index-url {server.index}'
    assert command in str(refused("already split", gpus="RX 7900 XTX"))
    refused("no code for gfx803\n.*an extra for: .*gfx1100", gpus="gfx803")
    assert server.sent < 30_000


def test_thinning_a_file_imports_no_library_for_fetching(tmp_path):
    program = "import sys, kpack; kpack.thin(sys.argv[1], gpus='gfx90a', dry_run=True)"
    loaded = run(
        sys.executable, "-c", f"{program}; print(*sys.modules)", wheel_of(tmp_path)
    ).split()
    assert "kpack.commands.thin" in loaded and not {"httpx2", "unearth", "ssl", "uv"} & set(loaded)
