"""The registry, and `targets`, `check`, `caps` and `detect`."""

import json
import sys

import pytest

import kpack
from kpack import limits
from tests.bundles import bundle, library
from tests.gpus.samples import MORE
from tests.support import wheel_of

KEYS = {key.key: key for key in kpack.targets()}


def level(name):
    return [key for key in KEYS.values() if key.level == name]


def test_every_target_has_a_whole_chain_and_groups_are_what_lies_below_them():
    assert [len(level(name)) for name in ("family", "sub-family", "target", "generic")] == [
        5,
        11,
        43,
        8,
    ]
    for target in level("target"):
        assert [KEYS[key].level for key in target.chain] == ["target", "sub-family", "family"]
    for group in (*level("family"), *level("sub-family")):
        assert group.members == tuple(t.key for t in level("target") if group.key in t.chain) != ()


def test_a_generic_runs_on_every_member_and_has_their_common_features():
    for key in KEYS.values():
        covering = [g.key for g in level("generic") if set(key.members) <= set(g.members)]
        assert key.level == "generic" or [key.generic] == (covering or [None])
    for generic in level("generic"):
        assert set(generic.features) == set.intersection(
            *(set(KEYS[m].features) for m in generic.members)
        )


def test_every_key_and_alias_resolves_in_any_case():
    for key in KEYS.values():
        for name in (key.key, *key.aliases):
            assert kpack.targets(name) == kpack.targets(name.upper()) == (key,)


def test_the_facts():
    for gpu in ("gfx1170", "gfx1171"):
        assert (KEYS[gpu].chain, KEYS[gpu].generic, KEYS[gpu].features) == (
            (gpu, "gfx117x", "gfx11"),
            "gfx11-7-generic",
            (),
        )
    generics = [
        KEYS[key].generic for key in ("gfx110x", "gfx115x", "gfx11", "gfx9_0", "gfx9_5", "gfx12_5")
    ]
    assert generics == ["gfx11-generic", "gfx11-generic", None, None, "gfx9-4-generic", None]
    having = {
        f: {t.key[3:] for t in level("target") if f in t.features} for f in ("xnack", "sramecc")
    }
    assert having["sramecc"] == {"906", "908", "90a", "940", "941", "942", "950"}
    assert having["xnack"] == {
        "801",
        "810",
        *(m[3:] for g in ("gfx9", "gfx10_1") for m in KEYS[g].members),
    }
    spellings = [
        "gfx94X-dcgpu",
        "gfx110X-all",
        "gfx120X-all",
        "gfx950-dcgpu",
        "gfx942_mod0",
        "gfx11-7",
    ]
    assert [kpack.targets(s)[0].key for s in spellings] == [
        "gfx9_4",
        "gfx110x",
        "gfx12_0",
        "gfx950",
        "gfx942",
        "gfx117x",
    ]


@pytest.mark.parametrize("key", ["gfx1154", "gfx1172", "gfx13"])
def test_keys_that_are_left_out_on_purpose(key):
    with pytest.raises(kpack.UnknownKeyError, match=f"unknown bundle key '{key}'"):
        kpack.targets(key)


def test_the_tree_and_one_key(cli):
    lines = [line.split() for line in cli("targets").out.splitlines()]
    assert ["gfx117x", "gfx11-7-generic", "gfx11_7"] in lines
    assert ["gfx12-5-generic", "(sramecc)", "(xnack)", "gfx1250", "gfx1251"] in lines
    assert "gfx1170 -> gfx117x -> gfx11" in cli("targets", "GFX1170").out


def test_component_lists(cli):
    def cmake(*options):
        return cli("targets", "--cmake", "--component", *options).out.strip().split(";")

    assert cmake("tensile", "--asan") == [f"gfx{n}:xnack+" for n in ("908", "90a", "942", "950")]
    assert len(cmake("Tensile")) == 29 and len(cmake("tensile", "--list", "supported")) == 39
    assert cmake("hiptensor", "--list", "default")[-2:] == ["gfx11-generic", "gfx12-generic"]
    assert len(cmake("hiptensor")) == 17 and len(cmake("aotriton")) == 14
    assert [
        line.split()[0] for line in cli("targets", "--component", "tensile").out.splitlines()
    ] == ["all", "supported", "asan"]
    assert "no list 'asan'" in cli("targets", "--component", "aotriton", "--asan").err
    assert "known: tensile" in cli("targets", "--component", "rocfft").err


@pytest.mark.parametrize(
    "typed",
    [
        "gfx90a;gfx1100",
        "GFX90A, Gfx1100,",
        '"gfx90a gfx1100"',
        "'gfx90a';'gfx1100';gfx90a;\r\n",
        "\u201cgfx90a\u00a0gfx1100\u201d",
        "['gfx90a', 'gfx1100']",
        "gfx90a\\;gfx1100",
        ["gfx90a", "gfx1100"],
    ],
)
def test_lists_as_people_type_them(typed):
    assert kpack.check(typed).targets == ("gfx90a", "gfx1100")


