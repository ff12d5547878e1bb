"""`mentee demos record`: records a person's episodes, and saves each as soon as it ends."""

from collections.abc import Callable, Iterator
from itertools import count, cycle
from pathlib import Path

import numpy as np

from mentee.actors.envs.factory import make_unlimited, with_rendering
from mentee.actors.envs.rewindable import RewindableEnv, SavedState
from mentee.core.errors import MenteeError
from mentee.core.seeds import FIRST_RECORDED_EPISODE, Purpose, derive_seed
from mentee.core.settings import Config
from mentee.demos.create.keyboard import Keyboard
from mentee.demos.create.window import HELP, play_in_window
from mentee.demos.formats.reader import naming_the_file, read_log
from mentee.demos.formats.writer import is_log, write
from mentee.demos.logs.action_log import ActionLog
from mentee.demos.logs.playback import checked_steps

_TRIAL_STEPS = 50


def record(
    config: Config, path: Path, start: Path | None, keys: str | None, speed: float, announce: Callable[[str], None]
) -> None:
    """Record episodes at the keyboard into the action log at `path`, adding to it if it exists.

    With `start`, episodes begin where those of that log end.
    """
    if not is_log(path):
        raise MenteeError(f"{path}: name a .json file. `mentee demos convert` makes the other formats from it.")
    if not 0 < speed <= 100:
        raise MenteeError("--speed should be above 0, and at most 100.")
    episodes = list(read_log(path, config.env).games) if path.exists() else []
    with make_unlimited(with_rendering(config.env)) as emulator:
        env = RewindableEnv(emulator, config.seed)
        _check_that_it_repeats(env)
        keyboard = Keyboard(env.choices, emulator.action_names, keys)
        start_states = _end_states(start, config, env) if start else _fresh_starts(config, len(episodes), env)
        announce(f"Keys: {keyboard}. {HELP}")
        for episode in play_in_window(env, start_states, keyboard, speed):
            episodes.append(episode)
            write(ActionLog(env=config.env, games=episodes), path, None)
            announce(
                f"Saved episode {len(episodes)} in {path}: score {episode.score:,g} in {len(episode.actions):,} steps."
            )


def _fresh_starts(config: Config, recorded: int, env: RewindableEnv) -> Iterator[SavedState]:
    """Yield the first states of new episodes, with seeds that follow those of the `recorded` ones."""
    for number in count(FIRST_RECORDED_EPISODE + recorded):
        seed = derive_seed(config.seed, Purpose.DEMONSTRATION, number)
        yield SavedState(seed, actions=env.actions[:0], score=0, snapshot=None)


def _end_states(path: Path, config: Config, env: RewindableEnv) -> Iterator[SavedState]:
    """Return the last states of a log's episodes, in an endless cycle. Each episode is checked by replaying it."""
    ends = []
    for number, episode in enumerate(read_log(path, config.env).games, 1):
        score = episode.plain_score()
        env.emulator.reset(episode.seed)
        with naming_the_file(path):
            *_, last = checked_steps(env.emulator, episode, number)
            if last.terminated or last.truncated:
                raise MenteeError(f"episode {number} is over, so there is nothing to go on from")
        ends.append(SavedState(episode.seed, np.array(episode.actions, env.actions.dtype), score, snapshot=None))
    return cycle(ends)


def _check_that_it_repeats(env: RewindableEnv) -> None:
    """Raise if the environment is not deterministic, before a person records episodes that could not be replayed."""
    start = env.save()._replace(snapshot=None)
    trials = []
    for _ in range(2):
        env.restore(start)
        seen = []
        for action in np.random.default_rng(0).choice(env.choices, _TRIAL_STEPS).tolist():
            step = env.play(action)
            seen += [step.reward, *(array.tobytes() for array in step.observation.values())]
            if step.terminated or step.truncated:
                break
        trials.append(seen)
    if trials[0] != trials[1]:
        raise MenteeError(
            f"{env.emulator.settings.id} plays differently from the same seed, so a recording could not be played "
            "again. Draw all its chance from self.np_random."
        )
