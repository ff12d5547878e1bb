"""The emulator for any Gymnasium environment."""

import copy
from typing import Any

import numpy as np
from gymnasium.spaces import Dict
from gymnasium.wrappers import TimeLimit

from mentee.actors.envs.base import Emulator, InitialState, Step
from mentee.actors.envs.gym.contract import MASK_METHOD, CheckedEnv, Info, layers_of, missing_mask_error
from mentee.actors.envs.gym.episode_info import record_metrics, success_after
from mentee.actors.envs.gym.registry import make_env
from mentee.actors.envs.gym.single_row import SingleRow
from mentee.actors.envs.gym.spaces import read_spaces
from mentee.actors.envs.gym.states import EnvStates
from mentee.core.errors import MenteeError
from mentee.core.seeds import seed_global_generators
from mentee.core.settings import EnvSettings
from mentee.core.spaces import MASK, VECTOR, Arrays


class GymEmulator(Emulator):
    """Steps a Gymnasium environment, and adds frame skip, action masks, `info` metrics and saved states."""

    defaults = {"frame_skip": 1, "frame_stack": 1, "wrappers": [], "metrics": [], "masks": None}

    def __init__(self, settings: EnvSettings) -> None:
        super().__init__(settings)
        self._env = env = make_env(settings)
        self._states = EnvStates(env)
        self.frames_per_second = env.metadata.get("render_fps") or 30
        self.spaces = read_spaces(env.observation_space, env.action_space, settings)
        if isinstance(env.unwrapped, SingleRow):
            self.spaces = self.spaces.model_copy(update={"vector_env": env.unwrapped.rows.traits})
        self._checked = CheckedEnv(env, settings.id, self.spaces)
        limits = [layer._max_episode_steps for layer in layers_of(env) if isinstance(layer, TimeLimit)]
        if limits:
            whole_steps, spare_frames = divmod(min(limits), self._frame_skip)
            time_limit = whole_steps + 1 if spare_frames else whole_steps
            self.spaces = self.spaces.model_copy(update={"time_limit": time_limit})
        # Seed the spaces too, since some environments sample from them.
        for space in (env.observation_space, env.action_space):
            space.seed(np.random.randint(2**31))
        self._mask_is_observed = isinstance(env.observation_space, Dict) and MASK in env.observation_space.spaces
        method = env.get_wrapper_attr(MASK_METHOD) if env.has_wrapper_attr(MASK_METHOD) else None
        self._mask_method = method if callable(method) else None
        self._masked = bool(settings.masks)
        if self._masked:
            if not self.spaces.discrete:
                raise MenteeError(f"env.masks needs discrete actions, which {settings.id} lacks. Leave it out.")
            self.spaces = self.spaces.model_copy(update={"masked": True})

    def shows_masks(self, seed: int) -> bool:
        _, _, info = self._checked.reset(seed=seed)
        return self.spaces.discrete and (self._mask_is_observed or bool(self._mask_method) or MASK in info)

    def save(self) -> Any:
        state = self._states.save()
        return None if state is None else (self._reset_arguments, state)

    def restore(self, snapshot: Any, seed: int | None = None) -> None:
        # The reset brings back what was drawn for the episode, such as a goal, and restarts any time limit.
        reset_arguments, state = snapshot
        self.reset(*reset_arguments)
        self._states.restore(state)
        if seed is not None:
            self._env.unwrapped.np_random = np.random.default_rng(seed)

    def ram(self) -> np.ndarray:
        return self._observation.get(VECTOR, np.empty(0))

    def screen(self) -> Any:
        return self._env.render() if self._env.render_mode == "rgb_array" else None

    def _reset(self, seed: int) -> Arrays:
        return self._begin(seed, None)

    def _reset_to(self, seed: int, initial_state: InitialState) -> Arrays:
        try:
            first = self._begin(seed, initial_state, options=copy.deepcopy(initial_state.options))
            if initial_state.state is not None:
                self._states.set_initial(copy.deepcopy(initial_state.state))
        except (MenteeError, AssertionError, LookupError, TypeError, ValueError) as error:
            problem = str(error) if isinstance(error, MenteeError) else f"{type(error).__name__}: {error!s:.200}"
            raise MenteeError(f"its reset options or initial states do not fit {self.settings.id}: {problem}") from None
        return first

    def _begin(self, seed: int, initial_state: InitialState | None, **arguments: Any) -> Arrays:
        seed_global_generators(seed)
        observation, encoded, info = self._checked.reset(seed=seed, **arguments)
        self._reset_arguments = seed, initial_state
        self.info = {}
        self.success = None
        record_metrics(self.info, self.settings.metrics, info)
        self._observation = encoded
        if self._masked:
            self._add_mask(observation, info, done=False)
        return encoded

    def _step(self, action: Any) -> Step:
        total = 0.0
        frames = 0
        while True:
            observation, reward, terminated, truncated, info = self._checked.step(action)
            total += reward
            frames += 1
            if info:
                record_metrics(self.info, self.settings.metrics, info)
                self.success = success_after(self.success, info)
            done = terminated or truncated
            if done or frames == self._frame_skip:
                self._observation = self._checked.encode(observation, "last step" if done else "step")
                if self._masked:
                    self._add_mask(observation, info, done)
                return Step(self._observation, total, frames, terminated, truncated)

    def _add_mask(self, observation: Any, info: Info, done: bool) -> None:
        """Add the action mask to the current encoded observation."""
        mask = observation[MASK] if self._mask_is_observed else info.get(MASK)
        if mask is None and self._mask_method:
            mask = self._mask_method()
        if mask is None and not done:
            raise missing_mask_error()
        self._observation[MASK] = self.spaces.encode_mask(mask)

    def close(self) -> None:
        self._env.close()
