"""Which files are per-GPU, and who reads them."""

import pytest

from kpack import KpackError
from kpack.gpus.databases import Database, chosen_layouts, find_databases
from kpack.gpus.registry_file import load_registry

REGISTRY = load_registry()


def found(path):
    return find_databases([path], REGISTRY).get(path)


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
        ("a/share/miopen/db/gfx908_metadata.tn.model", None),
        ("a/share/miopen/db/gfx117220.db.txt", "gfx1172"),
        ("a/MIOpenCKGroupedConv_gfx1151.dll", "gfx1151"),
        ("a/docs/gfx942.db.txt", None),
        ("a/share/miopen/db/gfx908.tn.model", None),
        ("a/share/miopen/db/gfx90a.tn.model", "gfx90a"),
        ("a/share/miopen/db/gfx908_ConvHip_encoder.ktn.model", "gfx908"),
        ("a/libMIOpenCKGroupedConv_gfx942.so.1.0", "gfx942"),
        ("a/hipsparselt/library/gfx90a-xnack+/a.bin", "gfx90a"),
        ("a/aotriton.images/amd-gfx120x/flash/a＊b.aks2", "gfx12_0"),
        ("aiter_meta/hsa/gfx942/a.co", "gfx942"),
        ("aiter_meta/hsa/gfx950/fmoe/silu/a.co", "gfx950"),
        ("aiter_meta/hsa/gfx950/fmoe/a.csv", None),
        ("aiter_meta/hsa/a_gfx942.co", None),
        ("a/hipblaslt/library/gfx1250v0/a.bin", "gfx1250"),
        ("a/share/rocjitsu/translations/gfx1250-b0-a0/a/b", "gfx1250"),
        ("torch/lib/library/TensileLibrary_gfx906.co", "gfx906"),
        ("torch/lib/library/Kernels.so-000-gfx906-xnack-.hsaco", "gfx906"),
        ("torch/lib/library/TensileLibrary.dat", None),
        ("other/lib/library/TensileLibrary_gfx906.co", None),
        ("a/rocblas/library/TensileLibrary_lazy_gfx1030.yaml", "gfx1030"),
        ("a/rocblas/library/TensileLibrary_gfx1030.yaml", "gfx1030"),
        ("a/rocblas/library/TensileLibrary.yaml", None),
        ("gfx942/rocblas/library/TensileLibrary.dat", None),
        ("gfx942/rocfft/rocfft_kernel_cache.db", None),
        ("a/engines/arch_content/rocke/gfx942/a.kpack", "gfx942"),
        ("a/engines/arch_content/rocke/a_gfx942.kpack", None),
    ],
)
def test_keys(path, key):
    database = found(path)
    assert (database.key if database else None) == key


@pytest.mark.parametrize(
    ("path", "gpus"),
    [
        ("share/miopen/db/gfx942_ConvHip_encoder.ktn.model", "gfx942 gfx950"),
        ("share/miopen/db/gfx942.tn.model", "gfx942"),
        ("share/miopen/db/gfx803_36.db.txt", "gfx802 gfx803"),
        ("rocblas/library/TensileLibrary_gfx803.dat", "gfx803"),
        ("aotriton.images/amd-gfx1250/a", "gfx1250 gfx1250-strict"),
        ("aotriton.images/amd-gfx120x/a", "gfx1200 gfx1201"),
        ("hipblaslt/library/gfx1250v0/TensileLibrary_gfx1250.dat", "gfx1250 gfx1250-strict"),
        ("hipblaslt/library/gfx1250/TensileLibrary_gfx1250.dat", "gfx1250"),
        ("share/rocjitsu/translations/gfx1250-b0-a0/a", "gfx1250 gfx1250-strict"),
        ("rocblas/library/Kernels.so-000-gfx12-generic.hsaco", "gfx1200 gfx1201"),
    ],
)
def test_who_reads_a_file(path, gpus):
    assert found(path).gpus == tuple(gpus.split())


def test_an_unknown_key_is_as_the_path_spells_it():
    path = "aotriton.images/amd-gfx13xx/a"
    assert found(path) == Database("gfx13xx", "aotriton", (), None)


def test_files_share_their_description():
    paths = [f"a/rocblas/4.1/library/gfx942/{number}.co" for number in range(2)]
    first, second = find_databases(paths, REGISTRY).values()
    assert first is second
    assert first == Database("gfx942", "rocblas", ("gfx942",), "a/rocblas/4.1/library")


def test_only_the_named_rules_apply():
    paths = ["rocblas/library/a_gfx942.co", "aiter_meta/hsa/gfx942/a.co"]
    assert list(find_databases(paths, REGISTRY, ["aiter"])) == paths[1:]
    assert find_databases(paths, REGISTRY, []) == {}
    with pytest.raises(KpackError, match="unknown database 'rocfoo'; known: rocblas"):
        chosen_layouts(["rocblas", "rocfoo"], REGISTRY)


@pytest.mark.parametrize(
    ("repeated", "end"),
    [
        ("rocblas/library/", "gfx"),
        ("engines/arch_content/", "gfx"),
        ("aiter_meta/hsa/gfx942/", "a.csv"),
        ("_gfx942", ".cox"),
        ("MIOpenCK_gfx942", ".so.x"),
    ],
)
def test_a_very_long_path_is_passed_over(repeated, end):
    """A pattern that backtracks would not get through these."""
    assert found(f"rocblas/library/{repeated * 20_000}{end}") is None


CK = "lib/cmake/composable_kernel/composable_kerneldevice_conv_operations"


@pytest.mark.parametrize(
    ("name", "path", "key"),
    [
        (
            "hotswap_cache",
            f"share/rocjitsu/translations/gfx1250-b0-a0/v1/{'0' * 64}.obj",
            "gfx1250",
        ),
        ("composablekernel", "lib/libdevice_conv_operations_gfx950_xnackp.a", "gfx950"),
        ("composablekernel", "lib/device_conv_operations_gfx1250_strict.lib", "gfx1250-strict"),
        ("composablekernel", f"{CK}_gfx90aTargets.cmake", "gfx90a"),
        ("composablekernel", f"{CK}_gfx942_xnack_Targets-release.cmake", "gfx942"),
        ("composablekernel", "lib/libdevice_conv_operations_gfx11_generic.a", None),
        ("composablekernel", "lib/libdevice_conv_operations.a", None),
        ("hipkernelprovider", "bin/engines/test_arch_content/rocke/sdpa/gfx942/a.npz", "gfx942"),
    ],
)
def test_the_databases_of_amds_splitter(name, path, key):
    found = find_databases([path], REGISTRY, [name])
    assert [database.key for database in found.values()] == ([key] if key else [])
