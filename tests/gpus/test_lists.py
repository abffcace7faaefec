"""Target lists as people and build scripts type them."""

import pytest

import kpack
from kpack.diagnostics.notices import messages
from kpack.gpus.detection import choose_gpus
from kpack.gpus.registry_file import load_registry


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
    assert "clang 22" in messages(kpack.check("gfx1250:xnack+").notices)[0]


@pytest.mark.parametrize(
    ("typed", "key", "checked"),
    [
        ("10.3.0", "gfx1030", "gfx1030"),
        ("9.0.10", "gfx90a", "gfx90a"),
        ("amdgcn-amd-amdhsa--gfx90a:sramecc+:xnack-", "gfx90a", "gfx90a:sramecc+:xnack-"),
        ("hipv4-amdgcn-amd-amdhsa--gfx1100", "gfx1100", "gfx1100"),
        ("gfx90a-xnack-", "gfx90a", "gfx90a:xnack-"),
        ("gfx90a-sramecc--xnack+", "gfx90a", "gfx90a:sramecc-:xnack+"),
        ("gfx000\ngfx1100\n", "gfx1100", "gfx1100"),
        ("  Name:   gfx1100  \n    Name:   amdgcn-amd-amdhsa--gfx1100  \n", "gfx1100", "gfx1100"),
        ("GFX 1100", "gfx1100", "gfx1100"),
    ],
)
def test_the_forms_that_rocms_programs_print(typed, key, checked):
    assert choose_gpus(typed, load_registry()).keys == (key,)
    assert kpack.check(typed).targets == (checked,)


def test_the_processor_alone_is_no_gpu():
    with pytest.raises(kpack.KpackError, match="gfx000 is the machine's processor"):
        kpack.check("gfx000")
