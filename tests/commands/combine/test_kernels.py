"""Each GPU gets its own build's code, or the builds are refused."""

import shutil
import zipfile

import pytest

import kpack
from fixtures.project import GPUS, built
from fixtures.wheels import binary, make_wheel
from kpack.scan import wheel as scan
from tests.bundles import bundle, files_of, kernels, library
from tests.commands.combine.builds import build, matrix
from tests.loaders.recording import record_library, unpack
from tests.support import (
    LIBRARY,
    assert_same_kernels,
    at_old_paths,
    paths,
    reader,
    runs_fixtures,
    snapshot,
)

TENSILE = "demo/rocblas/library/TensileLibrary_lazy_{}.dat"


def refusal(wheels, out, **options):
    before = snapshot(out.parent)
    with pytest.raises(kpack.KpackError) as caught:
        kpack.combine(wheels, out, **options)
    assert snapshot(out.parent) == before
    return caught.value


def packs_of(wheel):
    return {name: content for name, content in files_of(wheel).items() if name.endswith(".kpack")}


def handmade(folder, label, *bundles):
    return build(folder, label, library(*bundles), version="1.0")


@pytest.mark.parametrize(
    "options", [{}, {"loader": "rocm"}, {"by": "target"}, {"share": True}, {"max_size": "1MB"}]
)
def test_each_gpu_gets_its_own_builds_code(tmp_path, out, options):
    builds = matrix(tmp_path)
    result = kpack.combine(builds, out, verify=True, **options)
    assert paths(result, "host") == [out / "demo-1.0-py3-none-linux_x86_64.whl"]
    for gpu, wheel in zip(GPUS, builds, strict=True):
        assert_same_kernels(wheel, result, [gpu])


@pytest.mark.parametrize("form", ["bfd-{}.so", "msvc-{}.dll"])
def test_plain_and_compressed_builds_join(tmp_path, out, form):
    tag = "py3-none-win_amd64" if "dll" in form else "py3-none-linux_x86_64"
    builds = {gpu: build(tmp_path, gpu, form.format(gpu), tag=tag) for gpu in GPUS[:2]}
    result = kpack.combine(builds.values(), out, verify=True)
    for gpu, wheel in builds.items():
        assert_same_kernels(wheel, result, [gpu])


@runs_fixtures
def test_a_library_that_no_run_path_suits_is_linked_by_path(tmp_path, out):
    """`split` would leave it whole."""
    files = dict.fromkeys(["demo/fklv/libstub.so", "demo/_kpack/libstub.so"], b"")
    builds = [build(tmp_path, gpu, library(bundle([gpu])), files) for gpu in GPUS]
    result = kpack.combine(builds, out, verify=True)
    site = unpack(paths(result), tmp_path / "site")
    (loader,) = site.glob("demo/*.at.kpack3")
    assert f"$ORIGIN/{loader.name}".encode() in (site / LIBRARY).read_bytes()
    assert all(one.keys() == set(GPUS) for one in record_library(site / LIBRARY).bundles)
    assert kpack.doctor(paths=site / "demo", gpus=GPUS).ok
    kpack.merge(out, tmp_path / "fat")
    assert kpack.verify(tmp_path / "fat", against=builds).ok


def test_merge_gives_the_fat_wheel_that_was_never_compiled(tmp_path, out):
    builds = matrix(tmp_path)
    kpack.combine(builds, out)
    (fat,) = paths(kpack.merge(out, tmp_path / "fat"))
    for gpu, wheel in zip(GPUS, builds, strict=True):
        expected = kernels(files_of(wheel), LIBRARY, gpu)
        assert all(expected) and len(expected) == 10
        assert kernels(files_of(fat), LIBRARY, gpu) == expected
    assert kpack.verify(fat, against=builds).findings == ()


def test_the_order_of_the_builds_does_not_matter(tmp_path, out):
    builds = matrix(tmp_path, version="1.0")
    first, second = (kpack.combine(builds[::step], out / str(step)) for step in (1, -1))
    assert [one.read_bytes() for one in paths(first)] == [one.read_bytes() for one in paths(second)]


