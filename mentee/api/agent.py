"""`load`: a trained policy in the user's own loop, without Ray."""

import os
from collections.abc import Mapping
from functools import cached_property
from typing import Any

import gymnasium
import numpy as np
import torch

from mentee.actors.envs.factory import describe_env
from mentee.actors.envs.screens import as_in_training, screen_misfit
from mentee.actors.frame_stacks import advance_stacks, show_frame
from mentee.actors.inference.local import run_policy
from mentee.core.errors import MenteeError
from mentee.core.seeds import keeping_global_generators
from mentee.core.spaces import MASK
from mentee.run.trained import TrainedPolicy, check_spaces, open_without_env


class Agent:
    """Acts on the observations of the Gymnasium environment that `make_env` gives, and answers with its actions."""

    def __init__(self, trained: TrainedPolicy, greedy: bool | None, seed: int | None) -> None:
        self.greedy = bool(trained.config.eval.greedy) if greedy is None else greedy
        self._env, self._spaces, self._policy = trained.config.env, trained.spaces, trained.policy
        self._rng = np.random.default_rng(seed)
        self._states = self._spaces.empty_observations(1, self._spaces.stack)
        self._inputs = {name: torch.from_numpy(array) for name, array in self._states.items()}
        self._no_noise = np.zeros_like(self._spaces.actions.noise(np.random.default_rng(), 1))
        # Only Mentee's own emulators have images without a native shape.
        self._own_emulator = any(image.native_shape is None for image in self._spaces.images)
        self.reset()

    @keeping_global_generators()
    def make_env(self, **kwargs: Any) -> gymnasium.Env[Any, Any]:
        """With the run's kwargs, wrappers, frame skip and screens. More kwargs may be given, such as `render_mode`."""
        check_spaces(describe_env(self._env).spaces, self._spaces, self._env.id)
        return as_in_training(self._env, **kwargs)

    def reset(self) -> None:
        """Call between episodes, if the policy has a memory or sees a stack of frames."""
        self._first = True

    @torch.inference_mode()
    def act(self, observation: Any, greedy: bool | None = None, mask: Any = None) -> Any:
        """A policy that was trained with action masks needs `mask`, unless that is part of the observation."""
        from_doom = self._own_emulator and isinstance(observation, Mapping) and "screen" in observation
        seen = observation["screen"] if from_doom else observation
        screen_problem = screen_misfit(np.shape(seen), self._spaces.images[0]) if self._own_emulator else None
        if problem := screen_problem or self._spaces.misfit(seen):
            raise MenteeError(f"This is not one observation of {self._env.id}: it {problem}.")
        frame = self._spaces.encode(seen)
        if mask is None and self._spaces.masked and isinstance(observation, Mapping):
            mask = observation.get(MASK)
        if (mask is not None) != self._spaces.masked:
            need = "with action masks, so give one" if mask is None else "without action masks, so give none"
            raise MenteeError(f"This policy was trained {need} as act(observation, mask=...).")
        if mask is not None:
            frame[MASK] = self._spaces.encode_mask(mask)
        show_frame(self._states, 0, frame, first=self._first)
        self._first = False
        certain = self.greedy if greedy is None else greedy
        noise = self._no_noise if certain else self._spaces.actions.noise(self._rng, 1)
        answer = run_policy(self._policy, self._inputs, torch.from_numpy(noise))
        advance_stacks(self._states, answer.memory)
        (action,) = self._spaces.actions.to_env(answer.actions)
        return self._doom_actions[action] if from_doom else action

    @cached_property
    def _doom_actions(self) -> list[Any]:
        from mentee.actors.envs.vizdoom import gymnasium_actions

        return gymnasium_actions(self._env)


def load(
    run: str | os.PathLike[str],
    greedy: bool | None = None,
    seed: int | None = None,
    best: bool = False,
    encoder: Any = None,
) -> Agent:
    """The run's last policy, or its `best`. Unless `greedy` says otherwise, it acts as `evaluate` would.

    `encoder` is for one of your own that this program cannot import under the name that the run knows it by.
    """
    return Agent(open_without_env(run, best, encoder), greedy, seed)
