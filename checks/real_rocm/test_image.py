"""Build the manual's Dockerfile with buildah, on a base image made from Debian's packages."""

import re
import shutil
import sys
from pathlib import Path

from checks.real_rocm import calls, debian
from checks.test_trees import size_of
from tests.support import ROOT, run

LIBRARIES = ("hipblaslt", "rocrand")


def test_the_manuals_dockerfile(work, program, fat_code):
    def buildah(*arguments):
        store = "--root", work / "store", "--runroot", work / "run", "--storage-driver", "vfs"
        return run("buildah", *store, *arguments).strip()

    container = buildah("from", "scratch")
    base = Path(buildah("mount", container))
    options = "--quiet", "--variant=essential", "--include=python3-venv"
    run("mmdebstrap", *options, "bookworm", base, debian.mirror())
    lib, rocm = debian.tree() / debian.LIB, base / "opt/rocm/lib"
    shutil.copytree(lib / "hipblaslt", rocm / "hipblaslt")
    for library in LIBRARIES:
        shutil.copy(debian.soname(lib, library), rocm)
    before = size_of(base)
    buildah("commit", "--rm", container, "base")

    context = work / "context"
    shutil.copytree(ROOT / "kpack", context / "kpack/kpack")
    shutil.copytree(ROOT / "loader", context / "kpack/loader")
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, context / "kpack")
    manual = (ROOT / "docs/thinning.md").read_text()
    (context / "Dockerfile").write_text(re.search(r"```dockerfile\n(.*?)```", manual, re.S)[1])
    # kpack's dependencies come from a folder, so that the build needs no settings for an index.
    run(
        sys.executable,
        "-m",
        "pip",
        "download",
        "-d",
        work / "wheels",
        context / "kpack",
        "flit_core",
    )
    (work / "pip.conf").write_text("[global]\nno-index = true\nfind-links = /wheels\n")
    mounts = "-v", f"{work}/wheels:/wheels:ro", "-v", f"{work}/pip.conf:/etc/pip.conf:ro"
    settings = "--isolation", "chroot", "--pull-never", "--build-arg", "BASE=localhost/base"
    buildah("build", *settings, *mounts, "-t", "thin", context)

    layers = buildah("inspect", "--format", "{{len .OCIv1.RootFS.DiffIDs}}", "thin")
    image = Path(buildah("mount", buildah("from", "--pull-never", "localhost/thin")))
    print(f"image: {before:,} bytes, then {size_of(image):,}")
    assert layers == "1" and size_of(image) < before / 2
    assert not (image / "tmp/kpack-env").exists()
    for library in LIBRARIES:
        done = calls.call(program, image / "opt/rocm/lib", library, "gfx1100")
        assert done[:2] == (0, fat_code(library, "gfx1100")), done.messages
