"""Hosts for two Pythons load their own code from one shared device wheel."""

import pytest

from checks.runtime.support import (
    INSTALLERS,
    assert_same,
    differences,
    install,
    modes,
    observe,
    rebuilt,
    write,
)
from fixtures.wheels import binary
from tests.support import LIBRARY, wheel_of

COMMON = "demo/common.so"
GPUS = modes("gfx90a", "gfx1100")


@pytest.mark.parametrize("installer", INSTALLERS)
def test_each_python_gets_its_own_code(tmp_path, installer):
    builds = {"3.11": binary("plain.so"), "3.12": rebuilt(binary("plain.so"))}
    fat = {}
    for python, content in builds.items():
        abi = f"cp{python.replace('.', '')}"
        files, tag = {COMMON: binary("mixed-targets.so")}, f"{abi}-{abi}-manylinux_2_28_x86_64"
        fat[python] = wheel_of(tmp_path / "fat", content, files=files, tag=tag)
    written = write("split", tmp_path / "fat", tmp_path / "split", "--share", "--default=none")
    devices = [wheel for wheel in written if "-py3-none-" in wheel.name]
    assert len(written) == len(devices) + 2

    seen = []
    for python, wheel in fat.items():
        forms = {"fat": [wheel], "split": [tmp_path / "split" / wheel.name, *devices]}
        before, after = (
            observe(
                install(wheels, tmp_path / (form + python), installer, python),
                [LIBRARY, COMMON],
                GPUS,
            )
            for form, wheels in forms.items()
        )
        assert_same(before, after)
        seen.append(after)
    assert {library for library, _ in differences(*seen)} == {LIBRARY}
