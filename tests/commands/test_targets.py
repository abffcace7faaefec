"""`kpack targets`."""

import json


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


def test_a_product_name_may_come_as_several_arguments(cli):
    assert cli("targets", "RX", "7900", "XTX").out.startswith("gfx1100 (target)")
    assert "MI300A, MI300X, MI308X, MI325X" in cli("targets", "gfx942").out
    assert json.loads(cli("targets", "rdna4", "--json").out)[0]["products"] == ["RDNA4"]
    assert cli("targets", "rdna4,MI300X", "--cmake").out == "gfx1200;gfx1201;gfx942\n"
