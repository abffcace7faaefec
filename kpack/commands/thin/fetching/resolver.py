"""Have uv choose the versions and the files that meet a request."""

import os
import subprocess
import tempfile
import tomllib
from collections.abc import Callable, Sequence
from pathlib import Path

from uv import find_uv_bin

from kpack.commands.thin.fetching.interpreter import Python
from kpack.commands.thin.fetching.locks import Lock, Table
from kpack.commands.thin.fetching.relay import Relay
from kpack.commands.thin.fetching.requirements import Request
from kpack.commands.thin.hashes import matches
from kpack.errors import KpackError
from kpack.io.http import Client
from kpack.io.urls import Url
from kpack.wheels.index import IndexFile
from kpack.wheels.names import parse_wheel_name

ONLY_WHEELS = "--only-binary=:all:"


def resolve(
    request: Request,
    python: Python,
    client: Client,
    metadata_of: Callable[[IndexFile], bytes],
    tmp_dir: Path,
) -> Lock:
    """Return a lock that meets `request`. A wheel whose page gives no hash has none in it."""
    relay = Relay(request, client, metadata_of)
    with relay.serving(), tempfile.TemporaryDirectory(dir=tmp_dir) as work:
        flags = [*python.uv_flags, *request.flags, f"--cache-dir={work}", "--no-sources"]
        # With this flag uv reads no metadata, and so misses a wheel's Requires-Python. Unless there
        # are sources to build, it is better that the relay hides the dependencies.
        if request.no_deps and ONLY_WHEELS not in request.flags:
            flags.append("--no-deps")
        if request.pre:
            flags.append("--prerelease=allow")
        if request.constraints:
            Path(work, "constraints.txt").write_bytes(_lines(request.constraints))
            flags.append(f"--constraints={Path(work, 'constraints.txt').as_uri()}")
        output = _compile(request.requirements, flags, relay)
    table = tomllib.loads(output)
    table["requires-python"] = f"=={python.environment['python_version']}.*"
    for package in table.setdefault("packages", []):
        _point_past(relay, package)
    _check_unnamed_archives(request, table["packages"])
    lock = Lock(table, Path())
    lock.narrow(request.hashes)
    return lock


def _compile(requirements: Sequence[str], flags: Sequence[str], relay: Relay) -> str:
    command = [find_uv_bin(), "pip", "compile", "-", "--format=pylock.toml", "--quiet", *flags]
    while True:
        downloaded = len(relay.downloaded)
        done = subprocess.run(
            command, input=_lines(requirements), capture_output=True, env=_environment(relay)
        )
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


def _point_past(relay: Relay, package: Table) -> None:
    """Replace the relay's URLs in `package` with the places that they stand for."""
    package.pop("index", None)
    if "wheels" in package:
        # uv lists every wheel that fits. Of those with equal tags, an installer takes the first.
        offered = [(relay.file_at(table["url"]).file, table) for table in package["wheels"]]
        offered.sort(key=lambda pair: parse_wheel_name(pair[0].name).build_order, reverse=True)
        unyanked = [table for file, table in offered if not file.is_yanked]
        package["wheels"] = unyanked or [table for _, table in offered]
    for entry in filter(None, [*package.get("wheels", ()), package.get("sdist")]):
        file, index = relay.file_at(entry.pop("url"))
        if isinstance(file.place, Url):
            relay.client.remember_login(file.place)
            entry["url"] = file.place.address
        else:
            entry["path"] = str(file.place)
        if file.name.endswith(".whl"):
            entry["hashes"] = dict(file.hashes)
        if isinstance(index, Url):
            package.setdefault("index", str(index))


def _check_unnamed_archives(request: Request, packages: Sequence[Table]) -> None:
    found = [package["archive"]["hashes"] for package in packages if "archive" in package]
    for allowed in request.hashes.get("", ()):
        if not any(matches(hashes, allowed) for hashes in found):
            raise KpackError(f"no archive among the requirements has the given hash {allowed[0]}")
