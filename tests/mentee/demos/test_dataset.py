import io
import json
import os
import sys
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import mentee
from mentee import MenteeError
from mentee.actors.envs.base import Emulator
from mentee.core.spaces import VECTOR
from mentee.core.system.devices import CPU
from mentee.demos.create.generate import generate_file
from mentee.demos.formats import reader
from mentee.demos.info import inspect
from mentee.replay.buffer.buffer import ReplayBuffer
from tests.support.demos import assert_same, games, logged, resolved, saved
from tests.support.runs import train


@pytest.fixture
def plain(record):
    return record("CartPole-v1") | {"next_observations": None}


def test_a_plain_file_is_split_into_its_episodes(plain):
    found = games("CartPole-v1", saved(plain))
    assert [game.steps for game in found] == np.diff([-1, *np.flatnonzero(plain["terminations"])]).tolist()
    assert all(game.terminated[-1] and game.ended.sum() == 1 for game in found)
    states = np.concatenate([game.observations[VECTOR][:-1, 0] for game in found])
    np.testing.assert_array_equal(states, plain["observations"])
    np.testing.assert_array_equal(np.concatenate([game.actions[:, 0] for game in found]), plain["actions"])


SPELLINGS = {
    "float64": lambda name, array: {name: array.astype(np.float64)},
    "big-endian": lambda name, array: {name: array.astype(">f4")},
    "bytes": lambda name, array: {name: array if name == "observations" else array.astype(np.uint8)},
    "columns": lambda name, array: {name: array[:, None]},
    "fortran order": lambda name, array: {name: np.asfortranarray(array)},
    "dones": lambda name, array: {} if name == "truncations" else {name.replace("terminations", "dones"): array},
    "D4RL": lambda name, array: {{"terminations": "terminals", "truncations": "timeouts"}.get(name, name): array},
    "Gymnasium": lambda name, array: {name.replace("nations", "nated").replace("cations", "cated"): array},
    "objects beside": lambda name, array: {name: array, "infos": np.array([{"unread": 1}])},
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_the_same_steps_saved_another_way_are_read_the_same(plain, spelling):
    other = {}
    for name in plain.keys() - {"next_observations"}:
        other |= SPELLINGS[spelling](name, plain[name])
    assert_same(games("CartPole-v1", saved(other, "other.npz")), games("CartPole-v1", saved(plain)))


def test_final_observations_are_used_wherever_the_file_has_them(record):
    arrays = record("tests.envs:Countdown-v0", cut=True)
    observations, finals = arrays["observations"], arrays["next_observations"][2::3]

    def final_steps(**changes):
        found = games("tests.envs:Countdown-v0", saved(arrays | {"next_observations": None} | changes))
        assert all(game.truncated[-1] for game in found)
        return [game.final_observations[VECTOR][0].tolist() for game in found]

    assert final_steps(next_observations=arrays["next_observations"]) == finals.tolist()
    assert final_steps(observations=np.insert(observations, [3, 6, 9], finals, axis=0)) == finals.tolist()
    stand_ins = observations[2::3].tolist()
    assert final_steps(observations=np.r_[observations, finals[-1:]]) == [*stand_ins[:2], finals[-1].tolist()]
    assert final_steps() == stand_ins


def test_actions_are_read_on_the_environments_scale(record):
    arrays = record("tests.envs:Bounded-v0")
    actions = np.concatenate([game.actions[:, 0] for game in games("tests.envs:Bounded-v0", saved(arrays))])
    np.testing.assert_allclose(actions, (arrays["actions"] - [3.5, 0.1]) / [1.5, 0.2], atol=1e-6)
    with pytest.raises(MenteeError, match="outside the environment's bounds"):
        games("tests.envs:Bounded-v0", saved(arrays | {"actions": actions}))


def test_nested_observations_are_one_array_for_each_part(record):
    arrays = record("tests.envs:Nested-v0", episodes=1) | {"next_observations": None}
    seen = arrays.pop("observations")
    arrays["observations/camera"] = np.array([part["camera"] for part in seen])
    arrays |= {f"observations/parts/{i}": np.array([part["parts"][i] for part in seen]) for i in range(2)}
    (game,) = games("tests.envs:Nested-v0", saved(arrays))
    for name, expected in resolved("tests.envs:Nested-v0")[1].encode(seen[1]).items():
        np.testing.assert_array_equal(game.observations[name][1, 0], expected)
    with pytest.raises(MenteeError, match="integers from -1 to 1"):
        games("tests.envs:Nested-v0", saved(arrays | {"observations/parts/1": np.array([0, 1, 2])}))


@pytest.mark.parametrize("form", ["single", "channel", "stack first", "stack last", "floats"])
def test_atari_frames_keep_every_pixel(form):
    stacks = np.random.default_rng(0).integers(256, size=(5, 4, 84, 84), dtype=np.uint8)
    frames = stacks[:, -1]
    forms = {"channel": frames[..., None], "stack first": stacks, "stack last": np.moveaxis(stacks, 1, -1)}
    observations = (forms | {"single": frames, "floats": frames.astype(np.float32)})[form]
    (game,) = games("pong", saved({"observations": observations, "actions": np.arange(5), "dones": np.zeros(5)}))
    np.testing.assert_array_equal(game.observations["image"][3:-1, 0, ..., 0], frames)


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("actions", lambda a: None, "no array named actions"),
        ("observations", lambda a: None, "no array named observations"),
        ("actions", lambda a: a + 1, "it has action 2, but .* 0 to 1"),
        ("actions", lambda a: a / 2, "it has action 0.5"),
        ("actions", lambda a: np.eye(2)[a] / 2, "takes one integer"),
        ("actions", lambda a: a.astype(str), "not an array of numbers"),
        ("actions", lambda a: a.astype(object), "Python objects"),
        ("observations", lambda a: a[:, :3], r"shape \(3,\), but the environment's have \(4,\)"),
        ("observations", lambda a: a[:-1], r"\d+ observations for \d+ actions"),
        ("observations", lambda a: a.astype(float) * 1e60, "NaN or infinity"),
        ("rewards", lambda a: a * np.nan, "NaN or infinity"),
        ("rewards", lambda a: a[1:], "rewards have shape"),
        ("terminations", lambda a: a * 2, "true or false"),
        ("obs", lambda a: np.zeros(3), "observations twice"),
        ("format_version", lambda a: np.array(2), "newer Mentee"),
    ],
)
def test_a_faulty_plain_file_is_refused_with_its_name_and_fault(plain, name, change, message):
    with pytest.raises(MenteeError, match=rf"demos\.npz: .*{message}"):
        games("CartPole-v1", saved(plain | {name: change(plain.get(name))}))


