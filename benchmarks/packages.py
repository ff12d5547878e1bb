"""Other people's environments, from their ids and the defaults: `python -m benchmarks.packages`.

First install minigrid, highway-env, popgym and MinAtar. Each run is then exported too.
"""

import tempfile

import mentee

# The id, the steps, and any settings.
TASKS = [
    ("MiniGrid-Empty-8x8-v0", 40_000, []),
    ("highway-fast-v0", 3_000, []),
    ("MinAtar/Breakout-v1", 100_000, []),
    ("popgym-RepeatPreviousEasy-v0", 200_000, []),
    ("popgym-RepeatPreviousEasy-v0", 200_000, ["network.memory=64"]),
]
GAMES = 20


def main() -> None:
    print("| Id | Settings | Steps | After one batch | At the end |\n|---|---|---|---|---|")
    for env_id, steps, settings in TASKS:
        with tempfile.TemporaryDirectory() as folder:
            run = mentee.train(env_id, "actors.count=0", "stop.steps=1", *settings, run_dir=f"{folder}/run", quiet=True)
            first = mentee.evaluate(run, episodes=GAMES)["mean"]
            mentee.resume(run, f"stop.steps={steps}", quiet=True)
            last = mentee.evaluate(run, episodes=GAMES)["mean"]
            mentee.export(run, f"{folder}/policy.onnx")
        print(f"| `{env_id}` | {' '.join(settings)} | {steps:,} | {first:.2f} | {last:.2f} |", flush=True)


if __name__ == "__main__":
    main()
