"""Hindsight experience replay (Andrychowicz et al.): steps are relabelled with a goal that their episode later reached.

It is for observations with an `achieved_goal` and a `desired_goal`, as Gymnasium-Robotics has them.
"""

import numpy as np
import torch

from mentee.core.batches import SequenceBatch
from mentee.core.settings import Positive, Section
from mentee.core.spaces import VECTOR, Spaces
from mentee.core.system.devices import upload

# A new goal is one that was achieved within this many steps.
FUTURE_STEPS = 32


class Goal(Section):
    """A task's reward for reaching its goal, which the learner needs because it has no environment to ask.

    Attributes:
        radius: The Euclidean distance within which the goal counts as reached.
        reward: The reward for a step that reaches it.
        otherwise: The reward for any other step.
        ends: Whether reaching it terminates the episode.
    """

    radius: Positive
    reward: float = 0
    otherwise: float = -1
    ends: bool = False


def goal_columns(spaces: Spaces) -> tuple[slice, slice] | None:
    """Return the observation vector's columns for the achieved and the desired goal, or None if hindsight cannot apply.

    It cannot with images, which might show the goal and cannot be relabelled.
    """
    if spaces.images:
        return None
    layout = {part.path: (columns, part.shape) for part, columns in spaces.vector_layout()}
    if ("achieved_goal",) not in layout or ("desired_goal",) not in layout:
        return None
    achieved_columns, achieved_shape = layout[("achieved_goal",)]
    desired_columns, desired_shape = layout[("desired_goal",)]
    if achieved_shape != desired_shape:
        return None
    return achieved_columns, desired_columns


def relabel(
    sequences: SequenceBatch, length: int, goal: Goal, columns: tuple[slice, slice], rng: np.random.Generator
) -> SequenceBatch:
    """Return the first `length` steps of each sequence, relabelled with the goal that a random step of it achieved."""
    achieved_columns, desired_columns = columns
    vectors = sequences.states[VECTOR]
    step_counts = sequences.valid.sum(0)
    achieved = vectors[1:, :, -1, achieved_columns]
    goal_steps = (step_counts * upload(rng.random(len(step_counts)), step_counts.device)).long()
    goals = achieved.take_along_dim(goal_steps[None, :, None], dim=0)
    vectors = vectors[: length + 1].clone()
    vectors[..., desired_columns] = goals[:, :, None]
    reached = (achieved[:length] - goals).norm(dim=-1) <= goal.radius
    valid = sequences.valid[:length]
    terminated = sequences.terminated * (step_counts <= length)
    if goal.ends:
        # Keep the steps up to and including the first that reaches the goal.
        valid = valid * (reached.cumsum(0) == reached)
        terminated = terminated.maximum(reached.any(0, keepdim=True))
    rewards = torch.where(reached, goal.reward, goal.otherwise) * valid
    return SequenceBatch(
        {VECTOR: vectors}, sequences.actions[:length], rewards, valid, terminated, sequences.log_probs[:length]
    )
