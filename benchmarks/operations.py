"""Times what users wait for besides training, at the usual size and at ten times that.

    python -m benchmarks.operations [OPERATION ...]

Commands are timed whole, start-up included. `act` and checkpointing are not commands, and are timed inside this
process. The rows that train also give the run's own `seconds`, which show whether evaluations held the learner up.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import chdir
from functools import partial
from itertools import accumulate, cycle, islice
from pathlib import Path

import numpy as np

import mentee
from benchmarks.offline import offline_ray_variables
from mentee.actors.envs.factory import describe_env, make_emulator
from mentee.core.settings import EnvSettings
from mentee.replay.store.chunks import Chunk
from mentee.run.folder import RunFolder

ROOT = Path(__file__).resolve().parent.parent
Job = Callable[[], str | None]  # it may return a remark


def command(*arguments: object, status: int = 0) -> Job:
    def run() -> None:
        line = [sys.executable, "-m", "mentee", *map(str, arguments)]
        done = subprocess.run(line, capture_output=True, text=True, env=os.environ | {"PYTHONPATH": str(ROOT)})
        if done.returncode != status:
            raise SystemExit(done.stderr)

    return run


def trained(recipe: str, *settings: str) -> Path | str:
    return mentee.train(recipe, "actors.count=0", *settings, run_dir="run", quiet=True).path


def evaluate_cartpole(episodes: int) -> Job:
    return command("eval", trained("CartPole-v1"), "--episodes", episodes)


def evaluate_doom(episodes: int) -> Job:
    # An untrained agent, cut where a trained one arrives.
    run = trained("my-way-home", "expert.demos=[]", "stop.steps=1")
    return command("eval", run, "eval.max_steps=70", "--episodes", episodes)


def evaluate_pong(episodes: int) -> Job:
    return command("eval", trained("pong", "env.count=8", "algo.steps=2", "stop.steps=1"), "--episodes", episodes)


def act(recipe: str, calls: int) -> Job:
    agent = mentee.load(trained(recipe, "algo.steps=2", "stop.steps=1"))
    with agent.make_env() as env:
        observation, _ = env.reset(seed=0)

    def run() -> None:
        for _ in range(calls):
            agent.act(observation)

    return run


def train_cartpole(*settings: str) -> Job:
    def run() -> str:
        command("train", "CartPole-v1", "stop.steps=5e4", "stop.score=null", *settings, "--run-dir", "run")()
        return f"training {RunFolder('run').read_summary()['seconds']:.2f}"

    return run


def train_evaluating(episodes: int) -> Job:
    return train_cartpole("eval.every=1e4", f"eval.episodes={episodes}")


def write_pong_frames(path: Path, steps: int) -> Path:
    with make_emulator(describe_env(EnvSettings(id="PongNoFrameskip-v4")).settings) as pong:
        pong.reset(0)
        game = np.array([pong.step(0).observation["image"] for _ in range(500)])
    turn = np.arange(steps) % len(game)
    np.savez_compressed(path, observations=game[turn], actions=turn % 6, dones=turn == len(game) - 1)
    return path


def load_frames(steps: int) -> Job:
    return start_with_demonstrations("pong", write_pong_frames(Path("demos.npz"), steps).name)


def load_log(episodes: int) -> Job:
    """The recipe's 14 episodes, repeated, stand for a longer log."""
    command("demos", "generate", "my-way-home", "demos.json", "--episodes", 14)()
    log = json.loads(Path("demos.json").read_text())
    Path("demos.json").write_text(json.dumps(log | {"games": list(islice(cycle(log["games"]), episodes))}))
    return start_with_demonstrations("my-way-home", "demos.json")


def start_with_demonstrations(recipe: str, file: str) -> Job:
    one_step = "actors.count=0", "env.count=1", "algo.steps=2", "stop.steps=1", "expert.cloning=0"
    return command("train", recipe, f"expert.demos={file}", *one_step)


