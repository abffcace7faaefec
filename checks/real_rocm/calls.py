"""Run `calls.c` on the libraries in a folder, and say which code objects each call loaded."""

import hashlib
import os
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from checks.pretend_gpu.topology import parse_gpus, write_topology
from checks.real_rocm import debian

HERE = Path(__file__).parent


class Call(NamedTuple):
    """How one call ended, and the SHA-256 of each code object that it loaded, sorted."""

    status: int
    code_objects: tuple[str, ...]
    messages: str


def build(folder: Path) -> Path:
    """Compile the calling program into `folder`."""
    # linux/kfd_ioctl.h includes this header, which Debian leaves out, only for integer types.
    (folder / "drm").mkdir()
    (folder / "drm/drm.h").write_text("#include <linux/types.h>\n")
    sources = HERE / "calls.c", HERE.parent / "pretend_gpu/driver.c"
    flags = "-O1", "-Wall", "-Werror", f"-I{folder}", "-rdynamic", "-pthread"
    subprocess.run(["cc", *flags, *sources, "-o", folder / "calls"], check=True)
    return folder / "calls"


def call(
    program: Path,
    folder: Path,
    library: str,
    gpu: str,
    system: Path | None = None,
    under: Sequence[str | Path] = (),
) -> Call:
    """Call `library`, which lies in `folder`, on a pretend `gpu`. `system` has what it needs."""
    # Debian sid's libraries need its C library.
    system = system or debian.tree() / debian.LIB
    linker = system / "ld-linux-x86-64.so.2", "--library-path", f"{folder}:{system}"
    settings = {
        **os.environ,
        "PRETEND_GPU_COUNT": "1",
        "HSA_XNACK": "0",
        "HSA_ENABLE_SDMA": "0",  # driver.c knows only compute queues.
        "HSA_DISABLE_IMAGE": "1",  # Image support would ask the graphics driver.
        "AMD_COMGR_CACHE_DIR": str(debian.CACHE / "comgr"),
    }
    with tempfile.TemporaryDirectory(prefix="real-calls-") as name:
        settings["HOME"] = name  # MIOpen keeps a cache there.
        write_topology(Path(name, "topology"), parse_gpus(gpu))
        command = [*under, *linker, program, library, debian.soname(folder, library)]
        done = subprocess.run(
            command,
            cwd=name,
            env=settings,
            capture_output=True,
            text=True,
            timeout=300,
            # Ignore SIGPIPE, as Python does: rocFFT writes to a helper that cannot start here.
            restore_signals=False,
        )
        loaded = [hashlib.sha256(file.read_bytes()).hexdigest() for file in Path(name).glob("*.co")]
    return Call(done.returncode, tuple(sorted(loaded)), done.stdout + done.stderr)