@pytest.mark.parametrize("added", GPUS)
def test_adding_a_gpu_leaves_the_old_packs_as_they_were(tmp_path, out, added):
    builds = dict(zip(GPUS, matrix(tmp_path), strict=True))
    before = kpack.combine([builds[gpu] for gpu in GPUS if gpu != added], out / "before")
    after = kpack.combine(builds.values(), out / "after")
    assert len(paths(after, "device")) == 3 == len(paths(before, "device")) + 1
    for wheel in paths(before, "device"):
        assert packs_of(wheel) and packs_of(wheel) == packs_of(out / "after" / wheel.name)


def test_by_target_a_gpu_of_the_same_family_may_be_added(tmp_path, out):
    builds = [handmade(tmp_path, gpu, bundle([gpu], (2, 1))) for gpu in ("gfx1101", "gfx1100")]
    (old,) = paths(kpack.combine(builds[:1], out / "before", by="target"), "device")
    kpack.combine(builds, out / "after", by="target")
    assert packs_of(old) and packs_of(old) == packs_of(out / "after" / old.name)


def test_several_pythons_make_one_release(tmp_path, out):
    builds = matrix(tmp_path, tag="cp311-cp311-linux_x86_64", build="1{gpu}", version="1.0")
    builds += matrix(
        tmp_path, GPUS[:1], tag="cp312-cp312-linux_x86_64", build="1{gpu}", version="1.0"
    )
    result = kpack.combine(builds, out, verify=True)
    assert [path.name.split("-")[:3] for path in paths(result, "host")] == [
        ["demo", "1.0", "cp311"],
        ["demo", "1.0", "cp312"],
    ]


def test_unpacked_builds_and_outputs(tmp_path, out):
    folders = []
    for wheel in matrix(tmp_path):
        folders.append(wheel.with_suffix(""))
        zipfile.ZipFile(wheel).extractall(folders[-1])
    assert kpack.combine(folders, out, unpacked=True, verify=True).verified


def test_every_file_that_differs_is_named_at_once(tmp_path, out):
    first = build(tmp_path, "gfx90a", files={"demo/version.py": b"a", "demo/only.py": b""})
    other = build(tmp_path, "gfx1100", "lld-block-gfx1100.so", {"demo/version.py": b"b"})
    error = refusal([first, other], out)
    assert error.kind == "builds-differ"
    assert f"{LIBRARY}: {other.name} and {first.name} differ in launch_reduce" in str(error)
    assert f"demo/version.py: it differs between {other.name} and {first.name}" in str(error)
    assert f"demo/only.py: {first.name} has it, and {other.name} does not" in str(error)


def test_take_chooses_a_copy_or_leaves_a_file_out(tmp_path, out):
    builds = matrix(
        tmp_path, files=lambda gpu: {"demo/version.py": gpu.encode(), f"{gpu}.txt": b""}
    )
    result = kpack.combine(
        builds, out, take=[f"version.py={builds[0]}", "*.txt=*1201*"], verify=True
    )
    host = files_of(*paths(result, "host"))
    assert host["demo/version.py"] == b"gfx90a"
    assert [name for name in host if name.endswith(".txt") and "/" not in name] == ["gfx1201.txt"]
    assert "which build's version.py was meant" in kpack.verify(out, against=builds).unchecked


@pytest.mark.parametrize(
    ("name", "contents"),
    [
        (LIBRARY, (built("lld-gfx90a.so"), built("lld-block-gfx1100.so"))),
        ("demo/kernel.co", (binary("gfx1100.co"), b"")),
        ("demo/libmore.a", (binary("archive.a"), binary("archive.a") + b"\n")),
        (TENSILE.format("gfx942"), (b"a", b"b")),
    ],
    ids=["library", "code object", "archive", "database"],
)
def test_take_never_applies_to_device_code(tmp_path, out, name, contents):
    builds = [build(tmp_path, GPUS[n], files={name: contents[n]}) for n in (0, 1)]
    assert f"{name}: --take does not apply" in str(refusal(builds, out, take=f"*={builds[0]}"))


