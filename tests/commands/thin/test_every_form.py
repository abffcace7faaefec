"""What holds for a wheel, a single library, an environment and a tree alike."""

import pytest

import kpack
from fixtures.wheels import binary
from kpack.binary import rewrite
from kpack.gpus import kfd
from kpack.io.data import Edit, Memory, edited
from kpack.thinning import binaries
from tests.bundles import Binary, bundle, code, entries, form_of, kernels, library
from tests.commands.thin.support import kinds

TENSILE = "demo/rocblas/library/TensileLibrary_lazy_{}.dat"


def messages(result):
    return "\n".join(n.message for one in getattr(result, "wheels", [result]) for n in one.notices)


def code_for(content, gpu):
    return kernels({"a": content}, "a", gpu)


@pytest.mark.parametrize("name", ["plain.so", "windows/lld.dll", "pie"])
def test_only_the_chosen_gpu_keeps_its_code(form, name):
    form.make(name)
    result = form.run(gpus="gfx1100", verify=True, strict=True)
    assert result.verified and not kinds(result)
    assert code_for(form.library(), "gfx1100") == code_for(binary(name), "gfx1100")
    assert not any(code_for(form.library(), "gfx90a"))


def test_compress_writes_version_2_and_keeps_other_forms(form):
    fat = library(
        bundle(["gfx90a", "gfx1100"]), bundle(["gfx1100"]), bundle(["gfx90a", "gfx1100"], (1, 0))
    )
    form.make(fat)
    form.run(gpus="gfx1100", compress=True, verify=True)
    forms = [form_of(stored) for _, stored, _ in Binary(form.library()).wrappers()]
    assert forms == [(2, 1), (2, 1), (1, 0)] * 2
    assert code_for(form.library(), "gfx1100") == code_for(fat, "gfx1100")


@pytest.mark.parametrize(
    ("major", "expected"), [(b"5", ["old-runtime"]), (b"6", ["needs-rocm-6.2"]), (b"7", [])]
)
def test_compress_warns_of_an_older_runtime(form, major, expected):
    form.make(binary("links-hip6.so").replace(b"libamdhip64.so.6", b"libamdhip64.so." + major))
    assert kinds(form.run(gpus="gfx1100", dry_run=True)) == []
    allowed = form.run(gpus="gfx1100", dry_run=True, compress=True, allow="old-runtime")
    assert kinds(allowed) == expected
    if major == b"5":
        form.refuses("old-runtime", gpus="gfx1100", compress=True)


@pytest.mark.parametrize("dry_run", [False, True])
def test_verify_refuses_a_wrong_kernel(form, monkeypatch, dry_run):
    write = binaries.write_bundle

    def swapped(code_objects):
        return write([(name, Memory(code("x")) if c.size else c) for name, c in code_objects])

    monkeypatch.setattr(binaries, "write_bundle", swapped)
    form.make()
    form.refuses("wrong kernel", gpus="gfx1100", verify=True, dry_run=dry_run)


def test_verify_refuses_changed_host_code(form, monkeypatch):
    shrunk, text = rewrite.shrunk, Binary(binary("plain.so")).sections[".text"][1]

    def damaged(*arguments):
        content = shrunk(*arguments)
        at = Binary(content.head(content.size)).sections[".text"][1]
        return edited(content, [Edit.overwrite(at, bytes([binary("plain.so")[text] ^ 1]))])

    monkeypatch.setattr(rewrite, "shrunk", damaged)
    form.make()
    form.refuses("failed (its|their) check", gpus="gfx1100", verify=True)


@pytest.mark.parametrize(
    ("bundles", "gpu", "kind"),
    [
        ([["gfx90a", "gfx1100"], ["gfx90a"]], "gfx1100", "missing-kernels"),
        ([["gfx90a", "gfx11-7-generic"]], "gfx1170", "generic-only"),
    ],
)
def test_strict_refuses_what_may_not_run(form, bundles, gpu, kind):
    form.make(library(*map(bundle, bundles)))
    form.refuses(f"(?s)--strict.*{kind}", gpus=gpu, strict=True)
    assert kinds(form.run(gpus=gpu)) == [kind]


