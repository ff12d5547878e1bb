"""`VectorEnv`'s contract, on slots."""

from contextlib import closing

import numpy as np
import pytest

from mentee.actors.envs.factory import describe_env
from mentee.actors.vector.slots import SlotVectorEnv
from mentee.core.settings import EnvSettings
from mentee.core.spaces import VECTOR


@pytest.mark.parametrize("cut", [False, True])
def test_the_step_that_ends_an_episode_also_resets_and_only_the_given_rows_move(cut):
    """Countdown observes its episode's own number and the steps taken, and ends after three."""
    settings, spaces, _ = describe_env(EnvSettings(id="tests.envs:Countdown-v0", kwargs={"cut": cut}))
    with closing(SlotVectorEnv(settings, spaces, run_seed=0)) as envs:
        envs.assign({7: 0, 2: 5, 4: 0})
        first = envs.observations[VECTOR].copy()
        *earlier, last = (envs.step([0, 0], slice(1, 3)) for _ in range(3))
        assert envs.slots == [2, 4, 7]
        assert not any(step.final_observations or step.terminated.any() or step.truncated.any() for step in earlier)
        assert (last.terminated.tolist(), last.truncated.tolist()) == ([not cut] * 2, [cut] * 2)
        np.testing.assert_array_equal(last.final_observations[VECTOR], first[1:] + np.array([0, 3]))
        assert (envs.observations[VECTOR][:, 0] == first[:, 0]).tolist() == [True, False, False]
        assert envs.observations[VECTOR][:, 1].tolist() == envs.elapsed.tolist() == [0, 0, 0]
        stats = envs.take_stats()
        assert (stats.steps, stats.scores, stats.next_episodes) == (6, [3, 3], {2: 6, 4: 2, 7: 2})
        assert envs.take_stats().steps == 0
