"""`load` and `evaluate`: a trained policy, without Ray."""

import os
from typing import Any

import numpy as np
import torch

from mentee.actors.evaluation import play_games
from mentee.actors.inference import advance_stacks, show_frame
from mentee.config import resolve
from mentee.core.errors import MenteeError
from mentee.core.policy import Blueprint, Policy
from mentee.learner.algorithms import ALGORITHMS
from mentee.recipes import Override, read_overrides
from mentee.run_folder import RunFolder


class Agent:
    """Acts on one environment's own observations, and answers on the scale of its actions."""

    def __init__(self, blueprint: Blueprint, policy: Policy, greedy: bool, seed: int | None) -> None:
        self.greedy = greedy
        self._spaces, self._policy = blueprint.spaces, policy
        self._rng = np.random.default_rng(seed)
        self._states = self._spaces.empty_observations(1, self._spaces.stack)
        self._inputs = {name: torch.from_numpy(array) for name, array in self._states.items()}
        self.reset()

    def reset(self) -> None:
        """Call between episodes, if the policy sees a stack of frames."""
        self._first = True

    @torch.inference_mode()
    def act(self, observation: Any, greedy: bool | None = None) -> Any:
        advance_stacks(self._states)
        try:
            show_frame(self._states, 0, self._spaces.encode(observation), first=self._first)
        except (ValueError, KeyError, IndexError, TypeError) as error:
            raise MenteeError(f"This is not one observation of the environment that was trained on: {error}") from None
        self._first = False
        noise = self._spaces.actions.noise(self._rng, 1) * (not (self.greedy if greedy is None else greedy))
        return self._spaces.actions.to_env(self._policy.decide(self._inputs, torch.from_numpy(noise)).actions.numpy())[
            0
        ]


def load(run: str | os.PathLike[str], greedy: bool | None = None, seed: int | None = None) -> Agent:
    """The policy of a run's last checkpoint. Unless `greedy` says otherwise, it acts as `evaluate` would."""
    folder = RunFolder(run)
    saved = folder.read_config()
    if greedy is None:
        greedy = _is_greedy(saved["eval"]["greedy"], saved["algo"]["name"])
    return Agent(*_load_policy(folder), greedy, seed)


def evaluate(run: str | os.PathLike[str], *overrides: Override, episodes: int = 100) -> dict[str, Any]:
    """Raw whole-game scores, on seeds that neither training nor generated demonstrations use."""
    if episodes < 1:
        raise MenteeError("--episodes should be at least 1.")
    folder = RunFolder(run)
    config, wanted = resolve(folder.read_config(), read_overrides(overrides))
    blueprint, policy = _load_policy(folder)
    if wanted.spaces != blueprint.spaces:
        raise MenteeError(f"Under these settings {config.env.id} has other observations or actions than in training.")
    greedy = _is_greedy(config.eval.greedy, config.algo.name)
    scores = play_games(policy, config, episodes, greedy)
    protocol = {"env": config.env.id, "mode": "greedy" if greedy else "sampled", "sticky": config.env.sticky}
    return {"mean": float(np.mean(scores)), "scores": scores, **protocol}


def _is_greedy(setting: bool | None, algorithm: str) -> bool:
    return ALGORITHMS[algorithm].evaluates_greedily if setting is None else setting


def _load_policy(folder: RunFolder) -> tuple[Blueprint, Policy]:
    manifest, arrays = folder.checkpoints.load(prefix="policy.")
    policy = Policy.for_acting(manifest.blueprint)
    policy.load_arrays(arrays)
    return manifest.blueprint, policy
