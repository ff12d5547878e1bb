"""`load` and `evaluate`: a trained policy, without Ray."""

import os
from collections.abc import Iterable, Mapping
from functools import cached_property, reduce
from operator import getitem
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from mentee.actors.catalogue import find_spec
from mentee.actors.evaluation import play_games
from mentee.actors.inference import advance_stacks, show_frame
from mentee.config import as_saved, resolve
from mentee.core.errors import MenteeError
from mentee.core.policy import Blueprint, Policy
from mentee.core.settings import Config, EnvSettings
from mentee.core.spaces import Arrays, Choice, Spaces
from mentee.learner.algorithms import ALGORITHMS
from mentee.recipes import Override, read_overrides
from mentee.run_folder import RunFolder


class Agent:
    """Acts on the observations of the Gymnasium environment that it was trained on, and answers with its actions."""

    def __init__(self, env: EnvSettings, blueprint: Blueprint, policy: Policy, greedy: bool, seed: int | None) -> None:
        self.greedy = greedy
        self._env, self._spaces, self._policy = env, blueprint.spaces, policy
        self._rng = np.random.default_rng(seed)
        self._states = self._spaces.empty_observations(1, self._spaces.stack)
        self._inputs = {name: torch.from_numpy(array) for name, array in self._states.items()}
        self.reset()

    def reset(self) -> None:
        """Call between episodes, if the policy sees a stack of frames."""
        self._first = True

    @torch.inference_mode()
    def act(self, observation: Any, greedy: bool | None = None) -> Any:
        # Only Mentee's own emulators have images without a native shape, and of those only ViZDoom has a "screen".
        own_emulator = any(image.native_shape is None for image in self._spaces.images)
        from_doom = own_emulator and isinstance(observation, Mapping) and "screen" in observation
        try:
            frame = _encode(self._spaces, observation["screen"] if from_doom else observation)
        except (ValueError, KeyError, IndexError, TypeError) as error:
            problem = f"it has no part {error}" if isinstance(error, KeyError) else error
            raise MenteeError(f"This is not one observation of {self._env.id}: {problem}.") from None
        advance_stacks(self._states)
        show_frame(self._states, 0, frame, first=self._first)
        self._first = False
        noise = self._spaces.actions.noise(self._rng, 1) * (not (self.greedy if greedy is None else greedy))
        decision = self._policy.decide(self._inputs, torch.from_numpy(noise))
        (action,) = self._spaces.actions.to_env(decision.actions.numpy())
        return self._doom_actions[action] if from_doom else action

    @cached_property
    def _doom_actions(self) -> list[Any]:
        from mentee.actors.doom import gymnasium_actions

        find_spec(self._env.id)
        return gymnasium_actions(self._env)


def load(run: str | os.PathLike[str], greedy: bool | None = None, seed: int | None = None) -> Agent:
    """The policy of a run's last checkpoint. Unless `greedy` says otherwise, it acts as `evaluate` would."""
    folder = RunFolder(run)
    config = as_saved(folder.read_config())
    return Agent(config.env, *_load_policy(folder), _is_greedy(config) if greedy is None else greedy, seed)


def evaluate(run: str | os.PathLike[str], *overrides: Override, episodes: int = 100) -> dict[str, Any]:
    """Raw whole-game scores, on seeds that neither training nor generated demonstrations use."""
    if episodes < 1:
        raise MenteeError("--episodes should be at least 1.")
    trained = open_trained(run, overrides)
    env, ceiling = trained.config.env, trained.config.eval.ceiling
    scores = [game.score for game in play_games(trained.policy, trained.config, episodes, trained.greedy)]
    counted = [score for score in scores if ceiling is None or score <= ceiling]
    protocol = {"env": env.id, "mode": "greedy" if trained.greedy else "sampled", "sticky": env.sticky}
    left_out = {} if ceiling is None else {"over_ceiling": len(scores) - len(counted)}
    return {"mean": float(np.mean(counted)) if counted else None, "scores": scores, **protocol, **left_out}


class Trained(NamedTuple):
    """A run's last policy, and the settings under which it is to play."""

    config: Config
    spaces: Spaces
    policy: Policy
    greedy: bool
    added: list[Path]  # the demonstrations that `demos add` gave it


def open_trained(run: str | os.PathLike[str], overrides: Iterable[Override]) -> Trained:
    folder = RunFolder(run)
    config, wanted = resolve(folder.read_config(), read_overrides(overrides))
    blueprint, policy = _load_policy(folder)
    if wanted.spaces != blueprint.spaces:
        raise MenteeError(f"Under these settings {config.env.id} has other observations or actions than in training.")
    return Trained(config, blueprint.spaces, policy, _is_greedy(config), folder.added_files())


def _is_greedy(config: Config) -> bool:
    return ALGORITHMS[config.algo.name].evaluates_greedily if config.eval.greedy is None else config.eval.greedy


def _encode(spaces: Spaces, observation: Any) -> Arrays:
    """`Spaces.encode` trusts its emulator, and would broadcast, resize or round whatever it was given."""
    for part in spaces.vector_parts:
        value = np.asarray(reduce(getitem, part.path, observation), np.float32)
        if isinstance(part, Choice):
            if value.shape or value - part.start not in range(part.width):
                raise ValueError(f"{value} is not an integer from {part.start} to {part.start + part.width - 1}")
        elif value.size != part.width:
            raise ValueError(f"its shape is {value.shape}, not {part.shape}")
        elif not np.isfinite(value).all():
            raise ValueError("it holds NaN or infinity")
    for image in spaces.images:
        pixels = np.asarray(reduce(getitem, image.path, observation))
        if pixels.dtype != np.uint8:
            raise ValueError(f"an image should be uint8, not {pixels.dtype}")
        one_screen = pixels.ndim >= 2 and pixels.shape[2:] in ((), (1,), (3,)) and pixels.size > 0
        if not (pixels.shape == image.native_shape if image.native_shape else one_screen):
            raise ValueError(f"its shape is {pixels.shape}, not {image.native_shape or 'that of one screen'}")
    return spaces.encode(observation)


def _load_policy(folder: RunFolder) -> tuple[Blueprint, Policy]:
    manifest, arrays = folder.checkpoints.load(prefix="policy.")
    policy = Policy.for_acting(manifest.blueprint)
    policy.load_arrays(arrays)
    return manifest.blueprint, policy
