import pytest
import torch

from mentee.actors.collector import Collector
from mentee.actors.inference import LocalInference
from mentee.config import resolve
from mentee.core.messages import Weights
from mentee.core.policy import Policy
from mentee.recipes import read_overrides, read_recipe


class Stage:
    """A config, untrained weights for it, and collectors that play them."""

    def __init__(self, recipe, overrides):
        self.config, self.blueprint, _ = resolve(read_recipe(recipe), read_overrides(overrides))
        torch.manual_seed(0)
        self.policy = Policy(self.blueprint)
        self.weights = Weights(0, {name: tensor.numpy() for name, tensor in self.policy.state_dict().items()})
        self.collectors = []

    def collector(self, first_episodes, inference=None):
        self.collectors.append(collector := Collector(self.config, self.blueprint.spaces))
        collector.hold(first_episodes, inference or LocalInference(self.blueprint))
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
