"""`thin --tree` on Debian's ROCm. The libraries themselves are the judge."""

import re
from collections import Counter

import kpack
from checks.real_rocm import calls, debian
from checks.test_trees import size_of


def assert_needs_its_database(program, folder, gpu, databases=None):
    """Take away each library's index for `gpu`, then its code objects: the call must fail."""
    for library in ("rocblas", "hipblaslt"):
        for pattern in (f"TensileLibrary_lazy_{gpu}.dat", f"TensileLibrary_*{gpu}.co"):
            files = list((databases or folder).glob(f"**/{library}/**/{pattern}"))
            assert files
            for file in files:
                file.rename(file.with_name(file.name + ".gone"))
            done = calls.call(program, folder, library, gpu)
            assert done.status != 0, (library, pattern)
            for file in files:
                file.with_name(file.name + ".gone").rename(file)


def test_the_same_code_loads_after_thinning(work, program, fat_code):
    tree = debian.linked_copy(work / "tree")
    lib, before = tree / debian.LIB, size_of(tree)
    result = kpack.thin_tree(tree, gpus="gfx1100", verify=True, strict=True)
    print(f"Debian sid, gfx1100: {before:,} bytes, then {size_of(tree):,}; {result.leftovers}")
    assert result.saved_bytes == before - size_of(tree) > before * 0.8
    for library in debian.LIBRARIES:
        done = calls.call(program, lib, library, "gfx1100")
        assert done[:2] == (0, fat_code(library, "gfx1100")), done.messages
        assert calls.call(program, lib, library, "gfx90a")[:2] != (0, fat_code(library, "gfx90a"))
    assert kpack.doctor(paths=tree, gpus="gfx1100").ok
    assert not kpack.doctor(paths=tree, gpus="gfx1101").ok
    assert_needs_its_database(program, lib, "gfx1100")
    (index,) = lib.glob("rocblas/*/library/TensileLibrary_lazy_gfx1100.dat")
    index.unlink()
    (finding,) = kpack.doctor(paths=tree, gpus="gfx1100").findings
    assert finding.kind == "missing-database"


def test_an_rx_6700_xt_under_the_override(work, program, monkeypatch):
    monkeypatch.setenv("HSA_OVERRIDE_GFX_VERSION", "10.3.0")
    tree = debian.linked_copy(work / "tree")
    libraries = [library for library in debian.LIBRARIES if library != "hipblaslt"]

    def loaded():
        return [calls.call(program, tree / debian.LIB, one, "gfx1031")[:2] for one in libraries]

    before = loaded()
    assert all(status == 0 and code_objects for status, code_objects in before)
    result = kpack.thin_tree(tree, gpus="RX 6700 XT")
    print(f"Debian sid, gfx1030: {size_of(tree):,} bytes; {result.leftovers}")
    assert "gfx1030" in result.gpus and loaded() == before


def test_debians_runtime_still_finds_a_neighbours_code(work, program):
    """Debian patches HIP to run gfx1030's code on a gfx1031, with no override."""
    tree = debian.linked_copy(work / "tree")

    def loaded():
        return [
            calls.call(program, tree / debian.LIB, one, "gfx1031")[:2] for one in debian.LIBRARIES
        ]

    before = loaded()
    assert any(code_objects for _, code_objects in before)
    result = kpack.thin_tree(tree, gpus="gfx1031,gfx1100")
    assert "gfx1030" in result.gpus and loaded() == before


def test_four_commands_agree_on_each_file(work):
    gpu, tree = "gfx1100", debian.linked_copy(work / "tree")
    owners, sizes = {}, Counter()
    for path in (tree / debian.LIB).glob("**/library/*"):
        match = re.search("gfx[0-9a-f]+", path.name)
        owners[path.relative_to(tree).as_posix()] = match and match[0]
        if match:
            sizes[match[0]] += path.stat().st_size
    # All the kernels of Debian's hipBLASLt are in its database.
    with_code = set(debian.LIBRARIES) - {"hipblaslt"}
    sonames = [debian.soname(tree / debian.LIB, library) for library in with_code]
    libraries = {path.resolve().relative_to(tree).as_posix() for path in sonames}

    found = kpack.inspect(tree)
    assert found.databases == sizes and {one.name for one in found.libraries} == libraries
    checked = {target.partition(":")[0] for target in kpack.check(tree).targets}
    assert checked == {*found.code, *sizes}

    planned = kpack.thin_tree(tree, gpus=gpu, dry_run=True)
    assert set(planned.removed) == {name for name, own in owners.items() if own not in (gpu, None)}
    assert set(planned.rewritten) == libraries

    verdict = kpack.doctor(paths=tree, gpus=gpu)
    assert verdict.ok and verdict.lookups == sum(one.wrappers for one in found.libraries)
    # doctor names a needed file only if it is broken, so break them all.
    for name in owners:
        (tree / name).unlink()
        (tree / name).symlink_to("nowhere")
    named = {one.message.split()[0] for one in kpack.doctor(paths=tree, gpus=gpu).findings}
    assert named == owners.keys() - set(planned.removed)
