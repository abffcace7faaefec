"""Extras, device requirements and variants."""

import json

import pytest

import kpack
from fixtures.wheels import make_torch
from tests.bundles import bundle, files_of, library
from tests.support import (
    brought,
    metadata,
    paths,
    wheel_of,
)

GPUS = ["gfx90a", "gfx942", "gfx1030", "gfx1100", "gfx1151", "gfx1201"]


def test_no_requirement_names_a_group(tmp_path, out):
    template = 'sdk-@GFXARCH@ == 7.13; os_name == "posix"'
    result = kpack.split(make_torch(tmp_path), out, by="target", device_requires=template)
    required = {
        r
        for wheel in paths(result)
        for r in metadata(wheel).get_all("Requires-Dist", [])
        if "sdk" in r
    }
    assert required == {template.replace("@GFXARCH@", gpu) for gpu in GPUS}

    (host,) = paths(
        kpack.split(make_torch(tmp_path), tmp_path / "families", device_requires=template), "host"
    )
    line = 'sdk-gfx90a==7.13; (os_name == "posix") and extra == "device-gfx90a"'
    assert line in metadata(host).get_all("Requires-Dist")


def test_a_requirement_uses_amds_name_for_a_gpu(tmp_path, out):
    fat = wheel_of(tmp_path, library(bundle(["gfx1250-strict"])))
    (device,) = paths(kpack.split(fat, out, by="target", device_requires="sdk-@GFXARCH@"), "device")
    assert metadata(device).get_all("Requires-Dist") == ["demo == 1.0", "sdk-gfx1250"]


def test_a_variant_wheel(tmp_path, out):
    result = kpack.split(wheel_of(tmp_path), out, variant_label="amd", verify=True)
    (host,), (variant,) = paths(result, "host"), paths(result, "variant")
    assert variant.name == "demo-1.0-py3-none-linux_x86_64-amd.whl"
    line = 'demo-device-gfx11==1.0; "amd :: gfx_arch :: gfx1100" in variant_properties'
    assert line in metadata(variant).get_all("Requires-Dist")
    assert "variant_properties" not in metadata(host).as_string()
    described = json.loads(files_of(variant)["demo-1.0.dist-info/variant.json"])
    assert described["variants"] == {"amd": {"amd": {"gfx_arch": ["gfx1100", "gfx1201", "gfx90a"]}}}
    merged = kpack.merge([variant, *paths(result, "device")], tmp_path / "merged")
    assert paths(merged)[0].name == host.name
    assert "variant" not in metadata(*paths(merged)).as_string()


def test_extras_and_device_metadata(tmp_path, out):
    headers = "Requires-Python: >=3.9\nLicense: BSD\n"
    licence = {"demo-1.0.dist-info/licenses/LICENSE": b"terms"}
    result = kpack.split(wheel_of(tmp_path, headers=headers, files=licence), out)
    (host,) = paths(result, "host")
    names = "gfx9 gfx11 gfx12 gfx9-0 gfx110x gfx12-0 gfx90a gfx1100 gfx1201 all"
    expected, extras = (
        [f"device-{n}" for n in names.split()],
        metadata(host).get_all("Provides-Extra"),
    )
    assert [extra for extra in extras if extra in expected] == expected
    assert {kpack.targets(extra[7:])[0].key.replace("_", "-") for extra in extras[:-1]} < {
        *names.split()
    }
    assert brought(result, "device-all") == [host, *paths(result, "device")]
    _, device = brought(result, "device-gfx1100")
    assert metadata(device).get_all("Requires-Dist") == ["demo == 1.0"]
    assert (metadata(device)["Requires-Python"], metadata(device)["License"]) == (">=3.9", "BSD")
    assert files_of(device)["demo_device_gfx11-1.0.dist-info/licenses/LICENSE"] == b"terms"


def test_a_variant_has_the_keys_of_its_schema_and_no_reserved_label(tmp_path, out):
    (variant,) = paths(kpack.split(wheel_of(tmp_path), out, variant_label="amd"), "variant")
    described = json.loads(files_of(variant)["demo-1.0.dist-info/variant.json"])
    assert list(described) == ["$schema", "default-priorities", "variants"]
    with pytest.raises(kpack.KpackError, match="'null' is reserved"):
        kpack.split(wheel_of(tmp_path), out, variant_label="null")


def test_a_publishers_variant_data_outlasts_a_split_and_a_merge(tmp_path, out):
    line = 'helper; "x86_64 :: level :: v3" in variant_properties'
    own = {"demo-1.0.dist-info/variant.json": b'{"variants": {"v3": {}}}'}
    fat = wheel_of(tmp_path, files=own, headers=f"Requires-Dist: {line}\n")
    fat = fat.rename(fat.with_stem(f"{fat.stem}-v3"))
    kpack.split(fat, out, verify=True)
    (merged,) = paths(kpack.merge(out, tmp_path / "merged"))
    assert merged.name == fat.name and own.items() <= files_of(merged).items()
    assert metadata(merged).items() == metadata(fat).items()
    with pytest.raises(kpack.KpackError, match="variant wheel already"):
        kpack.split(fat, out, variant_label="amd")
