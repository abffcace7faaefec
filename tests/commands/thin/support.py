"""Helpers for the tests of `thin`."""

import csv
import os
import stat
import sys
import zipfile

from fixtures.wheels import binary, record


def assert_records_are_true(site):
    listed = set()
    for own in site.glob("*.dist-info/RECORD"):
        for path, digest, size in csv.reader(own.read_text("utf-8").splitlines()):
            listed.add(site / path)
            if digest:
                assert (
                    record({path: (site / path).read_bytes()}, "")
                    .decode()
                    .startswith(f"{path},{digest},{size}")
                )
    assert {path for path in site.glob("torch*/**/*") if path.is_file()} <= listed


def installed(site, *wheels):
    """Unpack `wheels` into `site`, as `pip install --target` would."""
    for wheel in wheels:
        with zipfile.ZipFile(wheel) as archive:
            archive.extractall(site)
    return site


def tree_of(root, files, links=()):
    """Make `files`, each given as bytes or as a fixture's name, and symbolic `links`."""
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(binary(content) if isinstance(content, str) else content)
    for name, text in dict(links).items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).symlink_to(text)
    return root


def state(root):
    """Each file's bytes, each link's text and None for each folder, by name."""
    found = {}
    for parent, folders, files in os.walk(root):
        for path in (root / parent / name for name in (*folders, *files)):
            content = None
            if path.is_symlink():
                content = os.readlink(path)
            elif stat.S_ISREG(path.stat().st_mode):
                content = path.read_bytes()
            found[path.relative_to(root).as_posix()] = content
    return found


def kinds(result):
    """The kinds of the warnings in any result of `thin`."""
    return [n.kind for one in getattr(result, "wheels", [result]) for n in one.notices]


def in_a_child(action, hook=None):
    """The exit status of a forked child that does `action`, with `hook` as an audit hook."""
    if child := os.fork():
        return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    try:
        if hook:
            sys.addaudithook(hook)
        action()
        os._exit(0)
    finally:
        os._exit(1)
