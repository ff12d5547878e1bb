"""Inference in the actor's own process, on its CPU."""

import numpy as np
import torch

from mentee.actors.inference.base import InferenceClient, PolicyOutput
from mentee.actors.inference.tape import Tape
from mentee.core.batches import Inputs
from mentee.core.messages import Weights
from mentee.core.nn.policy import Decision, Policy, PolicySpec
from mentee.core.spaces import VECTOR, Arrays


class LocalInference:
    """A copy of the policy on this process's CPU, serving all its environments as one group."""

    def __init__(self, policy_spec: PolicySpec) -> None:
        self._spaces = policy_spec.spaces
        self._policy = Policy.for_acting(policy_spec)
        self._version = -1
        self._is_plain = _can_be_taped(policy_spec)
        state = self._policy.state_dict() if self._is_plain else {}
        self._weights = {name: tensor.numpy() for name, tensor in state.items()}

    def clients(self, environments: int, as_one: bool = False) -> list[InferenceClient]:
        return [client_for(self._policy, self._spaces.empty_observations(environments, self._spaces.stack))]

    def load(self, weights: Weights) -> None:
        if weights.version == self._version:
            return
        if self._is_plain:
            for name, array in self._weights.items():
                array[...] = weights.arrays[name]
        else:
            self._policy.load_arrays(weights.arrays)
        self._version = weights.version


def client_for(policy: Policy, states: Arrays) -> InferenceClient:
    """Return the fastest client that runs a policy on these frame stacks, on this process's CPU."""
    return _TapedClient(policy, states) if _can_be_taped(policy.spec) else _LocalClient(policy, states)


def _can_be_taped(policy_spec: PolicySpec) -> bool:
    # Images pass through OpenCV, and a user's encoder may do anything.
    return not (policy_spec.spaces.images or policy_spec.network.has_user_encoder)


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


class _TapedClient:
    """An `InferenceClient` that replays a `Tape` of the policy, which takes half the time for a small one."""

    @torch.inference_mode()
    def __init__(self, policy: Policy, states: Arrays) -> None:
        self.states = states
        self._noise = policy.spec.spaces.actions.noise(np.random.default_rng(0), len(states[VECTOR]))
        inputs = {name: torch.from_numpy(array) for name, array in states.items()}
        noise = torch.from_numpy(self._noise)
        with Tape() as self._tape:
            decision = policy.decide(inputs, noise)
        self._output = _as_arrays(decision)

    def submit(self, noise: np.ndarray) -> None:
        self._noise[...] = noise

    def result(self) -> PolicyOutput:
        self._tape.replay()
        return self._output


def run_policy(policy: Policy, states: Inputs, noise: torch.Tensor) -> PolicyOutput:
    """Run a policy on the CPU, and return its outputs as NumPy arrays."""
    return _as_arrays(policy.decide(states, noise))


def _as_arrays(decision: Decision) -> PolicyOutput:
    return PolicyOutput._make([None if output is None else output.numpy() for output in decision])
