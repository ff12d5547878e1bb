"""Demonstrations that begin from a state or from reset options, and practice from saved states."""

import json
from contextlib import closing
from pathlib import Path

import gymnasium
import numpy as np
import pytest

import mentee
from mentee import MenteeError
from mentee.actors.envs.factory import make_emulator
from mentee.actors.vector.slots import Slot
from mentee.core.messages import SampleResult
from mentee.core.spaces import VECTOR
from mentee.demos.convert import convert
from mentee.demos.info import inspect
from mentee.replay.store.chunks import unpack
from tests.support.demos import LEDGE, assert_same, curriculum_for, games, logged, saved
from tests.support.runs import BATCH, train
from tests.support.teachers import carry, demonstrate

CARRY, SAVING = "tests.learning.envs:Carry-v0", "tests.learning.envs:SavingCarry-v0"
# From the origin with the thing in hand, three steps to the right reach the goal.
HOLDING, RIGHT = [0, 0, 0, 0, 0.3, 0, 1], [[1.0, 0.0]] * 3


def frames(game):
    return game.observations[VECTOR][:, 0]


@pytest.mark.parametrize(
    ("env_id", "kwargs", "restored"),
    [(SAVING, {}, True), ("Hopper-v5", {}, True), (CARRY, {}, False), (SAVING, {"forgetful": True}, False)],
    ids=["own methods", "MuJoCo", "no way to save", "a save that leaves something out"],
)
def test_a_start_is_the_demonstrations_own_state_and_its_cost_is_counted(env_id, kwargs, restored):
    teacher = (lambda _: np.float32([0.1, 0, 0])) if env_id == "Hopper-v5" else carry
    settings = {"expert.demos": demonstrate(env_id, teacher, 1, **kwargs), "expert.starts": 0.5, "env.kwargs": kwargs}
    config, curriculum, loaded = curriculum_for(env_id, settings)
    shown, positions = frames(unpack(loaded.chunks[0])), set()
    with make_emulator(config.env) as emulator:
        for seed in range(20):
            observation, attempt = curriculum.begin(emulator, 1, seed)
            np.testing.assert_allclose(observation[VECTOR], shown[attempt._position], atol=1e-5)
            assert curriculum.take_replayed_steps() == (1 if restored else attempt._position)
            positions.add(attempt._position)
    assert len(positions) > 5


def test_replayed_steps_count_among_a_runs_steps():
    settings = {"expert.demos": demonstrate(CARRY, carry, 2), "expert.starts": 0.5}
    summary = train(CARRY, "td3", settings, batches=10).summary
    assert summary["steps"] > summary["replay_steps"] > BATCH


@pytest.mark.parametrize(
    ("env_id", "actions", "agent"), [(CARRY, [[0.0, 0.0]] * 60, np.zeros(2, "f")), (LEDGE, [0] * 200, 0)]
)
def test_tying_a_demonstration_that_failed_is_no_pass(env_id, actions, agent):
    log = logged({"env": {"id": env_id}, "games": [{"seed": 0, "score": 0, "actions": actions}]})
    config, curriculum, _ = curriculum_for(env_id, {"expert.demos": log, "expert.starts": 0.5})
    with closing(Slot(config.env, 0, 1, 0, curriculum=curriculum)) as slot:
        for _ in range(1000):
            slot.step(agent, SampleResult())
    assert set(curriculum.take_results()) == {False}


def test_succeeding_passes_where_the_demonstration_failed():
    log = logged({"env": {"id": CARRY}, "games": [{"seed": 0, "score": 0, "actions": [[0.0, 0.0]] * 60}]})
    config, curriculum, _ = curriculum_for(CARRY, {"expert.demos": log, "expert.starts": 0.5})
    with closing(Slot(config.env, 0, 1, 0, curriculum=curriculum)) as slot:
        for _ in range(1000):
            slot.step(carry(slot.observation[VECTOR]), SampleResult())
    assert True in curriculum.take_results()


