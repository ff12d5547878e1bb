"""A demonstration of a deterministic emulator: its settings, and a seed and actions for each game."""

from collections.abc import Callable, Iterator
from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from mentee.core.rollout import Rollout
from mentee.core.settings import EnvSettings, Section, Whole

# Settings that change how a game is shown or cut, but not what an action does.
_PRESENTATION = {"count", "size", "frame_stack", "life_ends_episode", "max_steps"}


class LoggedGame(Section):
    seed: Whole
    score: float
    actions: Annotated[list[int] | list[list[float]], Field(min_length=1)]  # on the environment's own scale
    corrections: dict[Whole, int] = {}  # by step: what the expert would have done, where another action was played

    @model_validator(mode="after")
    def _corrections_fit(self) -> Self:
        if self.corrections and (isinstance(self.actions[0], list) or max(self.corrections) >= len(self.actions)):
            raise ValueError("corrections are for discrete actions, at steps that the game has, counted from 0")
        return self

    def taught_actions(self) -> list[Any]:
        return [self.corrections.get(step, action) for step, action in enumerate(self.actions)]


class ActionLog(Section):
    format: Literal["mentee-action-log"] = "mentee-action-log"
    version: Literal[1] = 1
    env: EnvSettings
    games: Annotated[list[LoggedGame], Field(min_length=1)]


# Plays a log's games under the given settings, and yields each as a rollout.
Renderer = Callable[[ActionLog, EnvSettings], Iterator[Rollout]]


def differences(recorded: EnvSettings, wanted: EnvSettings) -> list[str]:
    """The settings under which the recorded actions would mean something else."""
    there, here = (settings.model_dump(exclude=_PRESENTATION) for settings in (recorded, wanted))
    return [f"env.{name} is {there[name]} there and {here[name]} here" for name in there if there[name] != here[name]]
