"""A host finds exactly its own code objects, or none, whatever else is installed."""

import os
import subprocess
from copy import copy
from dataclasses import fields
from unittest.mock import Mock

import pytest

import kpack
from fixtures.wheels import make_wheel
from kpack.io.data import Joined, Zeros
from kpack.io.workers import Workers
from kpack.loaders.rocm.splitter import _kernel_names
from kpack.splitting.arguments import parse_options
from kpack.splitting.naming import release_tagger
from kpack.wheels.names import parse_wheel_name
from tests.bundles import Binary, bundle, files_of, kernels, library, unpack_marker
from tests.damage import pack_name
from tests.support import KPACK, LIBRARY, Environment, packs_in, paths, wheel_of, with_amds_loader

NOTHING = [None] * 6


def build(folder, salt, **options):
    return wheel_of(folder, library(bundle(["gfx1100", "gfx1101"], salt=salt)), **options)


def marker_of(result, name=LIBRARY):
    content = files_of(*paths(result, "host"))[name]
    return unpack_marker(Binary(content).wrappers()[0][1])


@pytest.mark.parametrize("installer", ["pip", "uv"])
def test_an_upgrade_without_the_extra_finds_no_kernel(tmp_path, out, installer):
    kpack.split(build(tmp_path, "old"), out, default="none")
    environment = Environment(tmp_path / "env", installer).install(
        "demo[device-gfx1100]", links=out
    )
    assert all(kernels(environment.files(), LIBRARY, "gfx1100"))
    new = build(tmp_path, "new", version="1.1")
    kpack.split(new, out, default="none")
    files = environment.install("-U", "demo", links=out).files()
    assert "demo-1.1.dist-info/RECORD" in files and packs_in(files)
    assert kernels(files, LIBRARY, "gfx1100") == NOTHING
    files = environment.install("-U", "demo[device-gfx1100]", links=out).files()
    assert kernels(files, LIBRARY, "gfx1100") == kernels(files_of(new), LIBRARY, "gfx1100")


def test_another_builds_pack_has_no_kernel_for_the_host_even_under_its_name(tmp_path, each_loader):
    old, new = (kpack.split(build(tmp_path / n, n), tmp_path / n / "out") for n in ("old", "new"))
    old_files, files = files_of(*paths(old)), files_of(*paths(new))
    assert pack_name(old_files) != pack_name(files)
    files[pack_name(files)] = old_files[pack_name(old_files)]
    assert kernels(files, LIBRARY, "gfx1100") == NOTHING


@with_amds_loader
def test_the_kernel_name_depends_on_the_device_code_alone(tmp_path):
    one, two = bundle(["gfx1100"]), bundle(["gfx1100"], salt=1)

    def name(folder, content, path=LIBRARY, effort="default", **options):
        fat = wheel_of(tmp_path / folder, content, path, **options)
        return marker_of(kpack.split(fat, fat.parent / "out", effort=effort), path)["kernel_name"]

    usual = name("a", library(one, two))
    other_host = library(one, two) + b"other host code"
    assert name("b", other_host, "x/y.so", "fast", name="other", version="2") == usual
    assert name("c", library(one, two, order=[1, 0, 0, 1, 0, 1])) != usual
    assert name("d", library(one, two[:-1] + b"x")) != usual


def test_the_kernel_name_covers_the_end_of_a_large_bundle():
    def name(last_byte):
        data = Joined([Zeros(5 << 20), last_byte])
        large = Mock(data=data)
        binary = Mock(bundles={0: large}, bundle_of_each_wrapper=[large])
        with Workers(1) as workers:
            return _kernel_names({LIBRARY: binary}, workers)[LIBRARY]

    assert name(b"a") == name(b"a") != name(b"b")


REGROUPINGS = [
    {"by": "target"},
    {"by": "sub-family"},
    {"prefix": "other"},
    {"max_size": "1MB"},
    {"max_size": "1MB", "effort": "fast"},
    {"share": True},
    {"gpus": "gfx1100"},
]


def test_no_two_releases_own_one_pack_path(tmp_path, each_loader):
    fat = build(tmp_path, "same")
    results = [
        kpack.split(fat, tmp_path / str(n), **one) for n, one in enumerate([{}, *REGROUPINGS])
    ]
    for options in ({"version": "1.1"}, {"build": "2"}):
        results.append(kpack.split(build(tmp_path, "same", **options), tmp_path / "later"))
    names = [name for result in results for name in packs_in(files_of(*paths(result))).values()]
    assert len(set(names)) == len(names) >= len(results)


@pytest.mark.parametrize("installer", ["pip", "uv"])
def test_uninstalling_the_old_grouping_leaves_the_new_packs(tmp_path, out, installer):
    kpack.split(build(tmp_path, "same"), out, by="family")
    environment = Environment(tmp_path / "env", installer).install(
        "demo[device-gfx1100]", links=out
    )
    kpack.split(build(tmp_path, "same", version="1.1"), out, by="target")
    environment.install("-U", "demo[device-gfx1100]==1.1", links=out).uninstall("demo-device-gfx11")
    assert all(kernels(environment.files(), LIBRARY, "gfx1100"))


def test_every_option_that_can_change_a_wheel_changes_the_tag():
    host, options = parse_wheel_name("demo-1.0-py3-none-any.whl"), parse_options({})
    usual, unnoticed = release_tagger(host, options)("ab"), set()
    assert usual == release_tagger(host, options)("ba")
    for field in fields(options):
        changed = copy(options)
        object.__setattr__(changed, field.name, "other")
        if release_tagger(host, changed)("ab") == usual:
            unnoticed.add(field.name)
    of_the_run = {"resources", "gate", "verify", "dry_run", "unpacked"}
    of_the_last_release = {"previous", "allow_drop", "choices", "kept_choices", "keeps_layout"}
    assert unnoticed == of_the_run | of_the_last_release


def test_the_bytes_do_not_depend_on_the_hash_seed(tmp_path):
    folders = ("gfx11xx", "gfx110x", "gfx115x", "gfx120x")
    files = {f"demo/aotriton.images/amd-{key}/a.aks2": key.encode() for key in folders}
    fat = make_wheel(tmp_path, {LIBRARY: library(bundle(["gfx1201"])), **files})
    outcomes = set()
    for seed in "0123":
        command = [*KPACK, "split", fat, "-o", tmp_path / seed, "--by", "target", "-q"]
        subprocess.run(command, env=os.environ | {"PYTHONHASHSEED": seed}, check=True)
        outcomes.add(tuple(path.read_bytes() for path in sorted((tmp_path / seed).iterdir())))
    assert len(outcomes) == 1


@pytest.mark.parametrize("step", ["packing", "writing"])
@pytest.mark.parametrize("in_place", [False, True], ids=["renamed", "overwritten"])
def test_an_input_that_changes_during_the_run_is_refused(tmp_path, out, step, in_place):
    fat, other = build(tmp_path, "old"), build(tmp_path / "other", "new")

    def change(name, done, total):
        if name.startswith(step) and other.exists():
            if in_place:
                fat.write_bytes(other.read_bytes())
                other.unlink()
            else:
                other.replace(fat)

    with pytest.raises(kpack.KpackError, match=r"changed while|shrank while"):
        kpack.split(fat, out, progress=change)
    assert not out.exists()
