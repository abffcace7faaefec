"""A wheel of PyTorch's shape, made of Debian's ROCm: split it, install it, and call into it."""

import kpack
from checks.real_rocm import calls, debian
from checks.real_rocm.test_tree import assert_needs_its_database
from checks.test_trees import size_of
from tests.support import KPACK, Environment, run

GPU = "gfx1100"


def test_the_same_code_loads_from_the_split_wheel(work, program, fat_code):
    fat, out = debian.torch_wheel(), work / "out"
    run(*KPACK, "split", fat, "-o", out)
    environment = Environment(work / "env").install(f"torch[device-{GPU}]", links=out)
    installed = {folder.name.partition("-")[0] for folder in environment.site.glob("*.dist-info")}
    wheels = [wheel for wheel in out.glob("*.whl") if wheel.name.partition("-")[0] in installed]
    download, on_disk = sum(wheel.stat().st_size for wheel in wheels), size_of(environment.site)
    print(f"wheel: {fat.stat().st_size:,} bytes; for {GPU}: {download:,}, installed {on_disk:,}")
    assert [name for name in installed if "gfx" in name] == ["torch_device_gfx11"]

    lib = environment.site / "torch/lib"
    for library in debian.LIBRARIES:
        done = calls.call(program, lib, library, GPU)
        assert done[:2] == (0, fat_code(library, GPU)), done.messages
    assert calls.call(program, lib, "rocrand", "gfx90a").status != 0
    assert kpack.doctor(environment.prefix, gpus=GPU).findings == ()
    assert_needs_its_database(program, lib, GPU)
