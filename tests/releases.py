"""Releases of several small fat wheels."""

import shutil

from tests.bundles import bundle, library
from tests.support import wheel_of

LINUX_311 = "cp311-cp311-manylinux_2_28_x86_64"
LINUX_312 = "cp312-cp312-manylinux_2_28_x86_64"
WINDOWS = "cp312-cp312-win_amd64"


def release_of(folder, gpus_by_tag, salt=0, **options):
    """A wheel for each tag, with code for its GPUs. One without GPUs has no device code."""
    wheels = []
    for tag, gpus in gpus_by_tag.items():
        content = library(bundle(gpus, salt=salt), windows="win" in tag) if gpus else "libstub.so"
        wheels.append(wheel_of(folder, content, tag=tag, **options))
    return wheels


def with_build_tag(folder, into):
    """Copies of the wheels in `folder`, named as a rebuild."""
    copies = []
    for wheel in folder.glob("*.whl"):
        name, version, tags = wheel.name.split("-", 2)
        copies.append(shutil.copy(wheel, into / f"{name}-{version}-1-{tags}"))
    return copies


def machine(tag):
    """The marker values of a machine that would install a wheel with `tag`."""
    values = {
        "python_version": f"3.{tag[3:5]}",
        "sys_platform": "linux",
        "platform_machine": "x86_64",
    }
    if "win" in tag:
        values |= {"sys_platform": "win32", "platform_machine": "AMD64"}
    if "macosx" in tag:
        values |= {"sys_platform": "darwin", "platform_machine": "arm64"}
    return values
