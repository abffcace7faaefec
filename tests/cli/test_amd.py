"""`split-python-wheels`: the flags and defaults of AMD's splitter."""

import shutil

import kpack
from fixtures.wheels import DATABASES, make_torch
from tests.bundles import files_of, pack_contents
from tests.commands.split.test_databases import databases_in

AMD = [
    "split-python-wheels",
    "--device-package-prefix",
    "amd-torch-device",
    "--overlay-root",
    "torch/",
]


def test_amds_defaults(tmp_path, out, cli):
    assert cli(*AMD, "--input", make_torch(tmp_path), "--output-dir", out).status == 0
    keys = ["gfx1030", "gfx1100", "gfx11_generic", "gfx1201", "gfx90a"]
    expected = [*(f"amd_torch_device_{key}" for key in keys), "torch"]
    assert sorted(path.name.split("-")[0] for path in out.iterdir()) == expected
    assert databases_in(files_of(*out.glob("torch-*"))) == set(DATABASES)


def test_every_flag_of_amds_splitter(tmp_path, out, cli):
    fat = make_torch(tmp_path)
    shutil.unpack_archive(fat, unpacked := tmp_path / "unpacked", "zip")
    (unpacked / "torch/lib/libtorch_hip.so").chmod(0o755)
    (unpacked / "torch/lib/librocblas.so").symlink_to("librocblas.so.5")
    flags = (
        "--output-format directory --wheel-type torch-fat --compression none --compression-level 5 "
    )
    flags += (
        "--verbose -j 2 --generate-variant-wheel --variant-label amd --clang-offload-bundler /none"
    )
    requires = ["--device-requires-dist", "sdk-@GFXARCH@ == 7.13", "other"]
    done = cli(
        *AMD,
        "--input",
        unpacked,
        "--output-dir",
        out,
        "--tmp-dir",
        tmp_path,
        *requires,
        *flags.split(),
    )
    assert done.status == 0, done.err
    host, device = out / fat.stem, next(out.glob("amd_torch_device_gfx942-*"))
    assert (out / f"{fat.stem}-amd").is_dir()
    assert (host / "torch/lib/libtorch_hip.so").stat().st_mode & 0o777 == 0o755
    assert (host / "torch/lib/librocblas.so").readlink().name == "librocblas.so.5"
    assert (host / "torch/lib/engines/arch_content/asm/fmha/gfx942/fwd.co").exists()
    assert (
        "sdk-gfx942 == 7.13\nRequires-Dist: other\n" in next(device.glob("*/METADATA")).read_text()
    )
    assert (
        pack_contents(next(out.glob("*/torch/.kpack/*")).read_bytes())[0]["compression_scheme"]
        == "none"
    )
    # The fat wheel's own fault: its Tensile folders do not serve all of its GPUs.
    assert kpack.verify(out, against=unpacked, allow="missing-database").findings == ()

    only = cli(*AMD, "--input", unpacked, "--output-dir", tmp_path / "few", "--databases", "miopen")
    assert only.status == 0
    assert "lib/hipblaslt/library/extop_gfx942.co" in databases_in(
        files_of(*tmp_path.glob("few/torch-*"))
    )
    assert (
        "unknown database" in cli(*AMD, "--input", fat, "--output-dir", out, "--databases", "x").err
    )
    assert "inside the input" in cli(*AMD, "--input", unpacked, "--output-dir", unpacked / "o").err
