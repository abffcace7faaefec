"""A kill, Ctrl-C, a full disk or a read-only folder, at each stage of a run."""

import errno
import os
import re
import resource
import shutil
import signal
import subprocess
import sys
import threading
import zipfile

import pytest

import kpack
from fixtures.wheels import binary
from kpack.cli.main import main
from kpack.io.workers import Workers
from kpack.output import delivery, staging
from tests.bundles import code
from tests.support import KPACK, LIBRARY, paths, snapshot, wheel_of

_FILE_EVENTS = ("os.mkdir", "os.rename", "os.link", "tempfile.mkstemp")


@pytest.fixture(params=["split", "thin", "merge"])
def command(request, tmp_path, out):
    fat = wheel_of(tmp_path / "in")
    arguments = {
        "split": lambda: [fat],
        "thin": lambda: [fat, "--gpus", "gfx1100"],
        "merge": lambda: paths(kpack.split(fat, tmp_path / "in/split")),
    }[request.param]()
    (tmp_path / "scratch").mkdir()
    return [
        request.param,
        *map(str, (*arguments, "-o", out, "--tmp-dir", tmp_path / "scratch", "-q")),
    ]


def run_with_fault(command, fault, fatal_step):
    """Run in a child, where `fault` strikes at the nth step that makes or moves a file."""
    if child := os.fork():
        return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    steps = 0

    def hook(event, arguments):
        nonlocal steps
        if event in _FILE_EVENTS or (event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)):
            steps += 1
            if steps == fatal_step:
                fault()

    try:
        sys.dont_write_bytecode = True
        sys.addaudithook(hook)
        status = main(command)
        os._exit(status if steps >= fatal_step else 77)
    finally:
        os._exit(99)  # an exception got out, which would have been a traceback


def raising(error):
    def fault():
        raise error

    return fault


FAULTS = {
    "kill": (lambda: os.kill(os.getpid(), signal.SIGKILL), -signal.SIGKILL),
    "ctrl-c": (raising(KeyboardInterrupt()), 130),
    "full disk": (raising(OSError(errno.ENOSPC, "No space left on device")), 1),
    "read-only": (raising(OSError(errno.EROFS, "Read-only file system")), 1),
}


@pytest.mark.parametrize("name", FAULTS)
def test_a_fault_at_every_step(tmp_path, out, command, name):
    fault, expected_status = FAULTS[name]
    assert main(command) == 0
    good, inputs = snapshot(out), snapshot(tmp_path / "in")
    # An earlier run's outputs, which can be told from the new ones. One of them is missing.
    earlier = {path: content + b"earlier" for path, content in sorted(good.items())[:3]}
    failures = 0
    for step in range(1, 100):
        shutil.rmtree(out)
        out.mkdir()
        for path, content in earlier.items():
            path.write_bytes(content)
        status = run_with_fault(command, fault, step)
        if status == 77:
            break
        if name == "kill":
            assert all(
                path.read_bytes() in (good[path], content) for path, content in earlier.items()
            )
            assert all(zipfile.ZipFile(path).testzip() is None for path in out.rglob("*.whl"))
        else:
            # A few steps have a second way, such as a hard link that is only a precaution.
            assert snapshot(out) == (earlier if status else good)
        assert status in (expected_status, 0)
        failures += bool(status)
        assert snapshot(tmp_path / "in") == inputs and not snapshot(tmp_path / "scratch")
        assert main(command) == 0 and snapshot(out) == good
    assert failures >= 5 and step < 99


def run_with_file_limit(command, limit):
    return subprocess.run(
        command,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit)),
        env=os.environ | {"PYTHONDONTWRITEBYTECODE": "1"},
        capture_output=True,
        text=True,
    )


@pytest.mark.parametrize(
    ("limit", "message"), [(20_000, "scratch files"), (200_000, "cannot write .*whl")]
)
def test_a_real_failure_to_write(tmp_path, out, limit, message):
    fat = wheel_of(tmp_path, files={"demo/weights": code("weights", size=10**6)})
    done = run_with_file_limit([*KPACK, "split", fat, "-o", out], limit)
    assert done.returncode == 1 and not out.exists()
    assert re.fullmatch(f"error: .*{message}.*File too large\n(  .*\n)?", done.stderr)


