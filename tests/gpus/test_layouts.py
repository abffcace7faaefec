"""A project's own database rules, in a registry file."""

import pytest

import kpack
from fixtures.wheels import make_wheel
from kpack.gpus.databases import find_databases
from kpack.gpus.registry_file import load_registry

RULES = """\
[databases.mylib]
shared = ["fallback_*"]
files = [
  "MyLib/kernels/{target}/**",
  "MyLib/**/*_{target}.{co, hsaco}",
]
"""


@pytest.fixture
def rules(tmp_path):
    (tmp_path / "rules.toml").write_text(RULES)
    return tmp_path / "rules.toml"


def test_a_projects_rules_apply_beside_the_built_in_ones(rules):
    keys = {
        "MyLib/kernels/gfx90a-xnack+/a/b.bin": "gfx90a",
        "lib/MyLib/gemm_gfx11-generic.co": "gfx11-generic",
        "MyLib/a/b/gemm_gfx110x.hsaco": "gfx110x",
        "rocblas/library/a_gfx942.co": "gfx942",
    }
    others = ["MyLib/fallback_gfx900.co", "NotMyLib/a_gfx900.co", "MyLib/a_gfx900.co.txt"]
    found = find_databases([*keys, *others], load_registry(rules))
    assert {path: database.key for path, database in found.items()} == keys


def test_check_sees_a_projects_files(tmp_path, rules):
    wheel = make_wheel(tmp_path, {"MyLib/kernels/gfx942/a": b"a"})
    assert kpack.check(wheel).targets == ()
    assert kpack.check(wheel, registry=rules).targets == ("gfx942",)


@pytest.mark.parametrize(
    ("pattern", "message"),
    [
        ("a/*.co", "needs {target}"),
        ("a/{target}/{target}.co", "twice"),
        ("a/{arch}/*.co", "unknown placeholder {arch}"),
        ("a/{target}/", "write 'a/{target}/**'"),
        ("/a/{target}/*", "no leading /"),
        ("a/{target}/**.co", "whole folders"),
        ("a/{target/*", "'{' has no meaning"),
        ("(a|b)+/{target}/*", "'(' has no meaning"),
        ("a/{target}/{*.co,b}", "between braces"),
        ("{a,b}" * 4 + "/{target}/*", "more than 4"),
        ("a\\{target}\\*", "write / between folders"),
    ],
)
def test_a_bad_pattern_is_named(rules, pattern, message):
    rules.write_text(RULES.replace("\n]", f"\n  '{pattern}',\n]"))
    with pytest.raises(kpack.KpackError, match=r"databases\.mylib\.files") as raised:
        load_registry(rules)
    assert message in str(raised.value)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("mylib", "rocBLAS", "duplicate"),
        ("mylib", '"my lib"', "not a plain name"),
        ("shared", "share", "did you mean 'shared'"),
        ('["fallback_*"]', '"fallback_*"', "list of strings"),
        (RULES, "[databases.mylib]", "needs its files"),
    ],
)
def test_a_bad_table_is_named(rules, old, new, message):
    rules.write_text(RULES.replace(old, new))
    with pytest.raises(kpack.KpackError, match=message):
        load_registry(rules)
