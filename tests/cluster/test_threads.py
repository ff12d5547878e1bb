import psutil
import pytest
import torch

from mentee.cluster import threads
from mentee.cluster.threads import ThreadGovernor


@pytest.fixture(autouse=True)
def restoring_threads():
    before = torch.get_num_threads()
    yield
    torch.set_num_threads(before)


def threads_after_each(governor, free_cores):
    counts = []
    for free in free_cores:
        governor.observe(free)
        counts.append(torch.get_num_threads())
    return counts


def test_threads_go_after_two_busy_windows_and_return_after_one_free():
    assert threads_after_each(ThreadGovernor(2), [1.8, 1.0, 1.9, 1.3, 1.0, 0.2, 1.7]) == [2, 2, 2, 2, 1, 1, 2]


def test_it_takes_the_free_cores_up_to_its_limit():
    assert threads_after_each(ThreadGovernor(8), [30, 5.2, 4.9, 3, 3]) == [8, 8, 5, 5, 3]


def test_free_cores_are_those_that_were_idle_or_its_own_during_updates(monkeypatch):
    clock = {"wall": 0.0, "own": 0.0, "idle": 0.0}
    resting = psutil.cpu_times()._replace(idle=0, iowait=0)
    monkeypatch.setattr(threads, "perf_counter", lambda: clock["wall"])
    monkeypatch.setattr(threads, "process_time", lambda: clock["own"])
    # Core 2 is idle too, but this process may not use it.
    monkeypatch.setattr(psutil, "cpu_times", lambda percpu: [resting, *2 * [resting._replace(idle=clock["idle"])]])
    monkeypatch.setattr(psutil.Process, "cpu_affinity", lambda _: [0, 1])
    governor = ThreadGovernor(2)
    seen = []
    monkeypatch.setattr(governor, "observe", seen.append)
    for _ in range(2):
        clock["wall"] += 5  # the actors' turn
        with governor.watching():
            clock.update(wall=clock["wall"] + 1, own=clock["own"] + 1, idle=clock["idle"] + 0.25)
    assert seen == [1.25, 1.25]
