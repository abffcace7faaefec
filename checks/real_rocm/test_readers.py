"""Debian's MIOpen, rocFFT and hipSPARSELt open the same database files, split as fat.

`test_wheel.py` has rocBLAS and hipBLASLt. Debian has no AOTriton, and ships no database for MIOpen
or rocFFT, so those two get files of the right names.
"""

import re
import sqlite3
from pathlib import Path

import pytest

import kpack
from checks.real_rocm import calls, debian
from fixtures.wheels import make_wheel
from tests.loaders.recording import unpack
from tests.support import brought

GPU = "gfx942"


def miopen_files(lib):
    return {f"share/miopen/db/{gpu}_metadata.tn.model": b"" for gpu in (GPU, "gfx90a")}


def rocfft_files(lib):
    (helper,) = lib.glob("rocfft/*/rocfft_rtc_helper")
    with sqlite3.connect(":memory:") as empty:
        empty.execute("create table unused (one)")
        names = ("rocfft_kernel_cache.db", "rocfft_kernel_cache_gfx942.db")
        files = {f"lib/rocfft/{name}": empty.serialize() for name in names}
    return files | {f"lib/{helper.relative_to(lib)}": helper.read_bytes()}


def hipsparselt_files(lib):
    files = lib.glob("hipsparselt/library/*")
    return {f"lib/{file.relative_to(lib)}": file.read_bytes() for file in files}


READERS = {
    "MIOpen": ("libmiopen1", miopen_files, {"gfx942_metadata.tn.model"}),
    "rocfft": ("librocfft0", rocfft_files, {"rocfft_kernel_cache.db", "rocfft_rtc_helper"}),
    "hipsparselt": ("libhipsparselt0", hipsparselt_files, {"TensileLibrary_lazy_gfx942.dat"}),
}


def files_used(program, site, library, system):
    """How the call ended, and the files below `site` that it opened or ran."""
    trace = site.with_suffix(".trace")
    strace = ["strace", "-f", "-y", "-z", "-s999", "-e", "trace=openat,open,execve", "-o", trace]
    done = calls.call(program, site / "demo/lib", library, GPU, system, strace)
    pattern = rf'(?:= \d+<|execve\(")({re.escape(str(site))}/[^>"]*)'
    used = map(Path, re.findall(pattern, trace.read_text()))
    return done, {path for path in used if path.is_file() and ".so" not in path.name}


@pytest.mark.parametrize("library", READERS)
def test_it_uses_the_same_files(program, work, library):
    package, more_files, needed = READERS[library]
    system = debian.with_dependencies(package) / debian.LIB
    source = debian.soname(system, library)
    files = {f"lib/{source.name}": source.read_bytes(), **more_files(system)}
    files = {f"demo/{name}": content for name, content in files.items()}
    fat = make_wheel(work, files, method=0)
    result = kpack.split(fat, work / "out", by="target", verify=True, effort="fast")
    sites = [unpack([fat], work / "fat"), unpack(brought(result, f"device-{GPU}"), work / "split")]
    for helper in work.glob("*/**/rocfft_rtc_helper"):
        helper.chmod(0o755)
    (before, used), (after, now) = (files_used(program, site, library, system) for site in sites)
    assert needed <= {path.name for path in used}, before.messages
    # MIOpen finds its model, and then cannot parse it.
    assert before.status == (library == "MIOpen"), before.messages
    assert after[:2] == before[:2], after.messages
    moved = {path for path in now if path.suffix != ".kpack" and "helper" not in path.name}
    assert all(path.is_relative_to(sites[1] / "demo.kpack") for path in moved)
    assert {path.name for path in now if path.suffix != ".kpack"} == {path.name for path in used}
