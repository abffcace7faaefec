"""Nothing from a package's metadata gets into a command, unless it is a valid name or version."""

import pytest

import kpack
from kpack.diagnostics.notices import messages
from tests.commands.doctor.installs import examine, unpack
from tests.support import LIBRARY, paths, wheel_of

HOSTILE = ["1.0$(touch x)", "1.0`id`", '1.0"; id; "', "1.0 --index-url=x", "\x1b[2J", "1" * 5000]


def rewrite_metadata(site, pattern, old, new):
    for path in site.glob(f"{pattern}.dist-info/METADATA"):
        path.write_text(path.read_text().replace(old, new))


def commands(verdict):
    texts = [*(finding.message for finding in verdict.findings), *messages(verdict.notices)]
    return [text.partition("run: ")[2] for text in texts if "run: " in text]


@pytest.mark.parametrize("text", HOSTILE, ids=lambda text: ascii(text[:12]))
@pytest.mark.parametrize("field", ["1.0", "demo"])
@pytest.mark.parametrize("changed", ["demo-*", "demo_device*", "*"])
def test_invalid_text_is_in_no_command(tmp_path, out, cli, text, field, changed):
    if field == "demo" and text[0] == "1":
        text = f"demo{text}"
    result = kpack.split(wheel_of(tmp_path), out)
    site = unpack(tmp_path / "env", *paths(result, "host"), *out.glob("*gfx11*"))
    rewrite_metadata(site, changed, field, text)
    for lost in (None, *site.glob("demo/_kpack/*"), site / LIBRARY):
        if lost:
            lost.unlink()
        verdict = examine(site, "gfx1100,gfx90a")
        assert not verdict.ok
        for command in commands(verdict):
            assert (
                len(command) < 200 and not set(command) & set("$`;\x1b") and "index" not in command
            )
    assert "\x1b" not in cli("doctor", "--env", tmp_path / "env", "--gpus", "gfx1100").out


@pytest.mark.parametrize(
    ("version", "quoted"), [("1.0+rocm7.1", '"demo==1.0+rocm7.1"'), ("1!2.0", "'demo==1!2.0'")]
)
def test_a_valid_version_is_quoted_for_the_shell(tmp_path, version, quoted):
    site = unpack(tmp_path / "env", wheel_of(tmp_path, version=version))
    (site / LIBRARY).unlink()
    assert commands(examine(site)) == [f"pip install --force-reinstall --no-deps {quoted}"]
