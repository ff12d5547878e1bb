"""`load`: a trained policy in the user's own loop, without Ray."""

import os
from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np
import torch

from mentee.actors.inference import advance_stacks, ask_policy, show_frame
from mentee.core.errors import MenteeError
from mentee.core.spaces import MASK, Arrays, Choice, Spaces, pick
from mentee.trained import Trained, open_without_env


class Agent:
    """Acts on the observations of the Gymnasium environment that it was trained on, and answers with its actions."""

    def __init__(self, trained: Trained, greedy: bool | None, seed: int | None) -> None:
        self.greedy = trained.greedy if greedy is None else greedy
        self._env, self._spaces, self._policy = trained.config.env, trained.spaces, trained.policy
        self._rng = np.random.default_rng(seed)
        self._states = self._spaces.empty_observations(1, self._spaces.stack)
        self._inputs = {name: torch.from_numpy(array) for name, array in self._states.items()}
        self._no_noise = np.zeros_like(self._spaces.actions.noise(np.random.default_rng(), 1))
        # Only Mentee's own emulators have images without a native shape.
        self._own_emulator = any(image.native_shape is None for image in self._spaces.images)
        self.reset()

    def reset(self) -> None:
        """Call between episodes, if the policy has a memory or sees a stack of frames."""
        self._first = True

    @torch.inference_mode()
    def act(self, observation: Any, greedy: bool | None = None, mask: Any = None) -> Any:
        """A policy that was trained with action masks needs `mask`, unless that is part of the observation."""
        from_doom = self._own_emulator and isinstance(observation, Mapping) and "screen" in observation
        try:
            frame = _encode(self._spaces, observation["screen"] if from_doom else observation)
        except (ValueError, KeyError, IndexError, TypeError) as error:
            problem = f"it has no part {error}" if isinstance(error, KeyError) else error
            raise MenteeError(f"This is not one observation of {self._env.id}: {problem}.") from None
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
        answer = ask_policy(self._policy, self._inputs, torch.from_numpy(noise))
        advance_stacks(self._states, answer.memory)
        (action,) = self._spaces.actions.to_env(answer.actions)
        return self._doom_actions[action] if from_doom else action

    @cached_property
    def _doom_actions(self) -> list[Any]:
        from mentee.actors.doom import gymnasium_actions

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


def _encode(spaces: Spaces, observation: Any) -> Arrays:
    """`Spaces.encode` trusts its emulator, and would broadcast, resize or round whatever it was given."""
    for part in spaces.vector_parts:
        value = np.asarray(pick(observation, part.path), np.float32)
        if isinstance(part, Choice):
            if value.shape or value - part.start not in range(part.width):
                raise ValueError(f"{value} is not an integer from {part.start} to {part.start + part.width - 1}")
        elif value.size != part.width:
            raise ValueError(f"its shape is {value.shape}, not {part.shape}")
        elif not np.isfinite(value).all():
            raise ValueError("it holds NaN or infinity")
    for image in spaces.images:
        pixels = np.asarray(pick(observation, image.path))
        if pixels.dtype.kind != "f" if image.white else pixels.dtype != np.uint8:
            raise ValueError(f"an image should be {'floats' if image.white else 'uint8'}, not {pixels.dtype}")
        one_screen = pixels.ndim >= 2 and pixels.shape[2:] in ((), (1,), (3,)) and pixels.size > 0
        if not (pixels.shape == image.native_shape if image.native_shape else one_screen):
            raise ValueError(f"its shape is {pixels.shape}, not {image.native_shape or 'that of one screen'}")
    return spaces.encode(observation)
