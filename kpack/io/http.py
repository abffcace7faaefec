"""HTTP requests: their logins, their errors, and trying again. Only fetching imports this."""

import netrc
import os
import ssl
import time
from collections.abc import Callable, Container, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from email.utils import parsedate_to_datetime
from pathlib import Path
from typing import TypeVar

import httpx2

from kpack.errors import KpackError
from kpack.io.urls import Origin, Url, parse_url
from kpack.version import __version__

T = TypeVar("T")

_SECONDS_OF_SILENCE = 20.0
# The waits between tries that bring nothing.
PAUSES = (0.5, 2.0, 5.0, 15.0)
_LONGEST_RETRY_AFTER = 120
# Those from 520 on are Cloudflare's.
_PASSING_STATUSES = (408, 429, 500, 502, 503, 504, 520, 522, 524, 527)
_MOST_REDIRECTS = 20


class NetworkError(KpackError):
    """A request failed."""

    def __init__(self, *lines: str) -> None:
        super().__init__(*lines, kind="network")


class MissingError(NetworkError):
    """The server has nothing at the URL. S3 says that with HTTP 403."""


class PassingError(NetworkError):
    """A request failed, but may succeed after `seconds` or more."""

    seconds = 0.0


class Client:
    """Makes GET requests. It follows redirects, and uses the system's proxies and certificates."""

    def __init__(self, timeout: float | None = None) -> None:
        self._timeout = timeout or _SECONDS_OF_SILENCE
        self._logins: dict[Origin, tuple[str, str]] = {}
        try:
            self._http = httpx2.Client(
                timeout=self._timeout,
                headers={"User-Agent": f"kpack/{__version__}"},
            )
        except (ValueError, ImportError, httpx2.InvalidURL):
            # The library's message would show the proxy's login.
            raise NetworkError(
                "cannot use the proxy that HTTPS_PROXY, HTTP_PROXY or ALL_PROXY names",
                "write it as http://HOST:PORT; a SOCKS proxy needs the package socksio",
            ) from None
        except OSError as error:
            raise NetworkError(f"cannot read SSL_CERT_FILE or SSL_CERT_DIR: {error}") from None

    def close(self) -> None:
        self._http.close()

    @contextmanager
    def get(
        self, url: Url, headers: Mapping[str, str], expected: Container[int] = ()
    ) -> Iterator[httpx2.Response]:
        """Yield the answer, with its body unread. Raise unless its status is 2xx or `expected`."""
        try:
            with closing(self._follow(url, headers)) as response:
                if not response.is_success and response.status_code not in expected:
                    raise _status_error(url, response)
                yield response
        except httpx2.TimeoutException:
            message = f"{url}: no answer for {self._timeout:g} seconds"
            raise PassingError(message, "to wait longer, use --timeout") from None
        except (httpx2.NetworkError, httpx2.RemoteProtocolError) as error:
            if fault := _certificate_fault(error):
                advice = "to trust another authority, name its certificate in SSL_CERT_FILE"
                raise NetworkError(f"{url}: untrusted certificate: {fault}", advice) from None
            raise PassingError(f"{url}: the connection failed: {error}") from None
        except (httpx2.HTTPError, httpx2.InvalidURL, UnicodeError) as error:
            raise NetworkError(f"{url}: the request failed: {error}") from None

    def _follow(self, url: Url, headers: Mapping[str, str]) -> httpx2.Response:
        """Follow redirects. The library would read each one's body, however large it is."""
        request, target = self._http.build_request("GET", url.address, headers=headers), url
        for _ in range(_MOST_REDIRECTS):
            response = self._http.send(request, stream=True, auth=self._login(target))
            if response.next_request is None:
                return response
            response.close()
            # The library leaves the login out of this request if it is for another origin.
            request = response.next_request
            target = parse_url(str(request.url), f"the redirect from {url}")
        raise NetworkError(f"{url}: too many redirects")

    def remember_login(self, *places: Url | Path | None) -> None:
        """Use the login in each URL that has one for every URL of its origin."""
        for url in places:
            if isinstance(url, Url) and url.login:
                self._logins[url.origin] = url.login

    def _login(self, url: Url) -> tuple[str, str] | None:
        """Find the login for the URL's origin: in this URL, in an earlier one, or in `.netrc`."""
        self.remember_login(url)
        if url.origin in self._logins:
            return self._logins[url.origin]
        # Like pip, go on without a file that is missing or damaged. Python refuses a file that
        # others can read, unless it is given the path.
        path = os.environ.get("NETRC") or os.path.expanduser("~/.netrc")
        with suppress(OSError, UnicodeError, netrc.NetrcParseError):
            if found := netrc.netrc(path).authenticators(url.origin[1]):
                return found[0], found[2]
        return None


def retried(request: Callable[[], T], received: Callable[[], int] = lambda: 0) -> T:
    """Call `request` until it works, or has failed several times without adding to `received`."""
    failures = 0
    while True:
        before = received()
        try:
            return request()
        except PassingError as error:
            failures = 1 if received() > before else failures + 1
            if failures > len(PAUSES):
                raise NetworkError(*error.lines, f"gave up after {failures} tries") from None
            time.sleep(max(PAUSES[failures - 1], error.seconds))


def _status_error(url: Url, response: httpx2.Response) -> NetworkError:
    status = response.status_code
    message = f"{url}: HTTP {status} {httpx2.codes.get_reason_phrase(status)}".rstrip()
    if response.url.host != url.origin[1]:
        message += f", after a redirect to {response.url.host}"
    if status == 401:
        return NetworkError(message, "give a valid login in ~/.netrc, or in the URL")
    if status in (403, 404):
        return MissingError(message)
    if status not in _PASSING_STATUSES:
        return NetworkError(message)
    error = PassingError(message)
    error.seconds = _seconds_to_wait(response.headers.get("Retry-After", ""))
    if error.seconds > _LONGEST_RETRY_AFTER:
        return NetworkError(message, f"the server asks to wait {error.seconds:,.0f} seconds")
    return error


def _seconds_to_wait(retry_after: str) -> float:
    """Read a `Retry-After` header, which holds a number of seconds or a date."""
    if retry_after.isdecimal():
        return float(retry_after)
    try:
        return parsedate_to_datetime(retry_after).timestamp() - time.time()
    except (ValueError, OverflowError):
        return 0


def _certificate_fault(error: BaseException | None) -> str:
    while error and not isinstance(error, ssl.SSLCertVerificationError):
        error = error.__cause__ or error.__context__
    return str(getattr(error, "verify_message", error)) if error else ""
