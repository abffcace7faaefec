"""The thread pool: its budget, and threads that cannot start."""

import threading

import pytest

from kpack import KpackError
from kpack.io.workers import Workers
from kpack.limits import MIB


def refuse_threads(monkeypatch):
    def start(_):
        raise RuntimeError("can't start new thread")

    monkeypatch.setattr(threading.Thread, "start", start)


@pytest.mark.parametrize(
    "use",
    [
        lambda workers: workers.submit(int),
        lambda workers: workers.map(int, [1], int),
        lambda workers: workers.copy(iter([b"a"]), len),
    ],
    ids=["submit", "map", "copy"],
)
def test_a_thread_that_cannot_start_is_explained(monkeypatch, use):
    refuse_threads(monkeypatch)
    with pytest.raises(KpackError, match="cannot start a thread"), Workers(2) as workers:
        use(workers)


@pytest.mark.parametrize(
    ("jobs", "needed", "at_once"),
    [
        (2, 90, 2),
        (2, 110, 1),
        (16, 100, 3),
        (64, 100, 3),
        (64, 1000, 1),
        (64, None, 8),
        (64, 1, 16),
    ],
)
def test_tasks_share_one_budget(jobs, needed, at_once):
    # The barrier opens only if `at_once` tasks do run together.
    together, lock = threading.Barrier(at_once, timeout=60), threading.Lock()
    running, counts = set(), []

    def task(number):
        with lock:
            running.add(number)
            counts.append(len(running))
        together.wait()
        threading.Event().wait(0.002)
        with lock:
            running.remove(number)
        return -number

    memory = (lambda _: needed * MIB) if needed else None
    with Workers(jobs) as workers:
        results = workers.map(task, range(48), lambda _: 1000 * MIB, memory)
    assert results == {number: -number for number in range(48)}
    assert max(counts) == at_once


def test_a_small_task_passes_one_that_has_to_wait_for_memory():
    small_has_run = threading.Event()

    def task(megabytes):
        if megabytes == 10:
            small_has_run.set()
        return small_has_run.wait(60)

    with Workers(2) as workers:
        done = workers.map(task, [150, 100, 10], lambda n: n * MIB, lambda n: n * MIB)
    assert done == {150: True, 100: True, 10: True}
