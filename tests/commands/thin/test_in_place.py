"""What `--env` and `--tree` both promise about files that they change in place."""

import errno
import hashlib
import itertools
import json
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path

import pytest

import kpack
from fixtures.wheels import binary
from kpack.gpus import detection
from tests.commands.thin.support import assert_records_are_true, installed, kinds, state, tree_of
from tests.support import KPACK, LIBRARY, ROOT, wheel_of

INFO = "demo-1.0.dist-info"
DATABASE = "demo/rocblas/library/TensileLibrary_lazy_gfx90a.dat"
FILES = {DATABASE: b"1", DATABASE.replace("gfx90a", "gfx1100"): b"2"}


@pytest.fixture(params=[kpack.thin_env, kpack.thin_tree], ids=["env", "tree"])
def thin(request):
    return request.param


@pytest.fixture
def site(tmp_path):
    """Two packages, so that one can be left alone."""
    other = wheel_of(tmp_path, path="other/lib.so", name="other")
    return installed(tmp_path / "site", wheel_of(tmp_path, files=FILES), other)


def demo(site):
    return {name: content for name, content in state(site).items() if name.startswith("demo")}


def assert_only_other_was_thinned(site, before, result, reason):
    assert demo(site) == before
    assert (site / "other/lib.so").read_bytes() != binary("plain.so")
    (notice,) = result.notices
    assert notice.kind == "left-alone" and "demo" in notice.message and reason in notice.message


@pytest.mark.parametrize("step", ["rebuilding", "writing demo", "writing other"])
@pytest.mark.parametrize("name", [LIBRARY, f"{INFO}/RECORD"])
def test_a_package_that_changes_after_its_scan_is_left_alone(tmp_path, site, thin, step, name):
    new = tmp_path / "new"
    new.write_bytes(binary("lld.so") if name == LIBRARY else (site / name).read_bytes() + b"x,,\n")
    expected = demo(site) | {name: new.read_bytes()}

    def progress(text, *_):
        if text.startswith(step) and new.exists():
            new.replace(site / name)

    result = thin(site, gpus="gfx1100", progress=progress)
    assert_only_other_was_thinned(site, expected, result, "changed while")


def test_a_library_that_changes_during_the_renames_is_not_replaced(site, thin, monkeypatch):
    replace = Path.replace

    def meddling(path, target):
        if target == site / INFO / "RECORD":
            (site / LIBRARY).write_bytes(b"a newer library")
        return replace(path, target)

    monkeypatch.setattr(Path, "replace", meddling)
    with pytest.raises(kpack.KpackError, match="changed while"):
        thin(site, gpus="gfx1100")
    assert (site / LIBRARY).read_bytes() == b"a newer library"


def test_a_record_with_a_stray_quote(site, thin):
    record = site / INFO / "RECORD"
    rows = "".join(f"demo/{number}.py,,\n" for number in range(3000))
    record.write_text(f'demo/a.py,,\n"demo/b.py,,\n{rows}{record.read_text()}')
    before = demo(site)
    assert_only_other_was_thinned(site, before, thin(site, gpus="gfx1100"), "RECORD is damaged")


def test_the_run_is_refused_if_no_record_can_be_read(site, thin):
    for record in site.glob("*.dist-info/RECORD"):
        record.write_text(f"{record.read_text()}only a path\n")
    before = state(site)
    with pytest.raises(kpack.KpackError, match="demo: RECORD is damaged: the row for 'only a"):
        thin(site, gpus="gfx1100")
    assert state(site) == before


def test_a_damaged_manifest(site, thin):
    (site / INFO / "kpack.json").write_text("{")
    before = demo(site)
    assert_only_other_was_thinned(site, before, thin(site, gpus="gfx1100"), "kpack.json is damaged")


def listed(site):
    return {line.split(",")[0] for line in (site / INFO / "RECORD").read_text("utf-8").splitlines()}


