"""Stable-Baselines3, with the cheap speed-ups that PyTorch offers its users."""

from typing import Any

import stable_baselines3
import torch
from stable_baselines3.common.base_class import BaseAlgorithm

from benchmarks.jobs import Job
from benchmarks.peers.baselines import learn
from benchmarks.peers.progress import CORES, Progress, run_peer
from benchmarks.peers.recipes import RECIPES


def train(job: Job, seed: int, progress: Progress) -> None:
    recipe = RECIPES[job.name]
    torch.set_num_threads(CORES if recipe.threaded else 1)
    torch.distributions.Distribution.set_default_validate_args(False)

    def create_model(*arguments: Any, policy_kwargs: dict[str, Any] | None = None, **settings: Any) -> BaseAlgorithm:
        # PPO sets this ε itself only if it is given no arguments for Adam.
        fused = {"optimizer_kwargs": {"fused": True, "eps": 1e-5}} | (policy_kwargs or {})
        model = getattr(stable_baselines3, recipe.algorithm)(*arguments, policy_kwargs=fused, **settings)
        model.policy.to(memory_format=torch.channels_last)
        return model

    learn(create_model, recipe, job, seed, progress)


if __name__ == "__main__":
    run_peer(train)