@pytest.mark.parametrize(
    ("typed", "message"),
    [
        ("gfx1100;gfx1172", "unknown bundle key 'gfx1172'"),
        ("gfx1170:xnack+", "gfx1170 has no feature 'xnack'"),
        ("gfx10:xnack+", "gfx1030 has no feature 'xnack'"),
        ("amdgcnspirv:xnack+", "no feature"),
        ("gfx90a;gfx90a:xnack+", "would reject 'gfx90a' beside 'gfx90a:xnack+'"),
        ("gfx90a:sramecc+;gfx90a:xnack+", "would reject"),
        ("gfx90a:xnack", "ends in + or -"),
        ("gfx90a:xnack+:xnack-", "twice"),
        (" ;", "empty"),
        ("all", "--component"),
    ],
)
def test_bad_lists(cli, typed, message):
    done = cli("check", typed)
    assert (done.status, done.out) == (1, "") and message in done.err


def test_good_lists():
    typed = "gfx90a:xnack+:sramecc-;gfx90a:sramecc-:xnack-;gfx120X-all;gfx11-generic;amdgcnspirv"
    assert ";".join(kpack.check(typed).targets) == (
        "gfx90a:sramecc-:xnack+;gfx90a:sramecc-:xnack-;gfx1200;gfx1201;gfx11-generic;amdgcnspirv"
    )
    assert "clang 22" in kpack.check("gfx1250:xnack+").warnings[0]


def test_a_components_effective_list(cli):
    done = cli("check", "gfx900;gfx942;gfx1100", "--component", "aotriton")
    assert (done.status, done.out) == (0, "gfx942;gfx1100\n")
    assert "dropped gfx900: not in aotriton's supported list" in done.err
    empty = cli("check", "gfx900;gfx906;gfx908", "--component", "aotriton", "--json")
    assert empty.status == 1 and "effective list is empty" in empty.err
    assert list(json.loads(empty.out)["dropped"]) == ["gfx900", "gfx906", "gfx908"]
    assert (
        "which has gfx90a:xnack+" in cli("check", "gfx90a", "--component", "tensile", "--asan").err
    )
    assert (
        kpack.check("ALL", component="hiptensor").targets
        == kpack.component("hiptensor").lists["supported"]
    )


def test_check_reads_a_wheel(tmp_path):
    fat = wheel_of(tmp_path, library(bundle(["gfx1100", "gfx90a:xnack-", "amdgcnspirv"])))
    assert kpack.check(fat).targets == ("gfx90a:xnack-", "gfx1100", "amdgcnspirv")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_a_registry_file_adds_a_gpu_a_group_and_a_component(tmp_path, encoding):
    (path := tmp_path / "more.toml").write_text(MORE, encoding, newline="\r\n")
    (group,) = kpack.targets("gfx130X-all", registry=path)
    assert (group.chain, group.members, group.generic) == (
        ("gfx13_0", "gfx13"),
        ("gfx1300",),
        "gfx13-generic",
    )
    assert kpack.check("all", component="mine", registry=path).targets == (
        "gfx1300:xnack+",
        "gfx90a",
    )
    assert kpack.check("gfx1300 gfx942", component="aotriton", registry=path).dropped == {}


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("[families.gfx13]", "[families.gfx11]", "line 10, families.gfx11: duplicate"),
        ('["gfx130X"]', '["GFX11-0"]', "line 7, .*duplicate: 'gfx11-0' .* gfx110x"),
        ("[families.gfx13]", "", "line 8, sub-families.gfx13_0.family: no family 'gfx13'"),
        ('sub-family = "gfx13_0"', 'sub-family = "gfx13"', "line 2, .*no sub-family 'gfx13'"),
        ('sub-family = "gfx13_0"', "", "line 1, targets.gfx1300: it needs its sub-family"),
        ("features =", "feature =", "line 4, .*unknown field 'feature'; did you mean 'features'"),
        ("[generics.", "[generic.", "line 6, generic: unknown field"),
        ('["xnack"]', '"xnack"', "line 4, .*list of strings"),
        ('["xnack"]', '["xnack+"]', "line 4, .*not a plain name"),
        ("[families.gfx13]", "[[families]]", "line 10, families: write each entry as a table"),
        ("[families.gfx13]", '[families."../x"]', "cannot be a key"),
        ('"gfx90a"]', '"gfx90b"]', "line 13, .*'gfx90b' is not a registered target"),
        ('supported = ["gfx1300:', 'all = ["gfx1300:', "line 12, .*needs a list named 'supported'"),
        ("aliases = [", "aliases = [[", "bad TOML: .*line 1"),
        ("[families.gfx13]", "[families.gfx13]\n[families.gfx13]", "bad TOML: .*line 11"),
        ("[families.gfx13]", "#" * limits.REGISTRY_BYTES, "past the limit"),
        ("[families.gfx13]", "a = " + "[" * 5000, "bad TOML"),
    ],
    ids=range(17),
)
def test_a_mistake_in_a_registry_file_is_named_with_its_place(tmp_path, old, new, message):
    (path := tmp_path / "more.toml").write_text(MORE.replace(old, new))
    with pytest.raises(kpack.KpackError, match=f"more.toml.*{message}"):
        kpack.targets(registry=path)


