"""A package index on loopback, which can misbehave as real servers do."""

import base64
import hashlib
import html
import json
import threading
import zipfile
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace
from urllib.parse import quote, unquote_plus, urlsplit

JSON = "application/vnd.pypi.simple.v1+json"


class Server(ThreadingHTTPServer):
    """Serves `/simple/PROJECT/`, a `flat` page of all links, and `/files/NAME`.

    It refuses HEAD, and ranges from the end. Like S3, it reads a + in a path as a space.

    Attributes:
        ranges: What it serves. `several` at once; `one`, and the whole file for several, as S3
            does; the `first` of several; `refuse-several`; `none`, ignoring them; `refuse`.
        has_metadata: Whether it serves each wheel's METADATA as a file of its own.
        query: What its links end in.
        before: Called with each request. It returns True if it has answered.
        send: Called with a request, an offset and a file's bytes. It returns those to send.
            If they are fewer, the connection is then closed.
        log: Each request's path, login, ranges, and the (offset, size) of what was sent.
    """

    def __init__(self, tls=None):
        super().__init__(("127.0.0.1", 0), Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.server_port}"
        self.index, self.files_at = f"{self.url}/simple", "../../files"
        self.flat, self.has_metadata, self.query = f"{self.url}/links/all/", False, ""
        self.files, self.links, self.log = {}, [], []
        self.ranges, self.login, self.speaks_json = "several", None, False
        self.has_etags = self.tells_length = True
        self.before, self.send = lambda request: False, lambda request, offset, content: content
        self.closing = threading.Event()
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def __exit__(self, *_):
        self.closing.set()
        self.shutdown()
        self.server_close()

    def handle_error(self, *_):
        pass  # A client may hang up.

    def add(self, path, sha256=None, yanked=False, python=""):
        """Publish the file `path`, and return its URL."""
        if sha256 is None:
            with path.open("rb") as file:
                sha256 = hashlib.file_digest(file, "sha256").hexdigest()
        self.files[path.name] = path
        self.links.append((path.name, sha256, yanked, python))
        return f"{self.url}/files/{quote(path.name)}"

    @property
    def sent(self):
        return self.sent_of("")

    def sent_of(self, start):
        """The bytes that it sent of the files whose names have this `start`."""
        requests = (request for request in self.log if f"/files/{start}" in request.path)
        return sum(size for request in requests for _, size in request.sent)


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def do_HEAD(self):
        self.answer(405)

    def do_GET(self):
        server, self.place = self.server, unquote_plus(urlsplit(self.path).path)
        login = base64.b64decode(self.headers.get("Authorization", "").removeprefix("Basic "))
        self.ranges = []
        for text in filter(None, self.headers.get("Range", "").removeprefix("bytes=").split(",")):
            first, last = map(int, text.split("-"))
            self.ranges.append(range(first, last + 1))
        self.sent = []
        server.log.append(
            SimpleNamespace(
                path=self.path, login=login.decode(), ranges=self.ranges, sent=self.sent
            )
        )
        _, folder, name = self.place.rstrip("/").split("/")
        if server.before(self):
            return
        if server.login not in (None, login.decode()):
            self.answer(401)
        elif folder == "simple":
            start = f"{name.replace('-', '_')}-"
            self._page([link for link in server.links if link[0].startswith(start)])
        elif folder == "links":
            self._page(server.links)
        elif name.endswith(".metadata"):
            with zipfile.ZipFile(server.files[name.removesuffix(".metadata")]) as wheel:
                (member,) = (path for path in wheel.namelist() if path.endswith("/METADATA"))
                self.answer(200, body=wheel.read(member))
        elif name in server.files:
            self._file(server.files[name])
        else:
            self.answer(404)

    def answer(self, status, headers=(), body=b""):
        self._start(status, {**dict(headers), "Content-Length": len(body)})
        self.wfile.write(body)
        return True

    def _start(self, status, headers):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, str(value))
        self.end_headers()

    def _page(self, links):
        files, lines = [], []
        for name, sha256, yanked, python in links:
            url, hashes = (
                f"{self.server.files_at}/{quote(name)}{self.server.query}",
                {"sha256": sha256} if sha256 else {},
            )
            files.append(
                {
                    "filename": name,
                    "url": url,
                    "hashes": hashes,
                    "yanked": yanked,
                    "requires-python": python,
                    "core-metadata": self.server.has_metadata,
                }
            )
            marks = f' data-requires-python="{html.escape(python)}"' + ' data-yanked=""' * yanked
            marks += ' data-core-metadata="true"' * self.server.has_metadata
            lines.append(f'<a href="{url}{f"#sha256={sha256}" * bool(sha256)}"{marks}>{name}</a>')
        kind, page = "text/html", "\n".join(lines)
        if self.server.speaks_json:
            kind, page = JSON, json.dumps({"meta": {"api-version": "1.0"}, "files": files})
        self.answer(200 if links else 404, {"Content-Type": kind}, page.encode())

    def _file(self, path):
        status, mode = path.stat(), self.server.ranges
        size, ranges = status.st_size, self.ranges
        if (mode == "refuse" and ranges) or (mode == "refuse-several" and len(ranges) > 1):
            return self.answer(416)
        if mode == "none" or (mode == "one" and len(ranges) > 1):
            ranges = []
        if any(one.start >= size for one in ranges):
            return self.answer(416)
        ranges = [
            range(one.start, min(one.stop, size))
            for one in ranges[: 1 if mode == "first" else None]
        ]
        places = [f"bytes {one.start}-{one.stop - 1}/{size}" for one in ranges]
        headers = {"ETag": f'"{status.st_ino}"'} if self.server.has_etags else {}
        parts = ranges or [range(size)]
        if len(ranges) > 1:
            headers["Content-Type"] = "multipart/byteranges; boundary=cut"
            parts = []
            for one, place in zip(ranges, places, strict=True):
                parts += [f"\r\n--cut\r\nContent-Range: {place}\r\n\r\n".encode(), one]
            parts.append(b"\r\n--cut--\r\n")
        elif ranges:
            headers["Content-Range"] = places[0]
        if self.server.tells_length:
            headers["Content-Length"] = sum(map(len, parts))
        else:
            headers["Connection"] = "close"
        self._start(206 if ranges else 200, headers)
        with path.open("rb") as file, suppress(EOFError):
            for part in parts:
                if isinstance(part, bytes):
                    self.wfile.write(part)
                else:
                    self._send(file, part)
        return None

    def _send(self, file, part):
        for offset in part[:: 1 << 18]:
            file.seek(offset)
            content = file.read(min(part.stop - offset, 1 << 18))
            sent = self.server.send(self, offset, content)
            self.sent.append((offset, len(sent)))
            self.wfile.write(sent)
            if len(sent) < len(content):
                self.close_connection = True
                raise EOFError
