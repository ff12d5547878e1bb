"""The learner: turns batches into new weights. It has no loop and no clock; `cluster/loop.py` has those."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn

from mentee.core.errors import MenteeError
from mentee.core.messages import SampleResult
from mentee.core.spaces import Arrays
from mentee.core.system.devices import wait_for_device
from mentee.learner.algorithm import Algorithm, Stats
from mentee.learner.pretraining import Pretraining, policy_held

POLICY_PREFIX = "policy."  # the prefix of the policy's arrays within the learner's state


@dataclass(frozen=True)
class DeviceWeights:
    """A copy of the policy's parameters and buffers. It stays on the learner's device unless `arrays` is read."""

    version: int
    tensors: dict[str, Tensor]

    @cached_property
    def arrays(self) -> Arrays:
        return {name: tensor.cpu().numpy() for name, tensor in self.tensors.items()}


class Learner:
    """Wraps an algorithm with what every update needs: normaliser statistics, the expert release, and a NaN check."""

    def __init__(self, algorithm: Algorithm[Any]) -> None:
        self.algorithm = algorithm
        self.measures: dict[str, float] = {"updates": algorithm.updates}  # the newest value of each
        self._steps = 0
        self._mid_update = False
        # Buffers that start out infinite, such as an attention mask in a user's encoder, are no sign of divergence.
        self._infinite_by_design = {
            buffer.data_ptr() for buffer in algorithm.buffers() if buffer.is_floating_point() and buffer.isinf().any()
        }

    def weights(self) -> DeviceWeights:
        """Return a copy of the policy's weights, to act with."""
        state = self._finite_state(self.algorithm.policy)
        return DeviceWeights(self.algorithm.version, {name: tensor.clone() for name, tensor in state.items()})

    def update(self, batch: SampleResult, steps: int) -> bool:
        """Learn from a batch, and return whether an update was due. `steps` is the run's total, with this batch."""
        algorithm = self.algorithm
        self._steps = steps
        self._mid_update = True
        for rollout in batch.rollouts:
            algorithm.reward_normaliser.observe(rollout)
        if algorithm.release:
            algorithm.release.observe(batch.scores)
            self.measures["expert_pull"] = algorithm.pull
        with policy_held(algorithm, steps):
            stats = algorithm.learn(batch.rollouts, steps)
        # Only after the update, which must see its inputs normalised as the actors saw them.
        for rollout in batch.rollouts:
            algorithm.observe_states(rollout)
        algorithm.version += 1
        self._mid_update = False
        self._record(stats)
        return bool(stats)

    def pretrain(self, updates_done: int) -> None:
        """Take one of the `expert.cloning` updates that come before any experience."""
        self._record(self._pretraining.update(updates_done))

    def state(self) -> Arrays:
        """Return everything that a checkpoint keeps of the learner."""
        if self._mid_update:
            raise MenteeError("An update was cut short, and its state was not saved. The last checkpoint stands.")
        state = self._finite_state(self.algorithm)
        return {name: tensor.to("cpu", copy=True).numpy() for name, tensor in state.items()}

    def load_state(self, state: Arrays) -> None:
        """Restore what `state` returned."""
        tensors = {name: torch.from_numpy(array.copy()) for name, array in state.items() if not _is_optional(name)}
        for name, fresh in self.algorithm.state_dict().items():
            if _is_optional(name):
                tensors[name] = torch.from_numpy(state[name].copy()) if name in state else fresh
        try:
            self.algorithm.load_state_dict(tensors)
        except RuntimeError as error:
            detail = str(error).splitlines()[1].strip()[:200]
            raise MenteeError(f"The checkpoint does not fit these settings. Resume without them. ({detail})") from None
        self.measures["updates"] = self.algorithm.updates

    @cached_property
    def _pretraining(self) -> Pretraining:
        return Pretraining(self.algorithm)

    def _record(self, stats: Stats) -> None:
        wait_for_device(self.algorithm.device)
        self.measures["updates"] = self.algorithm.updates
        self.measures |= {name: float(value) for name, value in stats.items()}

    def _finite_state(self, module: nn.Module) -> dict[str, Tensor]:
        """Return the module's own tensors. Diverged weights raise an error, so none are ever sent or saved."""
        state = module.state_dict()
        sums = {
            name: tensor.sum().double().to(self.algorithm.device)
            for name, tensor in state.items()
            if tensor.data_ptr() not in self._infinite_by_design
        }
        if not torch.stack(list(sums.values())).isfinite().all():
            name = next(name for name, total in sums.items() if not total.isfinite())
            raise MenteeError(
                f"Training diverged at step {self._steps:,}: {name} became NaN or infinite, and was not saved. "
                "Lower algo.rate, or set algo.rewards=normalised."
            )
        return state


def _is_optional(name: str) -> bool:
    """Whether this array may be in only one of the checkpoint and the algorithm.

    A run may gain or lose its demonstrations when it resumes, and 0.2.0 stored no largest reward.
    """
    return name.startswith(("release.", "reward_normaliser.largest"))
