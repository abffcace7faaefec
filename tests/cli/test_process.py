"""The `kpack` process never ends in a traceback, whatever its streams, signals and paths."""

import os
import signal
import subprocess
import sys

import pytest

import kpack
from kpack.cli import terminal
from tests.support import KPACK, ROOT, wheel_of


def shell(redirection, *arguments):
    command = ["sh", "-c", f'"$@" {redirection}', "sh", *KPACK, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True)


@pytest.mark.parametrize(
    ("redirection", "status"), [(">&-", 0), ("2>&-", 0), ("2>/dev/full", 0), (">/dev/full", 1)]
)
def test_a_closed_or_full_stream(tmp_path, out, redirection, status):
    fat = wheel_of(tmp_path, files={"demo-1.0.dist-info/RECORD": b""})
    done = shell(redirection, "split", fat, "-o", out)
    assert done.returncode == status and "Traceback" not in done.stderr
    assert "warning" not in done.stdout and kpack.verify(out, against=fat).ok
    assert shell(redirection, "split", tmp_path / "none.whl", "-o", out).returncode == 1
    assert shell(redirection, "split").returncode == 2
    assert "Traceback" not in shell(redirection, "--help").stderr


# Ctrl-C while the first output is written, and again at each step of the clean-up.
IMPATIENT = """
import os, signal, sys
from kpack.cli.main import run

def hook(event, arguments):
    is_output = event == "open" and str(arguments[0]).endswith(".part")
    if is_output or (hook.started and event in ("os.remove", "os.rmdir", "shutil.rmtree")):
        hook.started = True
        os.kill(os.getpid(), signal.SIGINT)

hook.started = False
sys.addaudithook(hook)
run()
"""


def test_a_second_ctrl_c_does_not_break_the_clean_up(tmp_path, out):
    done = subprocess.run(
        [sys.executable, "-c", IMPATIENT, "split", wheel_of(tmp_path), "-o", out],
        capture_output=True,
        text=True,
        cwd=ROOT,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    assert (done.returncode, done.stderr, out.exists()) == (130, "error: interrupted\n", False)


def commands(given, out):
    return [
        ["split", given, "-o", out],
        ["thin", given, "--gpus", "gfx1100", "-o", out],
        ["merge", given, "-o", out],
        ["verify", given],
        ["inspect", given],
        ["check", given],
    ]


def test_a_loop_of_symbolic_links(tmp_path, out, cli):
    fat = wheel_of(tmp_path / "real")
    (loop := tmp_path / fat.name).symlink_to(fat.name)
    arguments = [*commands(loop, out), *commands(fat, loop)[:2], ["verify", fat, "--against", loop]]
    arguments += [["split", fat, "-o", out, flag, loop] for flag in ("--tmp-dir", "--registry")]
    arguments += [["doctor", "--gpus", "gfx1100", "--env", loop]]
    arguments += [["thin", "--gpus", "gfx1100", flag, loop] for flag in ("--env", "--tree")]
    for command in arguments:
        done = cli(*command)
        assert done.status == 1 and done.err.startswith("error: "), command
    assert not out.exists()


def test_very_deep_folders(tmp_path, out, cli):
    deep = "demo/" + "d/" * 1500 + "file"
    fat = wheel_of(tmp_path, files={deep: b"deep"})
    assert cli("split", fat, "-o", out, "--verify").status == 0
    amd = ["split-python-wheels", "--device-package-prefix", "d", "--overlay-root", "demo"]
    amd += ["--output-format", "directory", "--input", fat, "--output-dir", tmp_path / "folders"]
    assert "nested too deeply" in cli(*amd).err and not (tmp_path / "folders").exists()

    unpacked = tmp_path / "unpacked"
    subprocess.run(["mkdir", "-p", unpacked / deep.removesuffix("file")], check=True)
    try:
        subprocess.run([sys.executable, "-m", "zipfile", "-e", fat, unpacked], check=True)
        statuses = [cli(*command).status for command in commands(unpacked, tmp_path / "more")]
        assert statuses == [0, 0, 1, 0, 0, 0]
    finally:
        subprocess.run(["rm", "-rf", unpacked], check=True)  # too deep for pytest's own clean-up


def test_a_version_of_thousands_of_digits(tmp_path, out, cli):
    digits = "9" * 5000
    text = f"Metadata-Version: 2.1\nName: demo\nVersion: 1.{digits}\n"
    fat = wheel_of(tmp_path, files={"demo-1.0.dist-info/METADATA": text.encode()})
    for command in commands(fat, out):
        done = cli(*command)
        assert done.status == 1 and "the length of its version" in done.out + done.err


@pytest.mark.parametrize(
    "requirement",
    [
        "a-gfx1 == 1." + "9" * 5000,
        'a; os_name == "\\x"',
        "a ==1.0.*+b",
        "a; " + "(" * 2000,
        "a (>=1.*",
    ],
    ids=range(5),
)
def test_a_malformed_requirement_is_carried_along(tmp_path, out, requirement):
    headers = f"Provides-Extra: all\nRequires-Dist: {requirement}\n"
    fat = wheel_of(tmp_path, name="demo_gfx1", headers=headers)
    assert kpack.split(fat, out, verify=True).verified
    kpack.merge(out, tmp_path / "merged")
    assert kpack.verify(tmp_path / "merged", against=fat).ok


def test_long_steps_print_a_line_where_there_is_no_terminal(tmp_path, out, cli, monkeypatch):
    monkeypatch.setattr(terminal, "SECONDS_BETWEEN_LOG_LINES", 0)
    assert "progress: packing demo, 0 B of " in cli("split", wheel_of(tmp_path), "-o", out).err
    assert cli("split", wheel_of(tmp_path), "-o", out, "-q").err == ""


def test_escape_codes_in_a_file_name_reach_the_progress_bar_as_text(tmp_path):
    folder = tmp_path / "\x1b[2Jdemo"
    subprocess.run([sys.executable, "-m", "zipfile", "-e", wheel_of(tmp_path), folder], check=True)
    reader, writer = os.openpty()
    command = [*KPACK, "split", folder, "-o", tmp_path / "out"]
    subprocess.run(command, stderr=writer, stdout=subprocess.DEVNULL, check=True)
    os.close(writer)
    drawn = os.read(reader, 1 << 16)
    os.close(reader)
    assert b"writing \\x1b[2Jdemo" in drawn and b"\x1b[2J" not in drawn
