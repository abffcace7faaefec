"""Requirements files and locks that the user gives, and their hashes."""

import sys
import tarfile

import pytest
import tomli_w

import kpack
from tests.commands.thin.fetching.support import (
    NAME,
    OTHER,
    OWN,
    THIS_PYTHON,
    device_wheels,
    flipping,
    install,
    lock,
    middle_of,
    packages,
    sha256,
    small,
    torch,
    versions,
)
from tests.support import paths, run

# Builds a project without any other package.
BACKEND = """
import zipfile
def build_wheel(folder, *_):
    name = "{name}-1.0-py3-none-any.whl"
    with zipfile.ZipFile(f"{{folder}}/{{name}}", "w") as wheel:
        wheel.writestr("{name}.py", "")
        info = "{name}-1.0.dist-info"
        metadata = "Metadata-Version: 2.1\\nName: {name}\\nVersion: 1.0\\n"
        wheel.writestr(f"{{info}}/METADATA", metadata)
        wheel.writestr(f"{{info}}/WHEEL", "Wheel-Version: 1.0\\nRoot-Is-Purelib: true\\n")
        wheel.writestr(f"{{info}}/RECORD", "")
    return name
build_editable = build_wheel
"""


def project(folder, requires=()):
    folder.mkdir(parents=True)
    (folder / "backend.py").write_text(BACKEND.format(name=folder.name))
    system = {"requires": list(requires), "build-backend": "backend", "backend-path": ["."]}
    (folder / "pyproject.toml").write_text(tomli_w.dumps({"build-system": system}))
    return folder


def sdist(folder, requires=()):
    path = folder.with_name(f"{folder.name}-1.0.tar.gz")
    project(folder, requires)
    with tarfile.open(path, "w:gz") as archive:
        archive.add(folder, f"{folder.name}-1.0")
    return path


def write(path, text, encoding="utf-8", newline="\n"):
    path.parent.mkdir(exist_ok=True)
    path.write_text(text, encoding, newline=newline)
    return path


@pytest.mark.parametrize(
    ("encoding", "newline"), [("utf-8", "\r\n"), ("utf-8-sig", "\n"), ("utf-16", "\r\n")]
)
def test_a_file_is_read_as_pip_reads_it(server, fat, tmp_path, out, monkeypatch, encoding, newline):
    for version in ("1.0", "2.0", "3.0rc1"):
        server.add(small(tmp_path, "one", version))
        server.add(small(tmp_path, "two", version))
    small(tmp_path / "sub", "three")
    needs = "Provides-Extra: x\nRequires-Dist: two; extra == 'x'\n"
    linked = server.add(small(tmp_path, "four", needs=needs))
    monkeypatch.setenv("THE_INDEX", server.index)
    texts = {
        "requirements.txt": "# für ROCm \\\n-i ${THE_INDEX}\n--pre\n\nTorch \\\n >=2  # why\n"
        "-r sub/more.txt",
        "sub/more.txt": "-c limits.txt\n--find-links=in\n\tone\nthree\n"
        f"four[x] @ {linked} ; os_name != 'x'\n"
        f"absent @ {server.url}/files/absent-1-py3-none-any.whl ; os_name == 'x'\n",
        "sub/limits.txt": "one<2\nunused==1\n",
    }
    listed, *_ = [write(tmp_path / name, text, encoding, newline) for name, text in texts.items()]
    lock(server, out, requirements=listed, index_url=None)
    pip = [sys.executable, "-m", "pip", "--isolated", "download", "--no-cache-dir", "-r", listed]
    run(*pip, "--disable-pip-version-check", "-d", tmp_path / "pip")
    chosen = dict(path.name.split("-")[:2] for path in (tmp_path / "pip").iterdir())
    assert versions(out) == chosen and (len(chosen), chosen["two"]) == (5, "3.0rc1")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("torch\ntorch vision", "line 2: 'torch vision' is no requirement"),
        ("torch --password=s3cret", "line 1: kpack does not know the option --password$"),
        ("torch\n  --hash=sha256:00", "line 2: --hash follows no requirement"),
        ("torch --hash=sha256:00", "line 1: cannot read the hash"),
        ("-r requirements.txt", "includes itself"),
        ("-r missing.txt", "missing.txt: No such file"),
        ("-i me:s3cret@127.0.0.1/simple", "line 1: the index's URL is neither"),
        ("-i 'x", "line 1: cannot read its options"),
        ("./torch-1-py3-none-any.whl", "line 1: .* a path that exists"),
        ("# nothing", "no requirement for this Python"),
    ],
)
def test_a_mistake_is_named(server, tmp_path, refused_lock, text, message):
    error = refused_lock(message, requirements=write(tmp_path / "requirements.txt", text))
    assert "s3cret" not in str(error) and not server.log


