"""`thin --local-version`."""

import pytest

import kpack
from fixtures.wheels import binary
from tests.bundles import files_of
from tests.support import Environment, assert_record_is_right, metadata, paths, wheel_of


@pytest.mark.parametrize(
    ("version", "gpus", "labelled"),
    [
        ("1.0", "gfx11", "1.0+gfx11"),
        ("2.9+rocm7.1", "gfx11", "2.9+rocm7.1.gfx11"),
        ("1.0", "gfx1100,MI250", "1.0+gfx90a.gfx1100"),
        ("1.0", "gfx9_0", "1.0+gfx90x"),
    ],
)
def test_the_label(tmp_path, out, version, gpus, labelled):
    files = {f"demo-{version}.data/platlib/more.so": binary("plain.so")}
    fat = wheel_of(tmp_path, version=version, files=files)
    (thin,) = paths(kpack.thin(fat, out, gpus=gpus, local_version=True, verify=True))
    assert thin.name == fat.name.replace(version, labelled)
    assert metadata(thin)["Version"] == labelled
    folders = {name.partition("/")[0] for name in files_of(thin)}
    assert folders == {"demo", f"demo-{labelled}.data", f"demo-{labelled}.dist-info"}
    assert_record_is_right(thin)


def test_two_families_share_a_folder_and_install_by_label(tmp_path, out, cli):
    fat = wheel_of(tmp_path)
    for gpus in ("gfx9", "gfx11"):
        assert cli("thin", fat, "--gpus", gpus, "-o", out, "--local-version").status == 0
    environment = Environment(tmp_path / "env").install("demo==1.0+gfx11", links=out)
    assert kpack.doctor(environment.prefix, gpus="gfx1100").ok
    assert not kpack.doctor(environment.prefix, gpus="gfx90a").ok
    assert (
        cli("thin", "--env", environment.prefix, "--gpus", "gfx11", "--local-version").status == 2
    )
