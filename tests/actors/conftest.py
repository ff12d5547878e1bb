import pytest
import torch

from mentee.actors.inference.local import LocalInference
from mentee.cluster.env_runner import EnvRunnerSpec
from mentee.config.recipes import read_overrides, read_recipe
from mentee.config.resolve import resolve
from mentee.core.messages import Weights
from mentee.core.nn.policy import Policy


class Stage:
    """A config, untrained weights for it, and collectors that play them."""

    def __init__(self, recipe, overrides):
        self.config, self.policy_spec, _ = resolve(read_recipe(recipe), read_overrides(overrides))
        torch.manual_seed(0)
        self.policy = Policy(self.policy_spec)
        self.weights = Weights(0, {name: tensor.numpy() for name, tensor in self.policy.state_dict().items()})
        self.collectors = []

    def collector(self, first_episodes, inference=None):
        self.collectors.append(collector := EnvRunnerSpec.of(self.config, self.policy_spec).make_collector())
        collector.assign(first_episodes, inference or LocalInference(self.policy_spec))
        return collector


@pytest.fixture
def stage():
    stages = []

    def make(recipe, *overrides):
        stages.append(Stage(recipe, overrides))
        return stages[-1]

    yield make
    for made in stages:
        for collector in made.collectors:
            collector.close()
