"""Files of demonstrations that are too large to hold in memory."""

import tracemalloc
from pathlib import Path

import numpy as np
import pytest

from mentee import MenteeError
from mentee.demos.dataset import load_dataset
from mentee.demos.info import inspect
from tests.support.demos import resolved, saved
from tests.support.runs import train
from tests.support.walk import WALK


def peak_while_loading(env_id, path):
    settings = resolved(env_id, {"expert.demos": path})
    tracemalloc.start()
    try:
        return load_dataset(*settings), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.slow
def test_one_long_episode_of_images_is_never_in_memory_whole_and_trains():
    frames = np.random.default_rng(0).integers(256, size=(150_000, 36, 36, 3), dtype=np.uint8)
    path = saved({"observations": frames, "actions": np.zeros(len(frames), int)})
    loaded, peak = peak_while_loading("tests.envs:Lamp-v0", path)
    assert peak < frames.nbytes / 3
    assert (loaded.episodes, sum(loaded.chunks.sizes)) == (1, len(frames))
    assert train("tests.envs:Lamp-v0", "bc", {"expert.demos": path, "expert.cache": 20_000}).summary["updates"] == 4


@pytest.mark.slow
def test_millions_of_one_step_episodes_load_in_few_chunks():
    steps = 5_000_000
    np.savez_compressed(
        "many", observations=np.zeros((steps, 2), "f"), actions=np.zeros(steps, "u1"), dones=np.ones(steps, bool)
    )
    loaded, peak = peak_while_loading(WALK, "many.npz")
    assert (loaded.episodes, len(loaded.chunks)) == (steps, 800)
    assert peak < 500e6


def test_a_file_past_the_limit_is_refused():
    np.savez_compressed("many", observations=np.zeros(20_000_001, "u1"), actions=np.zeros(20_000_001, "u1"))
    with pytest.raises(MenteeError, match="from 1 to 20,000,000"):
        inspect(Path("many.npz"), None)
