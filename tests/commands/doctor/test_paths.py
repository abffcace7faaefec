"""`doctor PATH`: plain folders and single binaries."""

import shutil

import pytest

import kpack
from fixtures.wheels import BIN, binary
from tests.commands.doctor.installs import kinds, unpack
from tests.support import LIBRARY, paths, wheel_of, with_amds_loader


def examine(*given, gpus="gfx1100"):
    return kpack.doctor(paths=given, gpus=gpus)


@pytest.fixture
def tree(tmp_path, out):
    """A split library and its packs, which no package owns."""
    site = unpack(
        tmp_path / "env", *paths(kpack.split(wheel_of(tmp_path), out, overlay_root="demo"))
    )
    return (site / "demo").rename(tmp_path / "rocm")


def test_single_binaries(cli):
    given = [BIN / "plain.so", BIN / "windows/compressed.dll"]
    ran = cli("doctor", *given, "--gpus", "gfx1100")
    assert ran.status == 0 and "\nok: 2 places with GPU code, 4 kernel lookups" in ran.out
    assert "the bytes of 2 files with no recorded hash" in ran.out
    assert kinds(examine(*given, gpus="gfx803")) == {"no-code"}


@pytest.mark.parametrize("name", ["", "libdemo.so"])
def test_a_split_library_and_its_packs(each_loader, tree, name):
    (tree / "libalias.so").symlink_to("libdemo.so")
    (tree / "loop").symlink_to("loop")
    verdict = examine(tree / name)
    assert verdict.ok and verdict.lookups == 2
    assert "whether files outside Python packages are missing" in verdict.unchecked
    (pack,) = tree.glob("[._]kpack/*gfx11*.kpack")
    content = bytearray(pack.read_bytes())
    content[200] ^= 1
    pack.write_bytes(content)
    assert kinds(examine(tree / name)) == {"damaged-pack"}
    pack.unlink()
    assert kinds(examine(tree / name)) == {"missing-pack"}


@with_amds_loader
def test_a_folder_of_links(tmp_path, tree):
    (tree / "libdemo.so").symlink_to((tree / "libdemo.so").rename(tmp_path / "libdemo.so"))
    assert kinds(examine(tree)) == {"linked-files"}


def test_a_database_link_that_points_nowhere(tree):
    (tree / "rocblas/library").mkdir(parents=True)
    (tree / "rocblas/library/TensileLibrary.dat").symlink_to("TensileLibrary_gfx90a.dat")
    (finding,) = examine(tree).findings
    assert finding.message.startswith("rocblas/library/TensileLibrary.dat is a link that points")


def test_packages_below_a_folder_are_held_to_their_records(tmp_path):
    site = unpack(tmp_path / "image/opt/venv", wheel_of(tmp_path))
    shutil.copy(BIN / "compressed.so", tmp_path / "image/opt")
    verdict = examine(tmp_path / "image")
    assert verdict.ok and verdict.checked == ("demo", str(tmp_path / "image"))
    assert verdict.lookups == 4
    (site / LIBRARY).write_bytes(binary("compressed.so"))
    assert kinds(examine(tmp_path / "image")) == {"damaged-file"}


def test_a_damaged_bundle(tmp_path):
    (tmp_path / "lib.so").write_bytes(binary("plain.so").replace(b"__CLANG_", b"__CLING_"))
    for path in (tmp_path, tmp_path / "lib.so"):
        (finding,) = examine(path).findings
        assert finding.kind == "unreadable" and "lib.so: damaged bundle" in finding.message


def test_wrong_input(tmp_path):
    with pytest.raises(kpack.KpackError, match="No such file"):
        examine(tmp_path / "nothing")
    with pytest.raises(kpack.KpackError, match="use `kpack verify`"):
        examine(wheel_of(tmp_path))
    with pytest.raises(kpack.KpackError, match="not a Python environment"):
        kpack.doctor(tmp_path, gpus="gfx1100")
    (tmp_path / "python").mkdir()
    (tmp_path / "python/pip-24.0-py3-none-any.whl").touch()
    assert kinds(examine(tmp_path / "python")) == {"no-rocm"}


def test_a_folder_of_wheels_is_never_ok(tmp_path, out):
    kpack.split(wheel_of(tmp_path / "builds/gfx90a"), out)
    for folder in (out, tmp_path / "builds"):
        with pytest.raises(kpack.KpackError, match=r"(?s)holds wheels.*`kpack check`"):
            examine(folder, gpus="gfx803")
    shutil.copy(BIN / "plain.so", tmp_path / "builds")
    assert f"1 wheel in {tmp_path / 'builds'}" in examine(tmp_path / "builds").unchecked
