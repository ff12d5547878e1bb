"""Episodes, in each of the ways in which people lay them out in arrays."""

import numpy as np
import pytest

import mentee
from mentee import MenteeError
from mentee.core.spaces import VECTOR
from mentee.demos.dataset import load_dataset
from mentee.demos.info import inspect
from mentee.replay.store.chunks import unpack
from tests.support.demos import assert_same, games, resolved, saved
from tests.support.walk import LIMIT, WALK


def drawn_episodes(rng):
    """One that lasts until the time limit is cut there, and the rest terminate."""
    episodes = []
    for length in [2, *rng.choice([1, 2, 3, 5, LIMIT, LIMIT], 2 * rng.integers(2, 6)), LIMIT]:
        seen, last = 100 * rng.normal(size=2) + np.arange(length + 1)[:, None], np.arange(length) == length - 1
        steps = {"observations": seen[:-1], "next_observations": seen[1:], "actions": rng.integers(3, size=length)}
        flags = {"terminations": last & (length < LIMIT), "truncations": last & (length == LIMIT)}
        episodes.append(steps | flags | {"rewards": rng.normal(size=length), "dones": last, "starts": last[::-1]})
    return episodes


def joined(episodes, *names, **renamed):
    wanted = {name: name for name in ("observations", "actions", "rewards", *names)} | renamed
    return {key: np.concatenate([episode[name] for episode in episodes]) for key, name in wanted.items() if name}


def lengths(episodes):
    return np.array([len(episode["actions"]) for episode in episodes])


def with_finals(episodes):
    return [
        episode | {"observations": np.r_[episode["observations"], episode["next_observations"][-1:]]}
        for episode in episodes
    ]


def marked(**marks):
    """Boundaries that come from these functions of the lengths, and a flag for each episode."""

    def arrays(episodes):
        ends = {"terminal": np.array([episode["terminations"][-1] for episode in episodes])}
        return joined(with_finals(episodes)) | ends | {name: mark(lengths(episodes)) for name, mark in marks.items()}

    return arrays


def padded(episodes, *names, mode="constant"):
    def rows(episode, name):
        width = [(0, LIMIT - len(episode["actions"]))] + [(0, 0)] * (episode[name].ndim - 1)
        return np.pad(episode[name], width, mode)

    return {
        name: np.stack([rows(each, name) for each in episodes])
        for name in ("observations", "actions", "rewards", *names)
    }


def in_turn(episodes, *names):
    """[steps, 2]: two environments play the same episodes, in opposite orders."""
    first, second = joined(episodes, *names), joined(episodes[::-1], *names)
    return {name: np.stack([first[name], second[name]], axis=1) for name in first}


def with_dummies(episodes, padding):
    """A row for each observation, with zeros for the action and the reward before or after an episode's own."""
    rows = [
        {
            "observations": each["observations"],
            "actions": np.pad(np.eye(3)[each["actions"]], (padding, (0, 0))),
            "rewards": np.pad(each["rewards"], padding),
            "is_first": np.r_[each["starts"], False],
            "is_last": np.r_[False, each["dones"]],
            "is_terminal": np.r_[False, each["terminations"]],
        }
        for each in with_finals(episodes)
    ]
    return joined(rows, "is_first", "is_last", "is_terminal")


def flat(arrays):
    return {name: array.reshape(-1, *array.shape[2:]) for name, array in arrays.items()}


