"""`METADATA` and `.dist-info`, as they really come."""

import pytest

import kpack
from tests.bundles import files_of
from tests.repacking import INFO
from tests.support import (
    metadata,
    paths,
    wheel_of,
)


def test_dist_info_in_another_case_and_a_vendored_one(tmp_path, repack):
    vendored = {"six-1.0.dist-info/WHEEL": b"x", "demo/_vendor/a-1.dist-info/METADATA": b"y"}
    output = repack(
        wheel_of(tmp_path, files=vendored, name="My_Demo", dist_info="my_demo-1.0.dist-info")
    )
    assert vendored.items() < files_of(output).items()
    assert output.name.startswith("My_Demo-1.0") and "my_demo-1.0.dist-info/RECORD" in files_of(
        output
    )


@pytest.mark.parametrize(
    "original",
    [
        b"Metadata-Version: 2.1\r\nName: demo\r\nLicense: a\r\n  b\r\n \r\n\tc\r\n"
        b"Version: 1.0\r\n\r\nBody\r\n\r\nKey: x\r\n",
        b"Metadata-Version: 2.4\nName: demo\nVersion: 1.0\nAuthor: Andr\xe9\n\n"
        + b"long\r\n\n" * 50_000,
        b"Metadata-Version: 2.1\nname: demo\nversion: 1.0\n",
    ],
    ids=["crlf", "long", "bodiless"],
)
def test_only_new_lines_differ_in_metadata(tmp_path, repack, original):
    output = repack(wheel_of(tmp_path, files={f"{INFO}/METADATA": original}))
    lines = files_of(output)[f"{INFO}/METADATA"].splitlines(keepends=True)
    assert b"".join(line for line in lines if b"device" not in line) == original
    added = [line for line in lines if b"device" in line]
    assert len(added) == len(
        metadata(output).get_all("Requires-Dist", [])
        + metadata(output).get_all("Provides-Extra", [])
    )
    assert all(line.endswith(b"\r\n") == (b"\r\nName" in original) for line in added)


def test_old_or_unterminated_metadata(tmp_path, out):
    fat = wheel_of(
        tmp_path, files={f"{INFO}/METADATA": b"Metadata-Version: 1.1\nName: demo\nVersion: 1.0"}
    )
    headers = metadata(paths(kpack.split(fat, out, verify=True))[0])
    assert (headers["Metadata-Version"], headers["Version"]) == ("2.1", "1.0")


def test_existing_device_extras_are_extended(tmp_path, repack):
    own = [
        'rocm[device-gfx1100]; extra == "device-gfx1100"',
        'sdk-gfx1100==1.0; extra == "device_all"',
    ]
    headers = "".join(
        f"Provides-Extra: {e}\n" for e in ("device-gfx1100", "Device_All", "device-gfx90a")
    )
    found = metadata(
        repack(wheel_of(tmp_path, headers=headers + "".join(f"Requires-Dist: {r}\n" for r in own)))
    )
    extras = [extra.lower().replace("_", "-") for extra in found.get_all("Provides-Extra")]
    assert len(extras) == len(set(extras))
    assert found.get_all("Requires-Dist")[:2] == own
