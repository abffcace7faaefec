"""Fetch AMD's runtime and compile the C parts. Each is made once, and kept in a cache."""

import hashlib
import os
import re
import subprocess
import tempfile
import threading
import zipfile
from collections.abc import Callable
from pathlib import Path

from checks import corpus
from checks.public import AMD_BUILT

HERE = Path(__file__).parent
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "kpack-pretend-gpu"
MISSING = 0x8000  # as in probe.c
_making = threading.Lock()


def default_runtime() -> Path:
    """`libamdhip64` of ROCm 7.14, beside the libraries that it needs."""

    def unpack(folder: Path) -> None:
        with zipfile.ZipFile(corpus.fetch(AMD_BUILT)) as wheel:
            wheel.extractall(folder, [name for name in wheel.namelist() if ".libs/" in name])
        # auditwheel renamed this library, but HIP still opens it by its old name.
        comgr = next(folder.glob("*.libs/libamd_comgr*"))
        comgr.with_name("libamd_comgr.so.3").symlink_to(comgr.name)

    return next(_cached(AMD_BUILT, unpack).glob("*.libs/libamdhip64*"))


def programs(runtime: Path) -> Path:
    """A folder with `probe`, linked against `runtime`, and `isolate.so`."""

    def build(folder: Path) -> None:
        # linux/kfd_ioctl.h includes this header, which Debian leaves out, only for integer types.
        (folder / "drm").mkdir()
        (folder / "drm/drm.h").write_text("#include <linux/types.h>\n")
        _cc(HERE / "isolate.c", "-shared", "-fPIC", "-o", folder / "isolate.so")
        search = f"-Wl,-rpath,{runtime.parent},--allow-shlib-undefined"
        link = runtime, "-rdynamic", "-ldl", "-pthread", search
        _cc(HERE / "probe.c", HERE / "driver.c", f"-I{folder}", *link, "-o", folder / "probe")

    sources = b"".join(path.read_bytes() for path in sorted(HERE.glob("*.c")))
    return _cached(_digest(sources + bytes(runtime)), build)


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
    subprocess.run(["cc", "-O1", "-g", *arguments], check=True)
