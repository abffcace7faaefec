"""What programs and stored files depend on. Additions are fine; nothing here may go or change."""

import inspect
import json
import re
import shutil
import sys

import pytest

import kpack
from fixtures.wheels import BIN
from tests.bundles import files_of, kernels
from tests.support import KPACK, Environment, paths, run, wheel_of

RESOURCES = "registry jobs tmp_dir progress"
SIGNATURES = {
    "split": "wheels out * by gpus max_size max_host_size prefix overlay_root "
    "device_requires databases compression_level variant_label unpacked force effort verify "
    f"dry_run {RESOURCES}",
    "thin": f"wheels out * gpus effort verify dry_run {RESOURCES}",
    "thin_env": f"env * gpus effort dry_run {RESOURCES}",
    "merge": f"wheels out * compress effort dry_run {RESOURCES}",
    "verify": f"paths * against {RESOURCES}",
    "inspect": f"path * {RESOURCES}",
    "doctor": "env * gpus registry jobs",
    "check": "what * component list_name registry",
    "targets": "key * registry",
    "component": "name * list_name registry",
    "caps": "targets * compiler registry jobs",
    "detect": "* sysfs registry",
}
WRITING = "--output --effort --dry-run --jobs --tmp-dir"
FLAGS = {
    "split": f"{WRITING} --by --gpus --max-size --max-host-size --prefix "
    "--device-package-prefix --overlay-root --device-requires --device-requires-dist "
    "--compression-level --variant-label --force --verify",
    "thin": f"{WRITING} --env --gpus --verify",
    "merge": f"{WRITING} --compress",
    "verify": "--against --jobs --tmp-dir",
    "inspect": "--jobs --tmp-dir",
    "doctor": "--env --gpus --jobs",
    "targets": "--component --list --asan --cmake",
    "check": "--component --list --asan",
    "caps": "--compiler --jobs",
    "detect": "--sysfs",
}


def test_the_names():
    assert sorted(kpack.__all__) == sorted(["KpackError", "UnknownKeyError", *SIGNATURES])


@pytest.mark.parametrize("name", SIGNATURES)
def test_the_arguments(name):
    parameters = inspect.signature(getattr(kpack, name)).parameters.values()
    keywords = [p.name for p in parameters if p.kind == p.KEYWORD_ONLY]
    assert [*(p.name for p in parameters if p.name not in keywords), "*", *keywords] == SIGNATURES[
        name
    ].split()


@pytest.mark.parametrize("name", FLAGS)
def test_the_flags(cli, name):
    listed = re.findall(r"(?:^  |, )(--[\w-]+)", cli(name, "--help").out, re.MULTILINE)
    assert set(listed) == {
        "--help",
        "--registry",
        "--json",
        "--quiet",
        "--verbose",
        *FLAGS[name].split(),
    }


def test_the_json_shapes(tmp_path, out, cli, monkeypatch):
    def shape(value):
        return " ".join(value)

    def result(*arguments):
        return json.loads(cli(*arguments, "--json").out)

    fat = wheel_of(tmp_path)
    split = result("split", fat, "-o", out)
    for found in (
        split,
        result("thin", fat, "--gpus", "gfx90a", "-o", out / "t"),
        result("merge", out, "-o", out / "m"),
    ):
        assert shape(found) == "wheels dry_run verified"
        assert shape(found["wheels"][0]) == "source size outputs downloads scratch_bytes warnings"
        assert shape(found["wheels"][0]["outputs"][0]) == "path role size sha256 gpus"
    environment = Environment(tmp_path / "env").install(fat).prefix
    for found in (
        result("verify", next(out.glob("demo-*"))),
        result("doctor", "--env", environment, "--gpus", "gfx803"),
    ):
        assert shape(found) == "ok checked lookups findings warnings"
        assert shape(found["findings"][0]) == "kind place message"
    found = result("thin", "--env", environment, "--gpus", "gfx90a")
    assert shape(found) == "packages dry_run warnings"
    assert (
        shape(found["packages"][0])
        == "package version gpus saved_bytes rewritten_files removed_files"
    )
    found = result("inspect", fat)
    assert (
        shape(found) == "path state size thinned_for code databases libraries unknown_keys warnings"
    )
    assert shape(found["libraries"][0]) == "name size wrappers code lacks"
    assert shape(result("check", "gfx90a")) == "ok targets dropped warnings"
    assert (
        shape(result("targets")[0])
        == "key level chain aliases members features disputed_features generic"
    )
    assert shape(result("targets", "--component", "tensile")) == "name lists"
    (found,) = result("caps", "gfx90a", "--compiler", shutil.which("true"))
    assert (shape(found), shape(found["tables"])) == (
        "target known tables",
        "assembler architecture registers bugs",
    )
    assert shape(found["tables"]["assembler"]["HasMFMA"]) == "value source"
    monkeypatch.setenv("ROCM_BOOTSTRAP_FORCE_GFX_ARCH", "gfx90a")
    assert shape(result("detect")[0]) == "target chain generic sub_family_generic extra source"


@pytest.mark.parametrize(
    "arguments",
    [[], ["split"], ["thin", "a.whl", "--gpus", "x"], ["split", "a", "-o", "b", "-j", "0"]],
)
def test_wrong_usage_exits_with_2(cli, arguments):
    assert cli(*arguments).status == 2


def test_the_version():
    assert run(*KPACK, "--version") == f"kpack {kpack.__version__}\n"


@pytest.mark.parametrize("arguments", [["targets"], ["check", "gfx90a"], ["--help"]])
def test_quick_commands_import_no_heavy_library(arguments):
    program = "import atexit, sys, kpack.cli.main; atexit.register(lambda: print(*sys.modules))"
    program += "; kpack.cli.main.run()"
    loaded = set(run(sys.executable, "-c", program, *arguments).splitlines()[-1].split())
    assert "kpack.cli" in loaded
    assert not loaded & {
        "lief",
        "elftools",
        "zstandard",
        "msgpack",
        "isal",
        "zlib_ng",
        "tqdm",
        "packaging",
        "wheel",
    }


def test_what_format_1_stored_still_opens(tmp_path, out):
    """These files are never regenerated. A new format version adds a folder beside them."""
    stored = BIN.parent / "stored/1"
    (fat,), registry = stored.glob("*.whl"), stored / "registry.toml"
    for folder in ("split", "thin"):
        assert kpack.verify(stored / folder, against=fat, registry=registry).findings == ()
    merged = files_of(*paths(kpack.merge(stored / "split", out, registry=registry)))
    assert (
        kernels(merged, "demo/new.so", "gfx1300")
        == kernels(files_of(fat), "demo/new.so", "gfx1300")
        != [None] * 6
    )
    for folder in ("split", "thin"):
        environment = Environment(tmp_path / folder).install(*(stored / folder).iterdir())
        assert kpack.doctor(environment.prefix, gpus="gfx1100", registry=registry).findings == ()
