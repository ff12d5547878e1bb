"""`SingleRow`: a vector environment as an ordinary one, for everything but training."""

import copy
from typing import Any

import gymnasium

from mentee.actors.envs.gym.contract import MASK_METHOD
from mentee.actors.envs.gym.vector import VectorRows, info_of_row, row_of


class SingleRow(gymnasium.Env[Any, Any]):
    """The first row of a vector environment. It resets the whole of that for each episode, so a seed fixes the episode.

    Evaluation, videos, demonstrations and `Agent.make_env` all play in this.
    """

    def __init__(self, rows: VectorRows) -> None:
        self.rows = rows
        self.observation_space = rows.env.single_observation_space
        self.action_space = rows.env.single_action_space
        self.metadata = {key: value for key, value in rows.env.metadata.items() if key != "autoreset_mode"}
        self.render_mode = rows.env.render_mode
        if masks := rows.mask_method:
            setattr(self, MASK_METHOD, lambda: masks()[0])

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        observations, info = self.rows.reset([int(self.np_random.integers(2**30)) if seed is None else seed], options)
        return _first(observations), info_of_row(info, 0)

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        observations, rewards, terminated, truncated, info = self.rows.step([action])
        if (terminated[0] or truncated[0]) and self.rows.traits.autoreset == "same_step":
            observation, own_info = self.rows.ending(info, 0)
        else:
            observation, own_info = _first(observations), info_of_row(info, 0)
        return observation, float(rewards[0]), bool(terminated[0]), bool(truncated[0]), dict(own_info)

    def render(self) -> Any:
        frames = self.rows.env.render()
        return None if frames is None else frames[0]

    def close(self) -> None:
        self.rows.close()


def _first(observations: Any) -> Any:
    # A copy, since vector environments often reuse their buffers.
    return copy.deepcopy(row_of(observations, 0))