@pytest.fixture(params=["requirements.txt", "pylock.toml"])
def hashed(request, server, fat, tmp_path):
    """Writes a file that gives torch a hash."""

    def make(digest):
        if request.param == "requirements.txt":
            text = f"torch==2.9.0 \\\n  --hash=sha256:{'1' * 64} \\\n  --hash=sha256:{digest}\n"
        else:
            wheel = {"url": f"{server.url}/files/{NAME}", "hashes": {"sha256": digest}}
            text = pylock({"name": "torch", "wheels": [wheel]})
        return write(tmp_path / request.param, text)

    return make


def pylock(*listed):
    return tomli_w.dumps({"lock-version": "1.0", "created-by": "me", "packages": listed})


@pytest.mark.parametrize("index_has_hashes", [True, False])
def test_a_hash_is_always_checked(server, fat, out, refused_lock, hashed, index_has_hashes):
    if not index_has_hashes:
        server.links.clear()
        server.add(fat, sha256="")
    refused_lock("does not have the given hash", requirements=hashed("0" * 64))
    sound, server.send = server.send, flipping(middle_of(fat, OTHER))
    refused_lock("does not have the given hash", requirements=hashed(sha256(fat)))
    server.send, server.log, heard = sound, [], []
    announce = lambda sentence: heard.append((sentence, server.sent))  # noqa: E731
    result = lock(server, out, requirements=hashed(sha256(fat)), announce=announce)
    ((sentence, sent),) = heard
    assert "--trust-server" in sentence and sent < 10_000
    assert result.wheels[0].fetch.checked == "given-hash"
    assert lock(server, out, requirements=hashed(sha256(fat))).lock.up_to_date


def test_a_hash_is_checked_again_for_another_gpu(server, fat, out, hashed):
    file = hashed(sha256(fat))
    lock(server, out, requirements=file)
    server.send = flipping(middle_of(fat, OWN))
    with pytest.raises(kpack.KpackError, match="does not have the given hash"):
        lock(server, out, requirements=file, gpus="gfx942")


def test_trusting_the_server(server, fat, out, hashed, cli):
    file = hashed(sha256(fat))
    arguments = ["thin", "-r", file, "-i", server.index, "--gpus", "gfx1100", "-o", out]
    done = cli(*arguments, "--trust-server", *THIS_PYTHON)
    assert "but no hash of the whole wheel" in done.out and not done.err
    assert server.sent < 0.6 * fat.stat().st_size
    done = cli(*arguments, *THIS_PYTHON)
    assert "the hash that you gave" in done.out and "note: " in done.err


def test_the_users_hash_chooses_the_file_and_stays_in_the_lock(server, fat, tmp_path, out):
    server.add(plain := small(tmp_path, "one"))
    server.add(small(tmp_path, "one", "1.0+other"))
    server.add(small(tmp_path, "two"), sha256="")
    text = f"torch\none==1.0 --hash=sha256:{sha256(plain)}\n"
    lock(server, out, requirements=write(tmp_path / "r.txt", text))
    assert packages(out)["one"]["wheels"][0]["hashes"] == {"sha256": sha256(plain)}
    with pytest.raises(kpack.KpackError, match=r"two-1.0.* does not have the given hash"):
        lock(server, out, requirements=write(tmp_path / "r.txt", f"two --hash={'0' * 64}"))