@pytest.mark.parametrize("form", ["wheel", "env", "tree"], indirect=True)
def test_a_tensile_database_without_the_gpu(form):
    form.make(library(bundle(["gfx1100", "gfx1201"])), files={TENSILE.format("gfx1100"): code(1)})
    assert kinds(form.run(gpus="gfx1100", dry_run=True)) == []
    form.refuses("missing-database", gpus="gfx1201", strict=True)
    assert "no file for gfx1201, so rocBLAS will abort" in messages(form.run(gpus="gfx1201"))


@pytest.mark.parametrize(
    ("machine", "expected"),
    [("gfx90a,gfx1100", ["gpu-order"]), ("gfx1100,gfx90a", []), ("gfx90a", [])],
)
def test_a_dropped_gpu_that_is_listed_first(form, monkeypatch, machine, expected):
    monkeypatch.setenv(kfd.FORCE, machine)
    form.make()
    if expected:
        form.refuses("gpu-order", gpus="gfx1100")
    result = form.run(gpus="gfx1100", allow="gpu-order,own-gpu")
    assert [kind for kind in kinds(result) if kind != "own-gpu"] == expected
    assert ("HIP_VISIBLE_DEVICES" in messages(result)) == bool(expected)


def test_a_first_gpu_that_keeps_generic_code_is_no_danger(form, monkeypatch):
    monkeypatch.setenv(kfd.FORCE, "gfx1151,gfx1100")
    form.make(library(bundle(["gfx90a", "gfx11-generic"])))
    assert kinds(form.run(gpus="gfx1100")) == []


def test_auto_with_a_built_in_gpu_that_has_no_code(form, monkeypatch):
    monkeypatch.setenv(kfd.FORCE, "gfx1036,gfx1100")
    form.make()
    form.refuses("no code for gfx1036", gpus="gfx1036,gfx1100")
    result = form.run(gpus="auto")
    assert kinds(result) == ["unserved-gpu"] and "HIP_VISIBLE_DEVICES" in messages(result)
    assert {t for _, b, _ in Binary(form.library()).wrappers() for t in entries(b)} == {"gfx1100"}


def test_an_unknown_key_is_refused(form):
    form.make(library(bundle(["gfx1100", "gfx1172"])))
    form.refuses("unknown bundle key 'gfx1172'", gpus="gfx1100")


@pytest.mark.parametrize("function", [kpack.thin_env, kpack.thin_tree, kpack.thin])
def test_an_empty_path_or_a_loop_of_links(tmp_path, monkeypatch, function):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "loop").symlink_to("loop")
    for path, message in (("", "empty"), ("loop", "symbolic links"), ("gone", "No such file")):
        with pytest.raises(kpack.KpackError, match=message):
            function(path, gpus="gfx1100", dry_run=True)


@pytest.mark.parametrize("form", ["wheel", "env", "tree"], indirect=True)
def test_what_stays_for_other_gpus_is_reported(form):
    files = {
        "demo/asm/gfx942/a.bin": bytes(300),
        "demo/asm/gfx90a/deep/b.bin": bytes(400),
        "demo/asm/gfx1100/c.bin": bytes(500),
        "demo/tuning_gfx90a.json": bytes(20),
        **{f"demo/rocfft_kernel_cache{end}.db": code(end) for end in ("", "_gfx90a", "_gfx1100")},
    }
    form.make(files=files)
    result = form.run(gpus="gfx1100")
    assert getattr(result, "wheels", [result])[0].leftovers == (
        kpack.Leftover("demo/asm", "named", 700, ("gfx90a", "gfx942")),
        kpack.Leftover("demo", "named", 20, ("gfx90a",)),
    )
    caches = {name for name in form.names() if "rocfft" in name}
    assert caches == {"demo/rocfft_kernel_cache.db", "demo/rocfft_kernel_cache_gfx1100.db"}


@pytest.mark.parametrize("form", ["wheel", "library"], indirect=True)
def test_one_folder_takes_no_second_thinning_for_other_gpus(form):
    form.make()
    form.run(gpus="gfx1100")
    assert kinds(form.run(gpus="gfx1100")) == []
    form.refuses("other-thinning: .* is there already, with code for gfx1100", gpus="gfx90a")
    form.run(gpus="gfx90a", allow="other-thinning")
    assert any(code_for(form.library(), "gfx90a"))
