"""The release's name, version and requirements."""

import pytest
from packaging.requirements import Requirement

import kpack
from fixtures.project import GPUS
from tests.bundles import bundle, library
from tests.commands.combine.builds import build, matrix
from tests.support import assert_record_is_right, metadata, paths


def required(wheel, extra=""):
    lines = map(Requirement, metadata(wheel).get_all("Requires-Dist", []))
    names = (one.name for one in lines if not one.marker or one.marker.evaluate({"extra": extra}))
    return sorted(name for name in names if not name.startswith("demo"))


@pytest.mark.parametrize(
    ("options", "stem"),
    [
        ({"version": "1.0"}, "demo-1.0"),
        ({"version": "1.0+rocm7.1.{gpu}"}, "demo-1.0+rocm7.1"),
        ({"version": "1.0", "name": "demo_{gpu}"}, "demo-1.0"),
        ({"version": "1.0", "name": "demo_{gpu}_rocm"}, "demo_rocm-1.0"),
        ({"version": "1.0", "build": "1{gpu}"}, "demo-1.0"),
        ({"build": "7"}, "demo-1.0-7"),
    ],
)
def test_the_gpu_leaves_the_name(tmp_path, out, options, stem):
    result = kpack.combine(matrix(tmp_path, GPUS[:2], **options), out, verify=True)
    (host,) = paths(result, "host")
    assert host.name == f"{stem}-py3-none-linux_x86_64.whl"
    assert [metadata(host)["Name"], metadata(host)["Version"]] == stem.split("-")[:2]
    assert_record_is_right(host)
    assert "wrong-record" not in [one.kind for one in result.wheels[0].notices]


@pytest.mark.parametrize("chosen", [{"name": "other"}, {"version": "2.0"}], ids=str)
def test_a_single_build_can_be_renamed_and_verified(tmp_path, out, chosen):
    result = kpack.combine(build(tmp_path, GPUS[0]), out, verify=True, **chosen)
    (host,) = paths(result, "host")
    ((field, value),) = chosen.items()
    assert result.verified and metadata(host)[field] == value


@pytest.mark.parametrize(
    ("option", "values", "chosen"),
    [("name", ("demo_cdna", "demo_rdna"), "demo"), ("version", ("1.0+cdna", "1.0+rdna"), "1.0")],
)
def test_an_unclear_name_is_asked_for(tmp_path, out, option, values, chosen):
    builds = [build(tmp_path, GPUS[n], **{option: values[n]}) for n in (0, 1)]
    with pytest.raises(kpack.KpackError, match=f"give it with --{option}"):
        kpack.combine(builds, out)
    with pytest.raises(kpack.KpackError, match="not a valid"):
        kpack.combine(builds, out, **{option: "1\nRequires-Dist: x"})
    result = kpack.combine(builds, out, verify=True, **{option: chosen})
    assert paths(result, "host")[0].name.startswith("demo-1.0-")


def test_requirements_that_differ_go_to_their_gpus(tmp_path, out):
    headers = 'Requires-Dist: numpy\nRequires-Dist: sdk-{gpu}; python_version > "3"\n'
    builds = matrix(tmp_path, headers=headers)
    by_target = kpack.combine(builds, out / "target", by="target", verify=True)
    assert required(*paths(by_target, "host")) == ["numpy"]
    assert [required(one) for one in paths(by_target, "device")] == [[f"sdk-{g}"] for g in GPUS]
    # A family's wheel may serve other GPUs too, so there the GPU's extra has them.
    (host,) = paths(kpack.combine(builds, out / "family", verify=True), "host")
    assert required(host, "device-gfx1100") == ["numpy", "sdk-gfx1100"]


def test_a_build_of_generic_code_keeps_its_requirements(tmp_path, out):
    builds = [
        build(tmp_path, gpu, library(bundle([gpu])), version="1.0", headers=headers)
        for gpu, headers in (("gfx90a", ""), ("gfx11-generic", "Requires-Dist: sdk\n"))
    ]
    (host,) = paths(kpack.combine(builds, out, verify=True), "host")
    assert (required(host, "device-gfx1101"), required(host, "device-gfx90a")) == (["sdk"], [])


def test_verify_misses_a_builds_requirement(tmp_path, out):
    kpack.combine(matrix(tmp_path), out)
    builds = matrix(tmp_path, headers="Requires-Dist: sdk-{gpu}\n")
    messages = [one.message for one in kpack.verify(out, against=builds).findings]
    assert "gfx90a no longer requires sdk-gfx90a" in messages


def test_pins_that_no_plain_install_could_meet_are_refused(tmp_path, out):
    builds = matrix(tmp_path, headers="Requires-Dist: torch==2.9+{gpu}\n")
    with pytest.raises(kpack.KpackError, match="no install can have both"):
        kpack.combine(builds, out)
    assert kpack.combine(builds, out, default="none", verify=True).verified


@pytest.mark.parametrize("line", ["Summary: for {gpu}", 'Requires-Dist: {gpu}; extra == "x"'])
def test_other_lines_must_agree_or_be_taken(tmp_path, out, line):
    builds = matrix(tmp_path, headers=line + "\n")
    with pytest.raises(kpack.KpackError, match=r"METADATA: .* differ in '"):
        kpack.combine(builds, out)
    result = kpack.combine(builds, out, take="METADATA=*gfx90a*", verify=True)
    assert line.format(gpu="gfx90a") in str(metadata(*paths(result, "host")))
