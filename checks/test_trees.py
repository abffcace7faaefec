"""`thin --tree` on real trees: Debian's ROCm libraries, and a virtual environment.

comgr, which finds code objects for the HIP runtime, is the judge. This needs Debian's `apt-get`.
"""

import base64
import csv
import hashlib
import mmap
import shutil
import struct

import pytest
import zstandard

import kpack
from checks import public
from checks.test_conformance import WINE, comgr_lookup
from checks.test_windows import on_windows
from tests.bundles import Binary, form_of
from tests.commands.thin.support import installed, state, tree_of
from tests.support import Environment, run, wheel_of

DEVICES = ("gfx90a:sramecc+:xnack-", "gfx90a:sramecc+:xnack+", "gfx1030")
PLAIN = b"__CLANG_OFFLOAD_BUNDLE__"


@pytest.fixture(autouse=True)
def _free_the_space(tmp_path):
    yield
    shutil.rmtree(tmp_path)


class LargeBinary(Binary):
    """Reads a mapped file, and copies no more of it than the bundle that is asked for."""

    def at(self, address):
        start, offset, _ = self.sections[".hip_fatbin"]
        return offset + address - start

    def bundles(self):
        """Each wrapper's bundle. comgr's lookup reads only plain ones, so others are unpacked."""
        for _, start, _ in self.wrappers():
            if form := form_of(self.content[start : start + 8]):
                layout, header = {(2, 1): ("<II", 24), (3, 1): ("<QQ", 32)}[form]
                size, plain_size = struct.unpack_from(layout, self.content, start + 8)
                decoder = zstandard.ZstdDecompressor(max_window_size=1 << 31)
                yield decoder.decompress(self.content[start + header : start + size], plain_size)
                continue
            assert self.content[start : start + len(PLAIN)] == PLAIN
            (count,) = struct.unpack_from("<Q", self.content, start + len(PLAIN))
            row, end = start + len(PLAIN) + 8, 0
            for _ in range(count):
                offset, size, id_size = struct.unpack_from("<QQQ", self.content, row)
                row, end = row + 24 + id_size, max(end, offset + size)
            yield self.content[start : start + end]


def found_by_comgr(library, devices=DEVICES):
    """For each of `devices`, the hash of each wrapper's code object, or None where it has none."""
    found = {device: [] for device in devices}
    with (
        library.open("rb") as file,
        mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content,
    ):
        for bundle in LargeBinary(content).bundles():
            for device in devices:
                code = comgr_lookup(bundle, device)
                found[device].append(hashlib.sha256(code).digest() if code else None)
    return found


def size_of(tree):
    return sum(path.lstat().st_size for path in tree.rglob("*") if not path.is_dir())


def unpack_debian(names, folder, tree):
    run("apt-get", "download", *names, cwd=folder)
    for package in folder.glob("*.deb"):
        run("dpkg", "-x", package, tree)


def test_debians_libraries(tmp_path):
    tree = tmp_path / "tree"
    unpack_debian(["librocsparse0", "librocrand1"], tmp_path, tree)
    libraries = [path for path in sorted(tree.rglob("*.so.*")) if not path.is_symlink()]
    expected = [found_by_comgr(library) for library in libraries]
    assert len(expected) == 2 and all(all(found[d]) for found in expected for d in DEVICES)
    assert all(found_by_comgr(libraries[0], ["gfx803"])["gfx803"])
    before = size_of(tree)

    result = kpack.thin_tree(tree, gpus="gfx90a,gfx1030", verify=True, strict=True)
    print(f"Debian: {before:,} bytes, then {size_of(tree):,}")
    assert result.saved_bytes == before - size_of(tree) > before / 3
    assert [found_by_comgr(library) for library in libraries] == expected
    assert not any(found_by_comgr(libraries[0], ["gfx803"])["gfx803"])
    assert all(path.exists() for path in tree.rglob("*.so.*"))
    assert kpack.thin_tree(tree, gpus="gfx90a,gfx1030").rewritten == ()


def test_a_virtual_environment(tmp_path):
    # These have py3-none tags, so they install under any Python.
    wheels = [public.fetch(name) for name in ("bitsandbytes", "ftllm-rocm", "jax-rocm7-pjrt")]
    environment = Environment(tmp_path / "env").install("--no-deps", *wheels)
    planned = kpack.thin_tree(environment.prefix, gpus="gfx1100", dry_run=True)
    libraries = [environment.prefix / name for name in planned.rewritten]
    expected = [found_by_comgr(library, ["gfx1100"]) for library in libraries]
    assert len(expected) > 3 and all(any(found["gfx1100"]) for found in expected)
    before = size_of(environment.prefix)

    result = kpack.thin_tree(environment.prefix, gpus="gfx1100", verify=True)
    print(f"environment: {before:,} bytes, then {size_of(environment.prefix):,}")
    assert result.saved_bytes == planned.saved_bytes > 50e6
    assert [found_by_comgr(library, ["gfx1100"]) for library in libraries] == expected
    for record in environment.site.glob("*.dist-info/RECORD"):
        for name, digest, _ in csv.reader(record.read_text().splitlines()):
            with (environment.site / name).open("rb") as file:
                actual = base64.urlsafe_b64encode(hashlib.file_digest(file, "sha256").digest())
            assert digest in ("", f"sha256={actual.decode().rstrip('=')}")
    assert kpack.doctor(environment.prefix, gpus="gfx1100").findings == ()
    environment.uninstall_all()
    assert not environment.files()


@pytest.mark.parametrize("flag", ["--env", "--tree"])
def test_in_place_on_windows_python(tmp_path, flag):
    """It gives what it gives on Linux, though the override is set: Windows ignores that."""
    index = "demo/rocblas/library/TensileLibrary_lazy_{}.dat"
    files = {index.format(gpu): b"1" for gpu in ("gfx90a", "gfx1100")}
    wheel = wheel_of(tmp_path, "windows/compressed.dll", "demo/rocblas.dll", files)
    for name in ("linux", "windows"):
        installed(tmp_path / name / "Lib/site-packages", wheel)
        tree_of(tmp_path / name, {"bin/loose.dll": "windows/lld.dll"})
    (kpack.thin_env if flag == "--env" else kpack.thin_tree)(tmp_path / "linux", gpus="gfx1100")
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(WINE, "HSA_OVERRIDE_GFX_VERSION", "9.0.10")
        on_windows(tmp_path, "thin", flag, "windows", "--gpus", "gfx1100", "--verify")
    assert state(tmp_path / "windows") == state(tmp_path / "linux")
    assert "ok: 2 places" in on_windows(tmp_path, "doctor", "windows", "--gpus", "gfx1100")
