import os
from types import SimpleNamespace

import pytest

import kpack
from kpack.io import http
from tests.commands.thin.fetching.server import Server
from tests.commands.thin.fetching.support import fetch, lock, torch


@pytest.fixture(autouse=True)
def _no_proxies_or_logins(monkeypatch, tmp_path):
    for name in list(os.environ):
        if name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    monkeypatch.setenv("PIP_INDEX_URL", str(tmp_path / "no index"))


@pytest.fixture(autouse=True)
def pauses(monkeypatch):
    """The waits between tries, which are listed in place of being waited."""
    waited = []
    monkeypatch.setattr(http, "time", SimpleNamespace(sleep=waited.append, time=lambda: 0))
    return waited


@pytest.fixture
def server():
    with Server() as server:
        yield server


@pytest.fixture
def fat(server, tmp_path):
    """A wheel that is on the server."""
    server.add(wheel := torch(tmp_path / "in"))
    return wheel


def refusal_by(command, server, out):
    """Checks that `command` fails and leaves nothing, and returns the error."""

    def check(message, *arguments, **options):
        with pytest.raises(kpack.KpackError, match=message) as caught:
            command(server, out, *arguments, **options)
        assert not out.exists()
        return caught.value

    return check


@pytest.fixture
def refused(server, out):
    return refusal_by(fetch, server, out)


@pytest.fixture
def refused_lock(server, out):
    return refusal_by(lock, server, out)
