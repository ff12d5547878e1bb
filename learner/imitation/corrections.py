"""Synthetic corrections for robot demonstrations: the hand is displaced, and the action is changed to lead back.

The hand is the end effector, whose position the first actions move. One demonstration shows where the hand went, but
not what it was heading for. These examples teach that its target was the nearest point that it did not already carry,
wherever the other points are.
"""

import numpy as np
import torch
from torch import Tensor

from mentee.core.actions import ContinuousActions
from mentee.core.batches import ExpertBatch, SequenceBatch
from mentee.core.settings import Config
from mentee.core.spaces import VECTOR, Spaces
from mentee.core.system.devices import upload

# A typical offset is one step of the hand at full speed, plus this share of the distance to its target.
_OFFSET_SHARE = 0.3
# The corrected action undoes an offset in this share of an episode's steps, up to a limit.
_RETURN_SHARE = 1 / 6
_MAX_RETURN_STEPS = 12
# How far irrelevant points are moved, in steps at full speed.
_SCATTER = 12
# A point counts as carried if its move differs from the hand's by less than this share of the hand's move.
_CARRIED = 0.8
# A point within this multiple of the target's distance counts as the target too, such as its copy from a step ago.
_AS_NEAR = 1.2


def supports_corrections(config: Config, spaces: Spaces) -> bool:
    """Whether corrections can be used with these settings and spaces."""
    bounded = isinstance(spaces.actions, ContinuousActions) and spaces.actions.bounded
    return bounded and not (spaces.images or spaces.memory) and config.expert.advantage == "simple"


def corrections_objection(config: Config, spaces: Spaces) -> str | None:
    """Return the reason why `expert.points` cannot be used as it is set, or None if it can or is not set."""
    points = config.expert.points
    if not points:
        return None
    if not supports_corrections(config, spaces):
        return "expert.points needs bounded continuous actions, expert.advantage=simple, and neither images nor memory"
    axes = len(points[0])
    same_length = all(len(point) == axes for point in points)
    if len(points) < 2 or not same_length or not 0 < axes <= spaces.actions.width:
        return "expert.points needs two or more lists of one length, which is at most the number of actions"
    if np.max(points) >= spaces.vector_width:
        return f"expert.points counts from 0, and the observation's vector has {spaces.vector_width} numbers"
    return None


def corrected(
    steps: SequenceBatch, points: list[list[int]], episode_length: float, rng: np.random.Generator
) -> ExpertBatch:
    """Turn demonstration steps into examples in which the hand is displaced and the action leads back.

    Args:
        steps: Sequences of one step each.
        points: The observation vector's columns for the hand, and then for each other point.
        episode_length: The demonstrations' mean length, which sets how fast the action leads back.
        rng: The source of the displacements.
    """
    columns = upload(np.array(points), steps.actions.device)
    before, after = steps.states[VECTOR][:, :, -1, columns]  # [B, points, axes]
    count, _, axes = before.shape
    actions = steps.actions[0].clone()
    return_steps = np.clip(_RETURN_SHARE * episode_length, 1, _MAX_RETURN_STEPS)
    # How far the hand moves in one step for an action of length 1.
    speed = _lengths((after - before)[:, 0]).sum() / _lengths(actions[:, :axes]).sum().clamp(min=1e-6)

    def noise(*shape: int) -> Tensor:
        return upload(rng.standard_normal(shape, np.float32), before.device)

    distances = free_distances(before, after)
    carried = distances.isinf()
    to_target = distances.amin(1, keepdim=True).nan_to_num(posinf=0)
    offsets = noise(count, 1, axes) * noise(count, 1, 1).abs() * (speed + _OFFSET_SHARE * to_target)
    irrelevant = ~carried & (distances > _AS_NEAR * to_target)
    # Each irrelevant point moves by itself, and the whole scene moves too.
    scatter = _SCATTER * speed * (irrelevant * noise(*before.shape) + noise(count, 1, axes))
    vectors = steps.states[VECTOR][0].clone()
    vectors[:, :, columns] += (carried * offsets + scatter)[:, None]
    corrections = offsets[:, 0] / (return_steps * speed).clamp(min=1e-9)
    actions[:, :axes] = (actions[:, :axes] - corrections).clamp(-1, 1)
    return ExpertBatch({VECTOR: vectors}, actions, torch.zeros_like(steps.rewards[0]))


def free_distances(before: Tensor, after: Tensor) -> Tensor:
    """Return the distance from the hand to each point before a step, [B, points, 1].

    It is infinite for the hand itself, and for the points that the hand carries.
    """
    moves = after - before
    carried = _lengths(moves - moves[:, :1]) <= _CARRIED * _lengths(moves[:, :1])
    return _lengths(before - before[:, :1]).masked_fill(carried, torch.inf)


def _lengths(vectors: Tensor) -> Tensor:
    return vectors.norm(dim=-1, keepdim=True)