BOTH, NEXT = ("terminations", "truncations"), "next_observations"
LAYOUTS = {
    "Gymnasium's flags": lambda e: joined(e, *BOTH, NEXT),
    "dones": lambda e: joined(e, "dones", NEXT),
    "time-outs among the terminals": lambda e: joined(e, NEXT, terminals="dones"),
    "dones and timeouts": lambda e: joined(e, "dones", NEXT, timeouts="truncations"),
    "time-outs unmarked": lambda e: joined(e, "terminations", NEXT),
    "a final row in each episode": lambda e: joined(with_finals(e), *BOTH),
    "final observations": lambda e: joined(e, *BOTH) | {"final_observations": np.array([each[NEXT][-1] for each in e])},
    "starts": lambda e: joined(with_finals(e), "terminations", episode_starts="starts"),
    "RLDS's names": lambda e: joined(with_finals(e), is_terminal="terminations", is_first="starts", is_last="dones"),
    "RLDS's dummy last steps": lambda e: with_dummies(e, (0, 1)),
    "Dreamer's dummy first steps": lambda e: with_dummies(e, (1, 0)),
    "last rows": marked(episode_ends=lambda sizes: np.cumsum(sizes) - 1),
    "other indices": lambda e: joined(e, *BOTH, NEXT) | {"indices": np.arange(sum(lengths(e)))},
    "lengths": marked(episode_lengths=lambda sizes: sizes),
    "ends": marked(episode_ends=np.cumsum),
    "imitation's indices": marked(indices=lambda sizes: np.cumsum(sizes)[:-1]),
    "first rows": marked(episode_starts=lambda sizes: np.cumsum(sizes) - sizes),
    "ids": lambda e: joined(e, "terminations", NEXT) | {"episode_ids": np.arange(len(e)).repeat(lengths(e))},
    "one-hot actions": lambda e: joined(e, *BOTH, NEXT) | {"actions": np.eye(3)[joined(e)["actions"]]},
    "padded with zeros": lambda e: padded(e, *BOTH, NEXT),
    "padded with the last step": lambda e: padded(e, "dones", NEXT, mode="edge"),
    "padded, with a final row": lambda e: padded(with_finals(e), "dones"),
    "padded, with lengths": lambda e: padded(e, "terminations", NEXT) | {"lengths": lengths(e)},
    "padded, with a mask": lambda e: padded(e, *BOTH, NEXT) | {"valid": np.arange(LIMIT) < lengths(e)[:, None]},
    "twice: rows in turn": lambda e: flat(in_turn(e, *BOTH, NEXT)),
    "twice: steps by environments": lambda e: in_turn(e, "dones", NEXT),
    "twice: environments by steps": lambda e: {k: a.swapaxes(0, 1) for k, a in in_turn(e, "dones", NEXT).items()},
}


def transitions(path, *settings):
    """Each step as the learner gets it: state, action, reward, successor, whether it terminates and whether it ends."""
    loaded = load_dataset(*resolved(WALK, {"expert.demos": path}, *settings))
    columns = []
    for chunk in map(unpack, loaded.chunks):
        seen = chunk.frames()[VECTOR][chunk.frame_rows()[:, 0]]
        steps = seen[:, -2], chunk.actions, chunk.rewards, seen[:, -1], chunk.terminated, chunk.ended
        columns.append(np.hstack(steps, dtype=np.float32))
    return np.vstack(columns), loaded.teacher.score


def expected_of(episodes):
    arrays = joined(episodes, NEXT, "terminations", "dones")
    return np.column_stack(list(arrays.values())).astype(np.float32), arrays["rewards"].sum() / len(episodes)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_reads_back_as_the_same_transitions(layout, monkeypatch):
    monkeypatch.setattr("mentee.demos.arrays.columns._WINDOW_BYTES", 64)
    for seed in range(6):
        episodes = drawn_episodes(rng := np.random.default_rng(seed))
        cutting = {"expert.cache": int(rng.choice([64, 160, 10**4])), "env.frame_stack": int(rng.integers(1, 4))}
        found, score = transitions(saved(LAYOUTS[layout](episodes)), cutting)
        expected, mean = expected_of(episodes + episodes[::-1] * layout.startswith("twice"))
        np.testing.assert_array_equal(found, expected)
        assert score == pytest.approx(mean, abs=1e-5)


def test_shuffled_rows_keep_their_successors_and_their_mean_score():
    episodes = drawn_episodes(rng := np.random.default_rng(0))
    expected, mean = expected_of(episodes)
    order = np.r_[rng.permutation(len(expected) - 1), -1]
    found, score = transitions(saved({name: array[order] for name, array in joined(episodes, *BOTH, NEXT).items()}))
    np.testing.assert_array_equal(found[:, :-1], expected[order, :-1])
    assert score == pytest.approx(mean, abs=1e-5)


def test_a_cut_changes_neither_a_stack_nor_a_return():
    path = saved(joined(drawn_episodes(np.random.default_rng(0)), *BOTH))

    def stacks_and_returns(cache):
        config, spaces = resolved(WALK, {"expert.demos": path, "expert.cache": cache, "env.frame_stack": 3})
        chunks = list(map(unpack, load_dataset(config, spaces).chunks))
        stacks = [chunk.frames()[VECTOR][chunk.frame_rows()] for chunk in chunks]
        return np.concatenate(stacks), np.concatenate([chunk.returns for chunk in chunks])

    np.testing.assert_equal(stacks_and_returns(64), stacks_and_returns(10**6))


def test_two_leading_axes_that_could_be_either_way_round_are_refused():
    with pytest.raises(MenteeError, match="either could be time"):
        transitions(saved(in_turn(drawn_episodes(np.random.default_rng(0)), "dones")))