def test_a_package_folder_that_is_a_link(site, thin):
    (site / "demo").rename(site / "elsewhere")
    (site / "demo").symlink_to("elsewhere")
    rows = listed(site)
    thin(site, gpus="gfx1100")
    assert listed(site) == rows - {DATABASE} | {f"{INFO}/kpack.json"}
    assert (site / LIBRARY).read_bytes() != binary("plain.so") and not (site / DATABASE).exists()
    assert_records_are_true(site)


def test_a_package_folder_that_is_a_link_to_the_outside(tmp_path, site, thin):
    outside = (site / "demo").rename(tmp_path / "outside")
    (site / "demo").symlink_to(outside)
    before, files = demo(site), state(outside)
    assert_only_other_was_thinned(site, before, thin(site, gpus="gfx1100"), "leads out of")
    assert state(outside) == files


@pytest.mark.parametrize("flag", ["--env", "--tree"])
def test_names_that_are_not_ascii_in_the_c_locale(tmp_path, flag):
    files = {"demo/é.txt": b"", "demo/aotriton.images/amd-gfx90a/＊.aks2": b"1"}
    files["demo/aotriton.images/amd-gfx11xx/a.aks2"] = b"2"
    site = installed(tmp_path / "site", wheel_of(tmp_path, path="demo/é.so", files=files))
    rows = listed(site)
    locale = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    command = [*KPACK, "thin", flag, site, "--gpus", "gfx1100"]
    subprocess.run(command, env=os.environ | locale, cwd=ROOT, check=True, capture_output=True)
    assert listed(site) ^ rows == {"demo/aotriton.images/amd-gfx90a/＊.aks2", f"{INFO}/kpack.json"}
    assert (site / "demo/é.so").read_bytes() != binary("plain.so")
    assert sorted(os.listdir(site / "demo")) == ["__init__.py", "aotriton.images", "é.so", "é.txt"]
    assert_records_are_true(site)


def test_the_row_of_a_link_to_a_library_stays_true(tmp_path, thin):
    site = installed(tmp_path / "site", wheel_of(tmp_path, files={"demo/a.so": binary("plain.so")}))
    (site / "demo/a.so").unlink()
    (site / "demo/a.so").symlink_to("libdemo.so")
    thin(site, gpus="gfx1100")
    assert (site / "demo/a.so").is_symlink() and (site / LIBRARY).read_bytes() != binary("plain.so")
    assert "demo/a.so,sha256=" in (site / INFO / "RECORD").read_text()
    assert_records_are_true(site)


@pytest.mark.parametrize("thinned_before", [False, True])
def test_after_a_failure_the_manifest_claims_only_what_was_done(
    tmp_path, thin, monkeypatch, thinned_before
):
    pristine = installed(tmp_path / "pristine", wheel_of(tmp_path, files=FILES))
    if thinned_before:
        thin(pristine, gpus="gfx90a,gfx1100")
    finished = shutil.copytree(pristine, tmp_path / "finished")
    thin(finished, gpus="gfx1100")
    replace = Path.replace
    for fatal in itertools.count():
        site, steps = shutil.copytree(pristine, tmp_path / str(fatal)), itertools.count()

        def failing(path, target, steps=steps, fatal=fatal):
            if next(steps) == fatal:
                raise OSError(errno.EIO, "Input/output error")
            return replace(path, target)

        with monkeypatch.context() as patch:
            patch.setattr(Path, "replace", failing)
            try:
                thin(site, gpus="gfx1100")
                break
            except kpack.KpackError:
                pass
        assert_records_are_true(site)
        if (site / INFO / "kpack.json").exists():
            manifest = json.loads((site / INFO / "kpack.json").read_text())
            for name, digest in manifest["sha256"].items():
                assert hashlib.sha256((site / name).read_bytes()).hexdigest() == digest
            assert "gfx90a" not in manifest["gpus"] or demo(site) == demo(pristine) | {
                f"{INFO}/RECORD": (site / INFO / "RECORD").read_bytes()
            }
            assert thinned_before or not (site / DATABASE).exists()
        thin(site, gpus="gfx1100")
        assert state(site) == state(finished)
    assert fatal >= 5


