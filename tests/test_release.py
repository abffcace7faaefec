"""What a release job needs: databases, budgets, AMD's flags, variants and real installers."""

import json
import shutil

import pytest

import kpack
from fixtures.wheels import DATABASES, make_torch, make_wheel
from kpack.gpus.databases import DatabaseRules
from kpack.sizes import parse_size
from tests.bundles import bundle, code, files_of, kernels, library, pack_contents
from tests.support import (
    Environment,
    assert_same_kernels,
    brought,
    metadata,
    packs_in,
    paths,
    wheel_of,
)

GPUS = ["gfx90a", "gfx942", "gfx1030", "gfx1100", "gfx1151", "gfx1201"]


def databases_in(files):
    return {path for path in DATABASES if f"torch/{path}" in files}


@pytest.mark.parametrize("by", ["family", "sub-family", "target"])
def test_each_gpu_gets_its_databases_and_each_file_is_stored_once(tmp_path, out, by):
    fat = make_torch(tmp_path)
    result = kpack.split(fat, out, by=by, verify=True)
    before = files_of(fat)
    for gpu in GPUS:
        files = files_of(*brought(result, f"device-{gpu}"))
        needed = {path for path, users in DATABASES.items() if users is None or gpu in users}
        assert needed == databases_in(files) if by == "target" else needed <= databases_in(files)
        assert all(files[f"torch/{path}"] == before[f"torch/{path}"] for path in needed)
    assert sum(len(databases_in(files_of(wheel))) for wheel in paths(result)) == len(DATABASES)


@pytest.mark.parametrize("installer", ["pip", "uv"])
def test_an_installer_brings_what_a_gpu_needs_and_removes_it_again(tmp_path, out, installer):
    fat = make_torch(tmp_path)
    kpack.split(fat, out, by="target")
    environment = Environment(tmp_path / "env", installer).install(
        "torch[device-gfx1100]", links=out
    )
    files, before = environment.files(), files_of(fat)
    assert databases_in(files) == {
        p for p, users in DATABASES.items() if users is None or "gfx1100" in users
    }
    assert list(packs_in(files)) == ["gfx1100"]
    for name in ("torch/lib/libtorch_hip.so", "torch/lib/libhiptensor.so"):
        assert kernels(files, name, "gfx1100") == kernels(before, name, "gfx1100") != [None, None]
    environment.uninstall_all()
    assert not environment.files()


@pytest.mark.parametrize(
    ("path", "key"),
    [
        ("rocblas/library/X_fallback_gfx906-xnack-.hsaco", "gfx906"),
        ("a/rocblas/library/Kernels.so-000-gfx11-generic.hsaco", "gfx11-generic"),
        ("a/hipblaslt/library/Kernels.so-000-gfx1250-strict.hsaco", "gfx1250-strict"),
        ("a/hipblaslt/library/TensileLibrary_SS_CU104_gfx90a.dat", "gfx90a"),
        ("a/rocblas/2.47.0/library/TensileLibrary_gfx1101.co", "gfx1101"),
        ("a/rocblas/2.47.0/library/TensileLibrary.dat", None),
        ("a/hipblaslt/library/gfx942/any.yaml", "gfx942"),
        ("a/hipblaslt/library/hipblasltExtOpLibrary.dat", None),
        ("a/rocblas/library/notes_gfx942.txt", None),
        ("a/myrocblas/library/x_gfx942.co", None),
        ("a/rocblas/x_gfx942.co", None),
        ("a/share/miopen/db/gfx90878.HIP.fdb.txt", "gfx908"),
        ("a/share/miopen/db/gfx942130.db.txt", "gfx942"),
        ("a/share/miopen/db/gfx942e4.HIP.fdb.txt", "gfx942"),
        ("a/share/miopen/db/gfx942.kdb", "gfx942"),
        ("a/share/miopen/db/gfx90a_ConvHip_encoder.ktn.model", "gfx90a"),
        ("a/share/miopen/db/gfx908_metadata.tn.model", "gfx908"),
        ("a/share/miopen/db/gfx117220.db.txt", "gfx1172"),
        ("a/MIOpenCKGroupedConv_gfx1151.dll", "gfx1151"),
        ("a/docs/gfx942.db.txt", None),
    ],
)
def test_database_rules(path, key):
    assert DatabaseRules().key_of(path) == key


