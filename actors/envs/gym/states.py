"""Saves and restores the state of a Gymnasium environment."""

import copy
import sys
from typing import Any

import gymnasium
import numpy as np

from mentee.core.errors import MenteeError

SAVE = "save_state"
RESTORE = "restore_state"
# The method through which Gymnasium-Robotics' Adroit tasks take a recorded initial state.
_ADROIT_RESTORE = "set_env_state"


class EnvStates:
    """Saves and restores an environment, by its `save_state` and `restore_state` or else through MuJoCo."""

    def __init__(self, env: gymnasium.Env[Any, Any]) -> None:
        self._env = env
        self._has_methods = env.has_wrapper_attr(SAVE) and env.has_wrapper_attr(RESTORE)

    def save(self) -> Any:
        """Return a copy of the environment's state, or None if it has neither the two methods nor MuJoCo."""
        if self._has_methods:
            return copy.deepcopy(self._env.get_wrapper_attr(SAVE)())
        if not self._is_mujoco:
            return None
        mujoco, model, data = self._simulation
        state = np.empty(mujoco.mj_stateSize(model, mujoco.mjtState.mjSTATE_INTEGRATION))
        mujoco.mj_getState(model, data, state, mujoco.mjtState.mjSTATE_INTEGRATION)
        return state

    def restore(self, state: Any) -> None:
        if self._has_methods:
            self._env.get_wrapper_attr(RESTORE)(copy.deepcopy(state))
            return
        mujoco, model, data = self._simulation
        mujoco.mj_setState(model, data, state, mujoco.mjtState.mjSTATE_INTEGRATION)
        mujoco.mj_forward(model, data)

    def set_initial(self, state: dict[str, Any]) -> None:
        """Put the environment in an initial state that was read from a demonstration file."""
        for method in (RESTORE, _ADROIT_RESTORE):
            if self._env.has_wrapper_attr(method):
                self._env.get_wrapper_attr(method)(state)
                return
        if not self._is_mujoco or state.keys() != {"qpos", "qvel"}:
            raise MenteeError(f"the environment has no {RESTORE} method, and they are not MuJoCo's qpos and qvel")
        mujoco, model, data = self._simulation
        data.qpos[:] = state["qpos"]
        data.qvel[:] = state["qvel"]
        mujoco.mj_forward(model, data)

    @property
    def _is_mujoco(self) -> bool:
        # An environment that is built on MuJoCo has imported it.
        mujoco = sys.modules.get("mujoco")
        return bool(mujoco and isinstance(getattr(self._env.unwrapped, "data", None), mujoco.MjData))

    @property
    def _simulation(self) -> tuple[Any, Any, Any]:
        """The `mujoco` module, and the environment's model and data."""
        inner: Any = self._env.unwrapped
        return sys.modules["mujoco"], inner.model, inner.data
