"""GPUs by their product and architecture names."""

import pytest

import kpack


@pytest.mark.parametrize(
    ("typed", "targets"),
    [
        ("MI300X", "gfx942"),
        ("AMD Instinct MI250X", "gfx90a"),
        ("AMD Radeon RX 7900 XTX", "gfx1100"),
        ("7900xtx", "gfx1100"),
        ("rx-7900-xtx", "gfx1100"),
        ("AMD Radeon(TM) 780M Graphics", "gfx1103"),
        ("Marketing Name:   AMD Radeon\u2122 AI PRO R9700", "gfx1201"),
        ("Radeon VII", "gfx906"),
        ("RX 7700", "gfx1101"),
        ("RX 7700S", "gfx1102"),
        ("RX 7700 S", "gfx1102"),
        ("rdna3", "gfx1100 gfx1101 gfx1102 gfx1103"),
        ("RDNA 3.5", "gfx1150 gfx1151 gfx1152 gfx1153"),
        ("cdna3", "gfx940 gfx941 gfx942"),
        ("MI300X, RX 9070 XT,Strix Halo", "gfx942 gfx1201 gfx1151"),
        ("gfx90a RX 6800 XT RX 7600 MI300X gfx1201", "gfx90a gfx1030 gfx1102 gfx942 gfx1201"),
        (["Steam Deck", "MI100"], "gfx1033 gfx908"),
        ("MI250:xnack+ MI300X", "gfx90a:xnack+ gfx942"),
        ("Ryzen AI Max+ 395", "gfx1151"),
        ("AMD RYZEN AI MAX+ PRO 395 w/ Radeon 8060S", "gfx1151"),
        ("AMD Ryzen 7 7840HS with Radeon 780M Graphics", "gfx1103"),
        ("AMD Instinct MI300X VF", "gfx942"),
        ("AMD Instinct MI250X/MI250", "gfx90a"),
        ("AMD Instinct MI60 / MI50", "gfx906"),
        ("AMD Radeon Pro W7800 48GB", "gfx1100"),
        ("Navi 32, navi48", "gfx1101 gfx1201"),
        ("MI300", "gfx942"),
        ("9070", "gfx1201"),
        ("RX 7900", "gfx1100"),
        ("RX 6800 M", "gfx1031"),
        ("RX 6750 GRE 10GB; RX 6750 GRE 12GB", "gfx1032 gfx1031"),
        ("Radeon RX 7600/7600 XT/7600M XT/7600S/7700S / PRO W7600", "gfx1102"),
        ("GPU[0]\t\t: Card Series: \t\tNavi 31 [Radeon RX 7900 XT/7900 XTX]", "gfx1100"),
        ("MARKET_NAME: AMD Instinct MI325X", "gfx942"),
        (
            "03:00.0 VGA compatible controller [0300]: Advanced Micro Devices, Inc. [AMD/ATI]"
            " Navi 22 [Radeon RX 6700/6700 XT/6750 XT / 6800M/6850M XT] [1002:73df] (rev c1)\n"
            "0000:73:00.0 Display controller: Advanced Micro Devices, Inc. [AMD/ATI] Raphael",
            "gfx1031 gfx1036",
        ),
        ("gfx942 Strix [Radeon 880M / 890M]", "gfx942 gfx1150"),
        ("Vega 20 [Radeon Pro VII/Radeon Instinct MI50 32GB]", "gfx906"),
        ("SAPPHIRE PULSE AMD Radeon RX 7800 XT Gaming 16GB GDDR6", "gfx1101"),
        ("ASUS ROG Strix Radeon\u2122 RX 6700 XT OC Edition 12GB, MI100", "gfx1031 gfx908"),
        ("XFX Speedster MERC310 RX 7900XTX Black", "gfx1100"),
    ],
)
def test_names(typed, targets):
    assert kpack.check(typed).targets == tuple(targets.split())


def test_every_registered_name_leads_to_its_own_key():
    names = {name: key for key in kpack.targets() for name in key.products}
    assert len(names) > 70
    for name, key in names.items():
        assert kpack.targets(name) == kpack.targets(f"amd {name.lower()}") == (key,)


@pytest.mark.parametrize(
    ("typed", "texts"),
    [
        ("Strix", ["ambiguous", "gfx1150 (Strix Point", "gfx1151 (Strix Halo"]),
        ("Ryzen AI", ["ambiguous", "gfx1150", "gfx1151", "gfx1152"]),
        ("RX 7000", ["ambiguous", "gfx1100", "gfx1101", "gfx1102"]),
        ("MI300X Radeon 820M", ["ambiguous", "gfx1152", "gfx1153"]),
        ("RX 6800Z", ["unknown GPU name 'RX 6800Z'", "RX 6800 (gfx1030)"]),
        ("RX 6800 Z", ["unknown GPU name 'RX 6800 Z'"]),
        ("Sapphire Pulse RX 6800 Z 16GB", ["unknown GPU name"]),
        ("Sapphire Pulse RX 6800 Gaming MI300X", ["unknown GPU name"]),
        ("MI300X Navi 31 [Radeon RX 7900 XT]", ["unknown GPU name"]),
        ("RX 6750", ["ambiguous", "gfx1031", "gfx1032"]),
        ("RX 6750 GRE", ["ambiguous", "gfx1031", "gfx1032"]),
        ("RX 7700/7700S", ["ambiguous", "gfx1101", "gfx1102"]),
        ("MI300X/H100", ["unknown GPU name"]),
        ("Thames [Radeon HD 7500M/7600M]", ["unknown GPU name"]),
        ("7900X", ["unknown GPU name"]),
        ("Ryzen 5 7600", ["unknown GPU name"]),
        ("Radeon HD 7700", ["unknown GPU name"]),
        ("7600", ["ambiguous", "gfx1102 (RX 7600", "gfx1036"]),
        ("90a", ["did you mean gfx90a?"]),
        ("7.2.4", ["unknown GPU name '7.2.4'"]),
        ("AMD Radeon Graphics", ["kpack detect"]),
    ],
)
def test_an_ambiguous_or_unknown_name_is_never_guessed(cli, typed, texts):
    done = cli("targets", typed)
    assert (done.status, done.out) == (1, "")
    assert [text for text in texts if text not in done.err] == []
    assert "regist" not in done.err
