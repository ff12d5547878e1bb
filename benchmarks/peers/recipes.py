"""The settings of Stable-Baselines3 and SBX: the fastest of a small search, unless a comment names a source."""

from dataclasses import dataclass, replace
from typing import Any, Self

from benchmarks import jobs


@dataclass(frozen=True)
class Recipe:
    algorithm: str
    settings: dict[str, Any]
    envs: int = 1
    policy: str = "MlpPolicy"
    normalize: bool = False
    threaded: bool = False  # A second thread only slows the 64-unit networks.

    def changed(self, **settings: Any) -> Self:
        return replace(self, settings=self.settings | settings)


def _same_work(job: jobs.SacJob) -> Recipe:
    """Many environments make acting cheap, and SBX makes all the updates that their steps pay for in one call."""
    settings = {"batch_size": job.batch, "policy_kwargs": {"net_arch": [job.width] * 2}, "learning_starts": 0}
    return Recipe("SAC", settings | {"train_freq": 4, "gradient_steps": -1}, envs=32, threaded=job.width > 64)


RECIPES = {
    # The rate, the clip and the entropy weight are those of rl-baselines3-zoo.
    "pong": Recipe(
        "PPO",
        {
            "n_steps": jobs.PONG_ROLLOUT,
            "n_epochs": jobs.PONG_EPOCHS,
            "batch_size": jobs.PONG_MINIBATCH,
            "learning_rate": 2.5e-4,
            "clip_range": 0.1,
            "ent_coef": 0.01,
        },
        policy="CnnPolicy",
        threaded=True,
    ),
    **{name: _same_work(job) for name, job in jobs.SAC_JOBS.items()},
    "cartpole": Recipe(
        "PPO", {"n_steps": 32, "n_epochs": 4, "batch_size": 256, "learning_rate": 2e-3}, envs=16, normalize=True
    ),
    "pendulum": Recipe(
        "SAC",
        {
            "train_freq": 16,
            "gradient_steps": -1,
            "batch_size": 100,
            "learning_rate": 5e-3,
            "tau": 0.02,
            "gamma": 0.98,
            "ent_coef": "auto_0.2",
            "policy_kwargs": {"net_arch": [64, 64]},
        },
        envs=2,
    ),
    # ViZDoom's own example, with 8 environments for its 32: an iteration of 32 takes half a minute on two cores.
    "basic": Recipe("PPO", {"n_steps": 128}, envs=8, policy="CnnPolicy", threaded=True),
    "lunarlander": Recipe(
        "PPO",
        {
            "n_steps": 128,
            "n_epochs": 8,
            "batch_size": 512,
            "learning_rate": 2e-3,
            "gamma": 0.999,
            "gae_lambda": 0.98,
            "ent_coef": 0.005,
        },
        envs=16,
        normalize=True,
    ),
    # With the demonstrations in its replay buffer, DQN is about twice as fast as cloning followed by PPO.
    "mountain-car": Recipe(
        "DQN",
        {
            "train_freq": 4,
            "gradient_steps": 4,
            "batch_size": 128,
            "learning_rate": 4e-3,
            "n_steps": 8,
            "learning_starts": 0,
            "target_update_interval": 256,
            "exploration_initial_eps": 0.01,
            "exploration_final_eps": 0.01,
            "buffer_size": 100_000,
            "policy_kwargs": {"net_arch": [64, 64]},
        },
        envs=16,
        normalize=True,
    ),
    # Nobody is tuned on the held-out tasks, so these two are from rl-baselines3-zoo.
    "inverted-pendulum": Recipe(
        "PPO",
        {
            "n_steps": 32,
            "n_epochs": 5,
            "batch_size": 64,
            "gamma": 0.999,
            "gae_lambda": 0.9,
            "learning_rate": 2.22425e-4,
            "clip_range": 0.4,
            "ent_coef": 1.37976e-7,
            "vf_coef": 0.19816,
            "max_grad_norm": 0.3,
        },
        normalize=True,
    ),
    "acrobot": Recipe("PPO", {"n_steps": 256, "n_epochs": 4, "gae_lambda": 0.94}, envs=16, normalize=True),
}
