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
        ("RX 6800M", ["unknown GPU name 'RX 6800M'", "RX 6800 (gfx1030)"]),
        ("RX 6800 M", ["unknown GPU name 'RX 6800 M'"]),
        ("Radeon HD 7700", ["unknown GPU name"]),
        ("MI300", ["MI300A (gfx942), MI300X (gfx942)"]),
        ("7600", ["RX 7600 (gfx1102)"]),
        ("90a", ["did you mean gfx90a?"]),
        ("7.2.4", ["unknown GPU name '7.2.4'"]),
        ("AMD Radeon Graphics", ["kpack detect"]),
    ],
)
def test_an_ambiguous_or_unknown_name_is_never_guessed(cli, typed, texts):
    done = cli("check", typed)
    assert (done.status, done.out) == (1, "")
    assert [text for text in texts if text not in done.err] == []
    assert "regist" not in done.err
