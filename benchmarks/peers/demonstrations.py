"""Gives a file of demonstrations to an off-policy model of Stable-Baselines3 or SBX."""

from pathlib import Path

import numpy as np
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm


def fill_replay(model: OffPolicyAlgorithm, path: Path) -> None:
    """The buffer has a column for each environment, and each gets a copy. Every episode must end by terminating."""
    demos = dict(np.load(path))
    if normalizer := model.get_vec_normalize_env():
        normalizer.obs_rms.update(demos["observations"])
    following = np.roll(demos["observations"], -1, axis=0)
    columns = demos["observations"], following, demos["actions"], demos["rewards"], demos["terminations"]
    for step in zip(*columns, strict=True):
        model.replay_buffer.add(*(np.stack([part] * model.n_envs) for part in step), [{}] * model.n_envs)
