"""Have uv choose the versions and the files that meet a request."""

import os
import subprocess
import tempfile
import tomllib
from collections.abc import Sequence
from pathlib import Path

from uv import find_uv_bin

from kpack.commands.thin.fetching.download import Downloads
from kpack.commands.thin.fetching.interpreter import default_index
from kpack.commands.thin.fetching.locks import Entry, Lock, Table, entries_of, is_proven
from kpack.commands.thin.fetching.relay import Relay
from kpack.commands.thin.fetching.requirements import ONLY_WHEELS, Request, place_of
from kpack.commands.thin.hashes import matches, wrong_hash
from kpack.errors import KpackError
from kpack.io.urls import Url
from kpack.wheels.names import parse_wheel_name


def resolve(request: Request, downloads: Downloads) -> Lock:
    """Return a lock that meets `request`. A wheel whose page gives no hash has none in it."""
    if not request.requirements:
        raise KpackError("there is no requirement for this Python in what was given")
    if request.no_index:
        request.index, request.extra_indexes = None, []
    elif request.index is None:
        request.index = place_of(default_index(request.python), "the installer's index")
    pinned = (file.place for file in request.pinned.values())
    run, client = downloads.run, downloads.client
    client.remember_login(request.index, *request.extra_indexes, *request.find_links, *pinned)
    with run.options.resources.workers() as workers:
        workers.begin("resolving", 0)
    with (
        Relay(request, downloads) as relay,
        tempfile.TemporaryDirectory(dir=run.lasting.folder) as work,
    ):
        table = tomllib.loads(_compile(request, relay, Path(work)))

    table["requires-python"] = f"=={request.python.environment['python_version']}.*"
    for package in table.setdefault("packages", []):
        package.pop("index", None)
        if "wheels" in package:
            package["wheels"] = _best_first(package["wheels"], relay)
    lock = Lock(table, Path("what uv resolved"), request.python)
    for package in table["packages"]:
        for entry in entries_of(package, Path()):
            if entry.kind in ("wheels", "sdist"):
                _point_past(relay, entry)
    _check_unnamed_archives(request, lock.chosen)
    lock.chosen = [_with_hashes(entry, request) for entry in lock.chosen]
    return lock


def _compile(request: Request, relay: Relay, work: Path) -> str:
    command = [find_uv_bin(), "pip", "compile", "-", "--format=pylock.toml", "--quiet"]
    command += [*request.python.uv_flags, *request.flags, f"--cache-dir={work}", "--no-sources"]
    # With this flag uv reads no metadata, and so misses a wheel's Requires-Python. Unless there
    # are sources to build, it is better that the relay hides the dependencies.
    if request.no_deps and ONLY_WHEELS not in request.flags:
        command.append("--no-deps")
    if request.pre:
        command.append("--prerelease=allow")
    if request.constraints:
        (constraints := work / "constraints.txt").write_bytes(_lines(request.constraints))
        command.append(f"--constraints={constraints.as_uri()}")
    lines, environment = _lines(request.requirements), _environment(relay)
    while True:
        downloaded = len(relay.downloaded)
        done = subprocess.run(command, input=lines, capture_output=True, env=environment)
        if not done.returncode:
            return done.stdout.decode()
        # To build a source, uv downloads wheels, and may find that their hashes were stand-ins.
        if len(relay.downloaded) == downloaded or b"Hash mismatch" not in done.stderr:
            raise _failure(done.stderr.decode(errors="replace"), relay)


def _lines(lines: Sequence[str]) -> bytes:
    return "\n".join(lines).encode(errors="replace")


def _environment(relay: Relay) -> dict[str, str]:
    """Return uv's environment, in which none of the user's settings for uv apply."""
    kept = {name: value for name, value in os.environ.items() if not name.startswith("UV_")}
    direct = ",".join(filter(None, [kept.get("NO_PROXY") or kept.get("no_proxy"), "127.0.0.1"]))
    return kept | {
        "UV_DEFAULT_INDEX": f"{relay.url}/simple",
        "UV_NO_CONFIG": "1",
        "UV_PYTHON_DOWNLOADS": "never",
        "UV_SYSTEM_CERTS": "1",
        "UV_NO_WRAP": "1",
        "NO_COLOR": "1",
        # The relay has its own time-out, and tries again by itself.
        "UV_HTTP_TIMEOUT": "86400",
        "UV_HTTP_RETRIES": "0",
        "NO_PROXY": direct,
        "no_proxy": direct,
    }


def _failure(message: str, relay: Relay) -> KpackError:
    if relay.errors:
        return relay.errors[0]
    lines = message.replace(relay.url, "").strip().removeprefix("error: ").splitlines()
    for project, answers in relay.missing.items():
        if project in message:
            lines += answers
    lines = [line.strip() for line in lines if line.strip()]
    return KpackError(*lines or ["uv failed, and did not say why"])


def _best_first(wheels: list[Table], relay: Relay) -> list[Table]:
    """Sort the wheels that fit. Of those with equal tags, an installer takes the first."""
    offered = [(relay.file_at(table["url"]), table) for table in wheels]
    offered.sort(key=lambda pair: parse_wheel_name(pair[0].name).build_order, reverse=True)
    unyanked = [table for file, table in offered if not file.is_yanked]
    return unyanked or [table for _, table in offered]


def _point_past(relay: Relay, entry: Entry) -> None:
    """Replace the relay's URL in `entry` with the place that it stands for."""
    file = relay.file_at(entry.table.pop("url"))
    if isinstance(file.place, Url):
        relay.client.remember_login(file.place)
        entry.table["url"] = file.place.address
    else:
        entry.table["path"] = str(file.place)
    if entry.kind == "wheels":
        entry.table["hashes"] = dict(file.hashes)
    if file.index:
        entry.package.setdefault("index", str(file.index))


def _with_hashes(entry: Entry, request: Request) -> Entry:
    """Check `entry` against the user's hashes, and drop the other files that may not have them."""
    given = request.hashes.get(entry.package["name"], ())
    for allowed in given:
        verdict = matches(entry.hashes, allowed)
        # A wheel whose page does not tell is checked when it is downloaded.
        if not (verdict or (verdict is None and entry.is_wheel)):
            raise wrong_hash(entry.package["name"], "the given", allowed, entry.hashes)
    for other in entry.alternatives():
        if not is_proven(other.hashes, given):
            other.remove()
    return entry._replace(given=given)


def _check_unnamed_archives(request: Request, entries: Sequence[Entry]) -> None:
    found = [entry.hashes for entry in entries if entry.kind == "archive"]
    for allowed in request.hashes.get("", ()):
        if not any(matches(hashes, allowed) for hashes in found):
            raise KpackError(f"no archive among the requirements has the given hash {allowed[0]}")
