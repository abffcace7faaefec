"""The GPUs for which a Tensile folder has nothing."""

import pytest

from kpack.gpus.databases import TensileGap, find_databases, tensile_gaps
from kpack.gpus.registry_file import load_registry

REGISTRY = load_registry()
INDEX = "TensileLibrary_lazy_gfx1100.dat"


@pytest.mark.parametrize(
    ("library", "names", "lacking"),
    [
        ("rocblas", [INDEX], ["gfx1101"]),
        ("rocblas", [INDEX, "TensileLibrary_gfx1101.yaml"], []),
        ("rocblas", [INDEX, "Kernels.so-000-gfx1101.hsaco"], ["gfx1101"]),
        ("rocblas", ["TensileLibrary.dat", "a_gfx1100.co", "a_gfx1101.co"], []),
        ("rocblas", ["TensileLibrary.dat", "a_gfx1100.co"], ["gfx1101"]),
        ("rocblas", ["TensileLibrary.dat"], []),
        ("rocblas", [INDEX, "gfx1101/TensileLibrary.dat"], []),
        ("rocblas", [INDEX, "TensileLibrary_gfx1101.dat", "gfx1101/a.co"], ["gfx1101"]),
        ("rocblas", ["a_gfx1101.co"], ["gfx1100"]),
        ("rocblas", ["Kernels.so-000-gfx1101.hsaco"], ["gfx1100", "gfx1101"]),
        ("hipblaslt", [INDEX, "Kernels.so-000-gfx1101.hsaco"], ["gfx1101"]),
        ("hipblaslt", [INDEX], ["gfx1101"]),
        ("hipblaslt", ["TensileLibrary_lazy_gfx11-generic.dat"], []),
    ],
)
def test_gaps(library, names, lacking):
    folder = f"torch/lib/{library}/library"
    paths = [f"{folder}/{name}" for name in names]
    gaps = tensile_gaps(paths, find_databases(paths, REGISTRY), ["gfx1101", "gfx1100"], REGISTRY)
    assert gaps == [TensileGap(folder, library, gpu) for gpu in lacking]
