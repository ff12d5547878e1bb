"""Episodes, in each of the ways in which people lay them out in arrays."""

import json
import tracemalloc
import warnings
from pathlib import Path

import gymnasium
import minari
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete

import mentee
from mentee import MenteeError
from mentee.core.action_log import LoggedGame
from mentee.core.spaces import VECTOR
from mentee.demos.adding import add_to_set
from mentee.demos.converting import convert, inspect
from mentee.demos.loading import load_demonstrations
from mentee.replay.chunks import unpack
from tests.commands.demos import assert_same, games, logged, resolved, saved
from tests.commands.runs import train

LIMIT = 6
WALK = "tests.commands.test_layouts:Walk-v0"


class Walk(gymnasium.Env):
    observation_space, action_space = Box(-np.inf, np.inf, (2,)), Discrete(3)

    def reset(self, *, seed=None, options=None):
        return np.zeros(2, "f"), {}


gymnasium.register("Walk-v0", Walk, max_episode_steps=LIMIT)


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
    loaded = load_demonstrations(*resolved(WALK, {"expert.demos": path}, *settings))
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
    monkeypatch.setattr("mentee.replay.columns._WINDOW_BYTES", 64)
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
        chunks = list(map(unpack, load_demonstrations(config, spaces).chunks))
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


def test_a_log_as_people_write_it(caplog):
    env = gymnasium.make("Pendulum-v1")
    env.reset(seed=0)
    score = sum(env.step([action])[1] for action in (0.5, -0.25))
    game = {"seed": 0, "score": round(score, 1), "actions": [0.5, -0.25], "player": "me"}
    log = {"env": "Pendulum-v1", "games": [game], "comment": "first try"}
    facts = {"episodes": 1, "steps": [2], "scores": [pytest.approx(score)], "misfits": []}
    assert inspect(logged(log), "Pendulum-v1") == facts
    assert inspect(logged(log | {"games": [game | {"actions": ["0.5", "-0.25"]}]}), "Pendulum-v1") == facts
    for true, rounded in ((-2.04, -2.0), (7.3, 7), (0.03, 0.0)):
        assert LoggedGame(seed=0, score=rounded, actions=[0]).has_score(true)
    for change, cause in (
        ({"score": round(score + 0.1, 1)}, "replays to"),
        ({"actions": ["left"]}, r"games\.0\.actions: should be a list with a finite number"),
        ({"leadin": 1}, "Did you mean lead_in"),
    ):
        with pytest.raises(MenteeError, match=cause):
            inspect(logged(log | {"games": [game | change]}), None)


@pytest.fixture
def dataset(monkeypatch, tmp_path):
    """Makes one with Minari, from a few random steps."""
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))

    def make(env, **options):
        env.action_space.seed(0)
        observations, actions = [env.reset(seed=0)[0]], [env.action_space.sample() for _ in range(4)]
        observations += [env.step(action)[0] for action in actions]
        flags = {"terminations": [False] * 4, "truncations": [False] * 3 + [True]}
        buffer = minari.data_collector.EpisodeBuffer(
            observations=np.array(observations), actions=np.array(actions), rewards=[0.0] * 4, **flags
        )
        with warnings.catch_warnings(action="ignore"):
            minari.create_dataset_from_buffers("theirs-v0", [buffer], env, **options)
        return Path("theirs-v0"), observations

    return make


def test_a_dataset_of_another_task_is_refused_with_the_difference(dataset):
    path, _ = dataset(gymnasium.make("FrozenLake-v1"))
    with pytest.raises(
        MenteeError, match=r"recorded in FrozenLake-v1, not in CliffWalking-v1.*Discrete\(16\).*0 to 47"
    ):
        games("CliffWalking-v1", path)
    with pytest.raises(MenteeError, match="recorded in FrozenLake-v1"):
        convert(path, Path("laundered.npz"), "CliffWalking-v1")


def test_a_dataset_with_other_bounds_is_refused_with_both(dataset, redis_url):
    env = gymnasium.make("Pendulum-v1")
    path, _ = dataset(env, action_space=Box(-1, 1, (1,)))
    with pytest.raises(MenteeError, match=r"its actions are from \[-1\] to \[1\], and the environment's from \[-2\]"):
        games("Pendulum-v1", path)
    add_to_set("set:theirs", path, redis_url)
    with pytest.raises(MenteeError, match=r"its actions are from \[-1\] to \[1\]"):
        train("Pendulum-v1", "ppo", {"expert.demos": "set:theirs", "replay.url": redis_url})


def test_a_dataset_with_other_kwargs_is_pointed_out(dataset, caplog):
    games("Pendulum-v1", dataset(gymnasium.make("Pendulum-v1", g=3.0))[0])
    assert "with g=3.0 in place of None" in caplog.text


def test_ataris_colour_screens_become_the_emulators_frames(dataset):
    import ale_py

    gymnasium.register_envs(ale_py)
    path, _ = dataset(gymnasium.make("ALE/Pong-v5"), jpeg_encoding=False)
    (game,) = games("ALE/Pong-v5", path)
    grey = gymnasium.make("ALE/Pong-v5", obs_type="grayscale").reset(seed=0)[0]
    expected = resolved("ALE/Pong-v5")[1].encode(grey)["image"]
    np.testing.assert_allclose(game.observations["image"][0, 0], expected.astype(int), atol=1)
    assert "recorded in ALE/Pong-v5" in inspect(path, "ALE/Tennis-v5")["misfits"][0]


def test_info_can_gate_a_pipeline(cli, record):
    saved(record("CartPole-v1"))
    cli("demos", "info", "demos.npz", "--env", "CartPole-v1", "--check")
    assert "does not fit" in cli("demos", "info", "demos.npz", "--env", "Acrobot-v1", "--check", status=1).stdout
    assert json.loads(cli("demos", "info", "demos.npz", "--env", "Acrobot-v1", "--json").stdout)["misfits"]


def peak_while_loading(env_id, path):
    settings = resolved(env_id, {"expert.demos": path})
    tracemalloc.start()
    try:
        return load_demonstrations(*settings), tracemalloc.get_traced_memory()[1]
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
