"""Servers and lines that misbehave, logins, proxies and certificates."""

import signal
import ssl
import subprocess
import threading
from urllib.parse import quote

import pytest
import trustme

import kpack
from kpack.io import http
from tests.commands.thin.fetching.server import Server
from tests.commands.thin.fetching.support import (
    LARGE,
    NAME,
    OWN,
    assert_as_from_disk,
    fetch,
    middle_of,
    noise,
    torch,
)
from tests.support import KPACK

SECRET = "s3cr/et"


def with_login(url):
    return url.replace("://", "://me:s3cr%2Fet@")


def dropping(position, times=1):
    """A `Server.send` that hangs up at `position`."""
    left = iter(range(times))

    def send(request, offset, content):
        drops = 0 <= position - offset < len(content) and next(left, None) is not None
        return content[: position - offset] if drops else content

    return send


@pytest.mark.parametrize("ranges", ["one", "first", "refuse-several"])
def test_a_server_that_sends_one_range_at_a_time(server, fat, out, ranges):
    server.ranges = ranges
    assert fetch(server, out).fetch.fetched_bytes < 0.6 * fat.stat().st_size
    assert sum(len(request.ranges) > 1 for request in server.log) == 1
    assert_as_from_disk(out, fat)


@pytest.mark.parametrize("tells_length", [True, False])
@pytest.mark.parametrize("ranges", ["none", "refuse"])
def test_a_server_without_ranges(server, fat, out, ranges, tells_length):
    server.ranges, server.tells_length = ranges, tells_length
    done = fetch(server, out).fetch
    assert (done.fetched_bytes, done.checked) == (fat.stat().st_size, "index-hash")
    assert_as_from_disk(out, fat)


@pytest.mark.parametrize("status", [200, 500])
def test_one_bad_answer_does_not_cost_a_whole_download(server, fat, out, status):
    server.before = lambda request: len(server.log) == 2 and request.answer(status)
    assert fetch(server, out).fetch.fetched_bytes < 0.6 * fat.stat().st_size


def test_a_server_that_stops_serving_ranges(server, fat, out):
    server.before = lambda _: len(server.log) > 5 and setattr(server, "ranges", "none")
    assert fetch(server, out).fetch.checked == "index-hash"
    assert_as_from_disk(out, fat)


def test_a_server_that_sends_the_wrong_range(server, fat, refused):
    server.before = lambda request: setattr(request, "ranges", [range(1)])
    refused("the wrong part of the file\n.*gave up")


@pytest.mark.parametrize("member", [LARGE, OWN])
def test_after_a_dropped_connection_the_rest_is_fetched(server, fat, out, tmp_path, member, pauses):
    unbroken = fetch(server, tmp_path / "unbroken").fetch
    server.send = dropping(middle_of(fat, member), times=3)
    done = fetch(server, out).fetch
    assert (done.fetched_bytes, len(pauses)) == (unbroken.fetched_bytes, 3)
    assert_as_from_disk(out, fat)


def test_a_dropped_connection_without_ranges(server, fat, out):
    server.ranges, server.send = "none", dropping(middle_of(fat, LARGE), times=2)
    assert fetch(server, out).fetch.checked == "index-hash"
    assert_as_from_disk(out, fat)


def test_there_is_no_limit_on_drops_while_bytes_arrive(server, fat, out, pauses):
    server.send = lambda request, offset, content: content[:30_000]
    fetch(server, out)
    assert len(pauses) > 20
    assert_as_from_disk(out, fat)


def test_a_line_that_stays_down_is_given_up_and_a_rerun_goes_on(server, fat, out, pauses):
    server.send = dropping(middle_of(fat, OWN), times=5)
    with pytest.raises(kpack.KpackError, match=r"gave up after 5 tries\n.*for a rerun") as caught:
        fetch(server, out)
    assert (caught.value.kind, tuple(pauses)) == ("network", http.PAUSES)
    done = fetch(server, out).fetch
    assert done.reused_bytes > 700_000 and done.fetched_bytes < 200_000
    assert_as_from_disk(out, fat)


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_a_rerun_after_ctrl_c_or_a_kill(server, fat, out, stop):
    position, stuck = middle_of(fat, OWN), threading.Event()
    server.send = dropping(position)

    def stall(request):
        if request.ranges and request.ranges[0].start == position and not stuck.is_set():
            stuck.set()
            return server.closing.wait()
        return False

    server.before = stall
    command = [*KPACK, "thin", "torch", "-i", server.index, "--gpus", "gfx1100", "-o", out]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as child:
        assert stuck.wait(120)
        child.send_signal(stop)
        assert ("for a rerun to go on with" in child.stderr.read()) == (stop == signal.SIGINT)
    assert not list(out.glob("*.whl"))
    server.log.clear()
    fetch(server, out)
    # Only the first byte and the last ones are read again, to see that the file is the same.
    assert min(offset for request in server.log[2:] for offset, _ in request.sent) == position
    assert_as_from_disk(out, fat)


