"""Evaluation during training, which another process plays while the learner goes on."""

import os
import signal
import subprocess
import sys
import threading
import types
from pathlib import Path

import psutil
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import mentee
from mentee.run.evaluation import MOST_PENDING
from mentee.run.folder import RunFolder
from tests.envs import Countdown
from tests.support.live_run import LiveRun, until
from tests.support.runs import BATCH, rows, tiny


def in_the_worker():
    return "mentee.run.worker import serve" in sys.orig_argv[-1]


class Gated(Countdown):
    """In the evaluations' process it starts a child, leaves the file `waiting`, and waits for the file `open`."""

    def reset(self, **kwargs):
        if in_the_worker() and not Path("open").exists():
            subprocess.Popen(["sleep", "600"])
            Path("waiting").touch()
            until(Path("open").exists)
        return super().reset(**kwargs)


class Listener(mentee.Callback):
    def __init__(self):
        self.steps, self.results, self.steps_at_results = 0, [], []

    def on_update(self, update):
        self.steps = update.steps

    def on_evaluation(self, result):
        self.results.append(result)
        self.steps_at_results.append(self.steps)


def evaluated(env, listener, *settings, batches, run_dir="run", quiet=True):
    """A run with an evaluation after each batch."""
    limits = {"actors.count": 0, "stop.steps": batches * BATCH, "eval.every": BATCH, "eval.episodes": 2}
    return mentee.train(env, tiny("ppo"), limits, *settings, run_dir=run_dir, callbacks=listener, quiet=quiet)


def workers():
    return [child for child in psutil.Process().children() if "mentee.run.worker" in " ".join(child.cmdline())]


@pytest.mark.parametrize("actors", [0, pytest.param(1, marks=pytest.mark.slow)])
def test_training_goes_on_during_an_evaluation_until_the_backlog_is_full(actors, request):
    if actors:
        request.getfixturevalue("shared_ray")
    full = (MOST_PENDING + 1) * BATCH

    class Opener(Listener):
        def on_checkpoint(self, run, steps):
            if steps == full:
                until(Path("waiting").exists)
                Path("open").touch()

    run = evaluated(lambda: Gated(), listener := Opener(), {"actors.count": actors}, batches=MOST_PENDING + 4)
    steps = list(range(BATCH, run.summary["steps"] + 1, BATCH))
    assert listener.steps_at_results[0] == full
    assert [(result["steps"], result["scores"]) for result in listener.results] == [(at, [3, 3]) for at in steps]
    assert list(dict.fromkeys(row["eval/steps"] for row in rows(run) if "eval/steps" in row)) == steps
    assert [row["steps"] for row in rows(run)] == sorted(row["steps"] for row in rows(run))
    assert all(row["steps_per_second"] > 0 for row in rows(run))
    assert run.summary["eval/steps"] == steps[-1] == (MOST_PENDING + 4) * BATCH
    assert [point.step for point in EventAccumulator("run").Reload().Scalars("eval/score")] == steps
    assert not workers()


def test_each_evaluation_scores_the_policy_of_its_own_step():
    settings = "algo.rate=0.05", "algo.anneal=false", "eval.episodes=8"
    evaluated("CartPole-v1", longer := Listener(), *settings, batches=5)
    evaluated("CartPole-v1", shorter := Listener(), *settings, "eval.every=1e6", batches=2, run_dir="shorter")
    assert [longer.results[1]["scores"]] == [result["scores"] for result in shorter.results]
    assert len({tuple(result["scores"]) for result in longer.results}) > 2


def test_a_run_that_an_evaluation_stops_still_reports_the_others():
    class Stopper(Listener):
        def on_evaluation(self, result):
            super().on_evaluation(result)
            raise mentee.Stop

    summary = evaluated(Countdown, listener := Stopper(), batches=10**9).summary
    assert summary["reason"] == "stopped"
    assert [result["steps"] for result in listener.results] == list(range(BATCH, summary["steps"] + 1, BATCH))


def test_an_evaluation_that_fails_crashes_or_hangs_is_given_up_and_the_next_is_played(capsys):
    class Faulty(Countdown):
        def reset(self, **kwargs):
            for name, fault in {"raise": lambda: 1 / 0, "crash": lambda: os._exit(1), "hang": signal.pause}.items():
                if in_the_worker() and not Path(name).exists():
                    Path(name).touch()
                    fault()
            return super().reset(**kwargs)

    run = evaluated(Faulty, listener := Listener(), "actors.timeout=2", batches=4, quiet=False)
    assert [result["mean"] for result in listener.results] == [None, None, None, 3]
    assert {row["eval/score"] for row in rows(run) if row.get("eval/steps") == BATCH} == {None}
    assert (run.summary["reason"], RunFolder(run).checkpoints.load(best=True).manifest.score) == ("steps", 3)
    said = capsys.readouterr().out
    assert all(word in said for word in ("given up after ZeroDivisionError", "crashed", "hung"))


@pytest.mark.slow
def test_an_evaluation_that_hangs_beyond_interruption_is_given_up():
    class Stuck(Countdown):
        def reset(self, **kwargs):
            if in_the_worker() and not Path("stuck").exists():
                Path("stuck").touch()
                signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
                signal.pause()
            return super().reset(**kwargs)

    evaluated(Stuck, listener := Listener(), "actors.timeout=2", batches=2)
    assert [result["mean"] for result in listener.results] == [None, 3]


@pytest.mark.parametrize("held", ["a lock", "a module that cannot be imported"])
def test_an_environment_that_cannot_leave_this_process_is_evaluated_in_it(held, capsys, monkeypatch):
    monkeypatch.setitem(sys.modules, "made_here", types.ModuleType("made_here"))
    thing = threading.Lock() if held == "a lock" else sys.modules["made_here"]
    evaluated(lambda: thing and Countdown(), listener := Listener(), batches=3, quiet=False)
    assert [(result["steps"], result["mean"]) for result in listener.results] == [(n * BATCH, 3) for n in (1, 2, 3)]
    assert capsys.readouterr().out.count("Training waits for evaluations") == 1


def test_a_callbacks_error_does_not_wait_for_an_evaluation():
    class Faulty(Listener):
        def on_update(self, update):
            if update.steps > BATCH:
                until(Path("waiting").exists)
                raise KeyError("mine")

    with pytest.raises(KeyError, match="mine"):
        evaluated(Gated, Faulty(), batches=4)
    assert not workers()


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="marks processes as only Linux can")
@pytest.mark.parametrize("ending", ["Ctrl-C", "Ctrl-C twice", "SIGKILL"])
def test_a_run_that_is_ended_during_an_evaluation_leaves_no_process(ending, tmp_path):
    settings = "actors.count=0", "stop.steps=1e9", "eval.every=3e4", "eval.episodes=2"
    with LiveRun.train(tmp_path / "run", f"{__name__}:Gated", *settings) as run:
        until(Path("waiting").exists)
        os.killpg(run.driver.pid, signal.SIGKILL if ending == "SIGKILL" else signal.SIGINT)
        if ending != "SIGKILL":
            until(lambda: "Waiting for the evaluations" in run.output)
            Path("open").touch() if ending == "Ctrl-C" else os.killpg(run.driver.pid, signal.SIGINT)
        assert run.driver.wait() == (-signal.SIGKILL if ending == "SIGKILL" else 130)
        assert not run.leftovers()
        assert RunFolder("run").checkpoints.manifest().progress.steps >= 3e4
        assert RunFolder("run").read_summary().get("eval/score") == (3 if ending == "Ctrl-C" else None)
