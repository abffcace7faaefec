"""Wheels to fetch."""

import hashlib
import re
import sys
import tomllib
import zipfile

import kpack
from fixtures.wheels import binary, make_wheel
from tests.bundles import files_of
from tests.support import Environment, run

NAME = "torch-2.9.0+rocm7.1-py3-none-any.whl"
LARGE = "torch/lib/weights.bin"
OWN = "torch/lib/hipblaslt/library/Kernels_3_gfx1100.co"
OTHER = OWN.replace("gfx1100", "gfx942")
THIS_PYTHON = ("--python", sys.executable)
GPUS = ("gfx90a", "gfx1100", "gfx942")


def noise(seed, size):
    return hashlib.shake_128(seed.encode()).digest(size)


def torch(folder, files=(), version="2.9.0+rocm7.1", tag="py3-none-any", **options):
    """A wheel in which, as in Tensile's folders, the GPUs' files take turns."""
    members = {"torch/lib/libtorch_hip.so": binary("plain.so"), LARGE: noise(version, 600_000)}
    for number in range(8):
        for gpu in GPUS:
            name = f"torch/lib/hipblaslt/library/Kernels_{number}_{gpu}.co"
            members[name] = noise(name, 40_000)
    members |= {**dict(files), "torch/version.py": noise("padding", 3000)}
    return make_wheel(folder, members, name="torch", version=version, tag=tag, **options)


def small(tmp_path, name, version="1.0", files=None, needs=""):
    files = files or {f"{name}.py": b""}
    return make_wheel(
        tmp_path / "in", files, name=name, version=version, tag="py3-none-any", headers=needs
    )


def sha256(path):
    return hashlib.sha256(path.read_bytes()).hexdigest()


def fetch(server, out, source="torch", **options):
    """Thin only `source` from the server's index, and return its result."""
    (result,) = lock(server, out, source, **{"no_deps": True, "python": "3.12"} | options).wheels
    return result


def lock(server, out, *sources, **options):
    version = "{}.{}.{}".format(*sys.version_info)
    options = {"gpus": "gfx1100", "index_url": server.index, "python": version} | options
    return kpack.thin(sources, out, **options)


def packages(folder):
    listed = tomllib.loads((folder / "pylock.toml").read_text())["packages"]
    return {package["name"]: package for package in listed}


def versions(folder):
    return {name: package["version"] for name, package in packages(folder).items()}


def device_wheels(installed):
    return {name.partition("-")[0] for name in installed if name.startswith("torch_device_")}


def install(tmp_path, installer, *arguments):
    """Install, with no index, into the test's environment. Return all of its files."""
    environment = Environment(tmp_path / "env")
    python = ["--python", environment.prefix / "bin/python"]
    command = ["pip", "--isolated", *python, "install", "--disable-pip-version-check"]
    if installer == "uv":
        command = ["uv", "--no-config", "pip", "install", *python]
    run(sys.executable, "-m", *command, "--no-index", "--no-cache-dir", *arguments)
    return environment.files()


def assert_as_from_disk(out, fat, gpus="gfx1100", **options):
    """`out` holds nothing but the wheel that thinning `fat` gives."""
    (local,) = kpack.thin(fat, out.with_name("local"), gpus=gpus, **options).wheels[0].outputs
    assert [path.name for path in out.iterdir()] == [local.path.name]
    assert without_origin(out / local.path.name) == without_origin(local.path)


def without_origin(wheel):
    """A wheel's files, in their order, without what says where the fat one came from."""
    origin = rb'"(fat_wheel|index_url)": ".*"|kpack.json,.*'
    return [
        (name, re.sub(origin, b"", content) if ".dist-info/" in name else content)
        for name, content in files_of(wheel).items()
    ]


def middle_of(wheel, name):
    info = zipfile.ZipFile(wheel).getinfo(name)
    return info.header_offset + 30 + len(name) + info.compress_size // 2


def flipping(position, bit=1):
    """A `Server.send` that changes the byte at `position`."""

    def send(request, offset, content):
        changed = bytearray(content)
        if 0 <= position - offset < len(content):
            changed[position - offset] ^= bit
        return bytes(changed)

    return send
