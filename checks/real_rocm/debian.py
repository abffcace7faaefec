"""Debian sid's ROCm, unpacked into the cache, and a wheel of PyTorch's shape that is made of it.

The machine's own packages and package lists are not touched. `python -m checks.real_rocm.debian`
fills the cache.
"""

import base64
import hashlib
import os
import shutil
import subprocess
import zipfile
from pathlib import Path

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "kpack-debian"
PACKAGES = ("librocblas4", "libhipblaslt1", "librocsolver0", "librocsparse1", "librocrand1")
LIB = "usr/lib/x86_64-linux-gnu"
LIBRARIES = ("rocblas", "hipblaslt", "rocsolver", "rocsparse", "rocrand")
WHEEL_STEM = "torch-2.9.0+rocm6.4"
_RUNTIME = ("amdhip64", "hsa-runtime64", "amd_comgr", "roctx64")
_KEYRING = "/usr/share/keyrings/debian-archive-keyring.gpg"


def tree() -> Path:
    """The packages and all that they depend on, unpacked. Nothing may change it."""
    root = CACHE / "sid"
    if not root.exists():
        apt, stage = CACHE / "apt", CACHE / "sid.part"
        _download(apt)
        shutil.rmtree(stage, ignore_errors=True)
        for package in sorted(apt.glob("archives/*.deb")):
            subprocess.run(["dpkg", "-x", package, stage], check=True)
        stage.rename(root)
        shutil.rmtree(apt)
    return root


def _download(apt: Path) -> None:
    for folder in ("lists/partial", "archives/partial"):
        (apt / folder).mkdir(parents=True, exist_ok=True)
    (apt / "status").touch()
    (apt / "sources.list").write_text(f"deb [signed-by={_KEYRING}] {mirror()} sid main\n")
    settings = {
        "Dir::Etc::sourcelist": apt / "sources.list",
        "Dir::Etc::sourceparts": "-",
        "Dir::State::lists": apt / "lists",
        "Dir::State::status": apt / "status",
        "Dir::Cache": apt,
        "Dir::Cache::archives": apt / "archives",
    }
    command = ["apt-get", "-q", *(f"-o{key}={value}" for key, value in settings.items())]
    subprocess.run([*command, "update"], check=True)
    subprocess.run([*command, "install", "-yd", "--no-install-recommends", *PACKAGES], check=True)


def mirror() -> str:
    """The Debian mirror that this machine's apt uses."""
    query = ["apt-get", "indextargets", "--format", "$(REPO_URI)", "Label: Debian"]
    return subprocess.check_output(query, text=True).split()[0]


def linked_copy(folder: Path) -> Path:
    """Copy the tree to `folder` as hard links. `thin` replaces files, and never writes into one."""
    return shutil.copytree(tree(), folder, symlinks=True, copy_function=os.link)


def soname(folder: Path, library: str) -> Path:
    """The file in `folder` by which programs link `library`, such as librocblas.so.4."""
    return min(folder.glob(f"lib{library}.so.*"), key=lambda path: len(path.name))


def torch_wheel() -> Path:
    """The libraries, their databases and their HIP runtime, laid out as in a fat PyTorch wheel."""
    path = CACHE / f"{WHEEL_STEM}-py3-none-linux_x86_64.whl"
    if path.exists():
        return path
    lib = tree() / LIB
    files = {}
    for library in (*LIBRARIES, *_RUNTIME):
        files[f"torch/lib/{soname(lib, library).name}"] = soname(lib, library)
    for library in ("rocblas", "hipblaslt"):
        for file in sorted((lib / library).glob("**/library/*")):
            files[f"torch/lib/{library}/library/{file.name}"] = file
    info, version = f"{WHEEL_STEM}.dist-info", WHEEL_STEM.partition("-")[2]
    texts = {
        "torch/__init__.py": "",
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: torch\nVersion: {version}\n",
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: false\nTag: py3-none-linux_x86_64\n",
    }
    partial, rows = path.with_suffix(".part"), []
    with zipfile.ZipFile(partial, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, file in files.items():
            archive.write(file, name)
            with file.open("rb") as content:
                digest = hashlib.file_digest(content, "sha256").digest()
            rows.append(_row(name, digest, file.stat().st_size))
        for name, text in texts.items():
            archive.writestr(name, text)
            rows.append(_row(name, hashlib.sha256(text.encode()).digest(), len(text)))
        archive.writestr(f"{info}/RECORD", "".join(rows) + f"{info}/RECORD,,\n")
    return partial.rename(path)


def _row(name: str, digest: bytes, size: int) -> str:
    return f"{name},sha256={base64.urlsafe_b64encode(digest).decode().rstrip('=')},{size}\n"


if __name__ == "__main__":
    print(tree(), torch_wheel(), sep="\n")
