"""Turns raw rewards into those that are learnt from."""

import numpy as np
import torch
from torch import Tensor, nn

from mentee.core.nn.normalisers import RunningMoments
from mentee.core.rollout import Rollout
from mentee.core.settings import AlgorithmSettings
from mentee.core.system.devices import upload

_LARGEST_NORMALISED = 10


class RewardNormaliser(nn.Module):
    """Normalising multiplies all rewards by one number, the agent's and the expert's alike.

    That number is kept low enough for the largest reward seen. Clipping such a reward would change the task.
    """

    largest: Tensor

    def __init__(self, settings: AlgorithmSettings) -> None:
        super().__init__()
        self._mode, self._gamma = settings.rewards, settings.gamma
        self.moments = RunningMoments()
        self.register_buffer("largest", torch.zeros(()))
        self._running_returns: dict[int, float] = {}

    @property
    def scale(self) -> Tensor:
        """What sums of rewards are multiplied by: 1 unless they are normalised."""
        return self.moments.scale.minimum(_LARGEST_NORMALISED / self.largest)

    def allow_for(self, rollout: Rollout) -> None:
        """Note its largest reward. Demonstrations without rewards have NaN."""
        if self._mode == "normalised":
            self.largest.clamp_(min=float(np.fmax.reduce(np.abs(rollout.rewards), axis=None, initial=0)))

    def observe(self, rollout: Rollout) -> None:
        if self._mode != "normalised":
            return
        self.allow_for(rollout)
        slots = rollout.slots.tolist()
        carried = np.array([self._running_returns.get(slot, 0.0) for slot in slots]) * (rollout.elapsed > 0)
        returns = np.empty(rollout.rewards.shape)
        for t, ongoing in enumerate(~rollout.ended):
            returns[t] = self._gamma * carried + rollout.rewards[t]
            carried = returns[t] * ongoing
        self._running_returns.update(zip(slots, carried.tolist(), strict=True))
        self.moments.update(upload(returns.reshape(-1), self.largest.device))

    def forward(self, rewards: Tensor) -> Tensor:
        if self._mode == "normalised":
            return rewards * self.scale
        return torch.sign(rewards) if self._mode == "sign" else rewards
