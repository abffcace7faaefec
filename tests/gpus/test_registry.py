"""The built-in registry."""

import pytest

import kpack
from kpack.gpus.registry_file import load_registry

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


def test_where_the_runtime_tries_no_generic_target():
    registry = load_registry()
    untried = [gpu for gpu in registry.gpus if not registry.runtime_tries_generic(gpu)]
    having_one = [gpu for gpu in untried if KEYS[gpu].generic]
    assert having_one == ["gfx940", "gfx941", "gfx1170", "gfx1171", "gfx1250", "gfx1251"]
    assert "gfx90a" in untried