@settings(max_examples=150, deadline=None, derandomize=True, suppress_health_check=list(HealthCheck), database=None)
@given(place=st.floats(0, 1, exclude_max=True), byte=st.none() | st.integers(0, 255), compress=st.booleans())
def test_a_damaged_archive_is_refused_or_read_as_it_was(plain, place, byte, compress):
    arrays = {name: plain[name] for name in ("observations", "actions", "rewards", "terminations")}
    (np.savez_compressed if compress else np.savez)(archive := io.BytesIO(), **arrays)
    data = bytearray(archive.getvalue())
    start = int(place * len(data))
    data[start : None if byte is None else start + 1] = [] if byte is None else [byte]
    Path("damaged.npz").write_bytes(data)
    try:
        steps = inspect(Path("damaged.npz"), None)["steps"]
    except MenteeError as error:
        assert "damaged.npz" in str(error)
    else:
        assert steps == inspect(saved(arrays), None)["steps"]


def test_paths_may_hold_spaces_and_a_tilde_and_name_folders(plain, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    Path("my démos").mkdir()
    for name in ("my démos/a #1.npz", "my démos/b.npz", "~draft.npz"):
        saved(plain, name)
    Path("my démos/._b.npz").write_text("left by macOS")
    for override, count in (("~/my démos/a #1.npz", 3), ("my démos/", 6), ("[~/my démos, ~draft.npz]", 9)):
        assert len(games("CartPole-v1", [], f"expert.demos={override}")) == count


@pytest.mark.parametrize(
    ("recipe", "generator"),
    [
        ("my-way-home", "my-way-home-planner"),
        ("MountainCar-v0", "mountain-car-script"),
        ("MountainCarContinuous-v0", "mountain-car-script"),
    ],
)
def test_a_generator_and_its_files_give_the_same_episodes(recipe, generator):
    direct = games(recipe, generator, "expert.episodes=2")
    assert [bool(game.terminated[-1, 0]) for game in direct] == [True, True]
    for name in ("demos.json", "demos.npz"):
        generate_file(*resolved(recipe, "expert.episodes=2"), Path(name))
    assert_same(games(recipe, "demos.json"), direct)
    without_detours = games(recipe, generator, "expert.episodes=2", "expert.detours=0")
    for found, expected in zip(games(recipe, "demos.npz"), without_detours, strict=True):
        np.testing.assert_array_equal(found.actions, expected.actions)
        for name, frames in expected.observations.items():
            np.testing.assert_array_equal(found.observations[name][:-1], frames[:-1])
    with pytest.raises(MenteeError, match="exists already"):
        generate_file(*resolved(recipe), Path("demos.json"))


@pytest.mark.parametrize("source", ["mountain-car-script", "demos.json"])
def test_detours_are_imitated_as_corrected_and_replayed_as_played(source):
    settings = {"expert.demos": source, "expert.episodes": 1, "expert.detours": 0.02}
    config, spaces = resolved("MountainCar-v0", settings)
    (logged_game,) = generate_file(config, spaces, Path("demos.json")).games
    (game,) = games("MountainCar-v0", source, settings, "algo.name=sac")
    cache = ReplayBuffer(1000, spaces, config.algo, CPU, np.random.default_rng(0))
    cache.add(game)
    imitated, replayed = cache.examples_at(steps := np.arange(game.steps)), cache.windows_at(steps, 1)
    assert imitated.actions.tolist() == np.where(imitated.states[VECTOR][:, 0, 1] > 0, 2, 0).tolist()
    assert replayed.actions[0].tolist() == logged_game.actions != imitated.actions.tolist()


@pytest.mark.parametrize(("corrections", "cause"), [({"3": 0}, "counted from 0"), ({"1": 7}, "action 7")])
def test_corrections_that_do_not_fit_are_refused(corrections, cause):
    game = {"seed": 0, "score": 3, "actions": [0, 1, 0], "corrections": corrections}
    with pytest.raises(MenteeError, match=cause):
        games("CartPole-v1", str(logged({"env": {"id": "CartPole-v1"}, "games": [game]})))


def test_the_commands_generate_a_log_and_say_what_it_fits(cli):
    cli("demos", "generate", "MountainCar-v0", "my demos.json", "--episodes", 2)
    facts = json.loads(cli("demos", "info", "my demos.json", "--json").stdout)
    assert facts["scores"] == [-steps for steps in facts["steps"]]
    assert facts["episodes"] == 2
    assert inspect(Path("my demos.json"), "MountainCar-v0")["misfits"] == []
    assert "env.id is MountainCar-v0 there" in inspect(Path("my demos.json"), "CartPole-v1")["misfits"][0]


@pytest.mark.parametrize("name", ["demos.json", "demos.npz"])
def test_a_demonstration_from_other_settings_is_converted_exactly_or_refused(name):
    generate_file(*resolved("my-way-home", "expert.episodes=1"), Path(name))
    with pytest.raises(MenteeError, match=r"env\.frame_skip is 4 there and 2 here"):
        games("my-way-home", name, "env.frame_skip=2")
    with pytest.raises(MenteeError, match=r"env\.buttons is .* there"):
        games("my-way-home", name, "env.buttons=[TURN_RIGHT,TURN_LEFT,MOVE_FORWARD]")
    larger = ("env.size=[60,80]", "env.frame_stack=2", "expert.episodes=1")
    if name.endswith(".json"):
        assert_same(games("my-way-home", name, *larger), games("my-way-home", "my-way-home-planner", *larger))
    else:
        with pytest.raises(MenteeError, match=r"\(30, 40, 1\), but the environment's have \(60, 80, 1\)"):
            games("my-way-home", name, *larger)


def test_a_log_written_by_hand_needs_no_defaults_and_replays_its_very_actions(record):
    env = gymnasium.make("tests.envs:Bounded-v0")
    actions = record("tests.envs:Bounded-v0", episodes=1)["actions"]
    env.reset(seed=0)
    rewards = [env.step(action)[1] for action in actions]
    game = {"seed": 0, "score": sum(rewards), "actions": actions.tolist()}
    log = logged({"env": {"id": "tests.envs:Bounded-v0"}, "games": [game]})
    assert inspect(log, "tests.envs:Bounded-v0") == {
        "episodes": 1,
        "steps": [3],
        "scores": [sum(rewards)],
        "misfits": [],
    }


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"version": 4}, "newer Mentee"),
        ({"games": []}, "games: .*at least 1"),
        ({"games": [{"seed": 0, "score": 5, "actions": [0]}]}, "replays to 1, not to its recorded score of 5"),
        ({"games": [{"seed": 0, "score": 1, "actions": [2]}]}, "it has action 2"),
        ({"games": [{"seed": 0, "score": 2, "actions": [[0], [0, 1]]}]}, "differ in length"),
        ({"env": {"id": "CartPole-v7"}}, "Did you mean CartPole"),
        ({"env": {"id": "CartPole-v1", "kwargs": {"mass": 1}}}, "env.kwargs do not fit"),
    ],
)
def test_a_faulty_log_is_refused_with_its_name_and_fault(change, message):
    sound = {"env": {"id": "CartPole-v1"}, "games": [{"seed": 0, "score": 1, "actions": [0]}]}
    with pytest.raises(MenteeError, match=rf"log\.json: .*{message}"):
        inspect(logged(sound | change), None)