def test_a_wheel_of_only_databases_splits(tmp_path, out):
    files = {
        "demo/aotriton.images/amd-gfx11xx/a": b"a",
        "demo-1.0.data/data/share/miopen/db/gfx942.kdb": b"b",
    }
    result = kpack.split(make_wheel(tmp_path, files), out, by="target", verify=True)
    assert "demo/aotriton.images/amd-gfx11xx/a" in files_of(*brought(result, "device-gfx1171"))
    moved = "demo_device_gfx942-1.0.data/data/share/miopen/db/gfx942.kdb"
    assert moved in files_of(*brought(result, "device-gfx942"))
    assert files.items() <= files_of(*paths(kpack.merge(out, tmp_path / "merged"))).items()
    with pytest.raises(kpack.KpackError, match="already split"):
        kpack.split(paths(result, "host"), tmp_path / "again")


def test_an_unknown_database_is_in_the_same_report_as_a_bundle(tmp_path, out):
    files = {"demo/aotriton.images/amd-gfx1154/a": b"", "demo/rocblas/library/a_gfx999.co": b""}
    with pytest.raises(kpack.UnknownKeyError) as caught:
        kpack.split(wheel_of(tmp_path, library(bundle(["gfx1172"])), files=files), out)
    assert caught.value.keys == ("gfx1154", "gfx1172", "gfx999")


def test_a_file_where_a_pack_would_go_is_never_overwritten(tmp_path, out):
    taken = packs_in(files_of(*paths(kpack.split(wheel_of(tmp_path), tmp_path / "first"))))
    with pytest.raises(kpack.KpackError, match="where a pack would go"):
        kpack.split(wheel_of(tmp_path, files={taken["gfx90a"]: b"mine"}), out)


def test_no_requirement_names_a_group(tmp_path, out):
    template = 'sdk-@GFXARCH@ == 7.13; os_name == "posix"'
    result = kpack.split(make_torch(tmp_path), out, by="target", device_requires=template)
    required = {
        r for wheel in paths(result) for r in metadata(wheel).get_all("Requires-Dist") if "sdk" in r
    }
    assert required == {template.replace("@GFXARCH@", gpu) for gpu in GPUS}

    (host,) = paths(
        kpack.split(make_torch(tmp_path), tmp_path / "families", device_requires=template), "host"
    )
    line = 'sdk-gfx90a==7.13; (os_name == "posix") and extra == "device-gfx90a"'
    assert line in metadata(host).get_all("Requires-Dist")


def test_a_requirement_uses_amds_name_for_a_gpu(tmp_path, out):
    fat = wheel_of(tmp_path, library(bundle(["gfx1250-strict"])))
    (device,) = paths(kpack.split(fat, out, by="target", device_requires="sdk-@GFXARCH@"), "device")
    assert metadata(device).get_all("Requires-Dist") == ["demo == 1.0", "sdk-gfx1250"]


@pytest.mark.parametrize(
    ("text", "size"),
    [
        ("100MB", 10**8),
        ("100 MiB", 100 << 20),
        ("2g", 2 * 10**9),
        (" 1.5 gb ", 15 * 10**8),
        ("512", 512),
        ("4Ki", 4096),
    ],
)
def test_sizes_as_people_type_them(text, size):
    assert parse_size(text) == size


@pytest.mark.parametrize("text", ["", "MB", "-1MB", "0", "1,5GB", "10 parsecs", "1e9"])
def test_unclear_sizes_are_refused(text):
    with pytest.raises(kpack.KpackError, match="size"):
        parse_size(text)


