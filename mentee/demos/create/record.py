"""`demos record`: a person's games, each saved as soon as it ends."""

from collections.abc import Callable, Iterator
from itertools import count, cycle
from pathlib import Path

import numpy as np

from mentee.actors.envs.factory import make_unlimited, visible
from mentee.actors.envs.rewindable import RewindableEnv, SavedState
from mentee.core.errors import MenteeError
from mentee.core.seeds import FIRST_RECORDED_GAME, Purpose, derive_seed
from mentee.core.settings import Config
from mentee.demos.create.keyboard import Keyboard
from mentee.demos.create.window import HELP, record_games
from mentee.demos.formats.reader import naming_the_file, read_log
from mentee.demos.formats.writer import is_log, write
from mentee.demos.logs.action_log import ActionLog
from mentee.demos.logs.playback import checked_steps

_TRIAL_STEPS = 50


def record(
    config: Config, path: Path, start: Path | None, keys: str | None, speed: float, announce: Callable[[str], None]
) -> None:
    """A file that exists is added to. With `start`, games begin where those of that log end."""
    if not is_log(path):
        raise MenteeError(f"{path}: name a .json file. `mentee demos convert` makes the other formats from it.")
    if not 0 < speed <= 100:
        raise MenteeError("--speed should be above 0, and at most 100.")
    games = list(read_log(path, config.env).games) if path.exists() else []
    with make_unlimited(visible(config.env)) as emulator:
        tape = RewindableEnv(emulator, config.seed)
        _check_that_it_repeats(tape)
        keyboard = Keyboard(tape.choices, emulator.action_names, keys)
        beginnings = _ends_of(start, config, tape) if start else _fresh_starts(config, len(games), tape)
        announce(f"Keys: {keyboard}. {HELP}")
        for game in record_games(tape, beginnings, keyboard, speed):
            games.append(game)
            write(ActionLog(env=config.env, games=games), path, None)
            announce(f"Saved game {len(games)} in {path}: score {game.score:,g} in {len(game.actions):,} steps.")


def _fresh_starts(config: Config, recorded: int, tape: RewindableEnv) -> Iterator[SavedState]:
    for number in count(FIRST_RECORDED_GAME + recorded):
        yield SavedState(derive_seed(config.seed, Purpose.DEMONSTRATION, number), tape.actions[:0], 0, None)


def _ends_of(path: Path, config: Config, tape: RewindableEnv) -> Iterator[SavedState]:
    ends = []
    for number, game in enumerate(read_log(path, config.env).games, 1):
        score = game.plain_score()
        tape.emulator.reset(game.seed)
        with naming_the_file(path):
            *_, last = checked_steps(tape.emulator, game, number)
            if last.terminated or last.truncated:
                raise MenteeError(f"game {number} is over, so there is nothing to go on from")
        ends.append(SavedState(game.seed, np.array(game.actions, tape.actions.dtype), score, None))
    return cycle(ends)


def _check_that_it_repeats(tape: RewindableEnv) -> None:
    """Before a person has spent time on games that could not be played again."""
    beginning, trials = tape.mark()._replace(snapshot=None), []
    for _ in range(2):
        tape.go_to(beginning)
        seen = []
        for action in np.random.default_rng(0).choice(tape.choices, _TRIAL_STEPS).tolist():
            step = tape.play(action)
            seen += [step.reward, *(array.tobytes() for array in step.observation.values())]
            if step.terminated or step.truncated:
                break
        trials.append(seen)
    if trials[0] != trials[1]:
        raise MenteeError(
            f"{tape.emulator.settings.id} plays differently from the same seed, so a recording could not be played "
            "again. Draw all its chance from self.np_random."
        )
