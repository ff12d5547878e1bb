"""Settings as users write them, and the manual's page about them."""

import codecs
from pathlib import Path

import pytest

import mentee
from mentee import MenteeError
from mentee.config.recipes import bundled, read_overrides, read_recipe
from mentee.config.reference import settings_page
from mentee.config.resolve import resolve
from tests.conftest import ROOT

RECIPE = """\
# Mon expérience
env:
  id: CartPole-v1
algo:
  name: a2c
  rate: 1e-3
stop:
  steps: 1e6
algorithms:
  ppo:
    algo: {epochs: 7, rate: 0.5}
"""


def config_of(recipe, *overrides):
    return resolve(read_recipe(recipe), read_overrides(overrides)).config


def written(content):
    Path("mine.yaml").write_bytes(content.encode() if isinstance(content, str) else content)
    return "mine.yaml"


def test_the_page_of_settings_is_current():
    assert (ROOT / "docs" / "settings.md").read_text("utf-8") == settings_page(), "Run `make docs`."


@pytest.mark.parametrize("name", bundled())
def test_a_bundled_recipe_holds_for_each_algorithm_that_it_names(name):
    recipe = read_recipe(name)
    for algorithm in {recipe["algo"]["name"], *recipe.get("algorithms", {})}:
        assert config_of(name, f"algo.name={algorithm}").algo.name == algorithm


def test_overrides_beat_the_algorithms_section_which_beats_the_recipe():
    recipe = written(RECIPE)
    assert config_of(recipe).algo.rate == 1e-3
    assert config_of(recipe, "algo.name=ppo").algo.rate == 0.5
    config = config_of(recipe, "algo.name=ppo", "algo.rate=0.1", {"algo": {"rate": 0.2}})
    assert (config.algo.rate, config.algo.epochs, config.stop.steps) == (0.2, 7, 1_000_000)


def test_an_id_stops_at_its_threshold_unless_a_limit_is_given():
    assert config_of("CartPole-v1").stop.score == 475
    stop = config_of("CartPole-v1", "stop.seconds=5").stop
    assert (stop.steps, stop.seconds, stop.score) == (None, 5, None)


@pytest.mark.parametrize(
    "content",
    [
        RECIPE.replace("\n", "\r\n"),
        codecs.BOM_UTF8 + RECIPE.encode(),
        RECIPE.encode("utf-16"),
        RECIPE.replace("1e6", "1_000_000").replace("1e-3", "'0.001'"),
        RECIPE.replace("stop:\n  steps", "stop.steps") + "expert:\n",
    ],
    ids=["Windows", "byte-order mark", "UTF-16", "other numbers", "dotted keys"],
)
def test_a_recipe_saved_another_way_means_the_same(content):
    assert config_of(written(content)) == config_of(written(RECIPE))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (RECIPE + "stop:\n  score: 5\n", "line 12, is not valid YAML: stop is given twice"),
        (RECIPE.replace("  id", "\tid"), "line 3, is not valid YAML"),
        (RECIPE.encode("cp1252"), "Save it again as UTF-8"),
        (RECIPE + "seed: !!python/name:os.sep\n", "line 12, is not valid YAML"),
        ("CartPole-v1", "should hold settings"),
    ],
    ids=["twice", "tab", "code page", "Python", "no mapping"],
)
def test_a_faulty_recipe_is_refused_with_its_name(content, message):
    with pytest.raises(MenteeError, match=rf"mine\.yaml.*{message}"):
        config_of(written(content))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (RECIPE + "#" * 2**20, "over the limit of 1 MB"),
        ("seed: " + "[" * 10**5, "may nest 16 deep"),
        ("a: &x 1\nb: *x", "aliases"),
    ],
    ids=["size", "nesting", "aliases"],
)
def test_a_recipe_past_a_limit_is_refused(content, message):
    with pytest.raises(MenteeError, match=message):
        config_of(written(content))


def test_paths_may_have_spaces_and_a_tilde(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    Path("my recipes").mkdir()
    Path("my recipes/a b.yaml").write_text(RECIPE + "expert:\n  demos: ~/my games.npz\nnetwork:\n  weights: ~old run\n")
    config = config_of("~/my recipes/a b.yaml")
    assert (config.expert.demos, config.network.weights) == ([f"{tmp_path}/my games.npz"], f"{tmp_path}/~old run")


@pytest.mark.parametrize(
    ("name", "typed", "meant"),
    [
        ("ppo", "algo.n_steps", "algo.steps"),
        ("dqn", "algo.n_steps", "algo.horizon"),
        ("ppo", "algo.batch_size", "algo.minibatch"),
        ("sac", "algo.batch_size", "algo.batch"),
        ("sac", "algo.ent_coef", "algo.temperature"),
        ("ppo", "total_timesteps", "stop.steps"),
        ("dqn", "algo.buffer_size", "replay.capacity"),
    ],
)
def test_a_name_from_another_library_is_translated(name, typed, meant):
    with pytest.raises(mentee.MenteeError, match=rf"{typed} is not a setting. Did you mean {meant}\?"):
        resolve(read_recipe("CartPole-v1"), read_overrides([f"algo.name={name}", f"{typed}=1"]))


@pytest.mark.parametrize(
    ("settings", "gamma"),
    [
        ("CartPole-v1", 0.99),
        ("CartPole-v1 env.max_steps=5000", 0.99),  # its own limit is lower
        ("tests.envs:Countdown-v0", 0.99),
        ("tests.envs:Countdown-v0 env.max_steps=1000", 0.999),
        ("tests.envs:Countdown-v0 env.max_steps=1000 expert.demos=given", 0.99),
    ],
)
def test_ppo_looks_further_ahead_where_episodes_are_long(settings, gamma):
    recipe, *overrides = settings.split()
    assert resolve(read_recipe(recipe), read_overrides(overrides)).config.algo.gamma == gamma


@pytest.mark.parametrize(("recipe", "hidden"), [("Pendulum-v1", [64, 64]), ("Hopper-v5", [128, 128])])
def test_sac_is_lighter_on_small_tasks(recipe, hidden):
    assert resolve(read_recipe(recipe), read_overrides(["algo.name=sac"])).config.network.hidden == hidden
