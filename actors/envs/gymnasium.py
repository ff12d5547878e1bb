"""Any Gymnasium environment."""

import copy
import math
from typing import Any

import numpy as np
from gymnasium.spaces import Dict
from gymnasium.wrappers import TimeLimit

from mentee.actors.envs.base import Emulator, InitialState, Step
from mentee.actors.envs.gym.contract import CheckedEnv, Info, layers_of
from mentee.actors.envs.gym.registry import make_env
from mentee.actors.envs.gym.spaces import read_spaces
from mentee.actors.envs.gym.states import EnvStates
from mentee.core.errors import MenteeError
from mentee.core.seeds import seed_global_generators
from mentee.core.settings import EnvSettings
from mentee.core.spaces import MASK, VECTOR, Arrays

_MASK_METHOD = "action_masks"


class GymEmulator(Emulator):
    defaults = {"frame_skip": 1, "frame_stack": 1, "wrappers": [], "metrics": [], "masks": None}

    def __init__(self, settings: EnvSettings) -> None:
        super().__init__(settings)
        self._env = env = make_env(settings)
        self._states = EnvStates(env)
        self.frames_per_second = env.metadata.get("render_fps") or 30
        self.spaces = read_spaces(env.observation_space, env.action_space, settings)
        self._contract = CheckedEnv(env, settings.id, self.spaces)
        limits = [layer._max_episode_steps for layer in layers_of(env) if isinstance(layer, TimeLimit)]
        if limits:
            self.spaces = self.spaces.model_copy(update={"time_limit": -(-min(limits) // self._frame_skip)})
        # Some environments draw from their spaces.
        for space in (env.observation_space, env.action_space):
            space.seed(np.random.randint(2**31))
        self._mask_is_observed = isinstance(env.observation_space, Dict) and MASK in env.observation_space.spaces
        method = env.has_wrapper_attr(_MASK_METHOD) and env.get_wrapper_attr(_MASK_METHOD)
        self._ask_for_mask = method if callable(method) else None
        if settings.masks:
            if not self.spaces.discrete:
                raise MenteeError(f"env.masks needs discrete actions, which {settings.id} lacks. Leave it out.")
            self.spaces = self.spaces.model_copy(update={"masked": True})

    def shows_masks(self, seed: int) -> bool:
        info = self._contract.reset(seed=seed)[2]
        return self.spaces.discrete and (self._mask_is_observed or bool(self._ask_for_mask) or MASK in info)

    def save(self) -> Any:
        state = self._states.save()
        return None if state is None else (self._beginning, state)

    def restore(self, snapshot: Any, seed: int | None = None) -> None:
        # The reset brings back what was drawn for the episode, such as a goal, and restarts any time limit.
        beginning, state = snapshot
        self.reset(*beginning)
        self._states.restore(state)
        if seed is not None:
            self._env.unwrapped.np_random = np.random.default_rng(seed)

    def ram(self) -> np.ndarray:
        return self._observation.get(VECTOR, np.empty(0))

    def screen(self) -> Any:
        return self._env.render() if self._env.render_mode == "rgb_array" else None

    def _reset(self, seed: int) -> Arrays:
        return self._begin(seed, None)

    def _reset_to(self, seed: int, origin: InitialState) -> Arrays:
        try:
            first = self._begin(seed, origin, options=copy.deepcopy(origin.options))
            if origin.state is not None:
                self._states.set_initial(copy.deepcopy(origin.state))
        except (MenteeError, AssertionError, LookupError, TypeError, ValueError) as error:
            problem = str(error) if isinstance(error, MenteeError) else f"{type(error).__name__}: {error!s:.200}"
            raise MenteeError(f"its reset options or initial states do not fit {self.settings.id}: {problem}") from None
        return first

    def _begin(self, seed: int, origin: InitialState | None, **arguments: Any) -> Arrays:
        seed_global_generators(seed)
        observation, encoded, info = self._contract.reset(seed=seed, **arguments)
        self._beginning = seed, origin
        self.info = {}
        self.success = None
        self._note(info)
        return self._with_mask(encoded, observation, info, over=False)

    def _step(self, action: Any) -> Step:
        total, frames = 0.0, 0
        while True:
            observation, reward, terminated, truncated, info = self._contract.step(action)
            total += reward
            frames += 1
            self._note(info)
            self._note_success(info)
            if (over := terminated or truncated) or frames == self._frame_skip:
                encoded = self._with_mask(self._contract.encode(observation, over), observation, info, over)
                return Step(encoded, total, frames, terminated, truncated)

    def _with_mask(self, encoded: Arrays, observation: Any, info: Info, over: bool) -> Arrays:
        self._observation = encoded
        if self.spaces.masked:
            mask = observation[MASK] if self._mask_is_observed else info.get(MASK)
            if mask is None and self._ask_for_mask:
                mask = self._ask_for_mask()
            if mask is None and not over:
                raise MenteeError(f"info has no {MASK}. Give one at every step, or set env.masks=false.")
            self._observation[MASK] = self.spaces.encode_mask(mask)
        return self._observation

    def _note(self, info: Info) -> None:
        for key in self.settings.metrics:
            if info.get(key) is not None:
                try:
                    value = float(np.asarray(info[key]).item())
                except (TypeError, ValueError):
                    raise MenteeError(f"env.metrics: info[{key!r}] is not one number, but {info[key]!r}.") from None
                if math.isfinite(value):
                    self.info[key] = value

    def _note_success(self, info: Info) -> None:
        """Each key keeps the meaning that its field gives it: at the end, or at any step."""
        if _is_flag(at_end := info.get("is_success")):
            self.success = bool(at_end)
        elif _is_flag(now := info.get("success")):
            self.success = bool(self.success or now)

    def close(self) -> None:
        self._env.close()


def _is_flag(value: Any) -> bool:
    return value is not None and np.size(value) == 1 and value in (0, 1)
