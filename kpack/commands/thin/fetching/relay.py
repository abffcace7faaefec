"""An index on loopback, through which uv sees the user's indexes.

Left to itself, uv downloads a whole wheel to learn its hash if the page gives none, as AMD's pages
do not, and to read its metadata if the server refuses HEAD. Here it gets both for a few kilobytes.
Logins, proxies and retries then also work the same for resolving as for downloading.
"""

import json
import re
import secrets
import threading
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import chain
from pathlib import Path
from urllib.parse import quote

from packaging.utils import parse_sdist_filename, parse_wheel_filename

from kpack.commands.thin.fetching.download import Downloads
from kpack.commands.thin.fetching.requirements import Request
from kpack.commands.thin.hashes import matches
from kpack.errors import KpackError, os_errors_explained
from kpack.io.data import FileAt
from kpack.io.http import MissingError
from kpack.wheels.index import JSON_PAGE, IndexFile, linked_files, project_files

_DEPENDENCY = re.compile(rb"^Requires-Dist:.*\n(?:[ \t].*\n)*", re.IGNORECASE | re.MULTILINE)


class Relay(ThreadingHTTPServer):
    """Serves `/simple/PROJECT/`, and each file as `/files/KEY/NAME`.

    Attributes:
        downloaded: The files that uv has downloaded, which get no stand-in for a hash again.
        errors: Why requests failed.
        missing: For each project that no index has, what the indexes answered.
    """

    def __init__(self, request: Request, downloads: Downloads) -> None:
        self._request, self._downloads, self.client = request, downloads, downloads.client
        self._linked: dict[str | None, list[IndexFile]] = defaultdict(list)
        for page in request.find_links:
            for file in linked_files(self.client, page):
                self._linked[_project_of(file.name)].append(file)
        super().__init__(("127.0.0.1", 0), _Handler)
        # Other users of this machine must not get at an index through this user's login.
        self._secret = secrets.token_hex(16)
        self.url = f"http://127.0.0.1:{self.server_port}/{self._secret}"
        self._offered: dict[str, IndexFile] = {}
        self.downloaded: set[IndexFile] = set()
        self.errors: list[KpackError] = []
        self.missing: dict[str, list[str]] = {}
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def __exit__(self, *_: object) -> None:
        self.shutdown()
        self.server_close()

    def file_at(self, url: str) -> IndexFile:
        return self._offered[url.split("/")[-2]]

    def answer(self, path: str) -> Iterator[bytes]:
        """Yield the body of the answer to a request for `path`. Nothing if there is none."""
        _, secret, folder, name, *_ = path.split("/")
        if not secrets.compare_digest(secret, self._secret):
            return
        if folder == "simple":
            if rows := [self._row(file) for file in self._files_of(name)]:
                page = {"meta": {"api-version": "1.0"}, "name": name, "files": rows}
                yield json.dumps(page).encode()
            return
        file = self.file_at(path)
        if path.endswith(".metadata"):
            content = self._downloads.metadata_of(file)
            yield _DEPENDENCY.sub(b"", content) if self._request.no_deps else content
            return
        # uv needs a source distribution, or a wheel with which to build one.
        self.downloaded.add(file)
        if isinstance(file.place, Path):
            yield from FileAt(file.place).chunks()
        else:
            with self.client.get(file.place, {"Accept-Encoding": "identity"}) as response:
                yield from response.iter_raw()

    def _row(self, file: IndexFile) -> dict[str, object]:
        # The key also stands in for a missing hash: uv takes two files with one hash for the same.
        key, is_wheel = secrets.token_hex(32), file.name.endswith(".whl")
        self._offered[key] = file
        stand_in = {"sha256": key} if is_wheel and file not in self.downloaded else {}
        return {
            "filename": file.name,
            "url": f"{self.url}/files/{key}/{quote(file.name)}",
            "hashes": file.hashes or stand_in,
            "requires-python": file.requires_python or None,
            "yanked": file.is_yanked,
            "core-metadata": is_wheel,
        }

    def _files_of(self, project: str) -> Iterable[IndexFile]:
        """List the project's files on all indexes together, as pip does."""
        request, files, answers = self._request, list(self._linked[project]), []
        if project in request.pinned:
            return [request.pinned[project]]
        for index in filter(None, [request.index, *request.extra_indexes]):
            try:
                files += project_files(self.client, index, project)
            except MissingError as error:
                answers.append(error.lines[0])
        files = [file for file in files if _project_of(file.name) == project]
        if not files:
            self.missing[project] = answers
        # Like pip, prefer the files that have the user's hash.
        for allowed in request.hashes.get(project, ()):
            if any(matches(file.hashes, allowed) for file in files):
                files = [file for file in files if matches(file.hashes, allowed) is not False]
        first_of_each_name = {file.name: file for file in reversed(files)}
        return reversed(first_of_each_name.values())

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
        chunks = self.server.answer(self.path)
        try:
            with os_errors_explained(), suppress(ConnectionError):
                first = next(chunks, b"")
                self.send_response(200 if first else 404)
                self.send_header("Content-Type", JSON_PAGE)  # uv heeds it only for a page.
                self.end_headers()
                self.wfile.writelines(chain([first], chunks))
        except KpackError as error:
            self.server.errors.append(error)
            self.send_error(500)