@pytest.mark.parametrize("env_id", ["CartPole-v1", "Acrobot-v1", "Pendulum-v1"])
def test_rows_in_turn_without_their_successors_are_refused(record, env_id):
    arrays = {name: array[:300] for name, array in record(env_id, episodes=20).items() if name != NEXT}
    assert sum(inspect(saved(arrays), env_id)["steps"]) == 300
    turns = np.arange(300).reshape(3, 100).T.ravel()
    with pytest.raises(MenteeError, match="3 environments in turn"):
        inspect(saved({name: array[turns] for name, array in arrays.items()}), env_id)


@pytest.mark.parametrize("flags", [(), ("timeouts",)])
def test_observations_and_actions_alone_are_one_truncated_episode(record, flags):
    arrays = record("CartPole-v1", episodes=1)
    kept = {name: arrays[name] for name in ("observations", "actions")} | dict.fromkeys(flags, arrays["terminations"])
    (game,) = games("CartPole-v1", saved(kept))
    assert (game.steps, game.truncated[-1, 0], game.terminated.any()) == (len(arrays["actions"]), True, False)


def test_time_outs_that_only_the_environments_limit_shows(record):
    arrays = record("Pendulum-v1")
    steps = {name: arrays[name] for name in ("observations", "actions", "rewards")}
    whole = games("Pendulum-v1", saved(steps | {"truncations": arrays["truncations"]}))
    by_episode = {name: array.reshape(3, 200, *array.shape[1:]) for name, array in steps.items()}
    by_step, ends = {name: array.swapaxes(0, 1) for name, array in by_episode.items()}, arrays["truncations"]
    together = ends.reshape(3, 200).T
    for layout in (
        steps,
        steps | {"dones": ends},
        steps | {"terminals": ends, "timeouts": ends},
        *(
            steps | dict.fromkeys(names, np.zeros(600))
            for names in (["terminals"], ["dones"], ["terminals", "timeouts"])
        ),
        by_episode,
        by_step | {"dones": together},
        by_step | {"episode_starts": together[::-1]},
        by_step | {"episode_ids": np.tile(np.arange(3), (200, 1))},
        flat(by_step | {"dones": together}),
    ):
        assert_same(games("Pendulum-v1", saved(layout)), whole)
    unrewarded = by_episode | {"rewards": None, "terminations": np.zeros(3)}
    assert inspect(saved(unrewarded), "Pendulum-v1")["steps"] == [200] * 3
    assert inspect(saved({name: array[:450] for name, array in steps.items()}), "Pendulum-v1")["steps"] == [
        200,
        200,
        50,
    ]
    assert inspect(
        saved(record("Pendulum-v1", 1, max_episode_steps=450) | {"truncations": None, NEXT: None}), "Pendulum-v1"
    )["steps"] == [450]


def test_channels_may_come_first(record):
    arrays = record("tests.envs:Lamp-v0")
    moved = {name: np.moveaxis(arrays[name], -1, 1) for name in ("observations", NEXT)}
    assert_same(*(games("tests.envs:Lamp-v0", saved(each)) for each in (arrays | moved, arrays)))


def test_torques_beyond_the_bound_are_clipped_with_a_note(record, caplog):
    arrays = record("Pendulum-v1", episodes=1)
    arrays["actions"][:7] = 2.1
    (game,) = games("Pendulum-v1", saved(arrays))
    np.testing.assert_allclose(2 * game.actions[:, 0], arrays["actions"].clip(-2, 2), atol=1e-6)
    assert "Clipped 7 of a file's 200 actions" in caplog.text


@pytest.mark.parametrize(
    ("name", "episodes", "steps"), [("sb_expert_cartpole", 100, 49_527), ("imitation_cartpole_final", 57, 26_964)]
)
@pytest.mark.slow
def test_other_libraries_files_have_their_true_episodes_and_are_cloned(shared, name, episodes, steps):
    facts = inspect(path := shared / "public-files" / f"{name}.npz", "CartPole-v1")
    assert (facts["episodes"], sum(facts["steps"]), facts["scores"], facts["misfits"]) == (
        episodes,
        steps,
        facts["steps"],
        [],
    )
    assert not any(game.terminated.any() for game in games("CartPole-v1", path) if game.steps == 500)
    run = mentee.train(
        "CartPole-v1", {"expert.demos": path}, "algo.name=bc", "actors.count=0", "stop.steps=1", quiet=True
    )
    assert run.summary["demos/score"] == pytest.approx(steps / episodes)
    assert mentee.evaluate(run, "eval.greedy=true", episodes=50)["mean"] >= 475
    assert mentee.evaluate(run, episodes=50)["mean"] >= 0.95 * steps / episodes
