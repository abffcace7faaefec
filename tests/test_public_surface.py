"""What programs depend on. Additions are fine; nothing here may go or change."""

import inspect
import json
import re
import shutil

import pytest

import kpack
from kpack.splitting.arguments import SplitKeywords
from kpack.thinning.options import ThinKeywords
from tests.support import Environment, wheel_of

RESOURCES = "registry jobs tmp_dir progress"
SIGNATURES = {
    "split": "wheels out keywords *",
    "combine": "wheels out split_options * name version take",
    "thin": "wheels out keywords * gpus "
    "local_version index_url python hashes requirements constraints extra_index_urls "
    "find_links no_index no_deps pre platform trust_server timeout announce",
    "thin_env": "env keywords * gpus",
    "thin_tree": "tree keywords * gpus",
    "merge": f"wheels out * compress effort dry_run {RESOURCES} allow",
    "verify": f"paths * against {RESOURCES} strict allow index_url",
    "inspect": f"path * {RESOURCES}",
    "doctor": "env * gpus registry jobs paths",
    "check": "what * component list_name registry",
    "targets": "key * registry",
    "component": "name * list_name registry",
    "caps": "targets * compiler registry jobs",
    "detect": "* sysfs registry",
}
TYPES = """KpackError UnknownKeyError Capability CheckResult Component Download EnvironmentResult
Estimate Finding Gpu Inspection Key Library Notice OtherGpuCode Output Project Release Result Saving
TargetCapabilities ThinResult TreeResult Verdict WheelResult Leftover Diagnosis System
Change Comparison Layout Record DividedFamily Fetch FetchResult Forecast LockFiles"""
WRITING = "--output --effort --dry-run --jobs --tmp-dir"
FLAGS = {
    "split": f"{WRITING} --by --gpus --max-size --max-host-size --prefix "
    "--overlay-root --device-requires "
    "--compression-level --variant-label --no-share --verify --default --share --exclude "
    "--strict --allow --loader --compress --previous --allow-drop --index-url "
    "--find-links --databases",
    "thin": f"{WRITING} --env --gpus --verify --tree --compress --strict --allow --local-version "
    "--index-url --python --hash --exact --requirement --constraint --extra-index-url "
    "--find-links --no-index --no-deps --pre --platform --trust-server --timeout",
    "merge": f"{WRITING} --compress --allow",
    "verify": "--index-url --against --strict --allow --jobs --tmp-dir",
    "inspect": "--jobs --tmp-dir",
    "doctor": "--env --gpus --jobs",
    "targets": "--component --list --asan --cmake",
    "check": "--component --list --asan",
    "caps": "--compiler --jobs",
    "detect": "--sysfs",
}
FLAGS["combine"] = f"{FLAGS['split']} --name --version --take"


def test_the_names():
    assert sorted(kpack.__all__) == sorted([*TYPES.split(), *SIGNATURES])
    assert all(isinstance(getattr(kpack, name), type) for name in TYPES.split())


@pytest.mark.parametrize("name", SIGNATURES)
def test_the_arguments(name):
    parameters = inspect.signature(getattr(kpack, name)).parameters.values()
    keywords = [p.name for p in parameters if p.kind == p.KEYWORD_ONLY]
    by_position, by_keyword = (part.split() for part in SIGNATURES[name].split("*"))
    assert [p.name for p in parameters if p.name not in keywords] == by_position
    assert sorted(keywords) == sorted(by_keyword)


def test_the_keywords_of_split_and_combine():
    keywords = f"""by gpus max_size max_host_size prefix overlay_root device_requires databases
    compression_level variant_label unpacked effort verify dry_run {RESOURCES} default share exclude
    strict allow loader compress previous allow_drop index_url find_links"""
    assert sorted(SplitKeywords.__annotations__) == sorted(keywords.split())
    assert all(f"        {name}: " in kpack.split.__doc__ for name in keywords.split())
    with pytest.raises(TypeError, match="'gate'"):
        kpack.split("demo.whl", gate=None)


