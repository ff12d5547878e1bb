"""How the fixed expert term depends on the demonstrations, its weight and γ: `python -m benchmarks.study FOLDER`.

Two sweeps of PPO on MountainCar, which go on where they were if the folder exists.
"""

import argparse
import os
import tempfile
from pathlib import Path

import gymnasium
import numpy as np

import mentee
from benchmarks.offline import offline_ray_variables
from mentee.core import run_files
from mentee.demos.logs.action_log import ActionLog, LoggedEpisode
from mentee.reporting import statistics
from mentee.reporting.groups import group_runs, read_runs

ENV, STEPS, SEEDS = "MountainCar-v0", 80_000, [0, 1, 2, 3, 4]
FIXED = {"stop.steps": STEPS, "expert.release": False}
# By name: how many games, and the share of their actions that are random.
run_files.DEMONSTRATIONS = {"1-clean": (1, 0), "8-clean": (8, 0), "1-sloppy": (1, 0.5), "8-sloppy": (8, 0.5)}


def write_games(path: Path, count: int, sloppiness: float) -> float:
    """Games that push along the motion and reach the goal, with their mistakes left in. Returns their mean score."""
    env, games, rng = gymnasium.make(ENV), [], np.random.default_rng(0)
    while len(games) < count:
        observation, actions, over = env.reset(seed=(seed := int(rng.integers(2**30))))[0], [], False
        while not over:
            actions.append(int(rng.integers(3) if rng.random() < sloppiness else 2 * (observation[1] > 0)))
            observation, _, arrived, cut, _ = env.step(actions[-1])
            over = arrived or cut
        games += [LoggedEpisode(seed=seed, score=-len(actions), actions=actions)] * arrived
    path.write_text(ActionLog(env={"id": ENV}, games=games).model_dump_json())
    return float(np.mean([game.score for game in games]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=lambda name: Path(name).resolve())
    folder = parser.parse_args().folder
    folder.mkdir(parents=True, exist_ok=True)
    os.chdir(folder)
    files = {name: f"{name}.json" for name in run_files.DEMONSTRATIONS}
    for name, recipe in run_files.DEMONSTRATIONS.items():
        print(f"{name}: the demonstrations average {write_games(Path(files[name]), *recipe):.0f}")
    grids = {
        "weight": {"expert.demos": list(files.values()), "expert.weight": [0.01, 0.1, 1]},
        "gamma": {"expert.demos": [files["8-sloppy"]], "expert.weight": [0, 0.1], "algo.gamma": [0.99, 0.995, 0.999]},
    }
    with tempfile.TemporaryDirectory() as home:
        os.environ.update(offline_ray_variables(Path(home)))
        for name, grid in grids.items():
            sweep = mentee.sweep(ENV, FIXED, grid=grid | {"seed": SEEDS}, run_dir=name, quiet=True)
            for group in group_runs(read_runs([sweep])):
                middle, low, high = statistics.final(group.runs, "score")
                print(f"{group.label.replace(f'{folder}/', '')}: {middle:.0f} ({low:.0f} to {high:.0f})", flush=True)
            print(f"Wrote {mentee.report(sweep, output=folder / f'{name}.html')}.")


if __name__ == "__main__":
    main()
