"""Makes demonstrations: by a script, by a search, or from a trained run."""

import hashlib
import zlib
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

from mentee.actors.envs.factory import EnvDescription
from mentee.actors.evaluation import Evaluator
from mentee.cluster.ray.tasks import open_pool
from mentee.core.errors import MenteeError
from mentee.core.seeds import FIRST_GAME_OF_A_RUN, Purpose
from mentee.core.settings import EXPLORE, Config
from mentee.core.spaces import Spaces
from mentee.demos.create.go_explore import explore
from mentee.demos.create.guided_search import follow_guide, make_guide
from mentee.demos.create.scripted import GENERATORS, generate
from mentee.demos.formats.reader import naming_the_file, read_log
from mentee.demos.formats.writer import is_log, refuse_to_replace, write
from mentee.demos.logs.action_log import ActionLog, LoggedEpisode
from mentee.demos.logs.playback import misfit, play_back
from mentee.run.trained import TrainedPolicy

Announce = Callable[[str], None]


def generate_file(
    config: Config, spaces: Spaces, path: Path, address: str | None = None, announce: Announce = print
) -> ActionLog:
    """By what `expert.demos` names: a script, or a recording for a search to follow. Failing that, by what can play."""
    refuse_to_replace(path)
    if not is_log(path):
        # Plain arrays have no place for corrections, without which a detour would be imitated.
        config = config.model_copy(update={"expert": config.expert.model_copy(update={"detours": 0})})
    # A recipe may name the very file that is to be made.
    named = [source for source in config.expert.demos if Path(source) != path.absolute()]
    playing = [name for name, (playable, _) in GENERATORS.items() if config.env.id.startswith(playable)]
    source, *others = named or ([] if config.map else playing[:1]) or [EXPLORE]
    if others:
        raise MenteeError("Games are made by one script, or from one recording. Give only that in expert.demos.")
    if source in GENERATORS:
        log = ActionLog(env=config.env, games=[logged for logged, _ in generate(source, config)])
    elif config.map:
        guiding = None if source == EXPLORE else read_log(Path(source), config.env, timing=False)
        log = _search(config, guiding, address, announce)
    elif named:
        raise MenteeError(f"To follow {source}, a search needs a map. Set map.exact and map.near, or name a generator.")
    else:
        raise MenteeError(
            f"No generator plays {config.env.id}, and a search needs a map. There are {', '.join(GENERATORS)}. "
            "Or name a trained run, or use `mentee demos record`."
        )
    write(log, path, EnvDescription(config.env, spaces, None))
    return log


def generate_from_run(trained: TrainedPolicy, path: Path, least: float | None) -> ActionLog:
    """`expert.episodes` games, less those that score below `least`."""
    refuse_to_replace(path)
    config = trained.config
    # Each policy has games of its own, since its run may have learnt from another's.
    first = FIRST_GAME_OF_A_RUN + (zlib.crc32(trained.policy.head.weight.numpy().tobytes()) << 20)
    numbers = range(first, first + config.expert.episodes)
    played = Evaluator.of(trained.policy, config).play(numbers, Purpose.DEMONSTRATION)
    if not (
        games := [
            LoggedEpisode.of(game.seed, game.score, game.actions)
            for game in played
            if least is None or game.score >= least
        ]
    ):
        raise MenteeError(f"No game reached {least:,g}: the best had {max(game.score for game in played):,g}.")
    log = ActionLog(env=config.env, games=games)
    with naming_the_file(path):
        for _ in play_back(enumerate(games, 1), config.env):
            pass
    write(log, path, EnvDescription(config.env, trained.spaces, None))
    return log


class Source(NamedTuple):
    """An entry of `expert.demos`."""

    name: str
    log: ActionLog | None = None  # its content, if that has been read already


def run_searches(config: Config, folder: Path, address: str | None, announce: Announce) -> list[Source]:
    """The sources of `expert.demos`, once any search that they call for has been run and saved in `folder`.

    Given a map, `explore` calls for a search, and so does a log that differs from the run only in its timing.
    """
    sources = []
    for name in config.expert.demos:
        path = Path(name)
        may_be_a_log = path.is_absolute() and path.is_file() and path.suffix.lower() != ".npz"
        log = read_log(path, config.env, timing=False) if config.map and may_be_a_log else None
        if name == EXPLORE or (log and misfit(log, config.env)):
            log = _search(config, log, address, announce)
            digest = hashlib.sha256(log.model_dump_json().encode()).hexdigest()[:8]
            name = str(folder.absolute() / f"searched-{digest}-{path.stem}.json")
            write(log, Path(name), None)
        sources.append(Source(name, log))
    return sources


def _search(config: Config, guiding: ActionLog | None, address: str | None, announce: Announce) -> ActionLog:
    games, steps, count = [], 0, config.expert.episodes
    with open_pool(address, config, announce) as pool:
        if not guiding:
            game, steps = explore(config, pool, announce)
            announce(f"Exploring found a game of {game.score:,g} points, in {steps:,} steps.")
            guiding = ActionLog(env=config.env, games=[game])
        announce(f"Searching for {count} games, {pool.width} at a time.")
        guide = make_guide(guiding, config)
        for game, effort in pool.run([partial(follow_guide, guide, config, number) for number in range(count)]):
            games.append(game)
            steps += effort
            announce(f"Game {len(games)} of {count}: score {game.score:,g} in {len(game.actions):,} steps.")
    announce(f"The search took {steps:,} steps of the emulator.")
    return ActionLog(env=config.env, games=games, search_steps=steps)