def test_renames_stay_on_one_file_system(tmp_path, site, thin, monkeypatch):
    """The package's folder acts as a mount point."""
    expected = shutil.copytree(site, tmp_path / "expected")
    thin(expected, gpus="gfx1100")

    def within_one_mount(move):
        def guarded(source, target):
            if Path(source).is_relative_to(site / "demo") != Path(target).is_relative_to(
                site / "demo"
            ):
                raise OSError(errno.EXDEV, "Invalid cross-device link")
            return move(source, target)

        return guarded

    monkeypatch.setattr(os, "rename", within_one_mount(os.rename))
    monkeypatch.setattr(os, "replace", within_one_mount(os.replace))
    thin(site, gpus="gfx1100")
    assert state(site) == state(expected)


@pytest.mark.skipif(sys.platform != "linux", reason="needs extended attributes")
def test_owners_modes_times_and_extended_attributes_stay(site, thin):
    library = site / LIBRARY
    if os.geteuid() == 0:
        os.chown(library, 1234, 5678)
    os.setxattr(library, "user.origin", b"here")
    library.chmod(0o4551)
    watched = [library, site / INFO / "RECORD", library.parent, (site / DATABASE).parent, site]
    for path in watched:
        os.utime(path, ns=(10**18, 10**18 + 123))

    def attributes():
        statuses = [path.stat() for path in watched]
        return [(s.st_uid, s.st_gid, s.st_mode, s.st_mtime_ns) for s in statuses]

    before = attributes()
    thin(site, gpus="gfx1100")
    assert attributes() == before and os.getxattr(library, "user.origin") == b"here"
    assert library.read_bytes() != binary("plain.so")


@pytest.mark.skipif(sys.platform != "linux", reason="needs extended attributes")
def test_an_attribute_that_cannot_be_kept(site, monkeypatch):
    def refuse(*_):
        raise PermissionError(errno.EPERM, "Operation not permitted")

    os.setxattr(site / LIBRARY, "user.origin", b"here")
    monkeypatch.setattr(os, "setxattr", refuse)
    before = state(site)
    for thin in (kpack.thin_tree, kpack.thin_env):
        with pytest.raises(kpack.KpackError, match=r"cannot keep its attribute user\.origin"):
            thin(site, gpus="gfx1100")
    assert state(site) == before
    assert kinds(thin(site, gpus="gfx1100", allow="attributes-lost")) == ["attributes-lost"]


def test_a_read_only_folder_is_refused_before_any_change(site, thin, monkeypatch):
    monkeypatch.setattr(os, "access", lambda path, _: path != (site / DATABASE).parent)
    before = state(site)
    with pytest.raises(kpack.KpackError, match="library: it is read-only"):
        thin(site, gpus="gfx1100")
    assert state(site) == before


def test_hard_links_between_packages_stay(tmp_path, site, thin):
    (site / "other/lib.so").unlink()
    os.link(site / LIBRARY, site / "other/lib.so")
    os.link(site / LIBRARY, tmp_path / "cached.so")
    result = thin(site, gpus="gfx1100", verify=True)
    assert (site / LIBRARY).samefile(site / "other/lib.so")
    assert (
        (tmp_path / "cached.so").read_bytes() == binary("plain.so") != (site / LIBRARY).read_bytes()
    )
    assert result.linked_bytes == len(binary("plain.so"))
    assert_records_are_true(site)


def test_no_program_in_it_is_run_to_look_for_gpus(tmp_path, site, thin, monkeypatch):
    tree_of(site, {"bin/offload-arch": f"#!/bin/sh\n: > {tmp_path}/ran\n".encode()})
    (site / "bin/offload-arch").chmod(0o755)
    monkeypatch.setenv("PATH", str(site / "bin"))
    monkeypatch.setattr(detection, "SYSFS", tmp_path / "no-sys")
    thin(site, gpus="gfx1100")
    assert not (tmp_path / "ran").exists()


