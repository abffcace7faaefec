"""Scanning a folder."""

import pytest

import kpack
from kpack.gpus.registry_file import load_registry
from kpack.scan.disk import scan_tree
from tests.bundles import bundle, library
from tests.commands.thin.support import tree_of


def test_a_second_name_and_a_killed_runs_files_are_passed_over(tmp_path):
    files = {"b/lib.so.1": "plain.so", "a": b"", ".kpack-stage/0": "plain.so"}
    inventory = scan_tree(
        tree_of(tmp_path, files, {"lib.so": "b/lib.so.1"}), load_registry(None)
    ).unowned
    assert (list(inventory.files), list(inventory.binaries)) == (
        ["a", "b/lib.so.1", "lib.so"],
        ["b/lib.so.1"],
    )


def test_database_rules_see_the_path_above_the_folder(tmp_path):
    tree_of(tmp_path, {"rocblas/library/a_gfx90a.co": b""})
    databases = scan_tree(tmp_path / "rocblas", load_registry(None)).unowned.databases
    assert {name: (one.key, one.tensile_folder) for name, one in databases.items()} == {
        "library/a_gfx90a.co": ("gfx90a", "library")
    }


def test_one_error_names_every_damaged_file(tmp_path):
    damaged = library(bundle(["gfx90a"])[:32] + b"\xff" * 64)
    tree_of(tmp_path, {"a.so": damaged, "b.so": "plain.so", "c.so": damaged})
    with pytest.raises(kpack.KpackError, match=r"a\.so: damaged bundle.*\n.*c\.so: damaged bundle"):
        kpack.check(tmp_path)
