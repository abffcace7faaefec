"""An index on loopback, through which uv sees the user's indexes.

Left to itself, uv downloads a whole wheel to learn its hash if the page gives none, as AMD's pages
do not, and to read its metadata if the server refuses HEAD. Here it gets both for a few kilobytes.
Logins, proxies and retries then also work the same for resolving as for downloading.
"""

import json
import re
import secrets
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote

from packaging.utils import parse_sdist_filename, parse_wheel_filename

from kpack.commands.thin.fetching.requirements import Request
from kpack.commands.thin.hashes import matches
from kpack.errors import KpackError, os_errors_explained
from kpack.io.data import FileAt
from kpack.io.http import Client, MissingError
from kpack.wheels.index import JSON_PAGE, IndexFile, Place, linked_files, project_files

_DEPENDENCY = re.compile(rb"^Requires-Dist:.*\n(?:[ \t].*\n)*", re.IGNORECASE | re.MULTILINE)


class Offer(NamedTuple):
    """A file, and the index that has it, unless a link or the user named it."""

    file: IndexFile
    found_on: Place | None


class Relay(ThreadingHTTPServer):
    """Serves `/simple/PROJECT/`, and each file as `/files/NUMBER/NAME`.

    Attributes:
        files: Every file that was offered to uv, by its number.
        downloaded: The files that uv has downloaded, which get no stand-in for a hash again.
        errors: Why requests failed.
        missing: For each project that no index has, what the indexes answered.
    """

    def __init__(
        self, request: Request, client: Client, metadata_of: Callable[[IndexFile], bytes]
    ) -> None:
        self._request, self.client, self._metadata_of = request, client, metadata_of
        self._linked: dict[str | None, list[IndexFile]] = {}
        for page in request.find_links:
            for file in linked_files(client, page):
                self._linked.setdefault(_project_of(file.name), []).append(file)
        super().__init__(("127.0.0.1", 0), _Handler)
        # Other users of this machine must not get at an index through this user's login.
        self.secret = secrets.token_hex(16)
        self.url = f"http://127.0.0.1:{self.server_port}/{self.secret}"
        self.files: list[Offer] = []
        self.downloaded: set[IndexFile] = set()
        self.errors: list[KpackError] = []
        self.missing: dict[str, list[str]] = {}
        self._numbering = threading.Lock()

    @contextmanager
    def serving(self) -> Iterator[None]:
        with self:
            threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()
            try:
                yield
            finally:
                self.shutdown()

    def page(self, project: str) -> bytes | None:
        """List the project's files on all indexes together, as pip does. None if it has none."""
        rows = []
        for file, index in self._offers(project):
            with self._numbering:
                number = len(self.files)
                self.files.append(Offer(file, index))
            is_wheel = file.name.endswith(".whl")
            needs_stand_in = is_wheel and file not in self.downloaded
            # uv takes two files with one hash for the same file, so each stand-in is different.
            stand_in = {"sha256": f"{number:064x}"} if needs_stand_in else {}
            row = {
                "filename": file.name,
                "url": f"{self.url}/files/{number}/{quote(file.name)}",
                "hashes": file.hashes or stand_in,
                "requires-python": file.requires_python or None,
                "yanked": file.is_yanked,
                "core-metadata": is_wheel,
            }
            rows.append(row)
        page = {"meta": {"api-version": "1.0"}, "name": project, "files": rows}
        return json.dumps(page).encode() if rows else None

    def _offers(self, project: str) -> list[Offer]:
        request, answers = self._request, []
        if project in request.pinned:
            return [Offer(request.pinned[project], None)]
        offers = [Offer(file, None) for file in self._linked.get(project, ())]
        for index in filter(None, [request.index, *request.extra_indexes]):
            try:
                offers += [
                    Offer(file, index) for file in project_files(self.client, index, project)
                ]
            except MissingError as error:
                answers.append(error.lines[0])
        offers = [offer for offer in offers if _project_of(offer.file.name) == project]
        if not offers:
            self.missing[project] = answers
        # Like pip, prefer the files that have the user's hash.
        for allowed in request.hashes.get(project, ()):
            if any(matches(file.hashes, allowed) for file, _ in offers):
                offers = [o for o in offers if matches(o.file.hashes, allowed) is not False]
        first_of_each_name = {offer.file.name: offer for offer in reversed(offers)}
        return list(reversed(first_of_each_name.values()))

    def metadata(self, file: IndexFile) -> bytes:
        content = self._metadata_of(file)
        return _DEPENDENCY.sub(b"", content) if self._request.no_deps else content

    def file_at(self, url: str) -> Offer:
        return self.files[int(url.split("/")[-2])]

    def handle_error(self, *_: object) -> None:
        pass  # uv hangs up on the requests that it no longer needs.


def _project_of(file_name: str) -> str | None:
    parse = parse_wheel_filename if file_name.endswith(".whl") else parse_sdist_filename
    with suppress(ValueError):
        return parse(file_name)[0]
    return None


class _Handler(BaseHTTPRequestHandler):
    server: Relay

    def log_message(self, *_: object) -> None:
        pass

    def do_GET(self) -> None:
        try:
            with os_errors_explained():
                self._answer()
        except KpackError as error:
            self.server.errors.append(error)
            self.send_error(500)

    def _answer(self) -> None:
        relay = self.server
        _, secret, folder, name, *_ = self.path.split("/")
        if not secrets.compare_digest(secret, relay.secret):
            self.send_error(403)
        elif folder == "files" and self.path.endswith(".metadata"):
            self._send(iter([relay.metadata(relay.file_at(self.path).file)]))
        elif folder == "files":
            # uv needs a source distribution, or a wheel with which to build one.
            file, _ = relay.file_at(self.path)
            relay.downloaded.add(file)
            self._send(self._content(file.place))
        elif page := relay.page(name):
            self._send(iter([page]), JSON_PAGE)
        else:
            self.send_error(404)

    def _content(self, place: Place) -> Iterator[bytes]:
        if isinstance(place, Path):
            yield from FileAt(place).chunks()
            return
        with self.server.client.get(place, {"Accept-Encoding": "identity"}) as response:
            yield from response.iter_raw()

    def _send(self, chunks: Iterator[bytes], kind: str = "application/octet-stream") -> None:
        first = next(chunks, b"")
        with suppress(ConnectionError):
            self.send_response(200)
            self.send_header("Content-Type", kind)
            self.end_headers()
            self.wfile.write(first)
            self.wfile.writelines(chunks)
