"""A run that the user's program steps, saves and restores."""

import errno
import os
import random
import signal
import time

import numpy as np
import pytest

import mentee
from mentee.run.folder import RunFolder
from tests.support.runs import BATCH, state, tiny, train

ONE_BATCH = 1e-9  # seconds


def start(name="ppo", *settings, run_dir="run", batches=6):
    limits = {"actors.count": 0, "stop.steps": batches * BATCH}
    return mentee.start("CartPole-v1", tiny(name), limits, *settings, run_dir=run_dir, quiet=True)


@pytest.mark.parametrize("name", ["ppo", "sac"])
def test_two_runs_that_take_turns_each_end_as_train_would(name):
    with start(name, "seed=1", run_dir="a") as first, start(name, "seed=2", run_dir="b") as second:
        seen = []
        while not first.done:
            seen.append(first.step(ONE_BATCH)["steps"])
            second.step(ONE_BATCH)
            first.save()
    assert seen == [BATCH * batch for batch in range(1, 7)]
    assert first.step() == first.result.summary
    assert first.result.summary["reason"] == "steps"
    for seed, run in enumerate((first, second), 1):
        np.testing.assert_equal(
            state(run.result), state(train("CartPole-v1", name, {"seed": seed}, run_dir=str(seed), batches=6))
        )


def test_a_saved_run_can_be_used_at_once_and_restored_later():
    with start() as run:
        run.step(ONE_BATCH)
        run.save()
        assert len(mentee.evaluate(run.path, episodes=2)["scores"]) == 2
        run.step(ONE_BATCH)
    assert (run.result.summary["reason"], run.result.summary["steps"]) == ("stopped", 2 * BATCH)
    assert mentee.status("run")["state"] == "finished"
    with mentee.restore("run", quiet=True) as restored:
        assert restored.step(ONE_BATCH)["steps"] == 3 * BATCH
        assert restored.train().summary["steps"] == 6 * BATCH


@pytest.mark.parametrize("error", [ZeroDivisionError, KeyboardInterrupt])
def test_an_error_between_steps_leaves_a_checkpoint(error):
    with pytest.raises(error), start() as run:
        run.step(ONE_BATCH)
        raise error
    with mentee.restore("run", quiet=True) as restored:
        assert restored.step(0)["steps"] == BATCH


def test_the_programs_own_random_numbers_go_on_between_steps():
    def draws():
        return random.random(), np.random.random()

    def seed():
        random.seed(3)
        np.random.seed(3)

    seed()
    expected = [draws() for _ in range(3)]
    seed()
    with start() as run:
        found = [(run.step(ONE_BATCH), draws())[1] for _ in range(2)]
    assert [*found, draws()] == expected


@pytest.mark.slow
def test_it_steps_on_ray(shared_ray):
    with start("ppo", "actors.count=2") as run:
        assert [run.step(ONE_BATCH)["steps"] for _ in range(2)] == [BATCH, 2 * BATCH]
    assert (run.result.summary["actors"], run.result.summary["steps"]) == (2, 2 * BATCH)


def test_the_time_between_steps_is_not_the_runs():
    with start() as run:
        run.step(ONE_BATCH)
        began = time.monotonic()
        before = run.step(ONE_BATCH)["seconds"]
        time.sleep(0.5)
        after = run.step(ONE_BATCH)["seconds"]
        assert 0 < after - before < time.monotonic() - began - 0.5


def test_opening_a_finished_run_leaves_it_finished():
    train("CartPole-v1", "ppo")
    with mentee.restore("run", quiet=True) as restored:
        pass
    assert restored.result.summary["reason"] == "steps"


def test_a_signal_does_not_cut_short_the_checkpoint_after_an_error(monkeypatch):
    write = RunFolder.write_checkpoint

    def write_after_a_signal(*arguments):
        os.kill(os.getpid(), signal.SIGINT)
        write(*arguments)

    with pytest.raises(ZeroDivisionError), start() as run:
        run.step(ONE_BATCH)
        monkeypatch.setattr(RunFolder, "write_checkpoint", write_after_a_signal)
        raise ZeroDivisionError
    assert RunFolder("run").checkpoints.manifest().progress.steps == BATCH


def test_a_full_disk_on_leaving_the_block_is_named(monkeypatch):
    def fail(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    with pytest.raises(mentee.MenteeError, match="Cannot write in"), start():
        monkeypatch.setattr(RunFolder, "write_summary", fail)
