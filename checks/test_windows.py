"""kpack itself on Windows' Python, under wine."""

import shutil
import subprocess

import kpack
from checks.test_conformance import WINE
from fixtures.wheels import make_torch
from tests.bundles import files_of
from tests.commands.thin.fetching.support import without_origin
from tests.support import ROOT, paths, wheel_of


def on_windows(folder, *arguments):
    command = ["wine", ROOT / "build/windows-python/python.exe", "-B", "-m", "kpack", *arguments]
    environment = WINE | {"PYTHONPATH": f"Z:{ROOT}"}
    streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    done = subprocess.run(command, cwd=folder, env=environment, encoding="cp1252", **streams)
    assert done.returncode == 0, done.stdout
    return done.stdout


def test_every_command_gives_what_it_gives_on_linux(tmp_path):
    wheels = [make_torch(tmp_path), wheel_of(tmp_path, "windows/compressed.dll", "demo/a.pyd")]
    names = [wheel.name for wheel in wheels]
    for _ in range(2):  # the second run replaces the first one's outputs
        on_windows(tmp_path, "split", *names, "-o", "split")
    on_windows(tmp_path, "thin", *names, "--gpus", "gfx1100", "-o", "thin")
    on_windows(tmp_path, "merge", "split", "-o", "merged")
    expected = {
        "split": kpack.split(wheels, tmp_path / "linux/split"),
        "thin": kpack.thin(wheels, tmp_path / "linux/thin", gpus="gfx1100"),
        "merged": kpack.merge(tmp_path / "split", tmp_path / "linux/merged"),
    }
    for folder, result in expected.items():
        # A thinned wheel records its fat one's path, which each system spells in its own way.
        read = without_origin if folder == "thin" else files_of
        written = sorted((tmp_path / folder).iterdir())
        assert list(map(read, written)) == list(map(read, sorted(paths(result))))
    said = on_windows(
        tmp_path,
        "verify",
        "split",
        "--against",
        names[0],
        "--against",
        names[1],
        "--allow",
        "missing-database",
    )
    assert any(line.startswith("accepted") for line in said.splitlines())
    assert "###" in on_windows(tmp_path, "inspect", names[0])

    site = tmp_path / "env/Lib/site-packages"
    shutil.unpack_archive(tmp_path / "split" / names[1], site, "zip")
    shutil.unpack_archive(next(tmp_path.glob("split/demo_device_gfx11-*")), site, "zip")
    assert "ok: 1 package" in on_windows(tmp_path, "doctor", "--env", "env", "--gpus", "gfx1100")
