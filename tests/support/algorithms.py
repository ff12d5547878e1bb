"""Algorithms under settings that are all spelt out here, so that tuning the defaults cannot move a test."""

import numpy as np
import pytest
import torch

from mentee.actors.envs.factory import describe_env
from mentee.actors.inference.local import LocalInference
from mentee.cluster.env_runner import EnvRunnerSpec
from mentee.cluster.loop import TrainingLoop
from mentee.cluster.progress import Progress
from mentee.cluster.threads import ThreadGovernor
from mentee.config.recipes import merge, nest
from mentee.core.actions import ContinuousActions, DiscreteActions
from mentee.core.rollout import Rollout
from mentee.core.settings import Config, EnvSettings
from mentee.core.spaces import VECTOR, Numbers, Spaces
from mentee.core.system.devices import CPU
from mentee.learner.algorithm import Context
from mentee.learner.algorithms import ALGORITHMS
from mentee.learner.learner import Learner
from mentee.replay.buffer.buffer import ReplayBuffer
from mentee.replay.buffer.buffers import Buffers
from mentee.replay.buffer.readers import ExperienceReader
from mentee.replay.store.base import EXPERIENCE, Writer
from mentee.replay.store.chunks import pack
from mentee.replay.store.embedded import EmbeddedStore

GAMMA = 0.9
_COMMON = {
    "env": {"id": "none", "count": 3},
    "algo": {"steps": 8, "gamma": GAMMA, "rate": 0.01, "anneal": False, "rewards": "raw"},
    "network": {
        "hidden": [8],
        "activation": "tanh",
        "bias": True,
        "shared": False,
        "normalise": False,
        "precision": "float32",
    },
    "expert": {"weight": 0.3, "advantage": "simple", "batch": 7, "share": 0.25, "release": False},
    "replay": {"capacity": 10_000},
}
_WEIGHTS = dict(trace=0.8, value_weight=0.4, entropy_weight=0.05)
_PACE = dict(batch=12, updates_per_step=0.125, warm_up=0)
_PATHS = _PACE | dict(temperature=0.1, window=3, length=5, value_ratio=0.5, clip=1e9, max_norm=10, epsilon=1e-8)
_SETTINGS = {
    "reinforce": dict(episodes=1, standardise="batch", entropy_weight=0.05),
    "a2c": _WEIGHTS | dict(standardise=False, max_norm=0.5),
    "impala": _WEIGHTS | dict(standardise=False, max_norm=40),
    "acktr": _WEIGHTS
    | dict(standardise=False, rate=0.25, damping=0.01, kl_clip=0.001, factor_samples=None)
    | dict(cold_updates=2, cold_rate=0.01, refresh=2),
    "trpo": dict(trace=0.8, max_kl=0.01, damping=0.1, iterations=10, epochs=1, minibatch=1000),
    "ppo": _WEIGHTS
    | dict(variant="clip", epochs=1, minibatch=1000, clip=0.2, target_kl=0.01, value_clip=None, max_norm=0.5),
    "sac": _PACE
    | dict(variant="automatic", temperature=0.3, target_entropy=0.4, entropy_in_target=True, target_rate=0.1)
    | dict(horizon=1, critics=2, target_critics=2, layer_norm=False, policy_every=1),
    "td3": _PACE
    | dict(noise=0.1, noise_spread=1, noise_steps=2, horizon=3, target_rate=0.1, averaging=0.1, policy_every=1)
    | dict(stride=0.2, stuck_stride=0.2, good_steps=20, good_quantile=0, good_share=0.25),
    "dqn": _PACE
    | dict(horizon=3, target_rate=0.1, first_epsilon=0.5, epsilon=0.2, epsilon_steps=100, max_norm=10)
    | dict(priority=0, correction=0.5, margin=0.8),
    "pcl": _PATHS | dict(variant="separate", greed=0.5),
    "trust-pcl": _PATHS | dict(clip=1, max_kl=0.002, min_penalty=0.001, lag_rate=0.1, recency=1e-4),
    "bc": dict(updates=1),
}
# A variant follows its algorithm's name after a colon.
VARIANTS = [*ALGORITHMS, "ppo:kl", "sac:fixed", "sac:original", "pcl:unified"]
either_actions = pytest.mark.parametrize("continuous", [False, True], ids=["discrete", "continuous"])