def sysfs(folder, *versions):
    for number, version in enumerate(versions):
        node = folder / f"class/kfd/kfd/topology/nodes/{number}"
        node.mkdir(parents=True)
        if version is not None:
            (node / "properties").write_text(
                f"simd_count 8\ngfx_target_version {version}\nvendor_id 1\n"
            )
    return folder


def detected(folder):
    return [gpu.target for gpu in kpack.detect(sysfs=folder)]


def test_detect_reads_sysfs(tmp_path, cli):
    sysfs(tmp_path, 0, 90010, None, 90010, *[0] * 6, 120500, 110700)
    assert cli("detect", "--sysfs", tmp_path).out == "gfx90a\ngfx90a\ngfx1250\ngfx1170\n"
    verbose = cli("detect", "--sysfs", tmp_path, "--verbose").out
    for text in (
        "gfx1170 -> gfx117x -> gfx11",
        "sub-family gfx117x: gfx11-7-generic",
        "[device-gfx1170]",
    ):
        assert text in verbose


def test_detect_obeys_the_variables(tmp_path, monkeypatch):
    sysfs(tmp_path, 0, 110702, 100301)
    with pytest.raises(kpack.UnknownKeyError, match="gfx1172"):
        detected(tmp_path)
    monkeypatch.setenv("HSA_OVERRIDE_GFX_VERSION", "10.3.0")
    assert detected(tmp_path) == ["gfx1030", "gfx1030"]
    monkeypatch.setenv("HSA_OVERRIDE_GFX_VERSION_1", "9.0.10")
    assert detected(tmp_path) == ["gfx90a", "gfx1030"]
    monkeypatch.setenv("HSA_OVERRIDE_GFX_VERSION", "10.3")
    with pytest.raises(kpack.KpackError, match="three numbers"):
        detected(tmp_path)
    monkeypatch.delenv("HSA_OVERRIDE_GFX_VERSION")
    monkeypatch.setenv("ROCM_BOOTSTRAP_FORCE_GFX_ARCH", "gfx942, GFX1100")
    assert detected(tmp_path) == ["gfx942", "gfx1100"]
    monkeypatch.setenv("ROCM_BOOTSTRAP_DISABLE_DETECTION", "1")
    with pytest.raises(kpack.KpackError, match="turns detection off"):
        detected(tmp_path)


def script(path, body):
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)
    return path


@pytest.mark.skipif(sys.platform == "win32", reason="the stand-in programs are shell scripts")
def test_detect_falls_back_on_rocms_programs(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    script(tmp_path / "offload-arch", "echo sm_80; exit 1")
    script(
        tmp_path / "hipInfo", r"printf 'Name: Radeon\r\ngcnArchName:   gfx90a:sramecc+:xnack-\r\n'"
    )
    assert [(gpu.target, gpu.source) for gpu in kpack.detect(sysfs=tmp_path)] == [
        ("gfx90a", "hipInfo")
    ]


def test_no_gpu_is_a_clear_message(tmp_path, cli):
    done = cli("detect", "--sysfs", sysfs(tmp_path, 0))
    assert done.status == 1 and done.err.startswith("error: no AMD GPU found")


COMPILER = """read line
case "$4:$line" in
*gfx1170*) echo "invalid target ID" >&2; exit 1;;
*s_endpgm|*gfx90a*v_mfma_f32_4x4*|*s101,*|*gfx1100*s105,*) ;;
*) exit 1;;
esac"""


@pytest.mark.skipif(sys.platform == "win32", reason="the stand-in compiler is a shell script")
def test_caps_reports_what_the_compiler_says(tmp_path, cli):
    compiler = script(tmp_path / "clang", COMPILER)
    done = cli("caps", "gfx90a,gfx1100,gfx1170", "--compiler", compiler)
    rows = [line.split() for line in done.out.splitlines()]
    assert ["HasMFMA", "probed", "yes", "no"] in rows
    assert ["MaxSgpr", "probed", "102", "106"] in rows
    assert ["HasWave32", "registry", "no", "yes"] in rows
    assert done.status == 1 and "does not know gfx1170" in done.err and "gfx1170" not in done.out
    assert (
        "cannot assemble"
        in cli("caps", "gfx90a", "--compiler", script(tmp_path / "cc", "exit 1")).err
    )
    assert "no such program" in cli("caps", "gfx90a", "--compiler", tmp_path / "none").err
