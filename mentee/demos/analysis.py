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
from mentee.learner.imitation.corrections import supports_corrections
from mentee.replay.store.chunks import Chunk, unpack

# Limits on how much of a large set is read.
_MOST_STEPS = 50_000
_MOST_EPISODES = 2000
_MOST_NUMBERS = 10_000_000
# Where no reward guides it, a policy must keep trying what its teacher never did.
_SPARSE_SMOOTHING = 0.05
# An episode's beginning is the first of this many equal parts.
_PARTS = 5
# Rewards there count as the same if a share `_MOSTLY` of them lie within a share `_SAME_REWARD` of the way to the
# largest reward. That allows for a small cost of acting.
_MOSTLY = 0.8
_SAME_REWARD = 0.002


class _Finding(NamedTuple):
    """Something that was noticed in the demonstrations, and the defaults that it suggests."""

    text: str  # for the user
    settings: dict[str, Any]  # by dotted name


class _Episode(NamedTuple):
    """A demonstration without its images."""

    vectors: np.ndarray  # before each step, and after the last
    actions: np.ndarray
    rewards: np.ndarray
    terminated: np.ndarray


def _first_episodes(chunks: Iterable[Chunk], spaces: Spaces) -> list[_Episode]:
    """Unpack enough episodes to judge by. The last may be cut short, if it is the only one."""
    max_steps = min(_MOST_STEPS, _MOST_NUMBERS // (spaces.vector_width or 1))
    parts = []
    steps = 0
    for chunk in chunks:
        rollout = unpack(chunk)
        frames = rollout.frames().get(VECTOR)
        # [steps, 2, width]: the vector before each step, and the one after it.
        pairs = np.empty((chunk.steps, 2, 0)) if frames is None else frames[rollout.frame_rows()[:, 0, -2:]]
        per_step = [array[:, 0] for array in (rollout.actions, rollout.rewards, rollout.terminated, rollout.ended)]
        parts.append((pairs, *per_step))
        steps += chunk.steps
        if steps >= max_steps:
            break
    pairs, actions, rewards, terminated, ended = map(np.concatenate, zip(*parts, strict=True))
    stops = (np.flatnonzero(ended)[:_MOST_EPISODES] + 1).tolist() or [steps]
    episodes = []
    for start, stop in pairwise([0, *stops]):
        vectors = np.vstack([pairs[start:stop, 0], pairs[stop - 1, 1]])
        episodes.append(_Episode(vectors, actions[start:stop], rewards[start:stop], terminated[start:stop]))
    return episodes


def apply_demo_defaults(resolved: Resolved, dataset: DemoDataset) -> tuple[Resolved, list[str]]:
    """Resolve the run's request with the defaults that its demonstrations suggest. Also gives a sentence for each."""
    open_names = open_to_choice(resolved)
    if not dataset.chunks or not open_names:
        return resolved, []
    defaults: dict[str, Any] = {}
    sentences = []
    episodes = _first_episodes(dataset.chunks, resolved.policy_spec.spaces)
    for text, settings in _findings(episodes, resolved):
        chosen = {name: value for name, value in settings.items() if name in open_names}
        if chosen:
            defaults |= chosen
            listed = ", ".join(_describe_setting(name, value) for name, value in chosen.items())
            sentences.append(f"{text}. Chose {listed}.")
    if defaults:
        resolved = apply_defaults(resolved.request, nest(defaults))
    return resolved, sentences


def _describe_setting(name: str, value: Any) -> str:
    is_too_long_to_show = isinstance(value, list | Goal)
    return name if is_too_long_to_show else f"{name}={json.dumps(value)}"


def open_to_choice(resolved: Resolved) -> set[str]:
    """Return the settings that `apply_demo_defaults` may still change, because the user has not given them."""
    config = resolved.config
    if not config.expert.demos or not config.expert.release:
        return set()
    algorithm = find_algorithm(config.algo.name)
    names = {"algo.goal", "expert.smoothing", "expert.points", "network.differences"}
    names |= {*algorithm.if_sparse, *algorithm.if_goal}
    return names - {".".join(name.split(".")[:2]) for name in flatten(resolved.request.given)}


def _findings(episodes: list[_Episode], resolved: Resolved) -> Iterator[_Finding]:
    config = resolved.config
    spaces = resolved.policy_spec.spaces
    algorithm = find_algorithm(config.algo.name)
    sparse = are_sparse([episode.rewards for episode in episodes])
    may_choose_goal = algorithm.if_goal and "algo.goal" in open_to_choice(resolved)
    goal = _goal_rule(episodes, spaces) if may_choose_goal else None
    if goal:
        text = f"The task pays for coming within {goal.radius:.3g} of its goal, so hindsight applies"
        yield _Finding(text, {"algo.goal": goal} | algorithm.if_goal)
    elif sparse:
        has_probabilities = spaces.discrete and resolved.policy_spec.head != "action_values"
        exploring = {"expert.smoothing": _SPARSE_SMOOTHING} if has_probabilities and algorithm.releases else {}
        yield _Finding("The demonstrations' rewards are sparse", algorithm.if_sparse | exploring)
    # A pretrained policy must keep the inputs that it was trained on. A grid's cells agree only by chance.
    grid = any(len(part.shape) == 3 for part in spaces.vector_parts)
    if not config.network.fitted or not spaces.vector_parts or config.network.weights or grid:
        return
    vectors = [episode.vectors for episode in episodes]
    few = len(episodes) < FEWEST_TO_COMPARE
    actions = [episode.actions for episode in episodes]
    points = hand_and_points(vectors, actions) if supports_corrections(config, spaces) else []
    # Enough demonstrations, or a dense reward, teach a roundabout way better than corrections do.
    if points and ((few and sparse) or heads_straight(vectors, points)):
        text = f"The actions move the observation's numbers {points[0][0]} to {points[0][-1]} as a hand"
        yield _Finding(text, {"network.differences": hand_pairs(vectors, points), "expert.points": points})
    elif not few and (pairs := meeting_pairs(vectors)):
        text = f"{len(pairs)} pairs of the observation's numbers meet in every demonstration"
        yield _Finding(text, {"network.differences": pairs})


def _goal_rule(episodes: list[_Episode], spaces: Spaces) -> Goal | None:
    """Find the rule that explains every reward and ending by the distance to the goal, if there is one."""
    if not (columns := goal_columns(spaces)):
        return None
    rewards = np.concatenate([episode.rewards for episode in episodes])
    terminated = np.concatenate([episode.terminated for episode in episodes])
    successors = np.concatenate([episode.vectors[1:] for episode in episodes])
    distances = np.linalg.norm(successors[:, columns[0]] - successors[:, columns[1]], axis=1)
    reached = rewards == rewards.max()
    if len(np.unique(rewards)) != 2 or not reached.any() or distances[reached].max() >= distances[~reached].min():
        return None
    ends = terminated[reached].all()
    if terminated[reached].any() and not ends:
        return None
    radius = (distances[reached].max() + distances[~reached].min()) / 2
    return Goal(radius=float(radius), reward=float(rewards.max()), otherwise=float(rewards.min()), ends=bool(ends))


def are_sparse(episodes: list[np.ndarray]) -> bool:
    """Whether episodes begin with a stretch of one same reward, and some then earn more.

    A reward that never changes is dense, since each step that the episode lasts then counts.
    """
    rewards = np.concatenate(episodes)
    beginnings = np.concatenate([episode[: max(1, len(episode) // _PARTS)] for episode in episodes])
    usual = np.median(beginnings)
    lead = rewards.max() - usual
    return bool(lead > 0 and np.mean(np.abs(beginnings - usual) <= _SAME_REWARD * lead) >= _MOSTLY)