@pytest.mark.parametrize(
    ("installer", "file"),
    [("uv", "pylock.toml"), ("uv", "requirements.txt"), ("pip", "requirements.txt")],
)
def test_a_lock_for_several_platforms(server, fat, tmp_path, installer, file):
    home, out = tmp_path / "home", tmp_path / "some/where/else"
    source, repository = sdist(home / "source"), project(tmp_path / "cloned")
    project(home / "edited")
    git = ["git", "-C", repository, "-c", "user.name=a", "-c", "user.email=a@example.org"]
    for words in ("init -q", "add .", "commit -qm first"):
        run(*git, *words.split())
    commit = run(*git, "rev-parse", "HEAD").strip()
    windows = {
        "url": f"{server.url}/files/{NAME[:-7]}win_amd64.whl",
        "hashes": {"sha256": "0" * 64},
    }
    own = {
        "url": server.add(fat).replace("://", "://me:s3cret@"),
        "hashes": {"sha256": sha256(fat)},
    }
    archive = {"path": source.name, "hashes": {"sha256": sha256(source)}}
    text = pylock(
        {"name": "cloned", "vcs": {"type": "git", "url": repository.as_uri(), "commit-id": commit}},
        {"name": "edited", "directory": {"path": "edited", "editable": True}, "tool": {"a": {}}},
        {"name": "source", "version": "1.0", "sdist": archive},
        {"name": "torch", "version": "2.9.0+rocm7.1", "wheels": [windows, own]},
        {"name": "unused", "marker": "os_name == 'x'", "directory": {"path": "/nowhere"}},
    )
    result = lock(server, out, requirements=write(home / "pylock.toml", text), index_url=None)
    assert not result.lock.is_hashed
    before, after = packages(home), packages(out)
    before["edited"]["directory"]["path"] = "../../../home/edited"
    before["source"]["sdist"]["path"] = f"../../../home/{source.name}"
    thinned = {"path": NAME, "hashes": {"sha256": sha256(out / NAME)}}
    before["torch"]["wheels"][1] = {**thinned, "size": (out / NAME).stat().st_size}
    assert after == before
    installed = install(tmp_path, installer, "-r", out / file)
    assert {OWN, "cloned.py", "edited.py", "source.py"} <= installed.keys()
    assert OTHER not in installed


def test_source_distributions_and_folders_are_resolved(server, fat, tmp_path, out, monkeypatch):
    monkeypatch.chdir(tmp_path)
    server.add(small(tmp_path, "builder"), sha256="")
    server.add(source := sdist(tmp_path / "source", ["builder"]), sha256="")
    project(tmp_path / "edited")
    lock(server, out, requirements=write(tmp_path / "r.txt", "torch\nsource\n-e ./edited\n"))
    assert packages(out)["source"]["sdist"]["hashes"] == {"sha256": sha256(source)}
    assert packages(out)["edited"]["directory"] == {"path": "../edited", "editable": True}
    text = f"{source} --hash=sha256:{'0' * 64}"
    with pytest.raises(kpack.KpackError, match="the given hash"):
        lock(server, out, requirements=write(tmp_path / "r.txt", text))


def test_a_locked_split_release_gets_its_device_wheels(server, tmp_path, out, each_loader):
    split = kpack.split(torch(tmp_path / "in"), tmp_path / "split", default="none", by="family")
    urls = {wheel: server.add(wheel) for wheel in paths(split)}
    (host,) = paths(split, "host")
    wheel = {"url": urls[host], "hashes": {"sha256": sha256(host)}}
    text = pylock({"name": "torch", "index": server.index, "wheels": [wheel]})
    lock(server, out, requirements=write(tmp_path / "pylock.toml", text), index_url=None)
    installed = install(tmp_path, "uv", "-r", out / "pylock.toml")
    assert device_wheels(installed) == {"torch_device_gfx11"}


def test_a_lock_gets_the_login_of_the_index(server, fat, out, hashed):
    server.login = "me:s3cret"
    index = server.index.replace("://", "://me:s3cret@")
    assert lock(server, out, requirements=hashed(sha256(fat)), index_url=index).wheels


def test_locks_that_are_refused(server, tmp_path, refused_lock):
    wheel = {"url": f"{server.url}/files/{NAME[:-7]}win_amd64.whl", "hashes": {"sha256": "0"}}
    file = write(tmp_path / "pylock.toml", pylock({"name": "torch", "wheels": [wheel]}))
    refused_lock(r"does not fit this Python.*\n.*--platform", requirements=file)
    refused_lock("give nothing else", "torch", requirements=file)
    file = file.with_suffix(".TOML")
    for text in ("[project]\nname = 'a'", "a = "):
        refused_lock("is no valid pylock.toml", requirements=write(file, text))
    assert not server.log


def test_wheels_without_hashes_keep_their_own_dependencies(server, fat, tmp_path, out):
    for name in "abc":
        server.add(small(tmp_path, name, needs=f"Requires-Dist: for{name}\n"), sha256="")
        server.add(small(tmp_path, f"for{name}"), sha256="")
    lock(server, out, "torch", *"abc")
    assert versions(out).keys() == {"torch", *"abc", "fora", "forb", "forc"}
