"""The files that a package index, a page of links or a folder offers, and their metadata."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from hashlib import algorithms_guaranteed
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import url2pathname

from packaging.utils import canonicalize_name
from unearth import Link
from unearth.collector import IndexPage, parse_html_page, parse_json_response

from kpack import limits
from kpack.io.http import Client, MissingError, NetworkError, retried
from kpack.io.remote import RemoteFile
from kpack.io.scratch import Scratch
from kpack.io.served import ServedFile
from kpack.io.urls import Url, parse_url
from kpack.wheels.reader import open_wheel, read_wheel

JSON_PAGE = "application/vnd.pypi.simple.v1+json"
_HTML_PAGES = ("application/vnd.pypi.simple.v1+html", "text/html")
_ACCEPT = {"Accept": f"{JSON_PAGE}, {_HTML_PAGES[0]}; q=0.1, {_HTML_PAGES[1]}; q=0.01"}

Place = Url | Path


@dataclass(frozen=True)
class IndexFile:
    """A wheel or a source distribution that is on offer.

    Attributes:
        hashes: In lower-case hex, by algorithm.
        has_metadata: Whether the server has its `METADATA` as a file of its own (PEP 658).
        index: The index on a server that offers it, unless a link or the user named it.
    """

    place: Place
    hashes: Mapping[str, str] = field(default_factory=dict, compare=False)
    requires_python: str | None = None
    is_yanked: bool = False
    has_metadata: bool = False
    index: Url | None = None

    @property
    def name(self) -> str:
        return self.place.name if isinstance(self.place, Path) else self.place.file_name


def parse_place(text: str, what: str) -> Place:
    """Parse an HTTP, HTTPS or `file:` URL. An error calls it `what`."""
    if text.lower().startswith("file:"):
        return Path(url2pathname(urlsplit(text).path))
    return parse_url(text, what)


def project_files(client: Client, index: Place, project: str) -> list[IndexFile]:
    """List all of a project's files on `index`. Raise `MissingError` if it has no such project."""
    project = canonicalize_name(project)
    if isinstance(index, Url):
        files = linked_files(client, replace(index, shown=f"{index.shown.rstrip('/')}/{project}/"))
        return [replace(file, index=index) for file in files]
    if not (page := index / project / "index.html").is_file():
        raise MissingError(f"{page}: No such file or directory")
    return linked_files(client, page)


def linked_files(client: Client, page: Place) -> list[IndexFile]:
    """List the files that `page` links to or, if it is a folder, that it holds."""
    if isinstance(page, Url):
        read = retried(partial(_get, client, page, _ACCEPT))
        if not read.content_type.startswith((JSON_PAGE, *_HTML_PAGES)):
            raise NetworkError(f"{page} is not the page of a package index")
    elif page.is_dir():
        return [IndexFile(path) for path in sorted(page.absolute().iterdir())]
    else:
        read = IndexPage(Link(page.absolute().as_uri()), page.read_bytes(), None, "text/html")
    parse = parse_json_response if read.content_type.startswith(JSON_PAGE) else parse_html_page
    try:
        return _files(parse(read), page)
    except (ValueError, TypeError, AttributeError, LookupError, RecursionError):
        raise NetworkError(f"cannot read the page {page}") from None


def _files(links: Iterable[Link], page: Place) -> list[IndexFile]:
    files = []
    for link in links:
        if not link.filename.endswith((".whl", ".tar.gz", ".zip")):
            continue
        # A server must not make kpack read this machine's files.
        parse = parse_url if isinstance(page, Url) else parse_place
        place = parse(link.url, f"the index's link to {link.filename}")
        listed = link.hash_option or {}
        hashes = {name: listed[name][0].lower() for name in listed if name in algorithms_guaranteed}
        has_metadata = bool(link.dist_info_metadata)
        files.append(IndexFile(place, hashes, link.requires_python, link.is_yanked, has_metadata))
    return files


def _get(client: Client, url: Url, headers: Mapping[str, str]) -> IndexPage:
    with client.get(url, headers) as response:
        content = bytearray()
        for chunk in response.iter_bytes():
            content += chunk
            limits.enforce(f"the size of {url}", len(content), limits.METADATA_BYTES)
    kind = response.headers.get("Content-Type", "").lower()
    return IndexPage(Link(str(response.url)), bytes(content), response.encoding, kind)


def served_metadata(client: Client, file: IndexFile) -> bytes | None:
    """Download the wheel's `METADATA`, if the server has it as a file of its own."""
    if file.has_metadata and isinstance(url := file.place, Url):
        with suppress(MissingError):  # A mirror may copy the page, but not these files.
            return retried(partial(_get, client, replace(url, shown=f"{url}.metadata"), {})).content
    return None


def read_metadata(client: Client, file: IndexFile, scratch: Scratch) -> bytes:
    """Return the wheel's `METADATA`."""
    return served_metadata(client, file) or read_dist_info(client, file, "METADATA", scratch)


def read_dist_info(client: Client, file: IndexFile, name: str, scratch: Scratch) -> bytes:
    """Read a file in the wheel's `.dist-info`. Only a server without ranges sends all of it."""
    if isinstance(file.place, Path):
        return open_wheel(file.place, scratch).read_dist_info(name)
    with scratch.new_file() as store:
        archive = RemoteFile(ServedFile(client, file.place), store)
        if not archive.served.has_ranges:
            archive.load([range(archive.size)])
        return read_wheel(Path(file.name), archive, scratch).read_dist_info(name)