def vector_spaces(continuous=False, actions=3):
    box = ContinuousActions(shape=(2,), low=(-1, -1), high=(1, 1))
    return Spaces(vector_parts=(Numbers(shape=(3,)),), actions=box if continuous else DiscreteActions(count=actions))


def build(variant, spaces, /, sections=None, expert=None, seed=0, teacher=np.nan, **algo):
    """`sections` has dotted settings, `algo` those of the algorithm, and `expert` is a rollout of demonstrations."""
    name, _, form = variant.partition(":")
    algo = {"name": name} | _SETTINGS[name] | ({"variant": form} if form else {}) | algo
    tree, kind = merge(_COMMON, {"algo": algo}, nest(sections or {})), ALGORITHMS[name]
    config = Config(**tree | {"algo": kind.Settings(**tree["algo"])})
    rng = np.random.default_rng(seed)
    demonstrations, replay = (ReplayBuffer(config.replay.capacity, spaces, config.algo, CPU, rng) for _ in range(2))
    if expert:
        demonstrations.add(expert)
    torch.manual_seed(seed)
    caches = expert and demonstrations, replay if kind.off_policy else None
    algorithm = kind(Context.of(config, kind.policy_spec(config, spaces), CPU, rng, *caches, teacher))
    algorithm.config = config  # for the loop and the collector that a test puts around it
    return algorithm


def random_rollout(spaces, seed=0, length=8, width=3, version=0):
    """Of vector observations, with endings of both kinds."""
    rng = np.random.default_rng(seed)
    shape = (length, width)
    terminated, truncated = rng.permuted(np.arange(length * width).reshape(shape) % 6) == np.arange(2)[:, None, None]
    actions = rng.integers(3, size=shape) if spaces.discrete else rng.uniform(-0.9, 0.9, (*shape, 2)).astype("f")
    return Rollout(
        observations={VECTOR: rng.standard_normal((length + 1, width, 3), np.float32)},
        final_observations={VECTOR: rng.standard_normal(((terminated | truncated).sum(), 3), np.float32)},
        actions=actions,
        log_probs=rng.uniform(-2.5, -0.7, shape).astype("f"),
        rewards=rng.standard_normal(shape, np.float32),
        terminated=terminated,
        truncated=truncated,
        slots=np.arange(width),
        elapsed=np.zeros(width, int),
        versions=np.full(width, version),
    )


class Feed:
    """A training loop whose sampler gives the rollouts of `play`, and keeps a record."""

    def __init__(self, algorithm, play):
        self.sent, self.rollouts = [], []
        self._play, self._writer, buffers = play, None, Buffers()
        if algorithm.off_policy:
            store = EmbeddedStore()
            store.create(EXPERIENCE, algorithm.replay.capacity)
            self._writer, buffers.experience = Writer(store, EXPERIENCE), ExperienceReader(store, algorithm.replay)
        self.learner = Learner(algorithm)
        self.loop = TrainingLoop(self.learner, self, buffers, Progress(), algorithm.config, ThreadGovernor(1))

    def set_weights(self, weights):
        self.sent.append(weights)

    def sample(self):
        batch = self._play(self.sent[-1])
        self.rollouts += batch.rollouts
        if self._writer:
            self._writer.write(pack(batch.rollouts.pop()))
        return batch

    def run(self):
        while not self.loop.run(1).reason_to_stop:
            pass
        return self


def collector_for(algorithm):
    """One that holds all of the algorithm's environments."""
    config, policy_spec = algorithm.config, algorithm.policy.spec
    collector = EnvRunnerSpec.of(config, policy_spec).make_collector()
    collector.assign(dict.fromkeys(range(config.env.count), 0), LocalInference(policy_spec))
    return collector


def train(variant, env, kwargs, budget, sections=None, **algo):
    """On an environment of `tests.envs`, or on any `module:Name` or function. Returns the feed."""
    env_id = env if callable(env) or ":" in env else f"tests.envs:{env}-v0"
    settings, spaces, _ = describe_env(EnvSettings(id=env_id, count=4, kwargs=kwargs))
    sections = {"env": settings.model_dump(), "stop.steps": budget} | (sections or {})
    algorithm = build(variant, spaces, sections, **algo)
    return Feed(algorithm, collector_for(algorithm).collect).run()
