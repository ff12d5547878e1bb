import gymnasium
import numpy as np
import pytest
from ale_py import ALEInterface, roms

from mentee.actors.envs.factory import describe_env, make_emulator
from mentee.actors.vector.slots import Slot
from mentee.core.messages import SampleResult
from mentee.core.settings import EnvSettings


def settings_for(env_id, **settings):
    return describe_env(EnvSettings(id=env_id, **settings)).settings


def play(emulator, seed, steps):
    """Every frame and reward of an episode of random actions, which are the same for any seed."""
    seen = [emulator.reset(seed)["image"].tobytes()]
    for action in np.random.default_rng(0).integers(emulator.spaces.actions.count, size=steps).tolist():
        step = emulator.step(action)
        seen.append((step.observation["image"].tobytes(), step.reward))
        if step.terminated or step.truncated:
            break
    return seen


@pytest.mark.parametrize(
    "env_id", ["ALE/Breakout-v5", "ALE/Qbert-v5", "ALE/Berzerk-v5", "PongNoFrameskip-v4", "VizdoomDefendCenter-v1"]
)
def test_an_episode_depends_on_its_seed_alone(env_id):
    with make_emulator(settings_for(env_id)) as emulator:
        fresh = play(emulator, seed=1, steps=80)
        assert play(emulator, seed=2, steps=400)[: len(fresh)] != fresh
        assert play(emulator, seed=1, steps=80) == fresh


@pytest.mark.parametrize(("env_id", "sticky"), [("ALE/Pong-v5", 0.25), ("PongNoFrameskip-v4", 0)])
def test_frames_are_skipped_once_and_sticky_actions_follow_the_id(env_id, sticky):
    settings = settings_for(env_id, noops=0)
    assert settings.sticky == sticky
    with make_emulator(settings) as emulator:
        emulator.reset(0)
        assert sum(emulator.step(0).frames for _ in range(100)) == 400
        assert emulator._ale.getEpisodeFrameNumber() == 400
        assert (play(emulator, seed=1, steps=60) != play(emulator, seed=2, steps=60)) == bool(sticky)


@pytest.mark.parametrize(("game", "rom"), [("Breakout", "breakout"), ("SpaceInvaders", "space_invaders")])
def test_the_score_is_the_raw_sum_of_a_whole_episode(game, rom):
    slot = Slot(settings_for(f"{game}NoFrameskip-v4", noops=0, life_ends_episode=True), 0, 0, 0)
    ale = ALEInterface()
    ale.setFloat("repeat_action_probability", 0)
    ale.loadROM(roms.get_rom_path(rom))
    ale.reset_game()
    buttons, lives = ale.getMinimalActionSet(), ale.lives()
    rng, account, expected, endings = np.random.default_rng(0), SampleResult(), 0, 0
    while not ale.game_over():
        action = int(rng.integers(len(buttons)))
        expected += sum(ale.act(buttons[action]) for _ in range(4))
        slot.step(action, account)
        endings += slot.elapsed == 0
    assert account.scores == [expected]
    assert expected > 0
    assert endings == lives


def test_dooms_time_limit_truncates_and_keeps_the_last_frame():
    with make_emulator(settings_for("VizdoomBasic-v1", buttons=["TURN_LEFT"])) as emulator:
        emulator.reset(0)
        steps = [emulator.step(0) for _ in range(75)]
    assert [step.truncated for step in steps] == [False] * 74 + [True]
    assert not any(step.terminated for step in steps)
    assert steps[-1].observation["image"].any()
    assert (steps[-1].observation["image"] != steps[-2].observation["image"]).any()


def test_a_gymnasium_step_holds_its_action_and_sums_its_rewards():
    with make_emulator(settings_for("tests.envs:Countdown-v0", kwargs={"lengths": [5]}, frame_skip=3)) as emulator:
        emulator.reset(0)
        steps = [emulator.step(0) for _ in range(2)]
    assert [(step.reward, step.frames, step.terminated) for step in steps] == [(3, 3, False), (2, 2, True)]


class Screen(gymnasium.Env):
    action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, shape):
        self.observation_space = gymnasium.spaces.Box(0, 255, shape, np.uint8)

    def reset(self, *, seed=None, options=None):
        return np.full(self.observation_space.shape, 7, np.uint8), {}


gymnasium.register("Screen-v0", Screen)


@pytest.mark.parametrize(
    ("native", "seen"),
    [
        ((96, 96, 3), (96, 96, 3)),
        ((4, 84, 84), (84, 84, 4)),
        ((40, 50), (40, 50, 1)),
        ((210, 160, 3), (84, 84, 3)),
        ((7, 7, 3), (147,)),
    ],
)
def test_images_are_told_from_vectors_and_resized(native, seen):
    with make_emulator(settings_for("Screen-v0", kwargs={"shape": native})) as emulator:
        (observation,) = emulator.reset(0).values()
    np.testing.assert_array_equal(observation, np.full(seen, 7, observation.dtype), strict=True)