@pytest.mark.parametrize("name", ["thin", "thin_env", "thin_tree"])
def test_the_keywords_that_every_form_of_thin_takes(name):
    keywords = f"effort verify dry_run {RESOURCES} compress strict allow exact".split()
    assert sorted(ThinKeywords.__annotations__) == sorted(keywords)
    assert all(f"        {keyword}: " in kpack.thin.__doc__ for keyword in keywords)
    with pytest.raises(TypeError, match="'in_place'"):
        getattr(kpack, name)("demo", gpus="gfx90a", in_place=True)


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


class shape(frozenset):
    """The names of an object's fields. It equals a text that lists them, in any order."""

    def __eq__(self, names):
        return set(self) == set(names.split())


def test_the_json_shapes(tmp_path, out, cli, monkeypatch):

    def result(*arguments):
        return json.loads(cli(*arguments, "--json").out)

    fat = wheel_of(tmp_path)
    split = result("split", fat, "-o", out)
    for found in (
        split,
        result("thin", fat, "--gpus", "gfx90a", "-o", out / "t"),
        result("merge", out, "-o", out / "m"),
    ):
        assert shape(found) == "wheels dry_run verified releases kpack_version"
        common = "source size outputs downloads scratch_bytes notices runtime installs"
        assert found["wheels"][0].keys() >= set(common.split())
        assert shape(found["wheels"][0]["outputs"][0]) == "path role size sha256 gpus"
    assert (
        shape(split["releases"][0])
        == "name version default projects shareable_bytes variants pypi_objections advice "
        "left_out divided_families moves_databases index_url previous record find_links"
    )
    assert shape(split["releases"][0]["projects"][0]) == "name files"
    environment = Environment(tmp_path / "env").install(fat).prefix
    for found in (
        result("verify", next(out.glob("demo-*"))),
        result("doctor", "--env", environment, "--gpus", "gfx803"),
    ):
        assert shape(found.keys() - {"system"}) == "ok checked lookups findings notices unchecked"
        assert shape(found["findings"][0]) == "kind place message"
    found = result("thin", "--env", environment, "--gpus", "gfx90a")
    assert shape(found) == (
        "packages dry_run notices verified linked_bytes leftovers saving_with_compress "
        "overrides saving_with_exact"
    )
    assert (
        shape(found["packages"][0])
        == "package version gpus saved_bytes rewritten_files removed_files size_before"
    )
    found = result("thin", "--tree", environment, "--gpus", "gfx90a")
    assert shape(found) == (
        "tree gpus size_before saved_bytes linked_bytes rewritten removed dry_run verified "
        "notices leftovers saving_with_compress overrides saving_with_exact"
    )
    found = result("inspect", fat)
    assert shape(found["download"]) == "host_code code databases other_code rest"
    assert shape(found["estimates"][0]) == "gpu split thin default"
    assert (
        shape(found) == "path state size thinned_for code databases libraries unknown_keys "
        "notices other_code download estimates size_with_compress"
    )
    assert (
        shape(found["libraries"][0])
        == "name size wrappers code lacks is_named shares_code_with is_split"
    )
    assert shape(result("check", "gfx90a")) == "ok targets dropped notices"
    assert (
        shape(result("targets")[0])
        == "key level chain aliases members features disputed_features generic products "
        "runs_code_of usual_override built_in"
    )
    assert shape(result("targets", "--component", "tensile")) == "name lists"
    (found,) = result("caps", "gfx90a", "--compiler", shutil.which("true"))
    assert (shape(found), shape(found["tables"])) == (
        "target known tables",
        "assembler architecture registers bugs",
    )
    assert shape(found["tables"]["assembler"]["HasMFMA"]) == "value source"
    monkeypatch.setenv("ROCM_BOOTSTRAP_FORCE_GFX_ARCH", "gfx90a")
    assert (
        shape(result("detect")[0])
        == "target chain generic sub_family_generic extra source hidden notices"
    )


@pytest.mark.parametrize("name", SIGNATURES)
def test_every_argument_is_documented(name):
    function = getattr(kpack, name)
    text = inspect.getdoc(function).replace("those of `thin`.", inspect.getdoc(kpack.thin))
    documented = re.findall(r"^    (\w+): ", text, re.MULTILINE)
    assert set(documented) >= inspect.signature(function).parameters.keys() - {"keywords"}