@pytest.mark.parametrize("choice", ["module", "program"])
def test_a_log_chooses_no_code_to_run(tmp_path, choice):
    witness = tmp_path / "ran"
    Path("planted.py").write_text(f"#!{sys.executable}\nopen({str(witness)!r}, 'w')\n")
    Path("planted.py").chmod(0o755)
    program = {"id": "VizdoomBasic-v1", "kwargs": {"vizdoom_path": str(tmp_path / "planted.py")}}
    env = {"id": "planted:VizdoomBasic-v1"} if choice == "module" else program
    log = logged({"env": env, "games": [{"seed": 0, "score": 0, "actions": [0]}]})
    for trusted in (None, "VizdoomBasic-v1"):
        with pytest.raises(MenteeError, match="if you trust it"):
            inspect(log, trusted)
    with pytest.raises(MenteeError, match="recorded under other settings"):
        games("VizdoomBasic-v1", log)
    assert not witness.exists()


def test_a_recipe_vouches_for_a_logs_kwargs():
    env = {"id": "tests.envs:Countdown-v0", "kwargs": {"lengths": [2]}}
    Path("mine.yaml").write_text(json.dumps({"env": env}))
    log = logged({"env": env, "games": [{"seed": 0, "score": 2, "actions": [0, 1]}]})
    assert inspect(log, "mine.yaml")["scores"] == [2]