def test_doctor_passes_afterwards(site, thin):
    thin(site, gpus="gfx1100", compress=True)
    assert kpack.doctor(site, gpus="gfx1100").findings == ()
    assert "other-gpu" in {finding.kind for finding in kpack.doctor(site, gpus="gfx90a").findings}


def test_a_split_package_is_left_alone(tmp_path, thin):
    kpack.split(wheel_of(tmp_path, files=FILES), tmp_path / "split")
    other = wheel_of(tmp_path, path="other/lib.so", name="other")
    site = installed(tmp_path / "site", other, *(tmp_path / "split").iterdir())
    before = demo(site)
    result = thin(site, gpus="gfx1100", strict=True)
    assert_only_other_was_thinned(site, before, result, "already split")


def test_a_library_that_two_packages_hard_link_is_saved_once(site):
    (site / "other/lib.so").unlink()
    os.link(site / LIBRARY, site / "other/lib.so")
    result = kpack.thin_env(site, gpus="gfx1100")
    saved = len(binary("plain.so")) - (site / LIBRARY).stat().st_size + len(FILES[DATABASE])
    assert sum(package.saved_bytes for package in result.packages) == saved


@pytest.mark.parametrize(
    ("first", "second"), [("env", "."), (".", "env"), ("..", "."), (".", ".."), (".", "other")]
)
def test_runs_on_overlapping_folders_take_turns(tmp_path, first, second):
    prefix = tmp_path / "image/venv"
    site = installed(prefix / "lib/python3.11/site-packages", wheel_of(tmp_path, files=FILES))
    (prefix / "other").mkdir()

    def thin(place, **options):
        if place == "env":
            return kpack.thin_env(prefix, gpus="gfx1100", **options)
        return kpack.thin_tree(prefix / place, gpus="gfx1100", **options)

    with ThreadPoolExecutor(1) as pool:
        started = []

        def start_second(*_):
            if not started:
                started.append(pool.submit(thin, second))
                started.append(wait(started, timeout=0.3).done)

        thin(first, progress=start_second)
        assert not started[1] and started[0].result().notices == ()
    assert ",,\n" not in (site / INFO / "RECORD").read_text().replace("RECORD,,", "")
    assert_records_are_true(site)


@pytest.mark.parametrize("flag", ["--env", "--tree"])
def test_an_interrupted_run_says_how_to_finish(site, cli, monkeypatch, flag):
    replace = Path.replace

    def interrupt_after_record(path, target):
        replace(path, target)
        if target.name == "RECORD":
            raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", interrupt_after_record)
        stopped = cli("thin", flag, site, "--gpus", "gfx1100")
    assert stopped.status == 130 and "run the same command again" in stopped.err
    for place in ({"env": site}, {"paths": site.parent}, {"paths": site / "demo"}):
        (finding,) = kpack.doctor(**place, gpus="gfx1100").findings
        assert finding.kind == "unfinished" and "the same command" in finding.message
    assert cli("thin", flag, site, "--gpus", "gfx1100").status == 0
    assert kpack.doctor(site, gpus="gfx1100").ok


def test_a_record_that_cannot_be_written_is_named(site):
    with (site / INFO / "RECORD").open("a") as record:
        record.writelines(f"demo/{number:0200}.py,,\n" for number in range(1000))
    before = state(site)
    limited = ["sh", "-c", 'ulimit -f 300; exec "$@"', "sh"]  # in blocks of 512 bytes
    command = [*limited, *KPACK, "thin", "--env", site, "--gpus", "gfx1100"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 1 and f"cannot write {site / INFO}/RECORD" in done.stderr
    assert state(site) == before
