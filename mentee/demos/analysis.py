"""Chooses the settings that depend on the demonstrations themselves."""

import json
from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from mentee.config.recipes import flatten, nest
from mentee.config.resolve import Resolved, apply_defaults
from mentee.core.spaces import VECTOR, Spaces
from mentee.demos.dataset import DemoDataset
from mentee.demos.geometry import FEWEST_TO_COMPARE, hand_and_points, hand_pairs, heads_straight, meeting_pairs
from mentee.learner.algorithms import find_algorithm
from mentee.learner.hindsight import Goal, goal_columns
from mentee.learner.imitation.corrections import takes_corrections
from mentee.replay.store.chunks import Chunk, unpack

# What is read of a large set.
_MOST_STEPS, _MOST_GAMES, _MOST_NUMBERS = 50_000, 2000, 10_000_000
# Where no reward guides it, a policy must keep trying what its teacher never did.
_SPARSE_SMOOTHING = 0.05
# An episode's beginning is its first fifth. Rewards there are the same if most lie within this share of the way to the
# largest reward, which allows for a small cost of acting.
_BEGINNING, _SAME_REWARD, _MOSTLY = 5, 0.002, 0.8


class Choice(NamedTuple):
    finding: str  # about the demonstrations, for the user
    settings: dict[str, Any]  # what follows from it, by dotted name


class _Game(NamedTuple):
    """A demonstration without its images."""

    vectors: np.ndarray  # before each step, and after the last
    actions: np.ndarray
    rewards: np.ndarray
    terminated: np.ndarray


def _first_games(chunks: Iterable[Chunk], spaces: Spaces) -> list[_Game]:
    """Enough of them to judge by. The last may be cut short, if it is the only one."""
    parts, steps = [], 0
    for chunk in chunks:
        rollout = unpack(chunk)
        vectors, rows = rollout.frames().get(VECTOR), rollout.frame_rows()[:, 0, -2:]
        pairs = np.empty((chunk.steps, 2, 0)) if vectors is None else vectors[rows]
        parts.append(
            (pairs, *(array[:, 0] for array in (rollout.actions, rollout.rewards, rollout.terminated, rollout.ended)))
        )
        if (steps := steps + chunk.steps) >= min(_MOST_STEPS, _MOST_NUMBERS // (spaces.vector_width or 1)):
            break
    pairs, actions, rewards, terminated, ended = map(np.concatenate, zip(*parts, strict=True))
    ends = (np.flatnonzero(ended)[:_MOST_GAMES] + 1).tolist() or [steps]
    return [
        _Game(
            np.vstack([pairs[start:end, 0], pairs[end - 1, 1]]),
            actions[start:end],
            rewards[start:end],
            terminated[start:end],
        )
        for start, end in pairwise([0, *ends])
    ]


def apply_demo_defaults(resolved: Resolved, dataset: DemoDataset) -> tuple[Resolved, list[str]]:
    """Resolve the run's request with the defaults that its demonstrations suggest. Also gives a sentence for each."""
    open_names = open_to_choice(resolved)
    if not dataset.chunks or not open_names:
        return resolved, []
    defaults: dict[str, Any] = {}
    sentences = []
    for finding, settings in _choices(_first_games(dataset.chunks, resolved.policy_spec.spaces), resolved):
        if chosen := {name: value for name, value in settings.items() if name in open_names}:
            defaults |= chosen
            named = (
                name if isinstance(value, list | Goal) else f"{name}={json.dumps(value)}"
                for name, value in chosen.items()
            )
            sentences.append(f"{finding}. Chose {', '.join(named)}.")
    return apply_defaults(resolved.request, nest(defaults)) if defaults else resolved, sentences


def open_to_choice(resolved: Resolved) -> set[str]:
    """The settings that `apply_demo_defaults` may still change."""
    config = resolved.config
    if not config.expert.demos or not config.expert.release:
        return set()
    algorithm = find_algorithm(config.algo.name)
    names = {*algorithm.if_sparse, *algorithm.if_goal, "algo.goal", "expert.smoothing", "expert.points"}
    names.add("network.differences")
    return names - {".".join(name.split(".")[:2]) for name in flatten(resolved.request.given)}


def _choices(games: list[_Game], resolved: Resolved) -> Iterator[Choice]:
    config, spaces = resolved.config, resolved.policy_spec.spaces
    algorithm = find_algorithm(config.algo.name)
    sparse = are_sparse([game.rewards for game in games])
    if algorithm.if_goal and "algo.goal" in open_to_choice(resolved) and (goal := _goal_rule(games, spaces)):
        finding = f"The task pays for coming within {goal.radius:.3g} of its goal, so hindsight applies"
        yield Choice(finding, {"algo.goal": goal} | algorithm.if_goal)
    elif sparse:
        exploring = {"expert.smoothing": _SPARSE_SMOOTHING} if spaces.discrete and algorithm.releases else {}
        yield Choice("The demonstrations' rewards are sparse", algorithm.if_sparse | exploring)
    # Another run's policy reads its inputs as it always has. A grid's cells agree only by chance.
    grid = any(len(part.shape) == 3 for part in spaces.vector_parts)
    if not config.network.fitted or not spaces.vector_parts or config.network.weights or grid:
        return
    vectors = [game.vectors for game in games]
    few = len(games) < FEWEST_TO_COMPARE
    points = hand_and_points(vectors, [game.actions for game in games]) if takes_corrections(config, spaces) else []
    # Enough demonstrations, or a dense reward, teach a roundabout way better than corrections do.
    if points and ((few and sparse) or heads_straight(vectors, points)):
        finding = f"The actions move the observation's numbers {points[0][0]} to {points[0][-1]} as a hand"
        yield Choice(finding, {"network.differences": hand_pairs(vectors, points), "expert.points": points})
    elif not few and (pairs := meeting_pairs(vectors)):
        finding = f"{len(pairs)} pairs of the observation's numbers meet in every demonstration"
        yield Choice(finding, {"network.differences": pairs})


def _goal_rule(games: list[_Game], spaces: Spaces) -> Goal | None:
    """The rule that explains every reward and ending by the distance to the goal, if there is one."""
    if not (columns := goal_columns(spaces)):
        return None
    rewards = np.concatenate([game.rewards for game in games])
    terminated = np.concatenate([game.terminated for game in games])
    successors = np.concatenate([game.vectors[1:] for game in games])
    distances = np.linalg.norm(successors[:, columns[0]] - successors[:, columns[1]], axis=1)
    reached = rewards == rewards.max()
    if len(np.unique(rewards)) != 2 or not reached.any() or distances[reached].max() >= distances[~reached].min():
        return None
    if terminated[reached].any() != (ends := terminated[reached].all()):
        return None
    radius = (distances[reached].max() + distances[~reached].min()) / 2
    return Goal(radius=float(radius), reward=float(rewards.max()), otherwise=float(rewards.min()), ends=bool(ends))


def are_sparse(episodes: list[np.ndarray]) -> bool:
    """Whether episodes begin with a stretch of one same reward, and some then earn more.

    A reward that never changes is dense, since each step that the episode lasts then counts.
    """
    rewards = np.concatenate(episodes)
    beginnings = np.concatenate([episode[: max(1, len(episode) // _BEGINNING)] for episode in episodes])
    usual = np.median(beginnings)
    lead = rewards.max() - usual
    return bool(lead > 0 and np.mean(np.abs(beginnings - usual) <= _SAME_REWARD * lead) >= _MOSTLY)
