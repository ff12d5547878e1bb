"""Hindsight relabelling (Andrychowicz et al.): steps are learnt from as if their goal had been what they later reached.

It is for observations with an `achieved_goal` and a `desired_goal`, as Gymnasium-Robotics has them.
"""

import numpy as np
import torch

from mentee.core.batches import SequenceBatch
from mentee.core.settings import Positive, Section
from mentee.core.spaces import VECTOR, Spaces
from mentee.core.system.devices import upload

# A new goal is reached within so many steps.
FUTURE = 32


class Goal(Section):
    """A task's rule for reaching its goal. The learner has no environment to ask."""

    radius: Positive  # the Euclidean distance within which it is reached
    reward: float = 0
    otherwise: float = -1
    ends: bool = False  # whether reaching it ends the episode


def goal_columns(spaces: Spaces) -> tuple[slice, slice] | None:
    """Where the vector holds the achieved and the desired goal. An image might show the goal, and cannot be changed."""
    if spaces.images:
        return None
    columns = {part.path: (place, part.shape) for part, place in spaces.vector_layout()}
    achieved, desired = columns.get(("achieved_goal",)), columns.get(("desired_goal",))
    return (achieved[0], desired[0]) if achieved and desired and achieved[1] == desired[1] else None


def relabel(
    paths: SequenceBatch, length: int, goal: Goal, columns: tuple[slice, slice], rng: np.random.Generator
) -> SequenceBatch:
    """The first `length` steps of each path, with the goal that one of its steps achieved."""
    vectors, steps = paths.states[VECTOR], paths.valid.sum(0)
    achieved = vectors[1:, :, -1, columns[0]]
    moments = (steps * upload(rng.random(len(steps)), steps.device)).long()
    goals = achieved.take_along_dim(moments[None, :, None], dim=0)
    vectors = vectors[: length + 1].clone()
    vectors[..., columns[1]] = goals[:, :, None]
    reached, valid = (achieved[:length] - goals).norm(dim=-1) <= goal.radius, paths.valid[:length]
    terminated = paths.terminated * (steps <= length)
    if goal.ends:
        valid = valid * (reached.cumsum(0) == reached)
        terminated = terminated.maximum(reached.any(0, keepdim=True))
    rewards = torch.where(reached, goal.reward, goal.otherwise) * valid
    return SequenceBatch(
        {VECTOR: vectors}, paths.actions[:length], rewards, valid, terminated, paths.log_probs[:length]
    )
