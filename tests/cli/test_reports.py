"""What the command line prints."""

import hashlib
import json
import os
import pty
import subprocess

from fixtures.wheels import binary
from tests.support import (
    KPACK,
    wheel_of,
)


def test_the_report_and_the_manifest(tmp_path, out, cli):
    fat = wheel_of(tmp_path)
    dry = cli("split", fat, "-o", out, "--dry-run", "--json")
    assert not out.exists()
    text = cli("split", fat, "-o", out)
    assert (text.status, text.err) == (0, "")
    assert "demo_device_gfx11-1.0" in text.out and "Each install downloads" in text.out
    (wheel,) = json.loads(dry.out)["wheels"]
    for output in wheel["outputs"]:
        content = (out / output["path"]).read_bytes()
        assert (output["size"], output["sha256"]) == (
            len(content),
            hashlib.sha256(content).hexdigest(),
        )
    assert [output["gpus"] for output in wheel["outputs"]] == [
        [],
        ["gfx90a"],
        ["gfx1100"],
        ["gfx1201"],
        *[[]] * 5,
    ]
    assert wheel["downloads"]["gfx1100"] == sum(wheel["outputs"][n]["size"] for n in (0, 2, 6))


def test_progress_is_drawn_on_a_terminal(tmp_path, out):
    reader, terminal = pty.openpty()
    command = [*KPACK, "split", wheel_of(tmp_path), "-o", out]
    subprocess.run(command, stderr=terminal, stdout=subprocess.DEVNULL, check=True)
    os.close(terminal)
    assert b"packing demo" in os.read(reader, 1 << 16)
    os.close(reader)


def test_names_never_reach_the_terminal_as_control_codes(tmp_path, out, cli):
    name = "demo/\x1b[2J\nerror: \x9b\u202e.so"
    fat = wheel_of(tmp_path, files={name: binary("no-wrappers.so")})
    escaping = wheel_of(tmp_path / "b", files={f"../{name}": b""})
    for done in (
        cli("split", fat, "-o", out),
        cli("inspect", fat),
        cli("split", escaping, "-o", out),
    ):
        assert "\\x1b[2J\\nerror: \\x9b\\u202e" in done.err
        assert (done.out + done.err).replace("\n", "").isprintable()
