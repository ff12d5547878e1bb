"""Scripted teachers for the tasks of these tests, and the action logs that they make."""

import json
from pathlib import Path

import gymnasium
import numpy as np


def demonstrate(env_id, teacher, episodes, sloppiness=0.0, folder=Path(), **kwargs):
    """`sloppiness` is the share of the actions that are random."""
    env, rng, games = gymnasium.make(env_id, disable_env_checker=True, **kwargs), np.random.default_rng(0), []
    env.action_space.seed(0)
    for seed in range(episodes):
        observation, actions, score, over = env.reset(seed=seed)[0], [], 0.0, False
        while not over:
            action = env.action_space.sample() if rng.random() < sloppiness else teacher(observation)
            observation, reward, *endings, _ = env.step(action)
            actions.append(np.asarray(action).tolist())
            score, over = score + float(reward), any(endings)
        games.append({"seed": seed, "score": score, "actions": actions})
    (path := folder / "taught.json").write_text(json.dumps({"env": {"id": env_id, "kwargs": kwargs}, "games": games}))
    return path


def carry(observation):
    hand, thing, goal = observation[:6].reshape(3, 2)
    return np.clip(10 * ((goal if observation[6] else thing) - hand), -1, 1)


def carry_to_the_goal(parts):
    hand, held = np.split(parts["observation"], [2])
    return carry(np.concatenate([hand, parts["achieved_goal"], parts["desired_goal"], held]))


def steer_timidly(observation):
    return np.clip(-0.1 * observation, -0.2, 0.2)


def balance_by_the_angle(observation):
    """It holds the pole at a slant, and so runs off the track."""
    return int(observation[2] + 0.3 * observation[3] > 0.03)