def test_what_needs_rewards_refuses_demonstrations_without_them(plain, record):
    path = saved(plain | {"rewards": None})
    assert inspect(path, None)["scores"] == [None] * 3
    with pytest.raises(MenteeError, match=r"has no rewards; set expert\.advantage=simple"):
        games("CartPole-v1", path, "expert.advantage=critic")
    with pytest.raises(MenteeError, match=r"set expert\.share=0"):
        games("CartPole-v1", path, "algo.name=sac", "expert.release=false")
    with pytest.raises(MenteeError, match="negative returns"):
        games("Pendulum-v1", saved(record("Pendulum-v1", episodes=1)), "expert.advantage=reward")


@pytest.mark.parametrize(
    ("game", "score"), [("montezuma_revenge", 71_500), ("pitfall", 48_990), ("private_eye", 100_400)]
)
@pytest.mark.slow
def test_peoples_recordings_replay_to_their_scores(cli, shared, game, score):
    done = cli("demos", "info", shared / "demos" / f"{game}.json", "--json", env=os.environ)
    assert (json.loads(done.stdout)["scores"], done.stderr) == ([score], "")


def test_a_set_ten_times_the_cache_rotates_through_it(record):
    Path("many").mkdir()
    for number in range(10):
        saved(record("tests.envs:Lamp-v0", episodes=20), f"many/{number}.npz")
    run = train("tests.envs:Lamp-v0", "bc", "expert.demos=many", "expert.cache=100", batches=20)
    assert 50 < run.summary["expert_steps"] <= 100
    assert run.summary["updates"] == 40


@pytest.mark.parametrize(("name", "cloning", "batches"), [("bc", 0, 100), ("ppo", 200, 1)])
def test_all_of_a_large_set_is_drawn_from_evenly(monkeypatch, name, cloning, batches):
    """Each of five files shows its own number, in many episodes or in one."""
    for number in range(5):
        seen, ends = np.full((4000, 2), number), np.arange(4000) % (10 if number % 2 else 4000) == 9
        saved({"observations": seen, "actions": np.zeros(4000), "dones": ends}, f"{number}.npz")
    drawn, draw = [], ReplayBuffer.examples_at
    monkeypatch.setattr(ReplayBuffer, "examples_at", lambda *call: drawn.append(draw(*call)) or drawn[-1])
    sizes = {"expert.demos": ".", "expert.cache": 4000, "expert.batch": 500}
    train("tests.envs:Countdown-v0", name, sizes, {"expert.cloning": cloning}, batches=batches)
    numbers = np.concatenate([examples.states[VECTOR][:, 0, 0] for examples in drawn]).astype(int)
    np.testing.assert_allclose(np.bincount(numbers) / len(numbers), 0.2, atol=0.03)


@pytest.mark.parametrize("source", ["log", "script"])
def test_a_demonstration_is_parsed_and_emulated_once_although_the_curriculum_needs_it_too(monkeypatch, source):
    generate_file(*resolved("MountainCar-v0", "expert.episodes=3"), Path("car.json"))
    parsed, emulated = [], []
    read, step = reader._READERS[".json"], Emulator.step
    monkeypatch.setitem(reader._READERS, ".json", lambda *call: parsed.append(call) or read(*call))
    monkeypatch.setattr(Emulator, "step", lambda *call: emulated.append(call) or step(*call))
    settings = {"expert.demos": "car.json" if source == "log" else "mountain-car-script", "expert.episodes": 3}
    settings |= {"expert.starts": 0.1, "map.near": [0], "actors.count": 0, "env.count": 1}
    with mentee.start("MountainCar-v0", settings, run_dir="run", quiet=True) as run:
        assert len(emulated) == run.step(0)["expert_steps"] > 0
    assert len(parsed) == (source == "log")
