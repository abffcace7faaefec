"""The files that `--registry` takes."""

import pytest

import kpack
from kpack import limits
from kpack.gpus.registry_file import load_registry
from tests.gpus.samples import MORE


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
        ("[families.gfx13]", "[families.gfx11]", "families.gfx11: duplicate"),
        ('["gfx130X"]', '["GFX11-0"]', "duplicate: 'gfx11-0' .* gfx110x"),
        ("[families.gfx13]", "", "sub-families.gfx13_0.family: no family 'gfx13'"),
        ('sub-family = "gfx13_0"', 'sub-family = "gfx13"', "no sub-family 'gfx13'"),
        ('sub-family = "gfx13_0"', "", "targets.gfx1300: it needs its sub-family"),
        ("features =", "feature =", "unknown field 'feature'; did you mean 'features'"),
        ("[generics.", "[generic.", "generic: unknown field"),
        ('["xnack"]', '"xnack"', "list of strings"),
        ('["xnack"]', '["xnack+"]', "not a plain name"),
        ("[families.gfx13]", "[[families]]", "families: write it as a table, \\[families\\]"),
        ("[families.gfx13]", '[families."../x"]', "cannot be a key"),
        ('"gfx90a"]', '"gfx90b"]', "'gfx90b' is not a registered target"),
        ('supported = ["gfx1300:', 'all = ["gfx1300:', "needs a list named 'supported'"),
        ("aliases = [", "aliases = [[", "bad TOML: .*line 1"),
        ("[families.gfx13]", "[families.gfx13]\n[families.gfx13]", "bad TOML: .*line 11"),
        ("[families.gfx13]", "#" * limits.REGISTRY_BYTES, "past the limit"),
        ("[families.gfx13]", "a = " + "[" * 5000, "bad TOML"),
        ('features = ["xnack"]', 'runtime-tries-generic = "no"', "true or false"),
        ("[components.mine]", '[products]\ngfx1399 = ["A1"]', "not a registered"),
        ("[components.mine]", '[products]\ngfx1300 = ["mi 300x"]', "a name of gfx942"),
        ("[components.mine]", '[products]\ngfx1300 = ["A1, A2"]', "not a name"),
        ("[components.mine]", '[runs-code-of]\ngfx1300 = ["gfx12"]', "not a registered GPU"),
        ("[components.mine]", '[runs-code-of]\ngfx1399 = ["gfx1201"]', "not a registered GPU"),
        ("[components.mine]", '[usual-overrides]\n12.0.1 = ["gfx1300"]', "version in quotes"),
        ("[components.mine]", '[usual-overrides]\n"11.0.2" = ["gfx1103"]', "is gfx1100's"),
    ],
    ids=range(25),
)
def test_a_mistake_in_a_registry_file_is_named_with_its_place(tmp_path, old, new, message):
    (path := tmp_path / "more.toml").write_text(MORE.replace(old, new))
    with pytest.raises(kpack.KpackError, match=f"more.toml.*{message}"):
        kpack.targets(registry=path)


def test_a_registry_file_adds_product_names_and_aliases(tmp_path):
    text = MORE.replace("features =", 'aliases = ["navi50"]\nfeatures =')
    text += '[products]\ngfx1300 = ["RX 10900 XT"]\ngfx1031 = ["RX 6800M"]\n'
    (path := tmp_path / "more.toml").write_text(text)
    assert kpack.check("10900xt Radeon RX 6800M", registry=path).targets == ("gfx1300", "gfx1031")
    assert kpack.check("navi50:xnack+", registry=path).targets == ("gfx1300:xnack+",)


def test_a_registry_file_says_whose_code_a_gpu_runs(tmp_path):
    text = f"""built-in-gpus = ["GFX1300"]
        {MORE}
        [runs-code-of]
        gfx1300 = ["gfx1201"]
        gfx1013 = ["gfx1030"]
        [usual-overrides]
        "12.0.1" = ["gfx1300"]
        "10.3.0" = ["gfx1010"]"""
    (path := tmp_path / "more.toml").write_text(text)
    nodes = load_registry(path).nodes
    new = nodes["gfx1300"]
    assert (new.built_in, new.runs_code_of, new.usual_override) == (True, ("gfx1201",), "gfx1201")
    assert nodes["gfx1013"].runs_code_of == ("gfx1010", "gfx1030")
    assert nodes["gfx1010"].usual_override == "gfx1030"
    assert nodes["gfx1201"].runs_code_of == ("gfx1200",)


def test_which_code_a_gpu_runs_goes_one_way():
    nodes = load_registry().nodes
    for richer, poorer in (("gfx1012", "gfx1010"), ("gfx1151", "gfx1100"), ("gfx906", "gfx904")):
        assert poorer in nodes[richer].runs_code_of
        assert richer not in nodes[poorer].runs_code_of
    assert "gfx906" not in nodes["gfx90c"].runs_code_of + nodes["gfx900"].runs_code_of
    for node in nodes.values():
        assert node.usual_override is None or node.runs_code_of[0] == node.usual_override
        for other in node.runs_code_of:
            assert set(nodes[other].runs_code_of) <= {node.key, *node.runs_code_of}
