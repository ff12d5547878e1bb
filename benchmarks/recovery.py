"""How soon scaling takes effect, and training resumes after each fault: `python -m benchmarks.recovery`.

Scaling is timed over the whole `mentee scale` command. A fault is timed from the kill until the run reports that the
learner has trained on, which it does twice a second.
"""

import os
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from pathlib import Path

from benchmarks.offline import offline_ray_variables
from mentee.api.operate import control
from tests.support import stand_in
from tests.support.live_run import ACTOR, LEARNER, REDIS, LiveRun, until

ALGORITHMS = {"PPO": stand_in.ON_POLICY, "SAC": stand_in.OFF_POLICY}
TARGETS = {
    "Scaling from 1 actor to 4": 10,
    "Scaling from 4 actors to 2": 10,
    "One of two actors is lost": 15,
    "The only actor is lost": 15,
    "The learner is lost": 60,
}


def time_scaling(run, remote, actors):
    """The command's seconds, and the longest time between two reports of new steps while it ran."""
    started = time.monotonic()
    first_seen = {remote.status()["steps"]: started}
    with ThreadPoolExecutor() as pool:
        command = pool.submit(lambda: (run.command("scale", actors).check_returncode(), time.monotonic()))
        until(lambda: first_seen.setdefault(remote.status()["steps"], time.monotonic()) and command.done())
    ended = command.result()[1]
    return ended - started, max(later - earlier for earlier, later in pairwise([*first_seen.values(), ended]))


def time_recovery(run, remote, victim):
    def back_in_training():
        status = remote.status()
        return status["restarts"] > before["restarts"] and status["state"] == "training" and status

    before, process = remote.status(), run.processes(victim)[0]
    started = time.monotonic()
    process.kill()
    steps = until(back_in_training)["steps"]
    until(lambda: remote.status()["steps"] > steps)
    seconds = time.monotonic() - started
    until(lambda: remote.status()["actors"] == before["actors"])
    return seconds


def measure(folder, settings):
    off_policy = settings is stand_in.OFF_POLICY
    recipe = stand_in.recipe(pause=0.001, continuous=off_policy)
    with LiveRun.train(folder, *recipe, *settings, "actors.count=1", "checkpoint.seconds=5", "stop.steps=1e9") as run:
        run.next_row()
        with control(folder) as remote:
            seconds = {"The only actor is lost": time_recovery(run, remote, ACTOR)}
            seconds["Scaling from 1 actor to 4"], first_gap = time_scaling(run, remote, 4)
            seconds["Scaling from 4 actors to 2"], second_gap = time_scaling(run, remote, 2)
            seconds["The longest gap between reports while scaling (0.5 at rest)"] = max(first_gap, second_gap)
            until(lambda: len(run.processes(ACTOR)) == 2)
            seconds["One of two actors is lost"] = time_recovery(run, remote, ACTOR)
            seconds["The learner is lost"] = time_recovery(run, remote, LEARNER)
            if off_policy:
                seconds["Redis is lost"] = time_recovery(run, remote, REDIS)
    return seconds


def main():
    with tempfile.TemporaryDirectory() as scratch:
        # One token for both runs, since this process can join Ray with only one.
        os.environ.update(offline_ray_variables(Path(scratch)), RAY_AUTH_TOKEN=os.urandom(32).hex())
        results = {name: measure(Path(scratch, name), settings) for name, settings in ALGORITHMS.items()}
    print(f"| Event | {' | '.join(f'{name}, s' for name in results)} | Target, s |\n|---|---|---|---|")
    for event in results["SAC"]:
        figures = (f"{seconds[event]:.1f}" if event in seconds else "" for seconds in results.values())
        print(f"| {event} | {' | '.join(figures)} | {TARGETS.get(event, '')} |")


if __name__ == "__main__":
    main()
