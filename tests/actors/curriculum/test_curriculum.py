"""Getting more from demonstrations: starts from their states, progress, cloning first, and a weight that adapts."""

from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
import torch

import mentee
from mentee import MenteeError
from mentee.actors.envs.factory import make_emulator
from mentee.actors.vector.slots import Slot
from mentee.core.messages import SampleResult
from mentee.core.spaces import VECTOR
from mentee.learner.imitation.adaptive_weight import AdaptiveExpertWeight
from mentee.replay.store.chunks import unpack
from tests.envs import Ledge
from tests.support.demos import LEDGE, MAP, curriculum_for, ledge_games, logged, resolved, saved
from tests.support.runs import resume, rows, state, train

RIGHT, JUMP = 2, 3


def wary_but_for_the_last_pit(observation):
    cell, _, clock = observation[VECTOR][:3]
    if cell == 12:
        return JUMP if clock in (3, 4, 5, 6) else 0
    return JUMP if cell + 1 in Ledge.PITS[:-1] or cell == 13 else RIGHT


def test_the_curriculum_is_never_scored_and_goes_to_where_it_fails():
    practice = {"expert.demos": ledge_games(), "expert.starts": 0.5, "expert.stretch": 4}
    config, curriculum, _ = curriculum_for(LEDGE, MAP, practice)
    first_cells, accounts = [], [SampleResult(), SampleResult()]
    for index, account in enumerate(accounts):
        with closing(Slot(config.env, 0, index, 0, curriculum=curriculum)) as slot:
            for _ in range(4000):
                first_cells += [(index, slot.observation[VECTOR][0])] * (slot.elapsed == 0)
                slot.step(wary_but_for_the_last_pit(slot.observation), account)
    assert {cell for index, cell in first_cells if index == 0} == {0}
    assert (set(accounts[0].scores), accounts[1].scores) == ({0}, [])
    cells = [cell for index, cell in first_cells if index == 1]
    assert len(set(cells)) > 10
    # Those five cells are a sixth of the ledge.
    assert np.isin(cells[len(cells) // 2 :], range(20, 25)).mean() > 0.4
    assert set(curriculum.take_results()) == {True, False}


def test_without_a_map_the_curriculum_passes_by_the_demonstrations_score():
    config, curriculum, _ = curriculum_for(LEDGE, {"expert.demos": ledge_games(), "expert.starts": 0.5})
    account, arrivals = SampleResult(), []
    with closing(Slot(config.env, 0, 1, 0, curriculum=curriculum)) as slot:
        for _ in range(2000):
            step = slot.step(wary_but_for_the_last_pit(slot.observation), account)
            arrivals += [step.reward == 1] * (slot.elapsed == 0)
    assert (curriculum.take_results(), account.scores) == (arrivals, [])
    assert set(arrivals) == {True, False}


def test_progress_pays_once_for_each_step_gained_and_never_counts_in_the_score():
    actions = [RIGHT, RIGHT, RIGHT, JUMP, RIGHT]
    log = logged({"env": {"id": LEDGE}, "games": [{"seed": 0, "score": 0, "actions": actions}]})
    config, curriculum, _ = curriculum_for(LEDGE, MAP, {"expert.demos": log, "expert.progress": 0.5})
    with closing(Slot(config.env, 0, 0, 0, curriculum=curriculum)) as slot:
        account = SampleResult()
        # Cells 2, 1, 2, 2, 3 and then the pit.
        assert [slot.step(action, account).reward for action in (JUMP, 1, RIGHT, 0, RIGHT, RIGHT)] == [
            1,
            0,
            0,
            0,
            0.5,
            0,
        ]
    assert account.scores == [0]


def test_an_atari_start_shows_the_demonstrations_own_frame():
    actions = np.random.default_rng(0).integers(6, size=60).tolist()
    env = {"id": "PongNoFrameskip-v4"}
    with make_emulator(resolved("pong")[0].env) as emulator:
        emulator.reset(3)
        score = sum(emulator.step(action).reward for action in actions)
        log = logged({"env": env, "games": [{"seed": 3, "score": score, "actions": actions}]})
        _, curriculum, loaded = curriculum_for("pong", {"expert.demos": log, "expert.starts": 0.5})
        frames = unpack(loaded.chunks[0]).observations["image"][3:, 0]
        for seed in range(10):
            observation, attempt = curriculum.begin(emulator, 1, seed)
            np.testing.assert_array_equal(observation["image"], frames[attempt._position])


@pytest.mark.parametrize("help_", [{}, {"expert.starts": 0.75, **MAP, "expert.progress": 0.1}])
@pytest.mark.slow
def test_the_curriculum_alone_teaches_what_the_real_start_does_not(help_):
    pits = [2, 5, 8, 11, 16, 19, 22, 25, 28]
    settings = {"expert.demos": ledge_games(pits=pits), "env.kwargs.pits": pits, "expert.weight": 0}
    # About half of a practising run's steps are played to reach its starts, so both learn from as many.
    settings |= {"actors.count": 0, "stop.steps": 80_000 if help_ else 40_000}
    run = mentee.train(LEDGE, settings, help_, run_dir="run", quiet=True)
    mean = mentee.evaluate(run)["mean"]
    assert mean > 0.8 if help_ else mean < 0.5
    assert ("practice_success" in run.summary) == bool(help_)


@pytest.mark.parametrize("name", ["ppo", "acktr", "sac", "trust-pcl"])
def test_cloning_comes_first_and_only_once(name):
    cloning = {"expert.demos": "mountain-car-script", "expert.episodes": 3, "expert.cloning": 300, "expert.batch": 64}
    run = train("MountainCar-v0", name, cloning, "expert.cloning_rate=0.02", "algo.rate=1e-9", batches=1)
    assert mentee.evaluate(run, "eval.greedy=true", episodes=5)["mean"] > -150
    before = state(run)
    after = state(resume(run, batches=2))
    np.testing.assert_allclose(after["policy.head.weight"], before["policy.head.weight"], atol=0.01)
    if name == "trust-pcl":
        np.testing.assert_allclose(after["lagged.0.head.weight"], after["policy.head.weight"], atol=1e-4)


def test_the_governor_moves_the_weight_only_outside_its_band_and_within_bounds():
    def factor(accuracy, updates):
        adaptive_weight = AdaptiveExpertWeight(0.6, 0.9)
        return [float(adaptive_weight(torch.tensor(accuracy))) for _ in range(updates)][-1]

    assert factor(0.7, 100) == 1
    # From 0.75, the smoothed accuracy leaves the band at the fifth update, since 0.75 × 0.95⁵ < 0.6.
    assert factor(0.0, 104) == pytest.approx(np.e, rel=1e-4)
    assert (factor(0.0, 600), factor(1.0, 600)) == pytest.approx((100, 0.01), rel=1e-4)


@pytest.mark.parametrize(("band", "rises"), [([0, 0.01], False), ([0.99, 1], True)])
def test_the_adapted_weight_is_reported_and_survives_a_resume(record, band, rises):
    settings = {"expert.demos": saved(record("CartPole-v1")), "expert.accuracy": band, "expert.weight": 1}
    run = train("CartPole-v1", "ppo", settings, batches=3)
    first, second = run.summary["expert_weight"], rows(resume(run, batches=4))[-1]["expert_weight"]
    assert second > first > 1 if rises else second < first < 1


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"expert.starts": 0.5, "expert.demos": "demos.npz"}, "need an action log"),
        ({"expert.progress": 1}, "needs a map"),
        ({"expert.progress": 1, **MAP, "algo.name": "sac"}, "on-policy"),
        ({"expert.cloning": 5}, "needs demonstrations"),
        ({"expert.accuracy": [0.9, 0.6]}, "lower end first"),
        ({"expert.demos": "explore"}, "needs a map"),
        ({"expert.demos": "set:mine"}, r"replay\.url"),
    ],
)
def test_settings_that_cannot_work_are_refused_before_training(record, settings, cause):
    saved(record("CartPole-v1"))
    with pytest.raises(MenteeError, match=cause):
        mentee.train("CartPole-v1", settings, run_dir="run")
    assert not Path("run").exists()


def test_episodes_above_the_ceiling_are_counted_apart():
    result = mentee.evaluate(train("CartPole-v1", "ppo"), "eval.ceiling=20", episodes=30)
    low = [score for score in result["scores"] if score <= 20]
    assert (result["mean"], result["over_ceiling"]) == (pytest.approx(np.mean(low)), 30 - len(low))
    assert 0 < len(low) < 30


def test_trpos_line_search_steps_the_adapted_weight_once_for_each_update(record):
    settings = {"expert.demos": saved(record("CartPole-v1")), "expert.accuracy": [1, 1], "expert.weight": 1}
    summary = train("CartPole-v1", "trpo", settings, batches=10).summary
    assert summary["expert_weight"] == pytest.approx(np.exp(0.01 * summary["updates"]), rel=1e-4)
