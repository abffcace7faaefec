"""`make loader`: compile the loader for each platform, into the package.

The result is the same on every machine, with the `ziglang` that requirements.txt pins.
`python -m loader.build DIR` writes to another folder.
"""

import hashlib
import json
import subprocess
import sys
import tempfile
from importlib import resources
from pathlib import Path

SOURCE = Path(__file__).parent
BINARIES = SOURCE.parent / "kpack/loaders/native/bin"
# A release that changes the loader needs the next name, here and in kpack/formats/marker.py.
ENTRY_POINT = "kpack3"
# `split` overwrites this with the loader's file name, which has at most 255 bytes.
SONAME = f"lib{ENTRY_POINT}".ljust(255, "_")

FLAGS = ["-std=gnu11", "-Wall", "-Wextra", "-Werror", f"-DENTRY_POINT={ENTRY_POINT}"]
_SMALL_LIBRARY = ["-Os", "-s", "-shared", "-fvisibility=hidden", "-fno-stack-protector"]
# A thread may have very little stack.
_SMALL_LIBRARY += ["-Wframe-larger-than=1024"]
# The loader stays in memory, because the runtime goes on reading what it has handed out.
LINUX_SOURCES = ["linux.c", "linux_files.c", "linux_readers.c", "linux_links.c"]
_LINUX = [*LINUX_SOURCES, "-fPIC", "-ldl", "-Wl,-z,nodelete,-z,now,-z,noexecstack"]
_LINUX += [f"-Wl,-soname,{SONAME}"]
# Only Windows' own libraries are linked, so zig has to be told where its headers for them are.
_WINDOWS = ["windows.c", "windows_files.c", "windows_readers.c", "windows_start.c"]
_WINDOWS += ["-nostdlib", "-Wl,--entry=DllMain", "-D_UCRT"]
_WINDOWS += ["-isystem", "{zig}/lib/libc/include/any-windows-any", "-lkernel32", "-lucrtbase"]
# Each asks for the oldest C library of its processor, so that no wheel's policy changes.
PLATFORMS = {
    "linux-x86_64.so": ["-target", "x86_64-linux-gnu.2.2.5", *_LINUX],
    "linux-aarch64.so": ["-target", "aarch64-linux-gnu.2.17", *_LINUX],
    "windows-x86_64.dll": ["-target", "x86_64-windows-gnu", *_WINDOWS],
}
PORTABLE = [
    *("register.c", "marker.c", "choice.c", "machine.c", "places.c", "search_path.c"),
    *("pack.c", "join.c", "assemble.c", "cache.c", "advice.c", "repair.c", "report.c", "text.c"),
    "databases.c",
]


def fingerprints(folder: Path = BINARIES) -> dict[str, str]:
    """The hash of all that goes into the binaries, and the hash of each binary in `folder`."""
    sources = hashlib.sha256()
    for path in sorted([*SOURCE.glob("*.[ch]"), Path(__file__)]):
        sources.update(path.read_text(encoding="utf-8").encode())
    built = {name: hashlib.sha256((folder / name).read_bytes()).hexdigest() for name in PLATFORMS}
    return {"sources": sources.hexdigest(), **built}


def build(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    zig = resources.files("ziglang")
    for name, templates in PLATFORMS.items():
        flags = [flag.format(zig=zig) for flag in templates]
        # The linker writes more files than the one that is wanted.
        with tempfile.TemporaryDirectory() as work:
            command = [sys.executable, "-m", "ziglang", "cc", *FLAGS, *_SMALL_LIBRARY]
            output = Path(work, "kpack").with_suffix(Path(name).suffix)
            subprocess.run([*command, *PORTABLE, *flags, "-o", output], cwd=SOURCE, check=True)
            (folder / name).write_bytes(output.read_bytes())
    (folder / "built.json").write_text(json.dumps(fingerprints(folder), indent=1) + "\n")


if __name__ == "__main__":
    build(Path(sys.argv[1]) if sys.argv[1:] else BINARIES)
