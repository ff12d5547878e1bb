"""`demos gaps`: finds where a trained agent leaves its demonstrations behind, and earns no more reward."""

import json
import math
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from mentee.actors.envs.factory import make_unlimited, with_rendering
from mentee.actors.evaluation import Evaluator
from mentee.core.batches import gather_frames
from mentee.core.errors import MenteeError
from mentee.core.nn.policy import Policy
from mentee.core.rollout import Rollout
from mentee.core.seeds import FIRST_GAP_EPISODE, Purpose
from mentee.core.system.files import write_atomically
from mentee.demos.create.generate import Source
from mentee.demos.dataset import load_dataset
from mentee.demos.formats.writer import write
from mentee.demos.logs.action_log import ActionLog, LoggedEpisode
from mentee.demos.logs.playback import checked_steps, play_back
from mentee.replay.store.chunks import unpack
from mentee.run.trained import TrainedPolicy

_MOST_GAPS = 8
_MOST_KNOWN_STATES = 100_000
_STATES_SAMPLED = 1000
_BATCH = 512
# An episode has left the demonstrations once most of this many steps are far from all of them.
_LASTING = 8
# A saved state lies this many steps earlier, so that a person can take over in time.
_RUN_UP = 8


class _Departure(NamedTuple):
    """The step at which an episode left the demonstrations."""

    episode: LoggedEpisode
    step: int
    features: Tensor
    steps_lost: int  # how many from then on were far from every demonstration


def report_gaps(trained: TrainedPolicy, folder: Path, episodes: int) -> list[dict[str, Any]]:
    """Play episodes, and return the figures of each gap in the demonstrations, the worst first.

    `folder` gets those figures, a picture of each gap, and an action log that ends just before it.
    """
    config = trained.config
    policy = trained.policy
    if not config.expert.demos:
        raise MenteeError("The run has no demonstrations, so it needs them everywhere. Start with `demos record`.")
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise MenteeError(f"{folder} exists already. Choose another name, or remove it.")
    trained.folder.fetch_demonstrations()
    sources = [Source(str(name)) for name in (*config.expert.demos, *trained.folder.added_files())]
    chunks = load_dataset(config, trained.spaces, sources, to_train=False).chunks
    thinning = math.ceil(sum(chunks.sizes) / _MOST_KNOWN_STATES)
    known = torch.cat([_features(policy, unpack(chunk))[::thinning] for chunk in chunks])
    usual = _usual_distance(known)
    numbers = range(FIRST_GAP_EPISODE, FIRST_GAP_EPISODE + episodes)
    evaluated = Evaluator.of(policy, config).play(numbers, Purpose.DEMONSTRATION)
    logged = [LoggedEpisode.of(episode.seed, episode.score, episode.actions) for episode in evaluated]
    departures = []
    for episode, played in zip(logged, play_back(enumerate(logged, 1), config.env), strict=True):
        features = _features(policy, played.rollout)
        if departure := _find_departure(episode, played.rollout, features, known, usual):
            departures.append(departure)
    groups = _group_nearby(departures, 2 * usual)[:_MOST_GAPS]
    gaps = [_write_gap(group, trained, folder / f"gap-{rank}") for rank, group in enumerate(groups, 1)]
    summary = {"format_version": 1, "games": episodes, "gaps": gaps}
    write_atomically(folder / "gaps.json", json.dumps(summary, indent=2).encode())
    return gaps


@torch.inference_mode()
def _features(policy: Policy, rollout: Rollout) -> Tensor:
    """Encode each state with the policy, whose last layer keeps what matters for acting. Raw pixels drown that."""
    tables = {name: torch.from_numpy(table) for name, table in rollout.frames().items()}
    batches = torch.from_numpy(rollout.frame_rows()[:, 0, :-1]).split(_BATCH)
    states = ({name: gather_frames(table, rows) for name, table in tables.items()} for rows in batches)
    return torch.cat([policy.encoder(policy.normalise(batch)) for batch in states])


def _usual_distance(known: Tensor) -> float:
    """Return how far a demonstrated state may lie from the nearest other one: at least half a step's distance."""
    sample = known[:: max(1, len(known) // _STATES_SAMPLED)]
    nearest_other = torch.cdist(sample, known).topk(min(2, len(known)), largest=False).values[:, -1]
    strides = known.diff(dim=0, append=known[:1]).norm(dim=1)
    return float(max(nearest_other.quantile(0.95), strides.median() / 2))


def _find_departure(
    episode: LoggedEpisode, rollout: Rollout, features: Tensor, known: Tensor, usual: float
) -> _Departure | None:
    """Find the first step after the episode's last reward at which it leaves the `known` states, if there is one."""
    distances = torch.cat([torch.cdist(batch, known).amin(1) for batch in features.split(_BATCH)])
    is_far = distances.numpy() > usual
    last_reward = np.flatnonzero(rollout.rewards > 0).max(initial=-1)
    is_far[: last_reward + 1] = False
    # An episode that ends far away has not come back, so the padding repeats its last step.
    far_steps_ahead = np.convolve(np.pad(is_far, (0, _LASTING - 1), mode="edge"), np.ones(_LASTING), mode="valid")
    has_left = is_far & (far_steps_ahead > _LASTING / 2)
    if not has_left.any():
        return None
    step = int(has_left.argmax())
    return _Departure(episode, step, features[step], int(is_far[step:].sum()))


def _group_nearby(departures: list[_Departure], radius: float) -> list[list[_Departure]]:
    """Group departures within `radius` of a central one, which leads its group. The largest group comes first."""
    groups = []
    while departures:
        features = torch.stack([departure.features for departure in departures])
        is_close = (torch.cdist(features, features) <= radius).fill_diagonal_(True).tolist()
        centre = max(range(len(departures)), key=lambda index: (sum(is_close[index]), departures[index].steps_lost))
        others = [index for index in range(len(departures)) if index != centre]
        neighbours = [departures[index] for index in others if is_close[centre][index]]
        groups.append([departures[centre], *neighbours])
        departures = [departures[index] for index in others if not is_close[centre][index]]
    return groups


def _write_gap(group: list[_Departure], trained: TrainedPolicy, stem: Path) -> dict[str, Any]:
    """Write the picture and the action log of a group's central departure, and return the gap's figures."""
    import cv2

    env = trained.config.env
    episode = group[0].episode
    step = group[0].step
    with make_unlimited(with_rendering(env)) as emulator:
        emulator.reset(episode.seed)
        steps = checked_steps(emulator, episode, 1)
        rewards = [next(steps).reward for _ in range(step)]
        memory = emulator.ram()
        screen = emulator.screen()
    addresses = trained.config.map.exact + trained.config.map.near
    place = memory[addresses] if addresses else memory[:16]
    gap = {
        "games": len(group),
        "steps_lost": sum(member.steps_lost for member in group),
        "step": step,
        "score": sum(rewards),
        "place": place.tolist(),
    }
    if screen is not None:
        gap["picture"] = stem.with_suffix(".png").name
        write_atomically(stem.with_suffix(".png"), cv2.imencode(".png", screen[..., ::-1])[1].tobytes())
    length = max(1, step - _RUN_UP)
    if length <= step:
        gap["start"] = stem.with_suffix(".json").name
        start = LoggedEpisode(seed=episode.seed, score=sum(rewards[:length]), actions=episode.actions[:length])
        write(ActionLog(env=env, games=[start]), stem.with_suffix(".json"), None)
    return gap
