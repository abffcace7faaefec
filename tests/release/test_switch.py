"""The switch's versions, and what `verify` and a second split make of its files."""

import random
from dataclasses import replace
from itertools import permutations

import pytest
from packaging.requirements import Requirement
from packaging.version import Version

import kpack
from kpack.release.switch import Switch
from kpack.wheels.names import WheelName
from tests.releases import LINUX_311, WINDOWS, release_of
from tests.support import paths, rewrite_wheel, wheel_of

IN_ORDER = """0.9 1.0.dev1 1.0a1.dev2 1.0a1 1.0a1.post1 1.0b2 1.0rc1 1.0rc1+a 1.0rc10 1 1.0-2 1.0-2b
1.0-10 1.0+rocm7.1 1.0+rocm7.1-1 1.0.post1.dev1 1.0.post1 1.0.0.0.4 1.0.0.4rc1 1.0.0.4 1.0.0.4.2
1.0.1 1.10 20260102 1!0.1"""


def switch_of(text):
    version, _, build = text.partition("-")
    named = Switch.for_release(WheelName("demo", version, build, "py3-none-any"), None)
    return replace(named, sets=tuple("abcdefghijkl"))


def versions_of(switch):
    return [*switch.wheel_versions, switch.auto]


def test_each_release_has_its_own_versions_in_the_same_order():
    switches = [switch_of(text) for text in IN_ORDER.split()]
    versions = [Version(version) for one in switches for version in versions_of(one)]
    assert versions == sorted(set(versions))
    assert not any(version.local for version in versions)
    for text, switch in zip(IN_ORDER.split(), switches, strict=True):
        is_early = Version(text.partition("-")[0]).is_prerelease
        assert {Version(version).is_prerelease for version in versions_of(switch)} == {is_early}
    for one, other in permutations([*switches, switch_of("1.0+rocm7.2")], 2):
        wanted = Requirement(one.any_version).specifier
        assert all(wanted.contains(v) for v in versions_of(one))
        assert not any(wanted.contains(v, prereleases=True) for v in versions_of(other))


def test_equal_versions_have_one_switch():
    assert {switch_of(text).base for text in ("2.9", "2.9.0", "02.9.0.0")} == {"2.9.0.4"}


def test_a_requirement_accepts_just_the_versions_that_it_is_given():
    switch, rng = switch_of("1!2.0rc1"), random.Random(0)
    for _ in range(50):
        wanted = {switch.lowest, *rng.sample(switch.wheel_versions, rng.randrange(6))}
        specifier = Requirement(switch.accepting(wanted)).specifier
        assert set(specifier.filter(versions_of(switch))) == wanted


def replacing(old, new):
    def change(files):
        (name,) = (name for name in files if name.endswith("METADATA"))
        assert old in files[name]
        files[name] = files[name].replace(old, new, 1)

    return change


@pytest.mark.parametrize("hosts", [1, 2])
@pytest.mark.parametrize(
    ("pattern", "change", "kind"),
    [
        ("*.4.2-*", replacing(b"Requires-Dist: demo-device-gfx9", b"X: "), "extras"),
        ("*.4.0-*", replacing(b"Requires-Dist: sdk-gfx1100", b"X: "), "extras"),
        ("*.4.2-*", replacing(b"\n\n", b"\nRequires-Dist: other\n\n"), "extras"),
        ("*.4.2-*", replacing(b"gfx11==1.0", b"gfx11>=1.0"), "extras"),
        ("*.4.1.2-*", replacing(b"\n\n", b"\nRequires-Dist: demo-device-gfx9==1.0\n\n"), "extras"),
        ("*.4.1.2-*", replacing(b"Requires-Dist: demo-device-gfx11", b"X: "), "extras"),
        ("*.4.1.1-*", None, "missing-wheel"),
        ("*.4.1.1-*", lambda files: files.update({"start.pth": b""}), "metadata"),
        ("*.4.0-*", None, "missing-wheel"),
        ("demo-*linux*", replacing(b"Requires-Dist: demo-device==1.0.0.4.*\n", b""), "extras"),
        ("demo-*linux*", replacing(b"<=1.0.0.4.1.2", b"<=1.0.0.4.2"), "extras"),
        ("demo-*linux*", replacing(b"<=1.0.0.4.1.2", b"<=1.0.0.4.0"), "extras"),
        ("demo-*linux*", replacing(b"!=1.0.0.4.1.1,", b""), "extras"),
    ],
)
def test_verify_finds_a_changed_switch(tmp_path, out, hosts, pattern, change, kind):
    gpus = [(LINUX_311, ["gfx90a", "gfx1100"]), (WINDOWS, ["gfx1100"])]
    kpack.split(release_of(tmp_path, dict(gpus[:hosts])), out, device_requires="sdk-@GFXARCH@")
    assert kpack.verify(out).ok
    (wheel,) = out.glob(pattern)
    rewrite_wheel(wheel, change) if change else wheel.unlink()
    assert kind in {finding.kind for finding in kpack.verify(out).findings}


def test_verify_finds_a_switch_that_no_host_asks_for(tmp_path, out):
    auto = kpack.split(wheel_of(tmp_path), tmp_path / "auto", default="auto")
    other = kpack.split(wheel_of(tmp_path, version="2.0"), tmp_path / "other")
    kpack.split(wheel_of(tmp_path), out)
    strays = [*paths(auto, "auto"), paths(other, "switch")[0]]
    for path in strays:
        path.rename(out / path.name)
    found = {(finding.kind, finding.place) for finding in kpack.verify(out).findings}
    assert found == {("stray-wheel", path.name) for path in strays}


@pytest.mark.parametrize(
    ("first", "second", "stale"),
    [
        ("auto", "all", "demo_device-1.0.0.4.3.tar.gz"),
        ("all", "none", "demo_device-1.0.0.4.1.1-py3"),
    ],
)
def test_an_earlier_switch_may_not_stay_in_the_folder(tmp_path, out, first, second, stale):
    kpack.split(wheel_of(tmp_path), out, default=first)
    with pytest.raises(kpack.KpackError, match=f"stale-files.*{stale}"):
        kpack.split(wheel_of(tmp_path), out, default=second)


def test_a_second_run_may_not_change_the_switch_of_a_host_that_stays(tmp_path, out):
    both = ["gfx90a", "gfx1100"]
    (linux,) = release_of(tmp_path, {LINUX_311: both})
    before = [path.read_bytes() for path in paths(kpack.split(linux, out), "switch")]
    with pytest.raises(kpack.KpackError, match=f"stale-files.*{linux.name}"):
        kpack.split(release_of(tmp_path, {WINDOWS: ["gfx1100"]}), out)
    alike = release_of(tmp_path, {WINDOWS: both}, date=(2027, 1, 1, 0, 0, 0))
    assert [path.read_bytes() for path in paths(kpack.split(alike, out), "switch")] == before
    assert kpack.verify(out).ok
