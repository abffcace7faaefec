"""Releases of one project, and a user who installs one after the other.

The fat wheel is the control. After an install, each GPU has exactly that wheel's kernels and
database files, or none at all. The libraries themselves are asked where their databases are.
"""

import random
import shutil
from dataclasses import dataclass
from pathlib import Path

import kpack
from fixtures.wheels import BIN, binary
from tests.bundles import bundle, files_of, kernels, library
from tests.loaders.reading import files_in, places_seen
from tests.support import LIBRARY, Environment, wheel_of

GPUS = ("gfx90a", "gfx1100", "gfx1101", "gfx1201")
SWITCH, BUILD = "demo-device", "demo/build.txt"
# Each stand-in for a reader, with its database's folder, and the variable that overrides that.
READERS = {
    "demo/lib/librocblas.so": ("demo/lib/rocblas/library", "ROCBLAS_TENSILE_LIBPATH"),
    "demo/lib/libMIOpen.so": ("demo/share/miopen/db", "MIOPEN_SYSTEM_DB_PATH"),
}
DATABASES = {
    **{f"demo/lib/rocblas/library/TensileLibrary_lazy_{gpu}.dat": gpu for gpu in GPUS},
    "demo/lib/rocblas/library/TensileLibrary_Type_HH_fallback.dat": None,
    "demo/share/miopen/db/gfx110060.db.txt": "gfx1100",
}


@dataclass(frozen=True, eq=False)
class Release:
    """`folder` has the files to publish, and `fat` the content of the fat wheel."""

    version: str
    folder: Path
    fat: dict


def fat_wheel(folder, version, build="", salt=""):
    salt = f"{version}-{build}{salt}"
    files = {name: f"{salt} {name}".encode() for name in DATABASES}
    files[BUILD] = salt.encode()
    files |= dict.fromkeys(READERS, binary("readers/bfd.so"))
    content = library(bundle(list(GPUS), salt=salt))
    return wheel_of(folder, content, files=files, version=version, build=build)


def make_release(folder, version, build="", salt="", is_fat=False, **options):
    folder = folder / f"{version}-{build}{salt}"
    fat = fat_wheel(folder / "fat", version, build, salt)
    if not is_fat:
        kpack.split(fat, folder / "split", **options)
    return Release(version, folder / ("fat" if is_fat else "split"), files_of(fat))


def make_releases(folder):
    stored = BIN.parent / "stored/4"
    return {
        "format 4": Release("1.0", stored / "divided", files_of(*stored.glob("fat/*-abi3-*"))),
        "fat": make_release(folder, "2.0", is_fat=True),
        "by family": make_release(folder, "3.0"),
        "rebuilt": make_release(folder, "3.0", build="1", by="sub-family"),
        "by target": make_release(folder, "4.0", by="target"),
        "fat again": make_release(folder, "5.0", is_fat=True),
        "in one wheel": make_release(folder, "6.0", max_size="1MB"),
        "pre-release": make_release(folder, "7.0rc1"),
    }


class Folder:
    """pip or uv, installing from a folder of wheels. `make index` has the same for an index."""

    def __init__(self, folder, installer):
        self.environment, self.links = Environment(folder / "env", installer), folder / "links"
        self.site = self.environment.site

    def publish(self, release):
        shutil.copytree(release.folder, self.links, dirs_exist_ok=True)

    def install(self, *arguments):
        self.environment.install(*arguments, links=self.links)

    def uninstall(self, *names):
        self.environment.uninstall(*names)


