"""A release of several wheels: the same metadata in every host, and what there is to publish."""

import json
import resource
import subprocess

import pytest
from packaging.requirements import Requirement

import kpack
from fixtures.wheels import binary
from kpack.scan import wheel as scanning
from tests.bundles import bundle, code, files_of, library
from tests.releases import LINUX_311, LINUX_312, WINDOWS, machine, release_of
from tests.support import KPACK, LIBRARY, metadata, paths, warnings_of, wheel_of


def lines_of(host):
    headers = metadata(host)
    return headers.get_all("Provides-Extra"), headers.get_all("Requires-Dist")


def required(host, tag, extra=""):
    """What the metadata of `host` brings on the machine of the wheel with `tag`."""
    listed = map(Requirement, metadata(host).get_all("Requires-Dist"))
    values = machine(tag) | {"extra": extra}
    names = {one.name for one in listed if not one.marker or one.marker.evaluate(values)}
    return names - {"demo-device"}


DIFFERING = {
    LINUX_311: ["gfx90a", "gfx1100"],
    LINUX_312: ["gfx90a", "gfx1100", "gfx1201"],
    WINDOWS: ["gfx1100", "gfx1201"],
    "cp312-cp312-macosx_14_0_arm64": [],
}


def test_hosts_agree_and_each_requires_only_wheels_that_it_has(tmp_path, out):
    fat = release_of(tmp_path, DIFFERING)
    result = kpack.split(fat, out, by="target", verify=True, strict=True)
    first, *others = paths(result, "host")
    assert len(others) == 3 and all(lines_of(host) == lines_of(first) for host in others)
    for tag, gpus in DIFFERING.items():
        own = {
            path.name.split("-")[0].replace("_", "-") for path in out.glob(f"*device*-{tag}.whl")
        }
        assert required(first, tag, "device-all") == own == {f"demo-device-{gpu}" for gpu in gpus}
        assert required(first, tag) == set()
        lowest, *narrowed, default = (
            required(one, tag) for one in dict.fromkeys(paths(result, "switch"))
        )
        assert lowest == default == own
        # A version for a GPU that this host lacks must bring it something too.
        assert all(own >= wheels and bool(wheels) == bool(own) for wheels in narrowed)
    assert 'demo-device-gfx1100==1.0; extra == "device-gfx1100"' not in lines_of(first)[1]
    merged = kpack.merge(out, tmp_path / "merged")
    assert [metadata(path).items() for path in paths(merged)] == [metadata(fat[0]).items()] * 4
    assert kpack.verify(tmp_path / "merged", against=fat).findings == ()


def test_hosts_that_are_alike_get_no_markers(tmp_path, out):
    fat = release_of(tmp_path, dict.fromkeys([LINUX_311, WINDOWS], ("gfx1100",)))
    host = paths(kpack.split(fat, out), "host")[0]
    assert 'demo-device-gfx11==1.0; extra == "device-all"' in lines_of(host)[1]


@pytest.mark.parametrize(
    "other", ["cp312-cp312-musllinux_1_2_x86_64", "cp39-abi3-manylinux_2_28_x86_64"]
)
def test_a_host_that_no_marker_tells_apart_gets_an_empty_device_wheel(tmp_path, out, other):
    fat = release_of(tmp_path, {LINUX_312: ["gfx90a", "gfx1100"], other: ["gfx1100"]})
    host = paths(kpack.split(fat, out, verify=True), "host")[0]
    assert required(host, LINUX_312, "device-gfx90a") == {"demo-device-gfx9"}
    assert all(".dist-info/" in name for name in files_of(*out.glob(f"*gfx9-*{other}.whl")))


def test_the_outputs_do_not_depend_on_the_order_of_the_inputs(tmp_path):
    fat = release_of(tmp_path, DIFFERING)
    for options in (
        {"default": "auto"},
        {"share": True, "max_size": "20kB", "max_host_size": "1MB"},
    ):
        written = []
        for order in (fat, fat[::-1]):
            result = kpack.split(order, dry_run=True, **options)
            written.append({(o.path, o.sha256) for wheel in result.wheels for o in wheel.outputs})
        assert written[0] == written[1]


def test_a_budget_groups_the_release_as_a_whole(tmp_path, out):
    gpus = ["gfx1100", "gfx1101"]
    fat = [
        wheel_of(tmp_path, library(bundle({gpu: code(gpu, size=size) for gpu in gpus})), tag=tag)
        for tag, size in ((LINUX_311, 10_000), (LINUX_312, 60_000))
    ]
    alone = kpack.split(fat[0], max_size="40kB", dry_run=True)
    assert [project.name for project in alone.releases[0].projects] == [
        "demo-device-all",
        "demo-device",
        "demo",
    ]
    result = kpack.split(fat, out, max_size="40kB", verify=True)
    projects = [(project.name, len(project.files)) for project in result.releases[0].projects]
    assert projects == [
        ("demo-device-gfx1100", 2),
        ("demo-device-gfx1101", 2),
        ("demo-device", 4),
        ("demo", 2),
    ]


