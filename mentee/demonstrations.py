"""Loads a run's demonstrations, and serves the `demos` commands."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from mentee.actors.catalogue import Description
from mentee.actors.generators import GENERATORS, generate
from mentee.actors.playback import render, replay_scores
from mentee.core.action_log import ActionLog
from mentee.core.errors import MenteeError, nearest
from mentee.core.files import write_atomically
from mentee.core.rollout import Rollout, returns_to_go
from mentee.core.settings import Config
from mentee.core.spaces import Spaces
from mentee.recipes import read_recipe, users_path
from mentee.replay.chunks import Chunk, pack
from mentee.replay.files import SUFFIXES, blaming, find_files, open_file, read_games
from mentee.replay.npz import npz_bytes


def load_demonstrations(config: Config, spaces: Spaces, off_policy: bool) -> list[Chunk]:
    """One chunk for each game. Only one game at a time is held uncompressed."""
    chunks = []
    for source in config.expert.demos:
        for game in _games(source, config, spaces, corrected=not off_policy):
            if objection := _objection(game, config, off_policy):
                raise MenteeError(f"expert.demos: a game in {source} {objection}.")
            chunks.append(pack(game))
    return chunks


def inspect(path: Path, recipe: str | None) -> dict[str, Any]:
    """Each game's steps and score and, given a recipe or an id, why the file does not fit it, if it does not."""
    wanted = _environment(recipe) if recipe else None
    games: list[tuple[int, float]] = []
    misfits = []
    for file in find_files(users_path(path)):
        with blaming(file):
            content = open_file(file)
            trusted = wanted.settings if wanted else None
            games += replay_scores(content, trusted) if isinstance(content, ActionLog) else content.scores()
        if wanted:
            try:
                next(read_games(file, wanted.settings, wanted.spaces, render))
            except MenteeError as error:
                misfits.append(str(error))
    scores = [None if np.isnan(score) else score for _, score in games]
    return {"episodes": len(games), "steps": [steps for steps, _ in games], "scores": scores, "misfits": misfits}


def generate_file(config: Config, spaces: Spaces, path: Path) -> ActionLog:
    if path.suffix.lower() not in SUFFIXES:
        raise MenteeError(f"{path}: name a .json file for an action log, or an .npz file for plain arrays.")
    if path.exists():
        raise MenteeError(f"{path} exists already. Choose another name, or remove it.")
    playing = [name for name, (playable, _) in GENERATORS.items() if config.env.id.startswith(playable)]
    if not playing:
        raise MenteeError(f"No generator plays {config.env.id}. There are {', '.join(GENERATORS)}.")
    if not (as_log := path.suffix.lower() == ".json"):
        # Plain arrays have no place for corrections, without which a detour would be imitated.
        config = config.model_copy(update={"expert": config.expert.model_copy(update={"detours": 0})})
    logged, rollouts = zip(*generate(playing[0], config), strict=True)
    log = ActionLog(env=config.env, games=list(logged))
    write_atomically(path, log.model_dump_json().encode() if as_log else npz_bytes(rollouts, config.env, spaces))
    return log


def _environment(recipe: str) -> Description:
    # The algorithms' settings come with PyTorch, which the rest of `demos info` does without.
    from mentee.config import resolve

    config, blueprint = resolve(read_recipe(recipe), {})
    return Description(config.env, blueprint.spaces, None)


def _games(source: str, config: Config, spaces: Spaces, corrected: bool) -> Iterator[Rollout]:
    path = Path(source)
    if source in GENERATORS:
        yield from (game.rollout for game in generate(source, config, corrected))
    elif path.exists():
        for file in find_files(path):
            yield from read_games(file, config.env, spaces, partial(render, corrected=corrected))
    else:
        hint = nearest(path.name, [*GENERATORS, *(file.name for file in path.parent.glob("*"))])
        if "," in source or not hint:
            hint = " Write several as [first.npz,second.json], and none as []."
        raise MenteeError(f"expert.demos: there is no file, folder or generator {source}.{hint}")


def _objection(game: Rollout, config: Config, off_policy: bool) -> str | None:
    expert = config.expert
    if game.steps > expert.cache // 2:
        return f"has {game.steps:,} steps; raise expert.cache to twice that"
    if np.isnan(game.rewards).any():
        if expert.advantage != "simple":
            return "has no rewards; set expert.advantage=simple"
        if off_policy and expert.share:
            return "has no rewards, so it cannot be replayed; set expert.share=0 and expert.weight=1 to imitate it"
    elif expert.advantage == "reward" and returns_to_go(game.rewards, game.ended, config.algo.gamma).min() < 0:
        return "has negative returns, with which expert.advantage=reward pushes away from the expert; use simple"
    return None
