"""A measure of how far a learner on another device, or with other settings, strays from a plain one on the CPU.

Both start from the same weights, and get the same rollouts, demonstrations and noise.
"""

from contextlib import closing

import numpy as np
import pytest
import torch

from mentee.actors.inference.local import LocalInference
from mentee.cluster.env_runner import EnvRunnerSpec
from mentee.config.recipes import read_overrides, read_recipe
from mentee.config.resolve import resolve
from mentee.core.system.devices import CPU
from mentee.learner.algorithm import Context
from mentee.learner.algorithms import ALGORITHMS
from mentee.learner.learner import Learner
from mentee.replay.buffer.buffer import ReplayBuffer

# The second is wide because Adam's first steps magnify rounding.
TOLERANCES = {"float32": 0.02, "bfloat16": 0.5}
_BATCHES = 8  # enough to pass the eager calls, capture a graph, and replay it
_CAPACITY = 1000
_TEACHER = 100  # a score that no episode here reaches, so that the pull falls without vanishing

_COMMON = "env.count=4 env.max_steps=20 algo.steps=16 network.precision=float32 expert.demos=given expert.batch=16"
_OFF_POLICY = f"algo.warm_up=0 algo.updates_per_step=0.03125 algo.batch=32 replay.capacity={_CAPACITY}"
_PATHS = f"{_OFF_POLICY} algo.length=4"
# A variant follows its algorithm's name after a colon.
VARIANTS = {
    "reinforce": "algo.episodes=1",
    "a2c": "",
    "acktr": "algo.cold_updates=1 algo.refresh=2",
    "trpo": "",
    "ppo": "algo.epochs=1",
    "ppo:kl": "algo.epochs=1 algo.variant=kl",
    "impala": "",
    "sac": _OFF_POLICY,
    "sac:original": f"{_OFF_POLICY} algo.variant=original",
    "sac:ensemble": f"{_OFF_POLICY} algo.critics=4 algo.layer_norm=true",
    "td3": _OFF_POLICY,
    "dqn": _OFF_POLICY,
    "pcl": _PATHS,
    "pcl:unified": f"{_PATHS} algo.variant=unified",
    "trust-pcl": _PATHS,
    "bc": "algo.updates=1",
}

_FIXED_TERM = "expert.release=false expert.weight=0.5"
# Cloning, the hold and the ramp are cut short, so that all of them end within the batches.
_RELEASE = "expert.cloning=6 expert.hold=64 expert.ramp=128"
_IMAGES = "env.frame_stack=2 network.centre=true network.convolutions=[[16,6,3],[16,4,2]] network.hidden=[64]"
_LAMP = "tests.envs:Lamp-v0"
# Each has an environment, the kind of its actions, and settings.
_TASKS = {
    "discrete": ("CartPole-v1", "discrete", _FIXED_TERM),
    "continuous": ("Pendulum-v1", "continuous", _FIXED_TERM),
    "multi-discrete": ("tests.learning.envs:Dials", "multi-discrete", _FIXED_TERM),
    "masks": ("tests.learning.envs:Doors", "discrete", _FIXED_TERM),
    "memory": ("CartPole-v1", "discrete", f"{_FIXED_TERM} network.memory=16 expert.length=8"),
    "images": (_LAMP, "discrete", f"{_FIXED_TERM} {_IMAGES}"),
    "release-discrete": ("CartPole-v1", "discrete", _RELEASE),
    "release-continuous": ("Pendulum-v1", "continuous", _RELEASE),
    "release-images": (_LAMP, "continuous", f"{_RELEASE} {_IMAGES} env.kwargs.continuous=true"),
}
_LIMITED_TO = {"td3": {"continuous"}, "dqn": {"discrete"}, "sac": {"discrete", "continuous"}}


def cases(tasks=tuple(_TASKS), variants=tuple(VARIANTS)):
    """Parametrises a test by `variant` and `task`, over the pairs in which the algorithm can train the task."""
    pairs = [(variant, task) for variant in variants for task in tasks if _can_train(_name_of(variant), task)]
    return pytest.mark.parametrize(("variant", "task"), pairs)


def disagreement(variant, task, device=CPU, settings=""):
    """The norm of the difference between the two learners' weight changes, over the norm of the plain one's change.

    `device` and `settings` are the second learner's. The settings are overrides, with spaces between them.
    """
    recipe, _, of_task = _TASKS[task]
    shared = f"{_COMMON} algo.name={_name_of(variant)} {VARIANTS[variant]} {of_task}"
    config, policy_spec = _resolve(recipe, shared)
    plain = _make_learner(config, policy_spec, CPU)
    other = _make_learner(*_resolve(recipe, f"{shared} {settings}"), device)
    start = _flat_weights(plain)
    collector = EnvRunnerSpec.of(config, policy_spec).make_collector()
    with closing(collector), closing(plain.algorithm), closing(other.algorithm):
        collector.assign(dict.fromkeys(range(config.env.count), 0), LocalInference(policy_spec))
        # Any steps will do as the expert's, as long as both learners get the same.
        (demonstration,) = collector.collect(plain.weights()).rollouts
        for learner in (plain, other):
            learner.algorithm.context.expert.add(demonstration)
            learner.algorithm.observe_demonstrations([demonstration])
            for done in range(config.expert.cloning):
                learner.pretrain(done)
        for number in range(1, _BATCHES + 1):
            batch = collector.collect(plain.weights())
            for learner in (plain, other):
                learner.algorithm.context.replay.add(*batch.rollouts)
                learner.update(batch, number * batch.steps)
    return float((_flat_weights(other) - _flat_weights(plain)).norm() / (_flat_weights(plain) - start).norm())


def _name_of(variant):
    return variant.partition(":")[0]


def _can_train(name, task):
    _, actions, _ = _TASKS[task]
    return actions in _LIMITED_TO.get(name, {actions}) and (task != "memory" or ALGORITHMS[name].remembers)


def _resolve(recipe, settings):
    config, policy_spec, _ = resolve(read_recipe(recipe), read_overrides(settings.split()))
    return config, policy_spec


def _make_learner(config, policy_spec, device):
    torch.manual_seed(0)
    rng = np.random.default_rng(0)
    buffers = [ReplayBuffer(_CAPACITY, policy_spec.spaces, config.algo, device, rng) for _ in range(2)]
    return Learner(ALGORITHMS[config.algo.name](Context.of(config, policy_spec, device, rng, *buffers, _TEACHER)))


def _flat_weights(learner):
    return torch.cat([weight.detach().cpu().flatten() for weight in learner.algorithm.parameters()])