@pytest.mark.parametrize("jobs", [1, 2])
def test_a_fault_halfway_through_a_large_library(tmp_path, out, jobs):
    """Such a library is inflated, copied to scratch and hashed on three threads."""
    padded = binary("plain.so") + code("tail", size=100_000) * 100
    fat = wheel_of(tmp_path, padded, method=zipfile.ZIP_DEFLATED)
    command = [*KPACK, "split", fat, "-o", out, "-j", str(jobs)]
    done = run_with_file_limit(command, 5_000_000)
    assert done.returncode == 1 and not out.exists()
    assert re.fullmatch("error: .*scratch files.*File too large\n  .*\n", done.stderr)

    content = bytearray(fat.read_bytes())
    content[len(content) // 2] ^= 1
    fat.write_bytes(content)
    with pytest.raises(kpack.KpackError, match=f"{LIBRARY}: damaged"):
        kpack.split(fat, out, jobs=jobs)
    assert not out.exists()


def test_space_is_checked_before_writing(tmp_path, out, monkeypatch):
    usage = shutil.disk_usage(tmp_path)
    for tight, message in ((tmp_path, "--tmp-dir"), (out, "another folder")):
        monkeypatch.setattr(
            shutil,
            "disk_usage",
            lambda path, t=tight: usage._replace(free=9) if path == t else usage,
        )
        with pytest.raises(
            kpack.KpackError, match=f"not enough space in {tight}: needs .* has 9 B\n.*{message}"
        ):
            kpack.split(wheel_of(tmp_path), out, tmp_dir=tmp_path)
        assert not out.exists()


@pytest.mark.parametrize("step", ["reading", "packing", "writing", "comparing"])
def test_ctrl_c_while_the_threads_work(tmp_path, out, step):
    def progress(name, done, total):
        if name.startswith(step) and done:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        kpack.split(wheel_of(tmp_path), out, progress=progress, verify=True)
    assert not out.exists()


def test_runs_into_one_folder_do_not_disturb_each_other(tmp_path, out):
    wheels = [wheel_of(tmp_path, name=name) for name in ("a", "b")]
    wheels += [wheel_of(tmp_path / "rebuilt", "lld.so", name="a")]
    runs = [subprocess.Popen([*KPACK, "split", "-q", wheel, "-o", out]) for wheel in wheels]
    assert [run.wait() for run in runs] == [0, 0, 0]
    assert len(list(out.iterdir())) == 18 and kpack.verify(out).findings == ()


def test_the_output_folder_is_a_file(tmp_path, out):
    out.write_text("mine")
    with pytest.raises(kpack.KpackError, match="is a file"):
        kpack.split(wheel_of(tmp_path), out)
    assert out.read_text() == "mine"


def test_ctrl_c_while_another_output_is_being_staged(tmp_path, out, monkeypatch):
    """The stage may go only once no thread writes into it."""
    started, stopping, stop = threading.Event(), threading.Event(), Workers.__exit__
    stage_was_there = []

    def write_late(folder, members, writing):
        started.set()
        stopping.wait(10)
        stage_was_there.append(folder.parent.exists())
        staging.write_folder(folder, members, writing)

    def interrupted_map(workers, task, items, *_):
        workers.submit(task, next(iter(items)))
        started.wait()
        raise KeyboardInterrupt

    def stop_and_tell(workers, *_):
        stopping.set()
        stop(workers)

    def write(self, *arguments, original=delivery.Delivery.write):
        monkeypatch.setattr(Workers, "map", interrupted_map)
        monkeypatch.setattr(Workers, "__exit__", stop_and_tell)
        return original(self, *arguments)

    monkeypatch.setattr(delivery.Delivery, "write", write)
    monkeypatch.setattr(delivery, "write_folder", write_late)
    with pytest.raises(KeyboardInterrupt):
        kpack.split(wheel_of(tmp_path), out, unpacked=True)
    assert stage_was_there == [True] and not out.exists()


def test_ctrl_c_just_as_a_writing_thread_starts(tmp_path, out, monkeypatch):
    """The pool does not yet know of that thread, and so does not wait for it."""
    writing, has_ended, threads = threading.Event(), threading.Event(), []

    def write_late(folder, members, writers):
        writing.set()
        has_ended.wait(0.2)
        staging.write_folder(folder, members, writers)

    def interrupted_start(thread, start=threading.Thread.start):
        start(thread)
        threads.append(thread)
        writing.wait()
        raise KeyboardInterrupt

    def write(self, *arguments, original=delivery.Delivery.write):
        monkeypatch.setattr(threading.Thread, "start", interrupted_start)
        return original(self, *arguments)

    monkeypatch.setattr(delivery.Delivery, "write", write)
    monkeypatch.setattr(delivery, "write_folder", write_late)
    with pytest.raises(KeyboardInterrupt):
        kpack.split(wheel_of(tmp_path), out, unpacked=True)
    has_ended.set()
    threads[0].join()
    assert not out.exists()