@pytest.mark.parametrize(
    ("take", "message"),
    [
        ("version.py", "cannot read"),
        ("version.py=nothing.whl", "none of the builds"),
        ("verison.py=*gfx90a*", "no build has such a file"),
        ("version.py=demo*", "could mean"),
    ],
)
def test_a_wrong_take_is_explained(tmp_path, out, take, message):
    builds = matrix(tmp_path, files=lambda gpu: {"demo/version.py": gpu.encode()})
    assert message in str(refusal(builds, out, take=take))


def test_databases_go_to_their_gpus(tmp_path, out):
    builds = matrix(tmp_path, files=lambda gpu: {TENSILE.format(gpu): gpu.encode(), **reader()})
    result = kpack.combine(builds, out, by="target", verify=True)
    for gpu in GPUS:
        (wheel,) = (one for one in paths(result, "device") if gpu in one.name)
        found = {name: one for name, one in at_old_paths(files_of(wheel)).items() if ".dat" in name}
        assert found == {TENSILE.format(gpu): gpu.encode()}


def test_what_auditwheel_vendored_is_paired_whatever_its_name(tmp_path, out):
    builds = []
    for gpu, digest in (("gfx90a", "0123abcd"), ("gfx1100", "89abcdef")):
        files = {
            f"demo_{gpu}.libs/libkernels-{digest}.so.1": built(f"lld-{gpu}.so"),
            f"demo_{gpu}.libs/rocblas/library/TensileLibrary_lazy_{gpu}.dat": b"",
            "demo/__init__.py": b"",
        }
        builds.append(make_wheel(tmp_path, files, name=f"demo_{gpu}"))
    names = files_of(*paths(kpack.combine(builds, out, verify=True)))
    assert sorted(name for name in names if ".libs/" in name and "kpack" not in name) == [
        "demo_gfx1100.libs/libkernels-89abcdef.so.1",
        "demo_gfx1100.libs/rocblas/library/TensileLibrary_lazy_gfx1100.dat",
        "demo_gfx1100.libs/rocblas/library/TensileLibrary_lazy_gfx90a.dat",
    ]


def test_a_library_that_all_builds_share_is_unpacked_once(tmp_path, out, monkeypatch):
    unpacked, unpack = [], scan.unpack
    monkeypatch.setattr(
        scan, "unpack", lambda one, *rest: unpacked.append(one.name) or unpack(one, *rest)
    )
    builds = matrix(tmp_path, files=lambda gpu: {"demo/libfat.so": binary("plain.so")})
    result = kpack.combine(builds, out)
    assert (unpacked.count("demo/libfat.so"), unpacked.count(LIBRARY)) == (1, 3)
    assert_same_kernels(builds[0], result, GPUS, ["demo/libfat.so"])


def test_builds_may_repeat_a_gpu_with_the_same_code(tmp_path, out):
    first = handmade(tmp_path, "a", bundle(["gfx90a", "gfx1100"]))
    other = handmade(tmp_path, "b", bundle(["gfx1100", "gfx1201"]))
    result = kpack.combine([first, other], out, verify=True)
    assert_same_kernels(first, result, ["gfx90a", "gfx1100"])
    assert_same_kernels(other, result, ["gfx1100", "gfx1201"])


def test_each_mode_of_a_gpu_may_have_a_build(tmp_path, out):
    builds = [handmade(tmp_path, f"{n}", bundle([f"gfx90a:xnack{s}"])) for n, s in enumerate("+-")]
    result = kpack.combine(builds, out, verify=True)
    assert_same_kernels(builds[0], result, ["gfx90a:xnack+"])
    assert_same_kernels(builds[1], result, ["gfx90a:xnack-"])


