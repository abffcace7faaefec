"""Build the manual's Dockerfiles with buildah, on a base image made from Debian's packages."""

import re
import shutil
import sys
from pathlib import Path

from checks.real_rocm import calls, debian
from checks.test_trees import size_of
from tests.commands.thin.fetching.server import Server
from tests.commands.thin.fetching.support import OTHER, OWN, small, torch
from tests.support import ROOT, run

LIBRARIES = ("hipblaslt", "rocrand")


class Builder:
    """Builds images in `work`. The folder `base` has the files of their base image."""

    def __init__(self, work):
        self._work, self.context = work, work / "context"
        self._container = self.buildah("from", "scratch")
        self.base = Path(self.buildah("mount", self._container))
        options = "--quiet", "--variant=essential", "--include=python3-venv"
        run("mmdebstrap", *options, "bookworm", self.base, debian.mirror())
        shutil.copytree(ROOT / "kpack", self.context / "kpack/kpack")
        shutil.copytree(ROOT / "loader", self.context / "kpack/loader")
        for name in ("pyproject.toml", "README.md", "LICENSE"):
            shutil.copy(ROOT / name, self.context / "kpack")

    def buildah(self, *arguments):
        store = "--root", self._work / "store", "--runroot", self._work / "run"
        return run("buildah", *store, "--storage-driver", "vfs", *arguments).strip()

    def build(self, page):
        """Build the Dockerfile on a page of the manual. Return the folder of the image's files."""
        work, manual = self._work, (ROOT / "docs" / page).read_text()
        self.buildah("commit", "--rm", self._container, "base")
        dockerfile = re.search(r"```dockerfile\n(.*?)```", manual, re.S)[1]
        (self.context / "Dockerfile").write_text(dockerfile)
        # kpack's dependencies come from a folder, so that the build needs no settings for an index.
        download = sys.executable, "-m", "pip", "download", "-d", work / "wheels"
        run(*download, self.context / "kpack", "flit_core")
        (work / "pip.conf").write_text("[global]\nno-index = true\nfind-links = /wheels\n")
        mounts = "-v", f"{work}/wheels:/wheels:ro", "-v", f"{work}/pip.conf:/etc/pip.conf:ro"
        settings = "--isolation", "chroot", "--pull-never", "--build-arg", "BASE=localhost/base"
        self.buildah("build", *settings, *mounts, "-t", "thin", self.context)
        return Path(self.buildah("mount", self.buildah("from", "--pull-never", "localhost/thin")))


def test_thinning_a_base_image(work, program, fat_code):
    builder = Builder(work)
    lib, rocm = debian.tree() / debian.LIB, builder.base / "opt/rocm/lib"
    shutil.copytree(lib / "hipblaslt", rocm / "hipblaslt")
    for library in LIBRARIES:
        shutil.copy(debian.soname(lib, library), rocm)
    before = size_of(builder.base)
    image = builder.build("thinning.md")
    layers = builder.buildah("inspect", "--format", "{{len .OCIv1.RootFS.DiffIDs}}", "thin")
    print(f"image: {before:,} bytes, then {size_of(image):,}")
    assert layers == "1" and size_of(image) < before / 2
    assert not (image / "tmp/kpack-env").exists()
    for library in LIBRARIES:
        done = calls.call(program, image / "opt/rocm/lib", library, "gfx1100")
        assert done[:2] == (0, fat_code(library, "gfx1100")), done.messages


def test_an_image_from_requirements(work):
    builder = Builder(work)
    with Server() as server:
        server.add(torch(work / "in", headers="Requires-Dist: pure\n"))
        server.add(small(work, "pure"))
        (builder.context / "requirements.txt").write_text(f"--index-url {server.index}\ntorch\n")
        image = builder.build("fetching.md")
    (site,) = image.glob("opt/venv/lib/python*/site-packages")
    assert (site / OWN).exists() and (site / "pure.py").exists() and not (site / OTHER).exists()
    assert not list(image.glob("mine/*")) and not (image / "opt/kpack").exists()
