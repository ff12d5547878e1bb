import pytest

import mentee


@pytest.fixture
def score_after(tmp_path):
    def train_and_evaluate(task, algorithm, goal, *settings, steps=100_000):
        stop = {"stop.steps": steps, "stop.score": goal, "stop.window": 30}
        settings = [
            *f"algo.name={algorithm} actors.count=0 learner.threads=1".split(),
            *settings,
        ]
        run = mentee.train(task, stop, *settings, run_dir=tmp_path / "run", quiet=True)
        return mentee.evaluate(run, episodes=30)["mean"]

    return train_and_evaluate