def test_a_game_may_begin_from_reset_options():
    game = {"options": {"goal": [0.5, -0.25]}, "actions": RIGHT}
    (played,) = games(CARRY, logged({"env": {"id": CARRY}, "games": [game]}))
    assert frames(played)[0, 4:6].tolist() == [0.5, -0.25]
    arrays = {"actions": RIGHT, "episode_lengths": [3], "reset_options/goal": [[0.5, -0.25]]}
    assert_same(games(CARRY, saved(arrays)), [played])


def test_a_file_with_initial_states_is_played_again_for_todays_rewards():
    """Its own rewards are another version's, and some actions lie beyond the bounds."""
    arrays = {"observations": np.zeros((5, 7)), "actions": 2 * np.array(RIGHT + RIGHT[:2]), "rewards": np.full(5, 7.0)}
    path = saved(arrays | {"episode_lengths": [3, 2], "initial_state/numbers": [HOLDING] * 2})
    first, second = games(SAVING, path)
    assert frames(first)[:, 0].tolist() == pytest.approx([0.1, 0.2, 0.3])
    assert (first.rewards.sum(), second.rewards.sum(), first.actions.max()) == (1, 0, 1)
    assert inspect(path, SAVING)["scores"] == [1, 0]
    summary = train(SAVING, "td3", {"expert.demos": path, "expert.starts": 0.5}).summary
    assert (summary["demos/score"], summary["demos/success"]) == (0.5, 0.5)
    convert(path, Path("same.json"), SAVING)
    assert_same(games(SAVING, "same.json"), [first, second])


def test_a_mujoco_game_may_begin_from_its_positions_and_velocities():
    env = gymnasium.make("Hopper-v5")
    env.reset(seed=5)
    state = {"qpos": env.unwrapped.data.qpos.tolist(), "qvel": env.unwrapped.data.qvel.tolist()}
    expected = [env.step(np.float32([0.5, 0, 0]))[0] for _ in range(4)]
    log = logged({"env": {"id": "Hopper-v5"}, "games": [{"initial_state": state, "actions": [[0.5, 0, 0]] * 4}]})
    np.testing.assert_allclose(frames(games("Hopper-v5", log)[0]), expected, atol=1e-5)


def test_an_episode_recorded_elsewhere_may_outlast_the_time_limit():
    game = {"initial_state": {"numbers": HOLDING}, "actions": [[0.0, 0.0]] * 70 + RIGHT}
    assert games(SAVING, logged({"env": {"id": SAVING}, "games": [game]}))[0].rewards.sum() == 1


@pytest.mark.parametrize(
    ("env_id", "game", "cause"),
    [
        (CARRY, {"initial_state": {"numbers": HOLDING}}, "no restore_state method"),
        (SAVING, {"initial_state": {"other": HOLDING}}, "do not fit .* KeyError"),
        (SAVING, {"options": {"level": "/some/file"}}, "only finite numbers"),
        (SAVING, {"score": 1}, "needs a seed and a score"),
        (SAVING, {"initial_state": {"numbers": HOLDING}, "score": 5}, "replays to 1"),
    ],
)
def test_a_beginning_that_cannot_be_played_is_refused(env_id, game, cause):
    Path("log.json").write_text(json.dumps({"env": {"id": env_id}, "games": [game | {"actions": RIGHT}]}))
    with pytest.raises(MenteeError, match=cause):
        mentee.train(env_id, "expert.demos=log.json", run_dir="run")


@pytest.mark.parametrize(
    ("arrays", "cause"),
    [
        ({"episode_lengths": [2]}, "add up to its 3 actions"),
        ({"initial_state/numbers": [HOLDING] * 2}, "2 rows, for 1"),
    ],
)
def test_arrays_that_do_not_add_up_are_refused(arrays, cause):
    whole = {"actions": RIGHT, "episode_lengths": [3], "initial_state/numbers": [HOLDING]}
    with pytest.raises(MenteeError, match=cause):
        games(SAVING, saved(whole | arrays))