@pytest.mark.parametrize("version", ["2.9.0+rocm7.1", "2.9.1"])
def test_the_parts_of_an_older_file_are_dropped(server, fat, out, tmp_path, version):
    server.has_etags, server.send = False, dropping(middle_of(fat, OWN), times=5)
    with pytest.raises(kpack.KpackError, match="gave up"):
        fetch(server, out)
    server.add(new := torch(tmp_path / "new", {LARGE: noise("new", 600_000)}, version))
    assert fetch(server, out).fetch.reused_bytes == 0
    assert_as_from_disk(out, new)


@pytest.mark.parametrize("requests", [3, 4, 7, 8])
@pytest.mark.parametrize(("has_etags", "size"), [(True, 600_000), (False, 600_001), (False, 9)])
def test_a_file_that_is_replaced(server, fat, tmp_path, refused, requests, has_etags, size):
    new, server.has_etags = torch(tmp_path / "new", {LARGE: noise("new", size)}), has_etags
    server.before = lambda _: len(server.log) == requests and server.files.update({NAME: new})
    refused("changed on the server")


def test_a_replacement_that_the_server_does_not_reveal(server, tmp_path, refused):
    old, new = (torch(tmp_path / seed, {OWN: noise(seed, 40_000)}, method=0) for seed in "ab")
    server.add(old)
    server.has_etags = False
    server.before = lambda request: len(request.ranges) > 1 and server.files.update({NAME: new})
    refused("headers of member .* disagree")


@pytest.mark.parametrize("speaks_json", [False, True])
@pytest.mark.parametrize("files_at", ["../../files", "/files", "{}/files"])
def test_links_with_a_plus_get_the_indexs_login(server, fat, out, files_at, speaks_json, cli):
    server.files_at, server.speaks_json = files_at.format(server.url), speaks_json
    server.login = f"me:{SECRET}"
    arguments = ["thin", "torch", "-i", with_login(server.index), "--gpus", "gfx1100", "-o", out]
    report = cli(*arguments, "--no-deps", "-v").out + cli(*arguments, "--no-deps", "--json").out
    assert "%2B" in server.log[-1].path
    assert f"--index-url {server.index}\n" in report and "s3cr" not in report
    assert_as_from_disk(out, fat)


@pytest.mark.parametrize("how", ["link", "redirect"])
def test_another_host_gets_no_login(server, fat, out, how):
    server.login = f"me:{SECRET}"
    with Server() as other:
        other.add(fat)
        elsewhere = other.url.replace("127.0.0.1", "localhost")
        if how == "link":
            server.files_at = f"{elsewhere}/files"
        else:
            server.before = lambda request: (
                "/files/" in request.path
                and request.answer(302, {"Location": f"{elsewhere}{request.path}?signature=1"})
            )
        fetch(server, out, index_url=with_login(server.index))
        assert {request.login for request in other.log} == {""}
        assert other.sent < 0.6 * fat.stat().st_size
    assert_as_from_disk(out, fat)


def test_a_login_from_netrc(server, fat, out, tmp_path):
    server.login = f"me:{SECRET}"
    (tmp_path / "netrc").write_text(f"machine 127.0.0.1 login me password {SECRET}\n")
    fetch(server, out)
    assert_as_from_disk(out, fat)


@pytest.mark.parametrize("status", [401, 403, 404, 429, 503])
@pytest.mark.parametrize("by_name", [True, False])
def test_an_error_names_the_status_and_the_url(server, out, cli, status, by_name):
    server.before = lambda request: request.answer(status)
    url = f"{server.url}/simple/torch/" if by_name else f"{server.url}/files/{quote(NAME)}"
    source = ["torch", "-i", with_login(server.index)] if by_name else [f"{with_login(url)}?t=s3cr"]
    done = cli("thin", *source, "--gpus", "gfx1100", "-o", out, "--json")
    assert done.status == 1 and f"{url}: HTTP {status} " in done.err
    assert "s3cr" not in done.err + done.out
    assert len(server.log) <= (5 if status in (429, 503) else 2)
    assert not out.exists()


@pytest.mark.parametrize("after", ["7", "Thu, 01 Jan 1970 00:00:07 GMT"])
def test_retry_after_is_obeyed(server, fat, out, pauses, after):
    server.before = lambda request: (
        len(server.log) in (1, 9) and request.answer(429, {"Retry-After": after})
    )
    fetch(server, out)
    assert pauses == [7, 7]
    assert_as_from_disk(out, fat)


def test_a_long_retry_after_is_not_waited_for(server, refused, pauses):
    server.before = lambda request: request.answer(429, {"Retry-After": 86400})
    refused("HTTP 429 .*\n.*wait 86,400 seconds")
    assert not pauses