def test_the_report_says_what_to_publish(tmp_path, out, cli):
    release_of(
        tmp_path / "in",
        dict.fromkeys(
            [LINUX_311, LINUX_312],
            (
                "gfx90a",
                "gfx1100",
            ),
        ),
    )
    report = cli("split", tmp_path / "in", "-o", out).out
    assert "A plain install brings every device wheel" in report
    assert "Upload in this order: demo-device-gfx9 demo-device-gfx11 demo-device demo\n" in report
    assert report.count("a stranger can take") == 1 and "--share would save about 5." in report
    found = json.loads(cli("split", tmp_path / "in", "--dry-run", "--default=auto", "--json").out)
    (release,) = found["releases"]
    names = [project["name"] for project in release["projects"]]
    assert names == ["demo-device-gfx9", "demo-device-gfx11", "demo-device", "demo"]
    assert release["projects"][2]["files"][-1] == "demo_device-1.0.0.4.3.tar.gz"


def test_a_dry_run_needs_no_folder_and_verifies(tmp_path, cli, monkeypatch):
    fat = wheel_of(tmp_path)
    monkeypatch.chdir(tmp_path)
    done = cli("split", fat, "--dry-run", "--verify", "--tmp-dir", tmp_path)
    assert done.status == 0 and "Verified" in done.out and list(tmp_path.iterdir()) == [fat]
    assert cli("split", fat).status == cli("split", fat, "-o", "").status == 2


def stale_files(*arguments, **options):
    with pytest.raises(kpack.KpackError) as refusal:
        kpack.split(*arguments, **options)
    assert refusal.value.kind == "stale-files"
    return refusal.value.lines[1].rpartition(": ")[2].split()


def test_files_of_an_earlier_grouping_are_named(tmp_path, out):
    fat, other = release_of(tmp_path, dict.fromkeys([LINUX_311, LINUX_312], ("gfx1100",)))
    kpack.split(other, out, default="none")
    kpack.split(wheel_of(tmp_path, version="0.9"), out)
    kpack.split(fat, out, default="auto", variant_label="amd")
    assert not warnings_of(kpack.split(fat, out, default="auto", variant_label="amd"))
    assert stale_files(fat, out, by="target") == [
        f"demo-1.0-{LINUX_311}-amd.whl",
        "demo_device-1.0.0.4.3.tar.gz",
        f"demo_device_gfx11-1.0-{LINUX_311}.whl",
    ]


def test_a_host_is_named_if_its_shared_wheels_are_replaced(tmp_path, out):
    first, second = release_of(tmp_path, dict.fromkeys([LINUX_311, LINUX_312], ("gfx1100",)))
    kpack.split(first, out, share=True)
    assert stale_files(second, out, share=True) == [first.name]


@pytest.mark.parametrize(
    "pattern", ["demo/sub/odd.so", "odd.so", "*/sub/*", "demo/sub/", "sub\\o*"]
)
def test_excluded_members_stay_untouched(tmp_path, out, pattern):
    odd = library(bundle(["gfx1172"])[:30])
    database = "demo/rocblas/library/a_gfx999.co"
    fat = wheel_of(tmp_path, files={"demo/sub/odd.so": odd, database: b"a"})
    result = kpack.split(fat, out, exclude=[pattern, "rocblas"], verify=True)
    for files in (files_of(*paths(result, "host")), files_of(*paths(kpack.merge(out, out / "m")))):
        assert (files["demo/sub/odd.so"], files[database]) == (odd, b"a")
        assert files[LIBRARY] != binary("plain.so")


def test_a_pattern_must_match_in_some_wheel(tmp_path, out):
    fat = [
        wheel_of(tmp_path, files={"demo/only.so": binary("xnack.so")}),
        wheel_of(tmp_path, tag=WINDOWS),
    ]
    with pytest.raises(kpack.KpackError, match=r"'libdemo' matches no member"):
        kpack.split(fat, out, exclude=["only.so", "libdemo"])
    assert not out.exists()
    assert kpack.split(fat, out, exclude="only.so", verify=True).verified


def test_a_fat_package_named_for_a_gpu_is_no_device_wheel(tmp_path, out):
    fat = wheel_of(tmp_path, name="demo_gfx1100", headers="Requires-Dist: core == 1.0\n")
    assert kpack.verify(fat).ok
    kpack.split(fat, out, verify=True)
    assert kpack.verify(paths(kpack.merge(out, tmp_path / "merged")), against=fat).ok


def test_each_wheel_is_inflated_once(tmp_path, out, monkeypatch):
    read, unpack = [], scanning.unpack
    monkeypatch.setattr(
        scanning, "unpack", lambda m, *rest: read.append(m.place) or unpack(m, *rest)
    )
    kpack.split(release_of(tmp_path, DIFFERING), out, share=True, max_size="1MB")
    assert len(read) == len(set(read)) == 4 * 5


def test_more_wheels_than_file_handles(tmp_path, out):
    for number in range(45):
        wheel_of(tmp_path / "in", library(bundle(["gfx1100"])), name=f"demo{number}")
    for arguments in (
        ["split", tmp_path / "in", "-o", out],
        ["verify", out, "--against", tmp_path / "in"],
        ["merge", out, "-o", tmp_path / "merged"],
    ):
        subprocess.run(
            [*KPACK, *arguments, "-q"],
            preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (32, 32)),
            check=True,
        )
    assert len(list((tmp_path / "merged").iterdir())) == 45
