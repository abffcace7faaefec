"""Package indexes on loopback, filled by the manual's recipes, and the installers that use them."""

import os
import re
import socket
import subprocess
import sys
import threading
import time
from contextlib import contextmanager, suppress
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote

from fixtures.wheels import make_wheel
from tests.support import ROOT, Environment, run

INSTALLERS = ("pip", "uv")


def block(page, language, containing):
    """The one code block in a page of the manual that has the text `containing`."""
    blocks = re.findall(rf"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)
    (found,) = (one for one in blocks if containing in one)
    return found


class Index:
    """An index at `url`. `recipe` publishes `wheelhouse` to it, and `log` gets each request."""

    def __init__(self, folder, url, recipe):
        self.folder, self.url, self.simple, self.recipe = folder, url, f"{url}/simple/", recipe
        self.log = folder / "requests.log"
        self.jobs = 0

    def job(self):
        """A fresh folder for one release. Its fat wheels go into `wheelhouse` there."""
        self.jobs += 1
        folder = self.folder / f"job-{self.jobs}"
        (folder / "wheelhouse").mkdir(parents=True)
        (folder / "site").symlink_to(self.folder / "site")
        return folder

    def publish(self, job, flags=""):
        assert "-o dist --verify" in self.recipe
        twine = {"REPOSITORY_URL": self.url, "USERNAME": "any", "PASSWORD": "any"}
        settings = os.environ | {f"TWINE_{name}": value for name, value in twine.items()}
        script = self.recipe.replace("-o dist", f"-o dist {flags}")
        run("bash", "-e", "-o", "pipefail", "-c", script, cwd=job, env=settings)

    def publish_unsplit(self, job):
        """kpack copies a wheel unchanged if all of its files are excluded."""
        self.publish(job, "--exclude '*'")

    def publish_dependents(self, **requirements):
        job = self.job()
        for name, requirement in requirements.items():
            options = {"name": name, "tag": "py3-none-any"}
            headers = f"Requires-Dist: {requirement}\n"
            make_wheel(job / "wheelhouse", {f"{name}.py": b""}, headers=headers, **options)
        self.publish_unsplit(job)

    def install(self, installer, name, *arguments, cache=None):
        """Into the environment `name`, which notes the files that were `fetched` for it.

        Only installs that name the same `cache` share one.
        """
        environment = Environment(self.folder / f"{installer}-{name}")
        python, seen = environment.prefix / "bin/python", len(self.log.read_text())
        if installer == "pip":
            command = ["pip", "--isolated", "--python", python, "install"]
            # Without trust, pip caches nothing over HTTP.
            command += ["--disable-pip-version-check", "--trusted-host", "127.0.0.1"]
        else:
            command = ["uv", "--no-config", "pip", "install", "--python", python]
        command += ["--cache-dir", self.folder / f"cache-{installer}-{cache or name}"]
        run(sys.executable, "-m", *command, "-i", self.simple, *arguments)
        requests = unquote(self.log.read_text()[seen:])
        environment.fetched = set(re.findall(r"GET \S*/(\S+\.(?:whl|tar\.gz))\s", requests))
        return environment


@contextmanager
def uploaded_index(folder, recipe=None):
    """pypiserver, which takes twine's uploads and serves no metadata files."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    recipe = recipe or block("releasing.md", "sh", "twine upload")
    index = Index(folder, f"http://127.0.0.1:{port}", recipe)
    (packages := folder / "packages").mkdir()
    command = ["run", "-i", "127.0.0.1", "-p", port, "-a", ".", "-P", ".", "--disable-fallback"]
    command += ["-v", "--log-file", index.log, "--log-stream", "none"]
    command += ["--log-req-frmt", "%(REQUEST_METHOD)s %(PATH_INFO)s", packages]
    server = subprocess.Popen(
        [sys.executable, "-m", "pypiserver", *map(str, command)], stderr=subprocess.DEVNULL
    )
    try:
        for _ in range(300):
            with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
                break
            time.sleep(0.1)
        yield index
    finally:
        server.terminate()
        server.wait()


@contextmanager
def static_index(folder):
    """A plain web server for dumb-pypi's pages, with metadata files (PEP 658)."""

    class Handler(SimpleHTTPRequestHandler):
        def log_message(self, *_):
            with index.log.open("a") as log:
                print(self.command, self.path, file=log)

        def end_headers(self):
            self.send_header("Cache-Control", "no-cache")  # as the manual advises
            super().end_headers()

        def send_head(self):
            # Its dates are whole seconds, which would hide a page that changed just now.
            del self.headers["If-Modified-Since"]
            return super().send_head()

    (folder / "site").mkdir(parents=True)
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=folder / "site")) as web:
        recipe = block("publishing.md", "sh", "dumb-pypi")
        index = Index(folder, f"http://127.0.0.1:{web.server_port}", recipe)
        index.log.touch()
        threading.Thread(target=web.serve_forever).start()
        try:
            yield index
        finally:
            web.shutdown()