class User:
    """Takes steps with `installer`, and checks each install."""

    def __init__(self, installer, releases):
        self.installer, self.releases, self.site = installer, releases, installer.site
        self.steps = []
        for name in releases:
            if name != "rebuilt":
                self.publish(name)

    def publish(self, name):
        self.installer.publish(self.releases[name])

    def installed(self):
        """The version of each project."""
        stems = (path.stem.split("-") for path in self.site.glob("demo*.dist-info"))
        return {name.replace("_", "-"): version for name, version in stems}

    def install(self, name, gpu=None):
        """Upgrade or roll back to a release, plainly or with the extra for `gpu`."""
        version, before = self.releases[name].version, self.installed()
        self.steps.append(f"install {name} for {gpu}")
        is_fat = not list(self.releases[name].folder.glob("demo_device*"))
        extra = f"[device-{gpu}]" if gpu and not is_fat else ""
        self.installer.install(f"demo{extra}=={version}")
        assert self.installed()["demo"] == version, self.steps
        switch = self.installed().get(SWITCH, "")
        # As the manual says, a plain install keeps the narrower switch of an earlier one.
        stays_narrow = not is_fat and switch == before.get(SWITCH) and ".4.1." in switch
        self.expect([gpu] if gpu else [] if stays_narrow else GPUS)

    @property
    def current(self):
        """The release whose host is installed, if any is."""
        version, build = self.installed().get("demo"), self.site / BUILD
        installed = (version, build.read_bytes() if build.exists() else None)
        found = (r for r in self.releases.values() if (r.version, r.fat.get(BUILD)) == installed)
        return next(found, None)

    def uninstall(self):
        self.steps.append("uninstall")
        self.installer.uninstall("demo")
        assert not list(self.site.glob("demo/**/*.so")), self.steps

    def leftovers(self):
        """The device wheels and the switch that the installed host has no use for."""
        own = {tuple(path.name.split("-")[:2]) for path in self.current.folder.iterdir()}
        found = self.installed().items()
        return [name for name, version in found if (name.replace("-", "_"), version) not in own]

    def remove_leftovers(self):
        self.steps.append("remove leftovers")
        served, names = self.served(), self.leftovers()
        if not list(self.current.folder.glob("demo_device*")):
            # A device wheel of format 4 owns a fat wheel's paths, which nothing can change now.
            names = [name for name in names if self.installed()[name] != "1.0"]
        if names:
            self.installer.uninstall(*names)
        self.expect(served)

    def upgrade_by_name(self):
        """Upgrade the switch and the device wheels, as if from `pip list --outdated`."""
        self.steps.append("upgrade by name")
        names = set(self.installed()) - {"demo", *self.leftovers()}
        before = self.installed()["demo"]
        self.installer.install("--upgrade", *sorted(names), f"demo=={before}")
        self.expect([])

    def expect(self, gpus):
        """Check that `gpus` are served, as far as the fat wheel served them, and at least one."""
        possible = [gpu for gpu in GPUS if any(kernels(self.current.fat, LIBRARY, gpu))]
        served = self.served()
        assert served and served >= set(gpus).intersection(possible), (served, self.steps)

    def served(self):
        """The GPUs that have all of the release's files. None may have any other's."""
        paths = (path for path in self.site.rglob("*") if path.is_file())
        files = {path.relative_to(self.site).as_posix(): path.read_bytes() for path in paths}
        fat, read, served = self.current.fat, self.databases(), set()
        for name, content in read.items():
            assert content == fat.get(name, content), (name, self.steps)
        for gpu in GPUS:
            found, needed = kernels(files, LIBRARY, gpu), {None, gpu}
            if any(found):
                assert found == kernels(fat, LIBRARY, gpu), (gpu, self.steps)
                if all(name in read for name in fat if DATABASES.get(name, "") in needed):
                    served.add(gpu)
        return served

    def databases(self):
        """The files that the readers find, by their names in the fat wheel."""
        found = {}
        for reader, (folder, variable) in READERS.items():
            place = self.site / folder
            if reader in self.current.fat:
                answers = places_seen(self.site / reader).answers
                place = answers.get(variable) or answers["dladdr"].replace(reader, folder)
            found |= {f"{folder}/{name}": content for name, content in files_in(place).items()}
        return found

    def walk(self, seed, length):
        """Take `length` steps at random."""
        rng = random.Random(seed)
        names = [name for name in self.releases if name != "rebuilt"]
        self.install(rng.choice(names))
        for _ in range(length):
            if any(step.startswith("install fat") for step in self.steps):
                # pip loses a stored release's databases on the way from a fat one.
                names = [name for name in names if name != "format 4"]
            step = rng.choice(["install"] * 6 + ["clean"] * 3 + ["uninstall", "name", "rebuild"])
            if self.current is None or step == "install":
                self.install(rng.choice(names), rng.choice([None, None, "gfx90a", "gfx1100"]))
            elif step == "uninstall":
                self.uninstall()
            elif step == "clean":
                self.remove_leftovers()
            elif step == "name":
                self.upgrade_by_name()
            else:
                self.steps.append("publish the rebuild")
                self.publish("rebuilt")
