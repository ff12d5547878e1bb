"""Inference in the actor's own process, on its CPU."""

import numpy as np
import torch

from mentee.actors.inference.base import InferenceClient, PolicyOutput
from mentee.core.batches import Inputs
from mentee.core.messages import Weights
from mentee.core.nn.policy import Policy, PolicySpec
from mentee.core.spaces import Arrays


class LocalInference:
    """A copy of the policy on this process's CPU, serving all its environments as one group."""

    def __init__(self, policy_spec: PolicySpec) -> None:
        self._spaces = policy_spec.spaces
        self._policy = Policy.for_acting(policy_spec)
        self._version = -1

    def clients(self, environments: int) -> list[InferenceClient]:
        return [_LocalClient(self._policy, self._spaces.empty_observations(environments, self._spaces.stack))]

    def load(self, weights: Weights) -> None:
        if weights.version != self._version:
            self._policy.load_arrays(weights.arrays)
            self._version = weights.version


class _LocalClient:
    """An `InferenceClient` that runs the policy when its result is asked for."""

    def __init__(self, policy: Policy, states: Arrays) -> None:
        self.states = states
        self._policy = policy
        self._tensors = {name: torch.from_numpy(array) for name, array in states.items()}

    def submit(self, noise: np.ndarray) -> None:
        self._noise = torch.from_numpy(noise)

    def result(self) -> PolicyOutput:
        return run_policy(self._policy, self._tensors, self._noise)


def run_policy(policy: Policy, states: Inputs, noise: torch.Tensor) -> PolicyOutput:
    """Run a policy on the CPU, and return its outputs as NumPy arrays."""
    outputs = policy.decide(states, noise)
    return PolicyOutput._make([None if output is None else output.numpy() for output in outputs])
