"""Every library of the corpus that can be loaded, loads the same code in every form."""

import shutil

import pytest

import kpack
from checks import corpus
from checks.pretend_gpu import launch
from checks.runtime.support import (
    FULL,
    assert_forms_agree,
    assert_runs_on_every_runtime,
    fat_libraries,
    install,
    modes,
    wheels_for,
    write,
)

WINDOWS = "its libraries are DLLs, and the runtime here is for Linux"
CANNOT_LOAD = {
    ("vapoursynth-nlm-hip", "windows"): WINDOWS,
    ("vapoursynth-dfttest2-hip", "windows"): WINDOWS,
    ("hip-quant", "windows"): WINDOWS,
    ("mooncake-transfer-engine-rocm", "linux"): "it has no device code",
}

# Without KPACK_RUNTIME_FULL=1, the wheels that take longest get only these GPUs.
CDNA, RDNA = "gfx90a:sramecc+:xnack-", "gfx1100"
FEW_GPUS = {
    "bitsandbytes": [CDNA, "gfx942:sramecc+:xnack+", "gfx1030", RDNA, "gfx1201"],
    "cupy-rocm-4-3": ["gfx908:sramecc+:xnack-", "gfx1010:xnack-"],
    "cupy-rocm-7-0": [CDNA, RDNA],
    "cyllama-rocm": [CDNA, RDNA],
    "ftllm-rocm": ["gfx906:sramecc-:xnack+", CDNA, RDNA],
    "jax-rocm7-plugin": [CDNA, "gfx950:sramecc+:xnack+", RDNA, "gfx1153", "gfx1250"],
    "onnxruntime-rocm": [CDNA, RDNA],
    "jax-rocm7-pjrt": [RDNA],
    "tensorflow-rocm": [CDNA],
}
# These are then also split for those GPUs alone, and pip installs only their split form.
LARGEST = ["jax-rocm7-pjrt", "tensorflow-rocm"]


def name_of(row):
    return row["requirement"].partition("==")[0]


LOADABLE = [row for row in corpus.rows() if (name_of(row), row["platform"]) not in CANNOT_LOAD]


@pytest.mark.parametrize("row", LOADABLE, ids=name_of)
def test_every_form_loads_the_same_code(row, tmp_path):
    name = name_of(row)
    wheel = corpus.fetch(name, row["platform"])
    options = {"python": row["python"], "split_options": []}
    if name == "jax-rocm7-pjrt" and FULL:
        options["merge_options"] = ["--compress"]  # Its plain bundles take 2.3 GiB.

    if FULL or name not in FEW_GPUS:
        gpus = list(kpack.inspect(wheel).code)
        # Each GPU is kept by one thinned wheel, and dropped by the other.
        groups = [modes(*gpus[0::2]), modes(*gpus[1::2])]
    else:
        groups = [FEW_GPUS[name]]
        if name in LARGEST:
            (gpu,) = FEW_GPUS[name]
            options["split_options"] += ["--gpus", gpu.partition(":")[0]]
            options["pip_forms"] = ["split"]

    assert_forms_agree(wheel, tmp_path, groups, **options)
    shutil.rmtree(tmp_path)


@pytest.mark.parametrize("row", LOADABLE, ids=name_of)
def test_two_gpus_and_links_on_every_runtime(row, tmp_path):
    wheel = corpus.fetch(name_of(row), row["platform"])
    served = list(kpack.inspect(wheel).code)
    usual = [gpu for gpu in (RDNA, CDNA) if gpu.partition(":")[0] in served]
    others = FEW_GPUS.get(name_of(row)) or [modes(gpu)[-1] for gpu in (served[-1], served[0])]
    gpus = usual if len(usual) == 2 else others
    runtimes = assert_runs_on_every_runtime(wheel, tmp_path, gpus, python=row["python"])
    print(name_of(row), *gpus, *runtimes)
    assert "7.14" in runtimes
    shutil.rmtree(tmp_path)


def test_a_compressed_release_from_rocm_6_3_meets_hip_6_0(tmp_path):
    name, cache = "cyllama-rocm", tmp_path / "cache"
    wheel = corpus.fetch(name)
    wheels = write("split", wheel, tmp_path / "out", "--compress", "--gpus", RDNA)
    fat = install([wheel], tmp_path / "fat")
    split = install(wheels_for(name, wheels, [RDNA]), tmp_path / "split")
    (library,) = fat_libraries(fat)
    options = {"runtime": "6.0.2", "environment": {"XDG_CACHE_HOME": str(cache)}}
    # The second process finds the code that the first one decompressed.
    expected, first, second = (
        launch(one / library, RDNA, **options) for one in (fat, split, split)
    )
    assert expected.gpus[0].digest and first.gpus == second.gpus == expected.gpus
    assert len(list(cache.glob("kpack-joined/*"))) == 1
    shutil.rmtree(tmp_path)


@pytest.mark.parametrize(("name", "platform"), CANNOT_LOAD)
def test_a_wheel_that_is_left_out_has_nothing_to_load(name, platform, tmp_path):
    shutil.unpack_archive(corpus.fetch(name, platform), tmp_path, "zip")
    assert fat_libraries(tmp_path) == []
    shutil.rmtree(tmp_path)
