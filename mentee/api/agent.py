"""`load` and `Agent`: a trained policy that acts in the user's own loop, without Ray."""

import os
from collections.abc import Mapping
from functools import cached_property
from typing import Any

import gymnasium
import numpy as np
import torch

from mentee.actors.envs.factory import describe_env
from mentee.actors.envs.screens import make_env_as_in_training, screen_misfit
from mentee.actors.frame_stacks import advance_stacks, write_frame
from mentee.actors.inference.local import client_for
from mentee.core.errors import MenteeError
from mentee.core.seeds import keeping_global_generators
from mentee.core.spaces import MASK
from mentee.run.trained import TrainedPolicy, check_spaces, open_without_env


class Agent:
    """A trained policy that acts on one observation at a time. Get one from `mentee.load`.

    Its observations and actions are those of the Gymnasium environment that `make_env` returns.

    Attributes:
        greedy: Whether `act` takes the most likely action by default, rather than sampling one.
    """

    def __init__(self, trained: TrainedPolicy, greedy: bool | None, seed: int | None) -> None:
        self.greedy = bool(trained.config.eval.greedy) if greedy is None else greedy
        self._env = trained.config.env
        self._spaces = trained.spaces
        self._policy = trained.policy
        self._rng = np.random.default_rng(seed)
        self._states = self._spaces.empty_observations(1, self._spaces.stack)
        self._client = client_for(self._policy, self._states)
        self._no_noise = np.zeros_like(self._spaces.actions.noise(np.random.default_rng(), 1))
        # Only Mentee's own emulators have images without a native shape.
        self._own_emulator = any(image.native_shape is None for image in self._spaces.images)
        self.reset()

    @keeping_global_generators()
    def make_env(self, **kwargs: Any) -> gymnasium.Env[Any, Any]:
        """Make the environment as it was in training, with the run's kwargs, wrappers, frame skip and screens.

        Args:
            **kwargs: More arguments for the environment, such as `render_mode`.

        Returns:
            A Gymnasium environment whose observations `act` accepts.
        """
        check_spaces(describe_env(self._env).spaces, self._spaces, self._env.id)
        return make_env_as_in_training(self._env, **kwargs)

    def reset(self) -> None:
        """Clear the recurrent state and the frame stack. Call it between episodes if the policy has either."""
        self._first = True

    @torch.inference_mode()
    def act(self, observation: Any, greedy: bool | None = None, mask: Any = None) -> Any:
        """Choose an action.

        Args:
            observation: One observation from the environment, not a batch.
            greedy: Take the most likely action, rather than sampling one. By default the agent's `greedy`.
            mask: Which actions are allowed. A policy that was trained with action masks needs it, unless it is part
                of the observation.

        Returns:
            An action for the environment's `step`.
        """
        from_doom = self._own_emulator and isinstance(observation, Mapping) and "screen" in observation
        seen = observation["screen"] if from_doom else observation
        screen_problem = screen_misfit(np.shape(seen), self._spaces.images[0]) if self._own_emulator else None
        problem = screen_problem or self._spaces.misfit(seen)
        if problem:
            raise MenteeError(f"This is not one observation of {self._env.id}: it {problem}.")
        frame = self._spaces.encode(seen)
        if mask is None and self._spaces.masked and isinstance(observation, Mapping):
            mask = observation.get(MASK)
        if (mask is not None) != self._spaces.masked:
            need = "with action masks, so give one" if mask is None else "without action masks, so give none"
            raise MenteeError(f"This policy was trained {need} as act(observation, mask=...).")
        if mask is not None:
            frame[MASK] = self._spaces.encode_mask(mask)
        write_frame(self._states, 0, frame, first=self._first)
        self._first = False
        if greedy is None:
            greedy = self.greedy
        self._client.submit(self._no_noise if greedy else self._spaces.actions.noise(self._rng, 1))
        output = self._client.result()
        advance_stacks(self._states, output.memory)
        (action,) = self._spaces.actions.to_env(output.actions)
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
    """Load a run's policy, to act in your own loop.

    Args:
        run: The run's folder, its storage URI, or the `Result` of `train`.
        greedy: Take the most likely action, rather than sampling one. By default the agent acts as in `evaluate`.
        seed: The seed for sampling actions.
        best: Load the run's best policy, rather than its last.
        encoder: Your own encoder, if this program cannot import it under the name that the run knows it by.

    Returns:
        An agent that is ready for its first episode.
    """
    return Agent(open_without_env(run, best, encoder), greedy, seed)
