"""Debian sid's ROCm, unpacked into the cache, and a wheel of PyTorch's shape that is made of it.

The machine's own packages and package lists are not touched. `python -m checks.real_rocm.debian`
fills the cache.
"""

import base64
import hashlib
import os
import shutil
import subprocess
import tempfile
import zipfile
from pathlib import Path

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "kpack-debian"
PACKAGES = ("librocblas4", "libhipblaslt1", "librocsolver0", "librocsparse1", "librocrand1")
LARGE_PACKAGES = ("libmagma2-rocm", "librccl1/experimental")
LIB = "usr/lib/x86_64-linux-gnu"
LIBRARIES = ("rocblas", "hipblaslt", "rocsolver", "rocsparse", "rocrand")
LARGE_LIBRARIES = ("magma", "rccl")
WHEEL_STEM = "torch-2.9.1+rocm6.4"
_WHEEL_NAME = f"{WHEEL_STEM}-py3-none-linux_x86_64.whl"
_RUNTIME = "libamdhip64.so"
_BELOW_THE_RUNTIME = ("hsa-runtime64", "amd_comgr", "roctx64")
_SUITES = ("sid", "experimental")
_KEYRING = "/usr/share/keyrings/debian-archive-keyring.gpg"


def tree() -> Path:
    """The packages and all that they depend on, unpacked. Nothing may change it."""
    return _unpacked("sid", ["install", "-yd", "--no-install-recommends", *PACKAGES])


def large_libraries() -> Path:
    """MAGMA and RCCL 7, which are nearly all GPU code, unpacked without what they depend on."""
    return _unpacked("large", ["download", *LARGE_PACKAGES])


def stable_runtime() -> Path:
    """Debian 13's HIP 5.7, which is patched to run one GPU's code on another, and all it needs."""
    request = ["install", "-yd", "--no-install-recommends", "libamdhip64-5"]
    return _unpacked("trixie", request, suites=("trixie",))


def with_dependencies(package: str) -> Path:
    """One more package and all that it depends on, unpacked. Some are only in experimental."""
    is_experimental = package == "libhipsparselt0"
    request = ["install", "-yd", "--no-install-recommends", package]
    # A library takes any path with its name in it for its own.
    folder = hashlib.sha256(package.encode()).hexdigest()[:8]
    return _unpacked(folder, [*request, *(["-t", "experimental"] if is_experimental else [])])


def _unpacked(name: str, request: list[str], suites: tuple[str, ...] = _SUITES) -> Path:
    root = CACHE / name
    if not root.exists():
        apt, stage = CACHE / f"{name}.apt", CACHE / f"{name}.part"
        _download(apt, request, suites)
        shutil.rmtree(stage, ignore_errors=True)
        for package in sorted(apt.glob("archives/*.deb")):
            subprocess.run(["dpkg", "-x", package, stage], check=True)
        stage.rename(root)
        shutil.rmtree(apt)
    return root


def _download(apt: Path, request: list[str], suites: tuple[str, ...]) -> None:
    for folder in ("lists/partial", "archives/partial"):
        (apt / folder).mkdir(parents=True, exist_ok=True)
    (apt / "status").touch()
    sources = (f"deb [signed-by={_KEYRING}] {mirror()} {suite} main\n" for suite in suites)
    (apt / "sources.list").write_text("".join(sources))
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
    subprocess.run([*command, *request], check=True, cwd=apt / "archives")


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
    path = CACHE / _WHEEL_NAME
    if not path.exists():
        with tempfile.TemporaryDirectory(dir=tree().parent) as work:
            files = _torch_files(Path(work), LIBRARIES + LARGE_LIBRARIES)
            _write_wheel(files, Path(work, path.name), zipfile.ZIP_DEFLATED).rename(path)
    return path


def small_torch_wheel(folder: Path, gpus: tuple[str, ...]) -> Path:
    """The same, quickly made: only rocBLAS and rocRAND, and only the database files of `gpus`."""
    with tempfile.TemporaryDirectory(dir=folder) as work:
        files = _torch_files(Path(work), ("rocblas", "rocrand"))
        kept = {
            name: file
            for name, file in files.items()
            if "gfx" not in name or any(gpu in name for gpu in gpus)
        }
        return _write_wheel(kept, folder / _WHEEL_NAME, zipfile.ZIP_STORED)


def _torch_files(work: Path, libraries: tuple[str, ...]) -> dict[str, Path]:
    """As in PyTorch's build, the runtime's name has no version, so it says nothing of its age."""
    lib = tree() / LIB
    files = {f"torch/lib/{_RUNTIME}": soname(lib, "amdhip64")}
    files |= {f"torch/lib/{soname(lib, one).name}": soname(lib, one) for one in _BELOW_THE_RUNTIME}
    sources = [
        soname(large_libraries() / LIB if library in LARGE_LIBRARIES else lib, library)
        for library in libraries
    ]
    for source in sources:
        renamed = files[f"torch/lib/{source.name}"] = work / source.name
        flags = [word for n in (6, 7) for word in ("--replace-needed", f"{_RUNTIME}.{n}", _RUNTIME)]
        subprocess.run(["patchelf", *flags, "--output", renamed, source], check=True)
    for library in libraries:
        for file in sorted((lib / library).glob("**/library/*")):
            files[f"torch/lib/{library}/library/{file.name}"] = file
    return files


def _write_wheel(files: dict[str, Path], path: Path, compression: int) -> Path:
    info, version = f"{WHEEL_STEM}.dist-info", WHEEL_STEM.partition("-")[2]
    texts = {
        "torch/__init__.py": "",
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: torch\nVersion: {version}\n",
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: false\nTag: py3-none-linux_x86_64\n",
    }
    rows = []
    with zipfile.ZipFile(path, "w", compression) as archive:
        for name, file in files.items():
            archive.write(file, name)
            with file.open("rb") as content:
                digest = hashlib.file_digest(content, "sha256").digest()
            rows.append(_row(name, digest, file.stat().st_size))
        for name, text in texts.items():
            archive.writestr(name, text)
            rows.append(_row(name, hashlib.sha256(text.encode()).digest(), len(text)))
        archive.writestr(f"{info}/RECORD", "".join(rows) + f"{info}/RECORD,,\n")
    return path


def _row(name: str, digest: bytes, size: int) -> str:
    return f"{name},sha256={base64.urlsafe_b64encode(digest).decode().rstrip('=')},{size}\n"


if __name__ == "__main__":
    print(tree(), torch_wheel(), sep="\n")
