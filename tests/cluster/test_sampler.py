"""Which env runners get a copy of the weights."""

from unittest.mock import Mock

import pytest
import torch

from mentee.cluster.sampler import EnvRunnerGroup, Sampler
from mentee.learner.learner import DeviceWeights


@pytest.mark.parametrize("served", [[True, True], [True, False], [False, False]])
def test_only_runners_that_cannot_reach_the_inference_server_are_sent_weights(served):
    server, runners = Mock(), Mock(EnvRunnerGroup)
    runners.slots.return_value = [[], []]
    runners.assign.return_value = served
    runners.put.side_effect = lambda weights: weights
    runners.get.return_value = []
    weights = DeviceWeights(7, {"bias": torch.ones(1)})
    sampler = Sampler(2, server)
    sampler.set_runners(runners, lag=0, next_episodes={})
    sampler.set_weights(weights)
    sampler.sample()

    server.load.assert_called_once_with(weights.tensors)
    sent = {call.args[0]: (call.args[1].version, list(call.args[1].arrays)) for call in runners.submit.call_args_list}
    assert sent == {runner: (7, [] if reaches else ["bias"]) for runner, reaches in enumerate(served)}
    assert runners.put.call_count == (not all(served))
