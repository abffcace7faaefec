"""Every file that the GPU needs is there, and has its recorded bytes."""

import hashlib
import re
import shutil

import pytest

import kpack
from fixtures.wheels import BIN, binary, make_torch, make_wheel
from tests.commands.doctor.installs import (
    FORMS,
    examine,
    kinds,
    mend_record,
    unpack,
    warned,
    wheels_for,
)
from tests.support import LIBRARY, wheel_of

TENSILE = "torch/lib/rocblas/library"
OWN = f"{TENSILE}/Kernels.so-000-gfx90a-xnack+.hsaco"
SHARED = f"{TENSILE}/TensileLibrary_Type_HH_fallback.dat"
TORCH = "torch/lib/libtorch_hip.so"


@pytest.fixture(scope="module", params=FORMS)
def wheels(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp(request.param)
    return wheels_for(make_torch(folder), request.param, "gfx90a", folder / "out")


@pytest.fixture
def site(wheels, tmp_path):
    return unpack(tmp_path / "env", *wheels)


def installed_name(site, name):
    """A split moves the databases."""
    return next(site.glob(f"**/{name}")).relative_to(site).as_posix()


def only_finding(site):
    (finding,) = examine(site, "gfx90a").findings
    return finding


def test_a_healthy_install_passes_with_a_warning_for_a_library_never_built(site, cli):
    ran = cli("doctor", "--env", site.parents[2], "--gpus", "gfx90a")
    assert ran.status == 0 and "Not checked: " in ran.out.splitlines()[-1]
    assert "torch/lib/libhiptensor.so" in warned(examine(site, "gfx90a"), "missing-kernels")


def test_a_deleted_tensile_folder(site):
    folder = installed_name(site, OWN).rpartition("/")[0]
    shutil.rmtree(site / folder)
    verdict = examine(site, "gfx90a")
    named = {finding.message.split()[0].replace(folder, TENSILE) for finding in verdict.findings}
    named.discard(f"{TENSILE}/kpack-torch.txt")
    assert kinds(verdict) == {"missing-file"}
    index = f"{TENSILE}/TensileLibrary_lazy_gfx90a.dat"
    assert named == {OWN, SHARED, index, f"{TENSILE}/TensileManifest.txt"}


@pytest.mark.parametrize("name", [OWN, SHARED, TORCH])
@pytest.mark.parametrize(
    ("change", "kind"),
    [
        (lambda path: path.unlink(), "missing-file"),
        (lambda path: (path.unlink(), path.symlink_to("nowhere")), "missing-file"),
        (lambda path: (path.unlink(), path.symlink_to(path.name)), "missing-file"),
        (lambda path: (path.unlink(), path.mkdir()), "missing-file"),
        (lambda path: path.write_bytes(path.read_bytes()[:1000]), "damaged-file"),
        (lambda path: path.write_bytes(b"?" + path.read_bytes()[1:]), "damaged-file"),
        (lambda path: path.write_bytes(path.read_bytes()[:-1] + b"?"), "damaged-file"),
    ],
)
def test_a_lost_or_changed_file_is_named(site, name, change, kind):
    name = installed_name(site, name)
    change(site / name)
    finding = only_finding(site)
    assert finding.kind == kind and finding.message.startswith(name)
    assert 'pip install --force-reinstall --no-deps "' in finding.message


def test_files_that_this_gpu_never_reads_may_change(site):
    (site / "torch/include/ck/arch_gfx942.hpp").unlink()
    (site / "torch/__init__.py").write_text("patched = True")
    (site / f"{TENSILE}/TensileLibrary_lazy_gfx1151.dat").unlink(missing_ok=True)
    assert examine(site, "gfx90a").ok


@pytest.mark.parametrize("form", ["thinned", "split"])
@pytest.mark.parametrize("content", [b"other", None])
def test_the_manifest_tells_when_record_was_mended(tmp_path, out, form, content):
    site = unpack(tmp_path / "env", *wheels_for(wheel_of(tmp_path), form, "gfx90a", out))
    for path in (site / LIBRARY, *site.glob("demo.kpack/*gfx90a.kpack")):
        name, original = path.relative_to(site).as_posix(), path.read_bytes()
        records = {record: record.read_bytes() for record in site.glob("*/RECORD")}
        path.write_bytes(original + content) if content else path.unlink()
        mend_record(site, name)
        finding = only_finding(site)
        assert finding.kind == ("other-build" if content else "missing-file")
        assert finding.message.startswith(name)
        for restored, before in {path: original, **records}.items():
            restored.write_bytes(before)


@pytest.mark.parametrize("content", [b"{", b"", b"[]", b'{"format": 99}', None])
def test_a_damaged_manifest_is_a_finding(tmp_path, out, content):
    site = unpack(tmp_path / "env", *wheels_for(wheel_of(tmp_path), "split", "gfx90a", out))
    for path in site.glob("*/kpack.json"):
        original = path.read_bytes()
        path.unlink() if content is None else path.write_bytes(content)
        finding = only_finding(site)
        assert finding.kind == "unreadable" and "kpack.json" in finding.message
        path.write_bytes(original)


def test_a_damaged_record_is_a_finding(site):
    (record,) = site.glob("torch-*/RECORD")
    record.write_bytes(b'"' + record.read_bytes())
    assert only_finding(site).message.startswith("RECORD is damaged: ")


def test_packages_without_gpu_code_may_be_changed_or_lack_a_record(tmp_path):
    plain = make_wheel(tmp_path, {"cpu/libcpu.so": binary("libstub.so")}, name="cpu")
    site = unpack(tmp_path / "env", wheel_of(tmp_path), plain)
    (site / "cpu/libcpu.so").write_bytes(binary("runtime-with-loader.so"))
    assert examine(site).ok
    (site / "cpu-1.0.dist-info/RECORD").unlink()
    verdict = examine(site)
    assert verdict.ok and "1 package without a whole RECORD" in verdict.unchecked


@pytest.mark.parametrize("spelling", ["", "sha256={hex}", "{hash}=", "md5=abc"])
def test_an_odd_record_fails_no_healthy_install(tmp_path, spelling):
    site = unpack(tmp_path / "env", wheel_of(tmp_path))
    record, digest = site / "demo-1.0.dist-info/RECORD", hashlib.sha256(binary("plain.so"))
    recorded = re.search(f"{LIBRARY},([^,]+)", record.read_text())[1]
    odd = spelling.format(hex=digest.hexdigest(), hash=recorded)
    record.write_text(record.read_text().replace(recorded, odd))
    verdict = examine(site)
    is_unchecked = "the bytes of 1 file with no recorded hash" in verdict.unchecked
    assert verdict.ok and is_unchecked == ("sha256" not in odd)
    (site / LIBRARY).write_bytes(binary("plain.so") + b"\0")
    assert kinds(examine(site)) == {"damaged-file"}


@pytest.mark.parametrize("form", FORMS)
def test_a_kpack_file_that_no_marker_leads_to_is_no_pack(tmp_path, out, form):
    database = "demo/engines/arch_content/rocke/gfx1100/own.kpack"
    files = {database: b"hipDNN's own", "demo/data/notes.kpack": b"not a pack"}
    site = unpack(
        tmp_path / "env", *wheels_for(wheel_of(tmp_path, files=files), form, "gfx1100", out)
    )
    assert examine(site).ok
    (site / database).write_bytes(b"hipDNN's OWN")
    assert kinds(examine(site)) == {"damaged-file"}


@pytest.mark.parametrize("form", FORMS)
def test_the_model_that_all_gpus_read_is_needed(tmp_path, out, form):
    model = "demo/share/miopen/db/gfx908.tn.model"
    fat = wheel_of(tmp_path, files={model: b"model"})
    site = unpack(tmp_path / "env", *wheels_for(fat, form, "gfx1100", out))
    (site / model).unlink()
    assert kinds(examine(site)) == {"missing-file"}


@pytest.mark.parametrize("form", ["split", "thin"])
def test_what_the_first_release_stored(tmp_path, form):
    stored = BIN.parent / "stored/1"
    site = unpack(tmp_path / "env", *(stored / form).iterdir())
    options = {"registry": stored / "registry.toml"}
    assert kinds(examine(site, **options)) <= {"missing-database"}  # as its fat wheel has
    (site / "demo/new.so").unlink()
    assert kinds(examine(site, **options)) == {"missing-file"}


def test_an_empty_path_is_refused(cli):
    assert cli("doctor", "--env", "", "--gpus", "gfx1100").status == 2
    with pytest.raises(kpack.KpackError, match="a path is empty"):
        kpack.doctor("", gpus="gfx1100")


def test_a_lost_library_counts_in_any_package_but_a_lost_launcher_does_not(tmp_path):
    files = {"tool/t64.exe": b"MZ", "tool/rocblas/library/gfx1100/a.co": b"code"}
    site = unpack(tmp_path / "env", wheel_of(tmp_path), make_wheel(tmp_path, files, name="tool"))
    (site / "tool/t64.exe").unlink()
    with (site / "tool-1.0.dist-info/RECORD").open("a") as record:
        record.write("tool/rocblas/library/gfx1100,,\ntool/rocblas/library/gfx1100/,,\n")
    assert examine(site).ok
    (site / LIBRARY).unlink()
    (finding,) = examine(site).findings
    assert finding.message.startswith(f"{LIBRARY} is missing, and may have held GPU code; ")
