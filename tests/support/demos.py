"""Demonstrations as tests write and read them."""

import json
from pathlib import Path

import numpy as np
import torch

from mentee.actors.curriculum.curriculum import Curriculum
from mentee.config.recipes import read_overrides, read_recipe
from mentee.config.resolve import resolve
from mentee.demos.create.generate import generate_file
from mentee.demos.dataset import load_dataset
from mentee.replay.store.chunks import unpack

CARRY = "tests.learning.envs:Carry-v0"
LEDGE = "tests.envs:Ledge-v0"
MAP = {"map.near": [0], "map.within": 0, "map.dead": [1], "search.score": 1, "search.cell": 1}


def resolved(recipe, *overrides):
    config, policy_spec, _ = resolve(read_recipe(recipe), read_overrides(overrides))
    return config, policy_spec.spaces


def games(recipe, demos, *overrides):
    """As the learner gets them, cut at each ending."""
    chunks = load_dataset(*resolved(recipe, {"expert.demos": demos}, *overrides)).chunks
    return [game for rollout in map(unpack, chunks) for game in rollout.cut(_ends(rollout))]


def _ends(rollout):
    return sorted({*(np.flatnonzero(rollout.ended) + 1), rollout.steps})


def saved(arrays, name="demos.npz"):
    np.savez(name, **{key: array for key, array in arrays.items() if array is not None})
    return Path(name)


def logged(content):
    Path("log.json").write_text(json.dumps(content))
    return Path("log.json")


def assert_same(found, expected):
    torch.testing.assert_close(list(map(vars, found)), list(map(vars, expected)), rtol=0, atol=0)


def ledge_games(name="ledge.json", episodes=4, **kwargs):
    generate_file(*resolved(LEDGE, MAP, {"expert.episodes": episodes, "env.kwargs": kwargs}), Path(name), announce=len)
    return name


def curriculum_for(recipe, *settings):
    config, spaces = resolved(recipe, *settings)
    loaded = load_dataset(config, spaces)
    return config, Curriculum(config.expert, config.map, loaded.trajectories), loaded
