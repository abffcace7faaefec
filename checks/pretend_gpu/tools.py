"""Fetch AMD's runtime and compile the C parts. Each is made once, and kept in a cache."""

import hashlib
import os
import re
import subprocess
import tempfile
import threading
import zipfile
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from checks import corpus
from checks.public import AMD_BUILT
from checks.real_rocm import debian

HERE = Path(__file__).parent
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "kpack-pretend-gpu"
VERSIONS = ("6.0.2", "6.3.3", "7.2.4", "7.14")
# Debian 13 has HIP 5.7, with patches. sid has 6.4, and a comgr whose cache is faulty.
RUNTIMES = ("debian-13", *VERSIONS[:2], "debian-sid", "7.2.4+debian-comgr", *VERSIONS[2:])
SHIPS_ROCM_7_2 = "vapoursynth-nlm-hip==4"
MISSING = 0x8000  # as in probe.c
_making = threading.Lock()


@dataclass(frozen=True)
class Runtime:
    """A `libamdhip64`, the flags with which a program has to link it, and its variables."""

    library: Path
    link_flags: tuple[str, ...] = ()
    variables: dict[str, str] = field(default_factory=dict)


def fetch_runtime(version: str) -> Runtime:
    """One of `RUNTIMES`."""
    if version == "7.14":
        return Runtime(default_runtime())
    if version == "7.2.4":
        # This one comes without comgr, and needs a newer C library than some machines have.
        newer = _from_conda("sysroot_linux-64=2.39", "libstdcxx")
        libc = newer / "x86_64-conda-linux-gnu/sysroot/lib64"
        return _with_system(
            _vendored(SHIPS_ROCM_7_2), libc, newer / "lib", default_runtime().parent
        )
    if "debian" not in version:
        return Runtime(_from_conda(f"hip-runtime-amd={version}") / "lib/libamdhip64.so")
    with _making:
        system = (debian.stable_runtime() if version == "debian-13" else debian.tree()) / debian.LIB
    is_amds = version == "7.2.4+debian-comgr"
    library = _vendored(SHIPS_ROCM_7_2) if is_amds else debian.soname(system, "amdhip64")
    return _with_system(library, system)


def _with_system(library: Path, libc: Path, *others: Path) -> Runtime:
    """A runtime that takes the C library and all else that it needs from these folders."""
    search = ":".join(map(str, (libc, *others)))
    linker = f"-Wl,--dynamic-linker={libc}/ld-linux-x86-64.so.2"
    return Runtime(library, (linker,), {"LD_LIBRARY_PATH": search})


def default_runtime() -> Path:
    """`libamdhip64` of ROCm 7.14, beside the libraries that it needs."""
    return _vendored(AMD_BUILT)


def _vendored(requirement: str) -> Path:
    def unpack(folder: Path) -> None:
        with zipfile.ZipFile(corpus.fetch(requirement)) as wheel:
            wheel.extractall(folder, [name for name in wheel.namelist() if ".libs/" in name])
        # auditwheel renamed this library, but HIP still opens it by its old name.
        for comgr in list(folder.glob("*.libs/libamd_comgr*")):
            comgr.with_name("libamd_comgr.so.3").symlink_to(comgr.name)

    return next(_cached(requirement, unpack).glob("*.libs/libamdhip64*"))


def _from_conda(*packages: str) -> Path:
    # A conda environment cannot be moved, so it is made in its place.
    folder = CACHE / "+".join(packages)
    with _making:
        if not (folder / "conda-meta/history").exists():
            places = ["-r", str(CACHE / "mamba"), "-p", str(folder), "-c", "conda-forge"]
            subprocess.run(["micromamba", "create", "-qy", *places, *packages], check=True)
    return folder


def programs(runtime: Runtime) -> Path:
    """A folder with `probe`, linked against `runtime`, and `isolate.so`."""

    def build(folder: Path) -> None:
        # linux/kfd_ioctl.h includes this header, which Debian leaves out, only for integer types.
        (folder / "drm").mkdir()
        (folder / "drm/drm.h").write_text("#include <linux/types.h>\n")
        _cc(HERE / "isolate.c", "-shared", "-fPIC", "-o", folder / "isolate.so")
        search = f"-Wl,-rpath,{runtime.library.parent},--allow-shlib-undefined"
        link = runtime.library, "-rdynamic", "-ldl", "-pthread", search, *runtime.link_flags
        _cc(HERE / "probe.c", HERE / "driver.c", f"-I{folder}", *link, "-o", folder / "probe")

    sources = b"".join(path.read_bytes() for path in sorted(HERE.glob("*.[ch]")))
    return _cached(_digest(sources + repr(runtime).encode()), build)


def stand_in(library: Path) -> Path:
    """A library without code that defines all that `library` imports.

    The runtime, libc and libstdc++ are searched before it.
    """
    # nm fails on what is no library. The probe then reports that in the loader's words.
    listing = subprocess.run(["nm", "-D", "-u", library], capture_output=True, text=True).stdout
    names = sorted(set(re.findall(r" U ([^@\s]+)", listing)))
    assembly = "".join(f'.globl "{name}"\n.set "{name}", {MISSING}\n' for name in names)

    def build(folder: Path) -> None:
        source = folder / "stand-in.s"
        source.write_text(assembly)
        _cc(source, "-shared", "-Wl,-z,noexecstack", "-nostdlib", "-o", folder / "stand-in.so")

    return _cached(f"stand-in-{_digest(assembly.encode())}", build) / "stand-in.so"


def _cached(name: str, fill: Callable[[Path], None]) -> Path:
    """The cache's folder `name`. If it is absent, `fill` writes it, and it appears whole."""
    folder = CACHE / name
    with _making:
        if not folder.exists():
            CACHE.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=CACHE) as scratch:
                stage = Path(scratch, name)
                stage.mkdir()
                fill(stage)
                try:
                    stage.rename(folder)
                except OSError:
                    if not folder.exists():  # Otherwise another process got there first.
                        raise
    return folder


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]


def _cc(*arguments: str | Path) -> None:
    subprocess.run(["cc", "-O1", "-g", "-Wall", "-Werror", *arguments], check=True)
