"""Makes demonstrations: by a script, by a search, or from a trained run."""

import hashlib
import zlib
from collections.abc import Callable
from functools import partial
from pathlib import Path

from mentee.actors.catalogue import Description
from mentee.actors.evaluation import play_games
from mentee.actors.exploration import EXPLORE, explore
from mentee.actors.generators import GENERATORS, generate
from mentee.actors.guided_search import follow, make_guide
from mentee.actors.playback import misfit, render
from mentee.cluster.tasks import open_pool
from mentee.core.action_log import ActionLog
from mentee.core.errors import MenteeError
from mentee.core.seeds import FIRST_GAME_OF_A_RUN, Purpose
from mentee.core.settings import Config
from mentee.core.spaces import Spaces
from mentee.demos.converting import is_log, refuse_to_replace, write
from mentee.demos.reading import read_log
from mentee.replay.files import blaming
from mentee.trained import Trained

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
        log = ActionLog(env=config.env, games=[game.logged for game in generate(source, config)])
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
    write(log, path, Description(config.env, spaces, None))
    return log


def generate_from_run(trained: Trained, path: Path, least: float | None) -> ActionLog:
    """`expert.episodes` games, less those that score below `least`."""
    refuse_to_replace(path)
    config = trained.config
    # Each policy has games of its own, since its run may have learnt from another's.
    first = FIRST_GAME_OF_A_RUN + (zlib.crc32(trained.policy.head.weight.numpy().tobytes()) << 20)
    numbers = range(first, first + config.expert.episodes)
    played = play_games(trained.policy, config, numbers, trained.greedy, Purpose.DEMONSTRATION)
    if not (games := [game.logged() for game in played if least is None or game.score >= least]):
        raise MenteeError(f"No game reached {least:,g}: the best had {max(game.score for game in played):,g}.")
    log = ActionLog(env=config.env, games=games)
    with blaming(path):
        for _ in render(enumerate(games, 1), config.env):
            pass
    write(log, path, Description(config.env, trained.spaces, None))
    return log


def with_searches_done(config: Config, folder: Path, address: str | None, announce: Announce) -> Config:
    """`explore`, and each recording that is off only in its timing, give way to searched games in the folder."""
    sources = []
    for source in config.expert.demos:
        guiding = _off_in_timing(Path(source), config) if config.map else None
        if guiding or source == EXPLORE:
            log = _search(config, guiding, address, announce)
            digest = hashlib.sha256(log.model_dump_json().encode()).hexdigest()[:8]
            path = folder.absolute() / f"searched-{digest}-{Path(source).stem}.json"
            write(log, path, None)
            source = str(path)
        sources.append(source)
    return config.model_copy(update={"expert": config.expert.model_copy(update={"demos": sources})})


def _off_in_timing(path: Path, config: Config) -> ActionLog | None:
    if not path.is_absolute() or not path.is_file() or path.suffix.lower() == ".npz":
        return None
    log = read_log(path, config.env, timing=False)
    return log if misfit(log, config.env) else None


def _search(config: Config, guiding: ActionLog | None, address: str | None, announce: Announce) -> ActionLog:
    games, steps, count = [], 0, config.expert.episodes
    with open_pool(address, config, announce) as pool:
        if not guiding:
            game, steps = explore(config, pool, announce)
            announce(f"Exploring found a game of {game.score:,g} points, in {steps:,} steps.")
            guiding = ActionLog(env=config.env, games=[game])
        announce(f"Searching for {count} games, {pool.width} at a time.")
        guide = make_guide(guiding, config)
        for game, effort in pool.run([partial(follow, guide, config, number) for number in range(count)]):
            games.append(game)
            steps += effort
            announce(f"Game {len(games)} of {count}: score {game.score:,g} in {len(game.actions):,} steps.")
    announce(f"The search took {steps:,} steps of the emulator.")
    return ActionLog(env=config.env, games=games, search_steps=steps)