def test_a_server_that_never_answers(server, refused):
    server.before = lambda _: server.closing.wait()
    message = "no answer for 0.05 seconds\n.*--timeout\n.*gave up after 5 tries"
    assert "s3cr" not in str(refused(message, index_url=with_login(server.index), timeout=0.05))


@pytest.mark.parametrize("number", [1, 2, 8])
def test_a_silent_line_is_tried_again(server, fat, out, pauses, number):
    server.before = lambda _: len(server.log) == number and server.closing.wait()
    fetch(server, out, timeout=1)
    assert pauses
    assert_as_from_disk(out, fat)


@pytest.mark.parametrize("status", [520, 527])
def test_cloudflares_errors_are_tried_again(server, fat, out, pauses, status):
    server.before = lambda request: len(server.log) in (1, 9) and request.answer(status)
    fetch(server, out)
    assert len(pauses) == 2
    assert_as_from_disk(out, fat)


def test_the_body_of_a_redirect_is_not_read(server, fat, out):
    """The server promises gigabytes, and would then keep a reader waiting."""

    def redirect(request):
        if request.path.endswith("?moved"):
            return False
        request.send_response(302)
        request.send_header("Location", f"{request.path}?moved")
        request.send_header("Content-Length", str(5 << 30))
        request.end_headers()
        return True

    server.before = redirect
    fetch(server, out, timeout=2)
    assert_as_from_disk(out, fat)


def test_a_raw_plus_in_a_url_or_a_link(server, fat, out):
    fetch(server, out, f"{server.url}/files/{NAME}")
    page = f'<a href="/files/{NAME}">torch</a>'.encode()
    server.before = lambda request: (
        "/simple/" in request.path and request.answer(200, {"Content-Type": "text/html"}, page)
    )
    fetch(server, out)
    assert_as_from_disk(out, fat)


def test_a_redirect_to_a_host_in_a_netrc_that_all_can_read(server, fat, out, tmp_path, monkeypatch):
    monkeypatch.delenv("NETRC")
    monkeypatch.setenv("HOME", str(tmp_path))
    logins = "machine 127.0.0.1 login me password a\nmachine localhost login you password b\n"
    (tmp_path / ".netrc").write_text(logins)
    (tmp_path / ".netrc").chmod(0o644)
    with Server() as other:
        other.add(fat)
        server.login, other.login = "me:a", "you:b"
        elsewhere = other.url.replace("127.0.0.1", "localhost")
        server.before = lambda request: (
            "/files/" in request.path
            and request.answer(302, {"Location": elsewhere + request.path})
        )
        fetch(server, out)
        assert {request.login for request in other.log} == {"you:b"}
    assert_as_from_disk(out, fat)


@pytest.mark.parametrize(
    "words",
    [
        "thni -i URL",
        "URL",
        "thin torch --index-ulr URL",
        "thin torch --index-ulr=URL",
        "thin torch --password s3cr",
        "thin --password s3cr torch",
        "thin torch -ps3cr",
        "thin torch --effort URL",
        "thin torch --gpus URL",
        "thin me:s3cr@127.0.0.1/a.whl",
        "thin torch -f htps//me:s3cr@127.0.0.1",
        "thin -r URL",
        "split URL",
    ],
)
def test_a_password_in_a_mistyped_command(server, out, cli, words):
    words = words.replace("URL", with_login(server.index) + "?token=s3cr").split()
    done = cli(*words, "--gpus", "gfx1100", "-o", out, "--json")
    assert done.status and "s3cr" not in done.err + done.out and not server.log


def test_a_loop_of_redirects(server, refused):
    server.before = lambda request: request.answer(302, {"Location": request.path})
    refused("redirects")


@pytest.mark.parametrize(
    "url", ["htps://me:s3cr@127.0.0.1/", "me:s3cr@127.0.0.1", "http://me:s3cr#t@127.0.0.1/", ""]
)
def test_a_mistyped_url_is_not_shown(refused, url):
    assert "s3cr" not in str(refused("the index's URL", index_url=url))


def test_a_proxy(server, fat, out, monkeypatch):
    with Server() as proxy:
        proxy.add(fat)
        monkeypatch.setenv("HTTP_PROXY", proxy.url)
        fetch(server, out)
        assert proxy.log[0].path == f"{server.index}/torch/" and not server.log
    assert_as_from_disk(out, fat)


def test_certificates(tmp_path, out, monkeypatch, pauses):
    authority, tls = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    authority.cert_pem.write_to_path(tmp_path / "authority.pem")
    with Server(tls) as server:
        server.add(fat := torch(tmp_path / "in"))
        with pytest.raises(kpack.KpackError, match="untrusted certificate"):
            fetch(server, out)
        assert not pauses
        monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "authority.pem"))
        fetch(server, out)
    assert_as_from_disk(out, fat)