def checkpoint(steps: int) -> Job:
    """A short run's chunks, repeated, stand for a long run's."""
    checkpoints = RunFolder(trained("Pendulum-v1", "algo.name=sac", "algo.warm_up=1e9", "stop.steps=3200")).checkpoints
    (manifest, state), real = checkpoints.load(), list(checkpoints.replay_chunks())
    repeated = list(islice(cycle(real), steps // real[0][1] - len(real)))
    ends = islice(accumulate((size for _, size, _ in repeated), initial=real[-1][2]), 1, None)
    chunks = [Chunk(data, size, end) for (data, size, _), end in zip(repeated, ends, strict=True)]
    return lambda: checkpoints.save(manifest, state, chunks, capacity=steps)


def resume(steps: int) -> Job:
    checkpoint(steps)()
    return command("resume", "run", "stop.steps=3201")


def report(rows: int) -> Job:
    """On 20 runs in 4 groups. A real row, with its counts and score varied, stands for each of theirs."""
    folder = RunFolder(trained("CartPole-v1", "stop.steps=1e4"))
    row, config = json.loads(folder.metrics.read_text().splitlines()[-1]), folder.config.read_text()
    for number in range(20):
        copy = RunFolder(shutil.copytree(folder.path, f"runs/{number}"))
        copy.config.write_text(config.replace("epochs: 4", f"epochs: {1 + number % 4}"))
        with copy.metrics.open("w") as log:
            for at, score in enumerate(np.random.default_rng(number).normal(0.01, 1, rows).cumsum().tolist()):
                print(json.dumps(row | {"steps": 512 * at, "seconds": 2 * at, "score": score}), file=log)
    return command("report", "runs")


def export(width: int) -> Job:
    return command(
        "export", trained("ALE/Pong-v5", f"network.hidden=[{width}]", "algo.steps=2", "stop.steps=1"), "a.onnx"
    )


def film(steps: int) -> Job:
    run = trained("ALE/MontezumaRevenge-v5", "algo.steps=2", "stop.steps=1")
    return command("eval", run, "eval.greedy=true", f"eval.max_steps={steps}", "--episodes", 1, "--video", "a.mp4")


def sweep(runs: int) -> Job:
    return command("sweep", "CartPole-v1", "seed=" + ",".join(map(str, range(runs))), "stop.steps=1")


# By name: what prepares the job in the current folder, the usual size, and its unit.
OPERATIONS: dict[str, tuple[Callable[[int], Job], int, str]] = {
    "help": (lambda _: command("--help"), 0, ""),
    "config-error": (lambda _: command("train", "CartPole-v1", "algo.gama=1", status=1), 0, ""),
    "start": (lambda _: command("train", "CartPole-v1", "actors.count=0", "stop.steps=512"), 0, ""),
    "train": (lambda _: train_cartpole(), 0, ""),
    "train-eval": (train_evaluating, 10, "episodes in each of 5 evaluations"),
    "act-cartpole": (partial(act, "CartPole-v1"), 1000, "calls"),
    "act-pong": (partial(act, "pong"), 100, "calls"),
    "eval-cartpole": (evaluate_cartpole, 100, "episodes"),
    "eval-doom": (evaluate_doom, 100, "episodes"),
    "eval-pong": (evaluate_pong, 10, "episodes"),
    "load-frames": (load_frames, 10_000, "Atari steps"),
    "load-log": (load_log, 14, "Doom episodes"),
    "checkpoint": (checkpoint, 100_000, "new steps of replay"),
    "resume": (resume, 100_000, "steps of replay"),
    "report": (report, 10_000, "rows in each of 20 runs"),
    "export": (export, 512, "units in an Atari network's dense layer"),
    "video": (film, 1000, "Atari steps"),
    "sweep": (sweep, 4, "runs of one batch"),
}


def timed(prepare: Callable[[int], Job], size: int) -> str:
    with tempfile.TemporaryDirectory(prefix="mentee-operations-") as folder, chdir(folder):
        os.environ.update(offline_ray_variables(Path(folder)))
        job = prepare(size)
        started, used = time.perf_counter(), sum(os.times()[:4])
        remark = job()
        figures = f"{time.perf_counter() - started:.2f} ({sum(os.times()[:4]) - used:.2f})"
        return f"{figures}, {remark}" if remark else figures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("operations", nargs="*", metavar="OPERATION", help=f"of {', '.join(OPERATIONS)}")
    parser.add_argument("--usual-only", action="store_true", help="leave out the tenfold size")
    options = parser.parse_args()
    if unknown := set(options.operations) - OPERATIONS.keys():
        parser.error(f"there is no operation {min(unknown)}")
    print("| Operation | Usual size | Seconds (of CPU) | At ten times the size |\n|---|---|---|---|")
    for name in options.operations or OPERATIONS:
        prepare, size, unit = OPERATIONS[name]
        usual, tenfold = timed(prepare, size), timed(prepare, 10 * size) if size and not options.usual_only else ""
        print(f"| {name} | {f'{size:,} {unit}' if size else ''} | {usual} | {tenfold} |", flush=True)


if __name__ == "__main__":
    main()
