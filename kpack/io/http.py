"""HTTP requests: their logins, their errors, and trying again. Only fetching imports this."""

import netrc
import os
import ssl
import time
from collections.abc import Callable, Container, Iterator, Mapping
from contextlib import contextmanager, suppress
from email.utils import parsedate_to_datetime
from typing import TypeVar

import httpx2

from kpack.errors import KpackError
from kpack.io.urls import Origin, Url
from kpack.version import __version__

T = TypeVar("T")

SECONDS_OF_SILENCE = 20.0
# The waits between tries that bring nothing.
PAUSES = (0.5, 2.0, 5.0, 15.0)
_LONGEST_RETRY_AFTER = 120
_PASSING_STATUSES = (408, 429, 500, 502, 503, 504)


class NetworkError(KpackError):
    """A request failed."""

    def __init__(self, *lines: str) -> None:
        super().__init__(*lines, kind="network")


class PassingError(NetworkError):
    """A request failed, but may succeed after `seconds` or more."""

    seconds = 0.0


class Client:
    """Makes GET requests. It follows redirects, and uses the system's proxies and certificates."""

    def __init__(self) -> None:
        self._logins: dict[Origin, tuple[str, str]] = {}
        try:
            self._http = httpx2.Client(
                follow_redirects=True,
                timeout=SECONDS_OF_SILENCE,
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
            # On a redirect to another origin, the library drops the login.
            with self._http.stream(
                "GET", url.address, headers=headers, auth=self._login(url)
            ) as response:
                if not response.is_success and response.status_code not in expected:
                    raise _status_error(url, response)
                yield response
        except httpx2.TimeoutException:
            raise PassingError(f"{url}: no answer for {SECONDS_OF_SILENCE:g} seconds") from None
        except (httpx2.NetworkError, httpx2.RemoteProtocolError) as error:
            if fault := _certificate_fault(error):
                advice = "to trust another authority, name its certificate in SSL_CERT_FILE"
                raise NetworkError(f"{url}: untrusted certificate: {fault}", advice) from None
            raise PassingError(f"{url}: the connection failed: {error}") from None
        except (httpx2.HTTPError, httpx2.InvalidURL, UnicodeError) as error:
            raise NetworkError(f"{url}: the request failed: {error}") from None

    def _login(self, url: Url) -> tuple[str, str] | None:
        """Find the login for the URL's origin: in this URL, in an earlier one, or in `.netrc`."""
        if url.login:
            self._logins[url.origin] = url.login
        if url.origin in self._logins:
            return self._logins[url.origin]
        # Like pip, go on without a file that is missing or damaged.
        with suppress(OSError, UnicodeError, netrc.NetrcParseError):
            if found := netrc.netrc(os.environ.get("NETRC")).authenticators(url.origin[1]):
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
    if response.history:
        message += f", after a redirect to {response.url.host}"
    if status == 401:
        return NetworkError(message, "give a valid login in ~/.netrc, or in the URL")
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
