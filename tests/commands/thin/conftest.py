from types import SimpleNamespace

import pytest

import kpack
from tests.bundles import code, files_of
from tests.commands.thin.support import installed, state
from tests.support import LIBRARY, wheel_of

# Another GPU's file, so that even a tiny wheel gets smaller, and is not just copied.
BALLAST = {"demo/share/miopen/db/gfx900_56.db.txt": code("ballast", size=20_000)}


@pytest.fixture(params=["wheel", "library", "env", "tree"])
def form(request, tmp_path, out):
    """One form of `thin`. `make` puts a library where `run` thins it and `library` reads it."""
    name, site, source = request.param, tmp_path / "site", []

    def make(content="plain.so", files=()):
        wheel = wheel_of(
            tmp_path / "in", content, files=(BALLAST if name == "wheel" else {}) | dict(files)
        )
        installed(site, wheel)
        source[:] = [{"wheel": wheel, "library": site / LIBRARY}.get(name, site)]

    def run(**options):
        if name in ("wheel", "library"):
            return kpack.thin(source, out, **options)
        return (kpack.thin_env if name == "env" else kpack.thin_tree)(site, **options)

    def library():
        if name == "wheel":
            return files_of(*out.iterdir())[LIBRARY]
        return (out / "libdemo.so" if name == "library" else site / LIBRARY).read_bytes()

    def names():
        return files_of(*out.iterdir()) if name == "wheel" else state(site)

    def refuses(message, **options):
        before = state(tmp_path)
        with pytest.raises(kpack.KpackError, match=message):
            run(**options)
        assert state(tmp_path) == before

    return SimpleNamespace(
        name=name, make=make, run=run, library=library, names=names, refuses=refuses
    )
