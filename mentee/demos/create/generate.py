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
from mentee.core.seeds import FIRST_GENERATED_EPISODE, Purpose
from mentee.core.settings import EXPLORE, Config
from mentee.core.spaces import Spaces
from mentee.demos.create.go_explore import explore
from mentee.demos.create.guided_search import follow_guide, make_guide
from mentee.demos.create.scripted import GENERATORS, generate
from mentee.demos.formats.reader import has_log_format, naming_the_file, read_log
from mentee.demos.formats.writer import check_new_target, is_log, write
from mentee.demos.logs.action_log import ActionLog, LoggedEpisode
from mentee.demos.logs.playback import misfit, play_back
from mentee.run.trained import TrainedPolicy

Announce = Callable[[str], None]


def generate_file(
    config: Config, spaces: Spaces, path: Path, address: str | None = None, announce: Announce = print
) -> ActionLog:
    """Make demonstrations as `expert.demos` says, write them to `path`, and return their log.

    That setting may name a scripted expert, `explore`, or a recording for a search to follow. If it names nothing, a
    config with a map is explored, and any other is played by a scripted expert that knows its environment.
    """
    check_new_target(path)
    if not is_log(path):
        # Plain arrays have no place for corrections, without which a detour would be imitated.
        config = config.model_copy(update={"expert": config.expert.model_copy(update={"detours": 0})})
    # A recipe may name the very file that is to be made.
    named = [source for source in config.expert.demos if Path(source) != path.absolute()]
    source, *others = named or [_default_source(config)]
    if others:
        raise MenteeError("Episodes are made by one script, or from one recording. Give only that in expert.demos.")
    if source in GENERATORS:
        log = ActionLog(env=config.env, games=[logged for logged, _ in generate(source, config)])
    elif config.map:
        guide_log = None if source == EXPLORE else read_log(Path(source), config.env, timing=False)
        log = _search(config, guide_log, address, announce)
    elif named:
        raise MenteeError(f"To follow {source}, a search needs a map. Set map.exact and map.near, or name a generator.")
    else:
        raise MenteeError(
            f"No generator plays {config.env.id}, and a search needs a map. There are {', '.join(GENERATORS)}. "
            "Or name a trained run, or use `mentee demos record`."
        )
    write(log, path, EnvDescription(config.env, spaces, None))
    return log


def _default_source(config: Config) -> str:
    if not config.map:
        for name, (id_prefix, _) in GENERATORS.items():
            if config.env.id.startswith(id_prefix):
                return name
    return EXPLORE


def generate_from_run(trained: TrainedPolicy, path: Path, least: float | None) -> ActionLog:
    """Play `expert.episodes` episodes with a trained policy, and write those that score at least `least` to `path`."""
    check_new_target(path)
    config = trained.config
    # Derive the seeds from the weights, since this run may have learnt from another policy's demonstrations.
    first = FIRST_GENERATED_EPISODE + (zlib.crc32(trained.policy.head.weight.numpy().tobytes()) << 20)
    numbers = range(first, first + config.expert.episodes)
    played = Evaluator.of(trained.policy, config).play(numbers, Purpose.DEMONSTRATION)
    kept = [episode for episode in played if least is None or episode.score >= least]
    if not kept:
        best = max(episode.score for episode in played)
        raise MenteeError(f"No episode reached {least:,g}: the best had {best:,g}.")
    episodes = [LoggedEpisode.of(episode.seed, episode.score, episode.actions) for episode in kept]
    log = ActionLog(env=config.env, games=episodes)
    # Check that each episode replays to its score.
    with naming_the_file(path):
        for _ in play_back(enumerate(episodes, 1), config.env):
            pass
    write(log, path, EnvDescription(config.env, trained.spaces, None))
    return log


class Source(NamedTuple):
    """An entry of `expert.demos`."""

    name: str
    log: ActionLog | None = None  # its content, if that has been read already


def run_searches(config: Config, folder: Path, address: str | None, announce: Announce) -> list[Source]:
    """Run the searches that `expert.demos` calls for, save their logs in `folder`, and return all the sources.

    Given a map, `explore` calls for a search, and so does a log that differs from the run only in its timing.
    """
    sources = []
    for name in config.expert.demos:
        path = Path(name)
        may_be_searched = config.map and path.is_absolute() and has_log_format(path)
        log = read_log(path, config.env, timing=False) if may_be_searched else None
        if name == EXPLORE or (log and misfit(log, config.env)):
            log = _search(config, log, address, announce)
            digest = hashlib.sha256(log.model_dump_json().encode()).hexdigest()[:8]
            name = str(folder.absolute() / f"searched-{digest}-{path.stem}.json")
            write(log, Path(name), None)
        sources.append(Source(name, log))
    return sources


def _search(config: Config, guide_log: ActionLog | None, address: str | None, announce: Announce) -> ActionLog:
    """Find `expert.episodes` episodes by following a log. Without one, first find an episode to follow by exploring."""
    episodes = []
    steps = 0
    count = config.expert.episodes
    with open_pool(address, config, announce) as pool:
        if not guide_log:
            episode, steps = explore(config, pool, announce)
            announce(f"Exploring found an episode of {episode.score:,g} points, in {steps:,} steps.")
            guide_log = ActionLog(env=config.env, games=[episode])
        announce(f"Searching for {count} episodes, {pool.width} at a time.")
        guide = make_guide(guide_log, config)
        jobs = [partial(follow_guide, guide, config, number) for number in range(count)]
        for episode, search_steps in pool.run(jobs):
            episodes.append(episode)
            steps += search_steps
            announce(f"Episode {len(episodes)} of {count}: score {episode.score:,g} in {len(episode.actions):,} steps.")
    announce(f"The search took {steps:,} steps of the emulator.")
    return ActionLog(env=config.env, games=episodes, search_steps=steps)
