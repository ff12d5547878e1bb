"""A demonstration of a deterministic emulator: its settings, and a seed and actions for each game."""

import math
from contextlib import suppress
from decimal import Decimal
from typing import Annotated, Any, Final, Literal, Self

import numpy as np
from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from mentee.actors.envs.base import InitialState
from mentee.actors.envs.rewindable import SavedState
from mentee.core.errors import MenteeError, nearest
from mentee.core.settings import EnvSettings, Section, Whole

FORMAT_VERSION: Final = 3


def _as_arrays(value: Any) -> Any:
    """Lists become arrays, as environments expect. Text is refused, since it could name a file or a program."""
    if isinstance(value, dict):
        return {key: _as_arrays(item) for key, item in value.items()}
    if (array := np.array(value)).dtype.kind not in "biuf" or not np.isfinite(array).all():
        raise ValueError("should hold only finite numbers, lists of them and mappings")
    return array if array.ndim else value


def _checked_numbers(tree: dict[str, Any]) -> dict[str, Any]:
    _as_arrays(tree)
    return tree


NumberTree = Annotated[dict[str, Any], AfterValidator(_checked_numbers)]


def _checked_actions(actions: Any) -> Any:
    """Numbers, or flat lists of them. Whole ones stay so."""
    try:
        array = np.array(actions)
    except ValueError:
        raise ValueError("they differ in length") from None
    with suppress(ValueError):
        array = array.astype(np.float64) if array.dtype.kind == "U" else array
    if not array.ndim or not array.size or array.dtype.kind not in "biuf" or not np.isfinite(array).all():
        raise ValueError("should be a list with a finite number, or a list of those, for each step")
    if array.ndim == 1 and not (array % 1).any() and np.abs(array).max() < 2**53:
        return array.astype(np.int64).tolist()
    return array.astype(np.float64).reshape(len(array), -1).tolist()


class _Annotatable(Section):
    """Keys of the user's own are ignored, unless one looks like a slip for a key that matters."""

    @model_validator(mode="before")
    @classmethod
    def _without_notes(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        for key in given.keys() - cls.model_fields.keys():
            if hint := nearest(key, cls.model_fields.keys() - given.keys(), cutoff=0.85):
                raise ValueError(f"{key} is not a key of an action log.{hint}")
        return {key: value for key, value in given.items() if key in cls.model_fields}


class LoggedEpisode(_Annotatable):
    seed: Whole = 0
    options: NumberTree | None = None
    initial_state: NumberTree | None = None
    score: float | None = None  # without one, the game counts as whatever it replays to
    actions: Annotated[list[int] | list[list[float]], BeforeValidator(_checked_actions)]  # on the environment's scale
    corrections: dict[Whole, int] = {}  # by step: what the expert would have done, where another action was played
    lead_in: Whole = 0  # first steps, which only lead to where the expert took over

    @model_validator(mode="after")
    def _steps_exist(self) -> Self:
        if self.corrections and (isinstance(self.actions[0], list) or max(self.corrections) >= len(self.actions)):
            raise ValueError("corrections are for discrete actions, at steps that the game has, counted from 0")
        if self.lead_in >= len(self.actions):
            raise ValueError("lead_in leaves no step to learn from")
        if not self.origin and (self.score is None or "seed" not in self.model_fields_set):
            raise ValueError("a game needs a seed and a score, unless it has options or an initial_state")
        return self

    @classmethod
    def of(cls, seed: int, score: float, actions: Any, **notes: Any) -> Self:
        """An episode that Mentee itself has played. `actions` is an array or a list, with one entry for each step."""
        array = np.array(actions)
        is_one_integer = array.ndim == 1 and array.dtype.kind in "iu"
        rows = array if is_one_integer else array.astype(float).reshape(len(array), -1)
        return cls(seed=seed, score=score, actions=rows.tolist(), **notes)

    @classmethod
    def leading_to(cls, state: SavedState, **notes: Any) -> Self:
        """The episode so far, at a saved state."""
        return cls.of(state.seed, state.score, state.actions, **notes)

    @property
    def origin(self) -> InitialState | None:
        if self.options is None and self.initial_state is None:
            return None
        return InitialState(
            *(None if tree is None else _as_arrays(tree) for tree in (self.options, self.initial_state))
        )

    @property
    def first_taught(self) -> int:
        """The first step that is learnt from. An environment shows nothing of a restored state until it has stepped."""
        return max(self.lead_in, self.initial_state is not None)

    def plain_score(self) -> float:
        """For searching and recording, which go back to a game by its seed alone."""
        if self.origin or self.score is None:
            raise MenteeError("A search or a recording cannot go on from a game with options or an initial_state.")
        return self.score

    def has_score(self, replayed: float) -> bool:
        """As far as its own shows, which may have been rounded. A score of 0 counts as having one decimal."""
        if self.score is None:
            return True
        decimals = -int(Decimal(repr(self.score)).normalize().as_tuple().exponent) if self.score else 1
        rounding = 0.5 * 10 ** -max(decimals, 0)
        return math.isclose(replayed, self.score, rel_tol=1e-4, abs_tol=1e-4 + rounding)

    def taught_actions(self) -> list[Any]:
        return [self.corrections.get(step, action) for step, action in enumerate(self.actions)]


class ActionLog(_Annotatable):
    format: Literal["mentee-action-log"] = "mentee-action-log"
    version: Literal[1, 2, 3] = FORMAT_VERSION  # 2 added `lead_in` and `search_steps`, and 3 a game's origin
    env: Annotated[EnvSettings, BeforeValidator(lambda env: {"id": env} if isinstance(env, str) else env)]
    games: Annotated[list[LoggedEpisode], Field(min_length=1)]
    search_steps: Whole = 0  # that emulators took to find these games


def atari_log(rom: str, actions: list[int], score: float) -> ActionLog:
    """One game from a reset, frame by frame, in ALE's own numbers for its 18 actions."""
    env_id = f"ALE/{rom.title().replace('_', '')}-v5"
    env = EnvSettings(id=env_id, kwargs={"full_action_space": True}, frame_skip=1, sticky=0.0, noops=0)
    return ActionLog(env=env, games=[LoggedEpisode(seed=0, score=score, actions=actions)])
