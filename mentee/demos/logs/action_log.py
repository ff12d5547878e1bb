"""The action log format: a deterministic environment's settings, and a seed and actions for each episode."""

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
    """Turn the lists in a nested mapping into arrays, as environments expect.

    Text is refused, since it could name a file or a program.
    """
    if isinstance(value, dict):
        return {key: _as_arrays(item) for key, item in value.items()}
    array = np.array(value)
    if array.dtype.kind not in "biuf" or not np.isfinite(array).all():
        raise ValueError("should hold only finite numbers, lists of them and mappings")
    return array if array.ndim else value


def _checked_numbers(tree: dict[str, Any]) -> dict[str, Any]:
    _as_arrays(tree)
    return tree


NumberTree = Annotated[dict[str, Any], AfterValidator(_checked_numbers)]


def _checked_actions(actions: Any) -> Any:
    """Validate an episode's actions, and return an integer for each step if they allow it, or else a list of floats."""
    try:
        array = np.array(actions)
    except ValueError:
        raise ValueError("they differ in length") from None
    if array.dtype.kind == "U":
        with suppress(ValueError):
            array = array.astype(np.float64)
    if not array.ndim or not array.size or array.dtype.kind not in "biuf" or not np.isfinite(array).all():
        raise ValueError("should be a list with a finite number, or a list of those, for each step")
    if array.ndim == 1 and not (array % 1).any() and np.abs(array).max() < 2**53:
        return array.astype(np.int64).tolist()
    return array.astype(np.float64).reshape(len(array), -1).tolist()


class _Annotatable(Section):
    """A model that ignores keys of the user's own, unless one looks like a misspelling of a missing field."""

    @model_validator(mode="before")
    @classmethod
    def _drop_unknown_keys(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        for key in given.keys() - cls.model_fields.keys():
            if hint := nearest(key, cls.model_fields.keys() - given.keys(), cutoff=0.85):
                raise ValueError(f"{key} is not a key of an action log.{hint}")
        return {key: value for key, value in given.items() if key in cls.model_fields}


class LoggedEpisode(_Annotatable):
    """One episode of an action log: how it begins, its actions, and the score that they should replay to."""

    seed: Whole = 0
    options: NumberTree | None = None
    initial_state: NumberTree | None = None
    score: float | None = None  # without one, the episode counts as whatever it replays to
    actions: Annotated[list[int] | list[list[float]], BeforeValidator(_checked_actions)]  # on the environment's scale
    corrections: dict[Whole, int] = {}  # by step: what the expert would have done, where another action was played
    lead_in: Whole = 0  # first steps, which only lead to where the expert took over

    @model_validator(mode="after")
    def _check_consistency(self) -> Self:
        if self.corrections and (isinstance(self.actions[0], list) or max(self.corrections) >= len(self.actions)):
            raise ValueError("corrections are for discrete actions, at steps that the episode has, counted from 0")
        if self.lead_in >= len(self.actions):
            raise ValueError("lead_in leaves no step to learn from")
        if not self.origin and (self.score is None or "seed" not in self.model_fields_set):
            raise ValueError("an episode needs a seed and a score, unless it has options or an initial_state")
        return self

    @classmethod
    def of(cls, seed: int, score: float, actions: Any, **fields: Any) -> Self:
        """Make the log of an episode that Mentee has played. `actions` is an array or a list, with an entry a step."""
        array = np.array(actions)
        is_one_integer = array.ndim == 1 and array.dtype.kind in "iu"
        rows = array if is_one_integer else array.astype(float).reshape(len(array), -1)
        return cls(seed=seed, score=score, actions=rows.tolist(), **fields)

    @classmethod
    def leading_to(cls, state: SavedState, **fields: Any) -> Self:
        """Make the log of an episode up to a saved state."""
        return cls.of(state.seed, state.score, state.actions, **fields)

    @property
    def origin(self) -> InitialState | None:
        """The reset options and initial state for `Emulator.reset`, or None if the seed alone begins the episode."""
        if self.options is None and self.initial_state is None:
            return None
        options = None if self.options is None else _as_arrays(self.options)
        state = None if self.initial_state is None else _as_arrays(self.initial_state)
        return InitialState(options, state)

    @property
    def first_imitated_step(self) -> int:
        """The index of the first step that is learnt from."""
        if self.initial_state is None:
            return self.lead_in
        # An environment gives no observation of a restored state until it has stepped.
        return max(self.lead_in, 1)

    def plain_score(self) -> float:
        """Return the score, or raise unless the seed alone begins the episode, as searching and recording need."""
        if self.origin or self.score is None:
            raise MenteeError("A search or a recording cannot go on from an episode with options or an initial_state.")
        return self.score

    def has_score(self, replayed: float) -> bool:
        """Return whether a replayed score matches the logged one, as far as the logged one's decimals show.

        It may have been rounded. A score of 0 counts as having one decimal.
        """
        if self.score is None:
            return True
        decimals = -int(Decimal(repr(self.score)).normalize().as_tuple().exponent) if self.score else 1
        rounding = 0.5 * 10 ** -max(decimals, 0)
        return math.isclose(replayed, self.score, rel_tol=1e-4, abs_tol=1e-4 + rounding)

    def expert_actions(self) -> list[Any]:
        """Return the actions to imitate: those that were played, with the corrections in their place."""
        return [self.corrections.get(step, action) for step, action in enumerate(self.actions)]


class ActionLog(_Annotatable):
    """The content of an action log file. Its episodes are stored under the key `games`."""

    format: Literal["mentee-action-log"] = "mentee-action-log"
    version: Literal[1, 2, 3] = FORMAT_VERSION  # 2 added `lead_in` and `search_steps`, and 3 `LoggedEpisode.origin`
    env: Annotated[EnvSettings, BeforeValidator(lambda env: {"id": env} if isinstance(env, str) else env)]
    games: Annotated[list[LoggedEpisode], Field(min_length=1)]
    search_steps: Whole = 0  # that emulators took to find these episodes


def atari_log(rom: str, actions: list[int], score: float) -> ActionLog:
    """Make the log of one Atari episode from a reset, given one of ALE's 18 action numbers for each frame."""
    env_id = f"ALE/{rom.title().replace('_', '')}-v5"
    env = EnvSettings(id=env_id, kwargs={"full_action_space": True}, frame_skip=1, sticky=0.0, noops=0)
    return ActionLog(env=env, games=[LoggedEpisode(seed=0, score=score, actions=actions)])
