"""Adding an entry point to a file as people write it, and taking it out again."""

import configparser
from importlib.metadata import Distribution

import pytest

from kpack.wheels.entry_points import EntryPoint

NEW = EntryPoint("tool", "hook", "ours:run")
FILES = [
    None,
    b"",
    b"[console_scripts]\na = b:c\n",
    b"[console_scripts]\na = b:c",
    b"[console_scripts]\r\nhook = b:c\r\n\r\n",
    b"[tool]\n",
    b"[console_scripts]\na = b:c\n\n[tool]",
    b"[tool]\ntests = b:c\n\n[other]\nhook = d:e\n",
    b"[tool]\r\ntests = b:c\r\n",
    b"\n    [tool]\n    tests = b:c\n\n    [other]\n    d = e:f\n    ",
    b"[tool]\nhook = theirs:run\n",
    b"[tool]\r\ntests=b:c\r\nhook=theirs:run",
    b"  [tool]\n  # hook = old:run\n  hook = theirs:run\n  hooks = b:c\n",
    "[tool]\né = b:c\n".encode(),
]


def listed(text):
    """The entry points that Python finds. Installers read the file with a strict parser."""

    class Stored(Distribution):
        locate_file = None

        def read_text(self, filename):
            return (text or b"").decode()

    found = {(one.group, one.name, one.value) for one in Stored().entry_points}
    parser = configparser.ConfigParser(delimiters="=")
    parser.read_string((text or b"").decode())
    assert found == {(group, *item) for group in parser.sections() for item in parser.items(group)}
    return found


@pytest.mark.parametrize("text", FILES)
def test_every_other_entry_point_stays_and_the_file_comes_back(text):
    before, added = listed(text), NEW.added_to(text)
    own = ("tool", "hook", "theirs:run")
    displaced = {("tool", "own-hook", "theirs:run")} if own in before else set()
    assert listed(added) == before - {own} | displaced | {NEW}
    assert NEW.displaces(text) == ("theirs:run" if displaced else "")
    assert NEW.removed_from(added) == NEW.removed_from(text) == text
