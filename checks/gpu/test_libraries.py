"""Debian's rocBLAS and rocRAND give the right results, in each form of a wheel like PyTorch's."""

import shutil
import struct
import tempfile
from pathlib import Path

import pytest

from checks.gpu.machine import Machine
from checks.pretend_gpu.tools import fetch_runtime
from checks.real_rocm import debian
from checks.runtime.support import install, wheels_for, write

N = 32  # as in run.c

pytestmark = pytest.mark.skipif(
    not (debian.CACHE / "sid").exists(),
    reason="`python -m checks.real_rocm.debian` fetches Debian's libraries",
)


@pytest.fixture(scope="module")
def machine(tmp_path_factory):
    runtime, folder = fetch_runtime("debian-sid"), tmp_path_factory.mktemp("machine")
    # The wheel's libraries link the runtime by this name.
    (folder / "libamdhip64.so").symlink_to(runtime.library)
    runtime.variables["LD_LIBRARY_PATH"] += f":{folder}"
    return Machine(runtime, folder)


@pytest.fixture(scope="module")
def work():
    with tempfile.TemporaryDirectory(dir=debian.CACHE, prefix="work-") as name:
        yield Path(name)


@pytest.fixture(scope="module")
def fat_wheel(machine, work):
    if not any((debian.tree() / debian.LIB / "rocblas").rglob(f"*{machine.gpu}*")):
        pytest.skip(f"Debian does not build its libraries for {machine.gpu}")
    return debian.small_torch_wheel(work, (machine.gpu, "gfx90a"))


@pytest.fixture(scope="module", params=["fat", "split", "thinned", "merged"])
def libraries(request, machine, work, fat_wheel):
    """The folder with the installed libraries. The split form has only this GPU's extra."""
    form, wheels = request.param, [fat_wheel]
    if form == "thinned":
        wheels = write("thin", *wheels, work / "thin", "--gpus", machine.gpu)
    elif form != "fat":
        if not (work / "split").exists():
            write("split", *wheels, work / "split", "--gpus", f"{machine.gpu},gfx90a")
        wheels = wheels_for("torch", (work / "split").glob("*.whl"), [machine.gpu])
    if form == "merged":
        wheels = write("merge", work / "split", work / "merge")
    site = install(wheels, work / f"{form}-site")
    yield site / "torch/lib"
    shutil.rmtree(site)


def numbers(machine, job, folder, library):
    (words,) = machine.results(job, debian.soname(folder, library))
    return list(map(int, words))


def test_a_matrix_product_from_the_database(machine, libraries):
    """The matrices are stored by columns. Their small whole numbers make the result exact."""
    expected = [
        (row + N * column) % 3 + sum((row + N * k) % 7 * ((k + N * column) % 5) for k in range(N))
        for column in range(N)
        for row in range(N)
    ]
    bits = struct.pack(f"{N * N}I", *numbers(machine, "sgemm", libraries, "rocblas"))
    assert list(struct.unpack(f"{N * N}f", bits)) == expected


def philox(counter, seed):
    """Philox4x32-10, as Salmon and others define it in "Parallel Random Numbers" (2011)."""
    words, keys = (counter, 0, 0, 0), (seed, 0)
    for _ in range(10):
        high0, low0 = divmod(0xD2511F53 * words[0], 1 << 32)
        high1, low1 = divmod(0xCD9E8D57 * words[2], 1 << 32)
        words = (high1 ^ words[1] ^ keys[0], low1, high0 ^ words[3] ^ keys[1], low0)
        keys = ((keys[0] + 0x9E3779B9) % (1 << 32), (keys[1] + 0xBB67AE85) % (1 << 32))
    return words


def test_random_numbers(machine, libraries):
    expected = [word for counter in range(N * N // 4) for word in philox(counter, 42)]
    assert numbers(machine, "philox", libraries, "rocrand") == expected