@pytest.mark.parametrize(
    ("other", "message"),
    [
        (bundle(["gfx90a", "gfx1100"], salt=1), "different code for gfx90a"),
        (bundle(["gfx90a:xnack+"]), "different code for gfx90a"),
        (bundle(["gfx1100", "amdgcnspirv"]), "SPIR-V"),
    ],
    ids=["same target", "one mode", "spirv"],
)
def test_two_kinds_of_code_for_one_gpu_are_refused(tmp_path, out, other, message):
    builds = [handmade(tmp_path, "a", bundle(["gfx90a"])), handmade(tmp_path, "b", other)]
    assert message in str(refusal(builds, out))


def test_a_library_that_must_keep_its_code_is_refused(tmp_path, out):
    builds = matrix(
        tmp_path, files=lambda gpu: {f"demo-1.0+{gpu}.data/scripts/x": built(f"lld-{gpu}.so")}
    )
    assert "scripts/x cannot be split" in str(refusal(builds, out))
    assert "--exclude would keep" in str(refusal(builds, out, exclude="scripts/x"))
    taken = refusal(builds, out, exclude="scripts/x", take=f"x={builds[0]}")
    assert "--take does not apply" in str(taken)


def test_a_library_that_is_changed_only_to_read_its_database_is_refused_too(tmp_path, out):
    """It would keep the code of one build, and the other GPU's would be lost."""
    content = binary("readers/kernels.dll").replace(b"hipRegisterFat", b"hipRegisterFar")
    assert b"--gfx1100" in content and b"--gfx1101" not in content
    builds = []
    for gpu in ("gfx1100", "gfx1101"):
        own = content.replace(b"--gfx1100", f"--{gpu}".encode())
        files = {"demo/rocblas.dll": own, TENSILE.format(gpu): b"database"}
        builds.append(make_wheel(tmp_path / gpu, files, tag="py3-none-win_amd64"))
    assert kpack.split(builds[0], dry_run=True).releases[0].moves_databases
    assert "demo/rocblas.dll cannot be split" in str(refusal(builds, out))


def test_only_builds_are_taken(tmp_path, out):
    first, other, _ = matrix(tmp_path)
    (thinned,) = paths(
        kpack.thin(build(tmp_path, "x", "../../bin/plain.so"), tmp_path, gpus="gfx1100")
    )
    without = make_wheel(tmp_path / "cpu", {"demo/__init__.py": b""})
    (host,) = paths(kpack.split(other, tmp_path / "split"), "host")
    for wheel, message in ((thinned, "is thinned"), (without, "no code"), (host, "already split")):
        assert message in str(refusal([first, wheel], out, version="1.0"))


def test_verify_holds_each_gpu_to_its_own_build(tmp_path, out):
    builds = [handmade(tmp_path, gpu, bundle([gpu])) for gpu in GPUS]
    kpack.combine(builds, out)
    assert kpack.verify(out, against=builds).findings == ()
    assert not kpack.verify(out, against=builds[:2]).ok
    shutil.move(handmade(tmp_path, "later", bundle(["gfx90a"], salt=1)), builds[0])
    findings = kpack.verify(out, against=builds).findings
    assert [one.kind for one in findings] == ["wrong-kernel"]
    assert "gfx90a" in findings[0].message


def test_verify_makes_the_proof_too(tmp_path, out):
    builds = matrix(tmp_path)
    kpack.combine(builds, out)
    build(tmp_path, "gfx1100", "lld-block-gfx1100.so")
    with pytest.raises(kpack.KpackError, match="launch_reduce"):
        kpack.verify(out, against=builds)


def test_the_command_line(tmp_path, out, cli):
    builds = matrix(tmp_path, files=lambda gpu: {"demo/version.py": gpu.encode()})
    refused = cli("combine", *builds, "-o", out)
    assert refused.status == 1 and "--take GLOB=WHEEL" in refused.err
    flags = ("--take", "version.py=*gfx90a*", "--name", "other", "--version", "2", "--by", "target")
    assert cli("combine", *builds, "-o", out, "--verify", *flags).status == 0
    assert (out / "other_device_gfx90a-2-py3-none-linux_x86_64.whl").exists()
    assert cli("combine", *builds).status == 2
