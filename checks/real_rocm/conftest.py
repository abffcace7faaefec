import shutil
import tempfile
from functools import cache
from pathlib import Path

import pytest

from checks.real_rocm import calls, debian


@pytest.fixture(scope="session")
def program(tmp_path_factory):
    return calls.build(tmp_path_factory.mktemp("calls"))


@pytest.fixture(scope="session")
def fat_code(program):
    """Gives the code objects that a library's call loads on a GPU, from Debian's own files."""

    @cache
    def code_objects(library, gpu):
        done = calls.call(program, debian.tree() / debian.LIB, library, gpu)
        assert done.status == 0 and done.code_objects, done.messages
        return done.code_objects

    return code_objects


@pytest.fixture
def work():
    """A scratch folder on the cache's file system, so that hard links reach it."""
    folder = Path(tempfile.mkdtemp(dir=debian.tree().parent, prefix="work-"))
    yield folder
    shutil.rmtree(folder)
