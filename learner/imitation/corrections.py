"""Corrections that a demonstration lacks: its hand is put off the path, and its action then leads back.

One demonstration shows where the hand went, and not what it was heading for. These examples say that it was the nearest
thing that it did not already carry, wherever the other things are.
"""

import numpy as np
import torch
from torch import Tensor

from mentee.core.actions import ContinuousActions
from mentee.core.batches import ExpertBatch, SequenceBatch
from mentee.core.settings import Config
from mentee.core.spaces import VECTOR, Spaces
from mentee.core.system.devices import upload

# The usual offset is one step of the hand at full speed, and this share of the distance to its target.
_OFFSET_SHARE = 0.3
# An offset is undone in this share of an episode's steps, or in so many if that is less.
_RETURN_SHARE, _SLOWEST_RETURN = 1 / 6, 12
# How far things that do not matter are moved, in steps at full speed.
_SCATTER = 12
# A point is carried if it strays from the hand by less than this share of the hand's own move.
_CARRIED = 0.8
# A point this much further away than the target counts as the target too, as its copy from a step ago does.
_AS_NEAR = 1.2


def takes_corrections(config: Config, spaces: Spaces) -> bool:
    bounded = isinstance(spaces.actions, ContinuousActions) and spaces.actions.bounded
    return bounded and not (spaces.images or spaces.memory) and config.expert.advantage == "simple"


def corrections_objection(config: Config, spaces: Spaces) -> str | None:
    if not (points := config.expert.points):
        return None
    if not takes_corrections(config, spaces):
        return "expert.points needs bounded continuous actions, expert.advantage=simple, and neither images nor memory"
    if len(points) < 2 or len(set(map(len, points))) > 1 or not 0 < len(points[0]) <= spaces.actions.width:
        return "expert.points needs two or more lists of one length, which is at most the number of actions"
    if np.max(points) >= spaces.vector_width:
        return f"expert.points counts from 0, and the observation's vector has {spaces.vector_width} numbers"
    return None


def corrected(
    steps: SequenceBatch, points: list[list[int]], episode_length: float, rng: np.random.Generator
) -> ExpertBatch:
    """`steps` are paths of one step. `points` has the hand's columns, and then each other point's."""
    columns = upload(np.array(points), steps.actions.device)
    before, after = steps.states[VECTOR][:, :, -1, columns]  # [B, points, axes]
    count, _, axes = before.shape
    actions, return_steps = steps.actions[0].clone(), np.clip(_RETURN_SHARE * episode_length, 1, _SLOWEST_RETURN)
    speed = _lengths((after - before)[:, 0]).sum() / _lengths(actions[:, :axes]).sum().clamp(min=1e-6)

    def noise(*shape: int) -> Tensor:
        return upload(rng.standard_normal(shape, np.float32), before.device)

    distances = free_distances(before, after)
    carried = distances.isinf()
    to_target = distances.amin(1, keepdim=True).nan_to_num(posinf=0)
    offsets = noise(count, 1, axes) * noise(count, 1, 1).abs() * (speed + _OFFSET_SHARE * to_target)
    bystanders = ~carried & (distances > _AS_NEAR * to_target)
    # The whole scene moves too.
    scatter = _SCATTER * speed * (bystanders * noise(*before.shape) + noise(count, 1, axes))
    vectors = steps.states[VECTOR][0].clone()
    vectors[:, :, columns] += (carried * offsets + scatter)[:, None]
    actions[:, :axes] = (actions[:, :axes] - offsets[:, 0] / (return_steps * speed).clamp(min=1e-9)).clamp(-1, 1)
    return ExpertBatch({VECTOR: vectors}, actions, torch.zeros_like(steps.rewards[0]))


def free_distances(before: Tensor, after: Tensor) -> Tensor:
    """[B, points, 1]: from the hand to each point before a step. It is infinite for the hand and what that carries."""
    moves = after - before
    carried = _lengths(moves - moves[:, :1]) <= _CARRIED * _lengths(moves[:, :1])
    return _lengths(before - before[:, :1]).masked_fill(carried, torch.inf)


def _lengths(vectors: Tensor) -> Tensor:
    return vectors.norm(dim=-1, keepdim=True)
