"""No symbolic link is left dangling, in a wheel, an environment or a tree."""

import os
import stat
from pathlib import Path

import pytest

import kpack
from tests.bundles import code, files_of
from tests.commands.thin.support import assert_records_are_true, installed, kinds, state, tree_of
from tests.support import LIBRARY, paths, wheel_of

FOLDER = "demo/rocblas/library"
KEPT = f"{FOLDER}/a_gfx1100.dat"
FILES = ["a_gfx90a.dat", "b_gfx90a.dat", "gfx1201/c.dat", "gfx1100/d.dat"]
# Links, and which of them and of the other GPUs' files are left after thinning for gfx1100.
CASES = {
    "a shared name": (
        {"TensileLibrary.dat": "a_gfx90a.dat"},
        {"TensileLibrary.dat", "a_gfx90a.dat"},
    ),
    "the kept GPU's name": ({"a_gfx1100.dat": "a_gfx90a.dat"}, {"a_gfx1100.dat", "a_gfx90a.dat"}),
    "another GPU's name": ({"a_gfx1030.dat": "a_gfx90a.dat"}, set()),
    "a chain": (
        {"x.dat": "../library/y_gfx1030.dat", "y_gfx1030.dat": "b_gfx90a.dat"},
        {"x.dat", "y_gfx1030.dat", "b_gfx90a.dat"},
    ),
    "a folder": ({"current": "gfx1201"}, {"current", "gfx1201/c.dat"}),
    "a loop": ({"p": "q", "q": "p"}, {"p", "q"}),
}


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("form", ["wheel", "env", "tree"])
def test_what_a_staying_link_leads_to_stays(tmp_path, out, form, case):
    links, expected = CASES[case]
    links = {f"{FOLDER}/{name}": text for name, text in links.items()}
    files = {f"{FOLDER}/{name}": code(name) for name in FILES}
    texts = {name: text.encode() for name, text in links.items()}
    fat = wheel_of(tmp_path, files=files | texts, modes=dict.fromkeys(links, stat.S_IFLNK | 0o777))
    site = tmp_path / "site"
    if form == "wheel":
        result = kpack.thin(fat, out, gpus="gfx1100", verify=True)
        left = files_of(*paths(result))
    elif form == "env":
        installed(site, fat)
        for name in links:
            (site / name).unlink()
        result = kpack.thin_env(tree_of(site, {}, links), gpus="gfx1100")
        left = state(site)
    else:
        result = kpack.thin_tree(
            tree_of(site, files | {LIBRARY: "plain.so"}, links), gpus="gfx1100"
        )
        left = state(site)
    found = {name.removeprefix(f"{FOLDER}/") for name in (*files, *links) if name in left}
    assert found == {"gfx1100/d.dat", *expected}
    assert ("link-target" in kinds(result)) == bool(expected.intersection(FILES))


@pytest.mark.parametrize("order", [1, -1])
def test_no_link_dangles_while_files_are_removed(tmp_path, monkeypatch, order):
    first, second = (f"{name}_gfx90a.dat" for name in "ab"[::order])
    links = {f"{FOLDER}/{first}": second, f"{FOLDER}/{second}": "c_gfx90a.dat"}
    files = {LIBRARY: "plain.so", f"{FOLDER}/c_gfx90a.dat": b"c", f"{FOLDER}/d_gfx1100.dat": b"d"}
    root = tree_of(tmp_path / "root", files, links)
    unlink, dangling = Path.unlink, []

    def watched(path, **options):
        unlink(path, **options)
        dangling.extend(link for link in root.rglob("*") if not link.exists())

    monkeypatch.setattr(Path, "unlink", watched)
    assert len(kpack.thin_tree(root, gpus="gfx1100").removed) == 3
    assert dangling == []


def test_a_link_that_no_record_lists(tmp_path):
    target = f"{FOLDER}/a_gfx90a.dat"
    site = installed(tmp_path / "site", wheel_of(tmp_path, files={target: b"1", KEPT: b"2"}))
    (site / "mine").symlink_to(site / target)
    kpack.thin_env(site, gpus="gfx1100")
    assert (site / "mine").read_bytes() == b"1"
    assert_records_are_true(site)


def test_an_absolute_link_in_an_unpacked_image(tmp_path):
    target = "opt/rocblas/library/a_gfx90a.dat"
    root = tree_of(
        tmp_path,
        {"a.so": "plain.so", target: b"1", target.replace("90a", "1100"): b"2"},
        {"etc/link": f"/{target}"},
    )
    assert kpack.thin_tree(root, gpus="gfx1100").removed == ()


@pytest.mark.parametrize(
    ("gpu", "left"), [("gfx1100", ["amd-gfx1100", "amd-gfx1201"]), ("gfx90a", ["amd-gfx90a"])]
)
def test_a_gpus_folder_that_is_a_link_to_anothers(tmp_path, gpu, left):
    images = "aotriton.images"
    files = {"a.so": "plain.so", f"{images}/amd-gfx1201/k": b"1", f"{images}/amd-gfx90a/k": b"2"}
    kpack.thin_tree(tree_of(tmp_path, files, {f"{images}/amd-gfx1100": "amd-gfx1201"}), gpus=gpu)
    assert sorted(os.listdir(tmp_path / images)) == left
    assert all((tmp_path / images / name / "k").exists() for name in left)


def test_a_linked_folder_that_would_not_be_emptied(tmp_path):
    hsa = "aiter_meta/hsa"
    files = {"a.so": "plain.so", f"{hsa}/gfx90a/a.co": b"1", f"{hsa}/gfx90a/a.csv": b"2"}
    kpack.thin_tree(tree_of(tmp_path, files, {f"{hsa}/gfx1100": "gfx90a"}), gpus="gfx1100")
    assert (tmp_path / hsa / "gfx1100/a.co").read_bytes() == b"1"
