"""Searching and learning on the hard Atari games: `python -m benchmarks.montezuma FOLDER PART ...`.

FOLDER holds people's recordings, as montezuma_revenge.json, private_eye.json and pitfall.json. Scores are means of
whole games from the real start, with sampled actions.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import chdir
from pathlib import Path
from typing import Any

from benchmarks import endings
from benchmarks.offline import offline_ray_variables

WORLD_ONE = 30_300
# Each adds to the one before.
TECHNIQUES = {
    "PPO with the expert term": "expert.cloning=0 expert.starts=0 expert.progress=0",
    "and cloning first": "expert.cloning=1000",
    "and starts": "expert.starts=0.875",
    "and progress": "expert.progress=10",
    "and an adaptive weight": "expert.accuracy=[0.6,0.9]",
}
CLONING_ALONE = "expert.starts=0 expert.progress=0 algo.rate=1e-12 stop.steps=1"


class Bench:
    def __init__(self, options: argparse.Namespace) -> None:
        self.options, self._runs = options, 0
        self.recording = options.folder / "montezuma_revenge.json"

    def mentee(self, *arguments: object) -> bytes:
        return subprocess.check_output([sys.executable, "-m", "mentee", *map(str, arguments)])

    def search(self, recipe: str, source: object, settings: str = "") -> tuple[str, str]:
        """The file, and an account of it."""
        self._runs, started = self._runs + 1, time.perf_counter()
        self.mentee(
            "demos", "generate", recipe, file := f"{self._runs}.json", f"expert.demos={source}", *settings.split()
        )
        log = json.loads(Path(file).read_text())
        scores = sorted({game["score"] for game in log["games"]})
        took = f"{time.perf_counter() - started:.0f} s and {log['search_steps']:,} steps"
        return file, f"{len(log['games'])} games that score {scores}, in {took}"

    def train(self, recipe: str, demos: object, settings: str = "") -> Path:
        self._runs += 1
        settings = [*settings.split(), *self.options.settings]
        self.mentee("train", recipe, f"expert.demos={demos}", *settings, "--run-dir", run := Path(f"run-{self._runs}"))
        return run

    def evaluate(self, run: Path, sticky: float) -> dict[str, Any]:
        return json.loads(self.mentee("eval", run, f"env.sticky={sticky}", "--episodes", self.options.games, "--json"))

    def scores(self, run: Path, stickiness: tuple[float, ...] = (0.25, 0)) -> str:
        summary = json.loads((run / "summary.json").read_text())
        parts = [
            f"{summary['steps']:,} steps in {summary['seconds']:.0f} s, after {summary['search_steps']:,} of search"
        ]
        for sticky in stickiness:
            result = self.evaluate(run, sticky)
            parts.append(f"sticky {sticky}: {result['mean']:,.0f}, best {max(result['scores']):,.0f}")
            if "over_ceiling" in result:
                beyond = sum(score > WORLD_ONE for score in result["scores"])
                parts[-1] += (
                    f", {beyond} above world one's {WORLD_ONE:,}, {result['over_ceiling']} left out for the bug"
                )
        return "; ".join(parts)


def first_room(bench: Bench) -> Iterator[str]:
    for seed in range(3):
        run = bench.train("montezuma-first-room", bench.recording, f"seed={seed}")
        yield f"Seed {seed}: {bench.scores(run, (0.25,))}"


def techniques(bench: Bench) -> Iterator[str]:
    """From 3 games only, since cloning alone learns the first room from the recipe's own number."""
    demos, _ = bench.search("montezuma-first-room", bench.recording, "expert.episodes=3")
    settings = "actors.count=0 stop.seconds=null stop.steps=80000"
    run = bench.train("montezuma-first-room", demos, f"{settings} expert.cloning=1000 {CLONING_ALONE}")
    yield f"Cloning alone: {bench.scores(run, (0.25,))}"
    for name, more in TECHNIQUES.items():
        settings += f" {more}"
        yield f"{name}: {bench.scores(bench.train('montezuma-first-room', demos, settings), (0.25,))}"


def world_one(bench: Bench, settings: str = "", searching: str = "") -> Iterator[str]:
    demos, account = bench.search("montezuma", bench.recording, searching)
    yield f"Search: {account}"
    run = bench.train("montezuma", demos, f"{settings} {searching}")
    yield bench.scores(run)
    endings.draw(run, run / "endings.png")
    yield bench.mentee("demos", "gaps", run, run / "gaps").decode()
    yield f"Cloning alone: {bench.scores(bench.train('montezuma', demos, f'{settings} {searching} {CLONING_ALONE}'))}"


def on_a_gpu(bench: Bench) -> Iterator[str]:
    settings = "learner.device=cuda env.count=120 algo.minibatch=960 expert.batch=512 stop.seconds=420"
    for name, searching in {"World one": "", "The whole recording": "search.until=null"}.items():
        yield name
        yield from world_one(bench, settings, searching)


def exploring(bench: Bench) -> Iterator[str]:
    yield bench.search("montezuma", "explore", "search.score=10000 expert.episodes=1")[1]


def other_game(recipe: str) -> Callable[[Bench], Iterator[str]]:
    def run(bench: Bench) -> Iterator[str]:
        yield bench.scores(bench.train(recipe, bench.options.folder / f"{recipe.replace('-', '_')}.json"))

    return run


PARTS = {
    "first-room": first_room,
    "techniques": techniques,
    "world-one": world_one,
    "exploring": exploring,
    "private-eye": other_game("private-eye"),
    "pitfall": other_game("pitfall"),
    "gpu": on_a_gpu,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=lambda name: Path(name).resolve())
    parser.add_argument("parts", nargs="+", choices=PARTS)
    parser.add_argument("--games", type=int, default=100, help="in each evaluation (default: %(default)s)")
    parser.add_argument("--settings", nargs="+", default=[], help="for every training run, such as stop.seconds=600")
    options = parser.parse_args()
    Path("runs").mkdir(exist_ok=True)
    output = Path(tempfile.mkdtemp(prefix="montezuma-", dir="runs")).resolve()
    with tempfile.TemporaryDirectory() as home, chdir(output):
        os.environ.update(offline_ray_variables(Path(home)))
        bench = Bench(options)
        for part in options.parts:
            for line in PARTS[part](bench):
                print(f"{part}: {line}", flush=True)
    print(f"The runs are in {output}.")


if __name__ == "__main__":
    main()
