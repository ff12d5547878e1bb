"""`demos gaps`: where a trained agent leaves its demonstrations behind, and finds no more reward."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from mentee.actors.envs.factory import make_unlimited, visible
from mentee.actors.evaluation import Evaluator
from mentee.core.batches import gather_frames
from mentee.core.errors import MenteeError
from mentee.core.nn.policy import Policy
from mentee.core.rollout import Rollout
from mentee.core.seeds import FIRST_GAP_GAME, Purpose
from mentee.core.system.files import write_atomically
from mentee.demos.create.generate import Source
from mentee.demos.dataset import load_dataset
from mentee.demos.formats.writer import write
from mentee.demos.logs.action_log import ActionLog, LoggedEpisode
from mentee.demos.logs.playback import checked_steps, play_back
from mentee.replay.store.chunks import unpack
from mentee.run.trained import TrainedPolicy

_MOST_GAPS = 8
_MOST_KNOWN_STATES, _STATES_SAMPLED, _BATCH = 100_000, 1000, 512
# A game has strayed once most of this many steps are far from every demonstration.
_LASTING = 8
# A saved state lies this many steps earlier, so that a person can take over in time.
_RUN_UP = 8


class _Straying(NamedTuple):
    game: LoggedEpisode
    step: int
    features: Tensor
    steps_lost: int


def report_gaps(trained: TrainedPolicy, folder: Path, episodes: int) -> list[dict[str, Any]]:
    """For each gap, the worst first: its figures, a picture, and an action log that ends just before it."""
    config, policy = trained.config, trained.policy
    if not config.expert.demos:
        raise MenteeError("The run has no demonstrations, so it needs them everywhere. Start with `demos record`.")
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise MenteeError(f"{folder} exists already. Choose another name, or remove it.")
    trained.folder.fetch_demonstrations()
    sources = [Source(str(name)) for name in (*config.expert.demos, *trained.folder.added_files())]
    chunks = load_dataset(config, trained.spaces, sources, to_train=False).chunks
    thinning = -(-sum(chunks.sizes) // _MOST_KNOWN_STATES)
    known = torch.cat([_features(policy, unpack(chunk))[::thinning] for chunk in chunks])
    usual = _usual_distance(known)
    numbers = range(FIRST_GAP_GAME, FIRST_GAP_GAME + episodes)
    played = Evaluator.of(policy, config).play(numbers, Purpose.DEMONSTRATION)
    games = [LoggedEpisode.of(game.seed, game.score, game.actions) for game in played]
    strayings: list[_Straying] = []
    for game, (rollout, *_) in zip(games, play_back(enumerate(games, 1), config.env), strict=True):
        strayings += _strayings(game, rollout, _features(policy, rollout), known, usual)
    gaps = [
        _describe(group, trained, folder / f"gap-{rank}")
        for rank, group in enumerate(_grouped(strayings, 2 * usual)[:_MOST_GAPS], 1)
    ]
    summary = {"format_version": 1, "games": episodes, "gaps": gaps}
    write_atomically(folder / "gaps.json", json.dumps(summary, indent=2).encode())
    return gaps


@torch.inference_mode()
def _features(policy: Policy, game: Rollout) -> Tensor:
    """Of each state. The policy's last layer keeps what matters for acting, which raw pixels drown."""
    tables = {name: torch.from_numpy(table) for name, table in game.frames().items()}
    batches = torch.from_numpy(game.frame_rows()[:, 0, :-1]).split(_BATCH)
    states = ({name: gather_frames(table, rows) for name, table in tables.items()} for rows in batches)
    return torch.cat([policy.encoder(policy.normalise(batch)) for batch in states])


def _usual_distance(known: Tensor) -> float:
    """How far a demonstrated state may lie from the nearest other one: at least half as far as one step goes."""
    sample = known[:: max(1, len(known) // _STATES_SAMPLED)]
    nearest_other = torch.cdist(sample, known).topk(min(2, len(known)), largest=False).values[:, -1]
    strides = known.diff(dim=0, append=known[:1]).norm(dim=1)
    return float(max(nearest_other.quantile(0.95), strides.median() / 2))


def _strayings(
    game: LoggedEpisode, rollout: Rollout, features: Tensor, known: Tensor, usual: float
) -> Iterator[_Straying]:
    """The first, if any, after the game's last reward."""
    far = torch.cat([torch.cdist(batch, known).amin(1) for batch in features.split(_BATCH)]).numpy() > usual
    far[: np.flatnonzero(rollout.rewards > 0).max(initial=-1) + 1] = False
    # A game that ends far away has not come back.
    ahead = np.convolve(np.pad(far, (0, _LASTING - 1), mode="edge"), np.ones(_LASTING), mode="valid")
    lasting = far & (ahead > _LASTING / 2)
    if lasting.any():
        step = int(lasting.argmax())
        yield _Straying(game, step, features[step], int(far[step:].sum()))


def _grouped(strayings: list[_Straying], radius: float) -> list[list[_Straying]]:
    """Those with the most neighbours first. Each group begins with the one at its middle."""
    groups = []
    while strayings:
        features = torch.stack([straying.features for straying in strayings])
        close = (torch.cdist(features, features) <= radius).fill_diagonal_(True).tolist()
        middle = max(range(len(strayings)), key=lambda at: (sum(close[at]), strayings[at].steps_lost))
        others = [(straying, close[middle][at]) for at, straying in enumerate(strayings) if at != middle]
        groups.append([strayings[middle], *(straying for straying, near in others if near)])
        strayings = [straying for straying, near in others if not near]
    return groups


def _describe(group: list[_Straying], trained: TrainedPolicy, stem: Path) -> dict[str, Any]:
    import cv2

    env, (game, at, *_) = trained.config.env, group[0]
    with make_unlimited(visible(env)) as emulator:
        emulator.reset(game.seed)
        steps = checked_steps(emulator, game, 1)
        rewards = [next(steps).reward for _ in range(at)]
        memory, screen = emulator.ram(), emulator.screen()
    addresses = trained.config.map.exact + trained.config.map.near
    facts = {"games": len(group), "steps_lost": sum(member.steps_lost for member in group), "step": at}
    gap = facts | {"score": sum(rewards), "place": (memory[addresses] if addresses else memory[:16]).tolist()}
    if screen is not None:
        gap["picture"] = stem.with_suffix(".png").name
        write_atomically(stem.with_suffix(".png"), cv2.imencode(".png", screen[..., ::-1])[1].tobytes())
    length = max(1, at - _RUN_UP)
    if length <= at:
        gap["start"] = stem.with_suffix(".json").name
        start = LoggedEpisode(seed=game.seed, score=sum(rewards[:length]), actions=game.actions[:length])
        write(ActionLog(env=env, games=[start]), stem.with_suffix(".json"), None)
    return gap
