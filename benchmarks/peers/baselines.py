"""The training loop of Stable-Baselines3 and of SBX, which has the same interface."""

from collections.abc import Callable

from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

from benchmarks.jobs import Job, ScoreJob
from benchmarks.peers.demonstrations import fill_replay
from benchmarks.peers.environments import make_env
from benchmarks.peers.pong_vec_env import PongVecEnv
from benchmarks.peers.progress import Progress
from benchmarks.peers.recipes import Recipe

UNTIL_STOPPED = 10**9


class Report(BaseCallback):
    def __init__(self, progress: Progress) -> None:
        super().__init__()
        self._progress = progress

    def _on_rollout_start(self) -> None:
        self._progress.record(self.model.num_timesteps, self.model._n_updates)

    def _on_step(self) -> bool:
        return not self._progress.finished()


def learn(create_model: Callable[..., BaseAlgorithm], recipe: Recipe, job: Job, seed: int, progress: Progress) -> None:
    envs = (
        PongVecEnv() if job.name == "pong" else DummyVecEnv([lambda: make_env(job, progress.score_log)] * recipe.envs)
    )
    if recipe.normalize:
        envs = VecNormalize(envs, gamma=recipe.settings.get("gamma", 0.99))
    try:
        model = create_model(recipe.policy, envs, seed=seed, **recipe.settings)
        if isinstance(job, ScoreJob) and job.demos:
            fill_replay(model, job.demos)
        model.learn(UNTIL_STOPPED, callback=Report(progress), log_interval=None)
    finally:
        envs.close()