BUDGETED = [
    "gfx90a",
    "gfx1030",
    "gfx1031",
    "gfx1032",
    "gfx1033",
    "gfx1034",
    "gfx1100",
    "gfx1101",
    "gfx1201",
]


def budgeted(folder, budget, size=40_000, **options):
    """Each GPU's pack is a little over half of `size`."""
    fat = wheel_of(folder, library(bundle({gpu: code(gpu, size=size) for gpu in BUDGETED})))
    result = kpack.split(fat, folder / "out", max_size=budget, **options)
    assert all(output.size <= budget for output in result.wheels[0].outputs)
    assert_same_kernels(fat, result, BUDGETED)
    return {
        o.path.name.split("-")[0][len("demo_device_") :]: o.gpus
        for o in result.wheels[0].outputs[1:]
    }


def test_a_budget_makes_few_wheels_and_keeps_relatives_together(tmp_path):
    assert budgeted(tmp_path / "a", 10**6) == {"all": tuple(BUDGETED)}
    assert list(budgeted(tmp_path / "b", 10**6, by="family")) == ["gfx9", "gfx10", "gfx11", "gfx12"]
    assert budgeted(tmp_path / "c", 110_000) == {
        "all_part1": ("gfx90a", "gfx1100", "gfx1101", "gfx1201"),
        "gfx10": tuple(BUDGETED[1:6]),
    }
    parted = budgeted(tmp_path / "d", 70_000)
    assert parted == {
        "all_part1": ("gfx90a", "gfx1100", "gfx1101"),
        "gfx12": ("gfx1201",),
        "gfx10_3_part1": ("gfx1030", "gfx1031", "gfx1032"),
        "gfx10_3_part2": ("gfx1033", "gfx1034"),
    }
    assert budgeted(tmp_path / "next-build", 70_000, size=42_000) == parted


def test_what_cannot_fit_is_named_with_its_size(tmp_path, out):
    with pytest.raises(
        kpack.KpackError, match=r"gfx90a alone needs 2\d\.\d kB .* budget of 15.0 kB"
    ):
        budgeted(tmp_path, 15_000)
    heavy = wheel_of(tmp_path, files={"demo/weights": code("weights", size=100_000)})
    with pytest.raises(
        kpack.KpackError, match=r"host wheel .* needs 5\d\.\d kB .* budget of 30.0 kB"
    ):
        kpack.split(heavy, out, max_size="30kB")
    assert not out.exists()
    assert paths(kpack.split(heavy, out, max_size="30kB", max_host_size="1MB"))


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
    assert kpack.verify(out, against=unpacked).findings == ()

    only = cli(*AMD, "--input", unpacked, "--output-dir", tmp_path / "few", "--databases", "miopen")
    assert only.status == 0
    assert "lib/hipblaslt/library/extop_gfx942.co" in databases_in(
        files_of(*tmp_path.glob("few/torch-*"))
    )
    assert (
        "unknown database" in cli(*AMD, "--input", fat, "--output-dir", out, "--databases", "x").err
    )
    assert "inside the input" in cli(*AMD, "--input", unpacked, "--output-dir", unpacked / "o").err


def test_a_variant_wheel(tmp_path, out):
    result = kpack.split(wheel_of(tmp_path), out, variant_label="amd", verify=True)
    (host,), (variant,) = paths(result, "host"), paths(result, "variant")
    assert variant.name == "demo-1.0-py3-none-linux_x86_64-amd.whl"
    line = 'demo-device-gfx11==1.0; "amd :: gfx_arch :: gfx1100" in variant_properties'
    assert line in metadata(variant).get_all("Requires-Dist")
    assert "variant_properties" not in metadata(host).as_string()
    described = json.loads(files_of(variant)["demo-1.0.dist-info/variant.json"])
    assert described["variants"] == {"amd": {"amd": {"gfx_arch": ["gfx1100", "gfx1201", "gfx90a"]}}}
    merged = kpack.merge([variant, *paths(result, "device")], tmp_path / "merged")
    assert paths(merged)[0].name == host.name
    assert "variant" not in metadata(*paths(merged)).as_string()
