"""`make registry`: every difference from AMD's rocm-bootstrap package has a reason."""

from rocm_bootstrap import targets as amd

import kpack

OURS = {key.key: key for key in kpack.targets() if key.level != "generic"}
THEIRS = {bundle.key: bundle for bundle in amd.all_bundles()}
# Old wheels on PyPI have code for these, which AMD no longer builds for.
RETIRED = {"gfx8", "gfx8_0", *OURS["gfx8"].members, "gfx940", "gfx941"}
# LLVM has these, and rocm-bootstrap 0.3.0 does not yet.
NEWER = {"gfx117x", "gfx1170", "gfx1171"}
# AMD knows this target, but gives it no package of its own.
SHARED_PACKAGE = {"gfx1250-strict": "gfx1250"}


def test_the_keys():
    assert THEIRS.keys() <= OURS.keys()
    assert OURS.keys() - THEIRS.keys() == RETIRED | NEWER | SHARED_PACKAGE.keys()


def test_the_chains_and_aliases():
    for target in amd.ALL_TARGETS:
        assert (
            tuple(bundle.key for bundle in amd.packaging_chain(target))
            == OURS[SHARED_PACKAGE.get(target.name, target.name)].chain
        )
    for alias in ("gfx11_0", "gfx11_5"):
        assert amd.lookup_bundle(alias).key == kpack.targets(alias)[0].key


def test_xnack():
    for target in amd.ALL_TARGETS:
        ours = OURS[target.name]
        if "xnack" in ours.features:
            assert target.xnack.name == "SUPPORTED"
        elif ours.disputed_features:
            # Where AMD says "on by default", compilers disagree on the suffix.
            assert target.xnack.name == "DEFAULT_ON"
        else:
            assert target.xnack.name == "UNSUPPORTED"


def test_the_generics_of_groups():
    differences = {}
    for key, bundle in THEIRS.items():
        if OURS[key].level != "target" and bundle.llvm_generic != OURS[key].generic:
            differences[key] = (bundle.llvm_generic, OURS[key].generic)
    assert differences == {
        # gfx9-generic does not run on gfx908 or gfx90a.
        "gfx9_0": ("gfx9-generic", None),
        # gfx950 is the only member, and gfx9-4-generic runs on it.
        "gfx9_5": (None, "gfx9-4-generic"),
        # gfx11-generic does not run on gfx117x, so it belongs to the sub-families.
        "gfx11": ("gfx11-generic", None),
        "gfx110x": (None, "gfx11-generic"),
        "gfx115x": (None, "gfx11-generic"),
    }
