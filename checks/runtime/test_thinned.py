"""A thinned tree, and compressed bundles, load the code that the fat files did."""

import shutil

import pytest

from checks import public
from checks.runtime.support import (
    assert_fat_form_loads,
    assert_same,
    differences,
    fat_libraries,
    install,
    modes,
    observe,
    write,
)
from fixtures.wheels import BIN
from tests.bundles import Binary, form_of
from tests.support import KPACK, ROOT, run

LIBRARIES = ["plain.so", "compressed.so", "mixed-forms.so", "mixed-targets.so", "rdc-new.so"]
KEPT = modes("gfx90a", "gfx1100")


def thin_tree(fat, folder, *options):
    shutil.copytree(fat, folder)
    run(*KPACK, "thin", "--tree", folder, "--verify", *options, cwd=ROOT)
    return folder


def forms(library):
    return {form_of(stored) for _, stored, _ in Binary(library.read_bytes()).wrappers()}


@pytest.fixture(scope="module")
def fat(tmp_path_factory):
    folder = tmp_path_factory.mktemp("fat")
    for name in LIBRARIES:
        shutil.copy(BIN / name, folder)
    return folder


@pytest.mark.parametrize("compress", [False, True])
def test_a_tree_of_fixtures(tmp_path, fat, compress):
    options = ["--compress"] if compress else []
    tree = thin_tree(fat, tmp_path / "tree", "--gpus", "gfx90a,gfx1100", *options)
    assert forms(tree / "plain.so") == {(2, 1) if compress else None}
    expected = observe(fat, LIBRARIES, KEPT)
    assert_fat_form_loads(expected)
    assert_same(expected, observe(tree, LIBRARIES, KEPT))
    # The comparison can fail: a GPU that was dropped does see a difference.
    assert differences(*(observe(one, ["mixed-targets.so"], ["gfx1030"]) for one in (fat, tree)))


def test_a_compressed_single_library(tmp_path, fat):
    write("thin", fat / "plain.so", tmp_path, "--gpus", "gfx90a,gfx1100", "--compress")
    assert forms(tmp_path / "plain.so") == {(2, 1)}
    assert_same(observe(fat, ["plain.so"], KEPT), observe(tmp_path, ["plain.so"], KEPT))


def test_a_public_wheel_as_a_tree_and_compressed(tmp_path):
    wheel = public.fetch("gafime-rocm")
    site = install([wheel], tmp_path / "fat")
    libraries, gpus = fat_libraries(site), modes("gfx90a")
    expected = observe(site, libraries, gpus)
    assert_fat_form_loads(expected)
    tree = thin_tree(site, tmp_path / "tree", "--gpus", "gfx90a")
    assert_same(expected, observe(tree, libraries, gpus), "the tree")

    thinned = write("thin", wheel, tmp_path / "out", "--gpus", "gfx90a", "--compress")
    compressed = install(thinned, tmp_path / "compressed")
    assert all(forms(compressed / library) == {(2, 1)} for library in libraries)
    assert_same(expected, observe(compressed, libraries, gpus), "the compressed wheel")
