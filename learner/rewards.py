"""Turns raw rewards into those that are learnt from."""

import numpy as np
import torch
from torch import Tensor, nn

from mentee.core.devices import upload
from mentee.core.moments import RunningMoments
from mentee.core.rollout import Rollout
from mentee.core.settings import AlgorithmSettings


class RewardShaper(nn.Module):
    def __init__(self, settings: AlgorithmSettings) -> None:
        super().__init__()
        self._mode, self._gamma = settings.rewards, settings.gamma
        self.moments = RunningMoments()
        self._running_returns: dict[int, float] = {}

    @property
    def scale(self) -> Tensor:
        """What sums of rewards are multiplied by: 1 unless they are normalised."""
        return self.moments.scale

    def observe(self, rollout: Rollout) -> None:
        if self._mode != "normalised":
            return
        slots = rollout.slots.tolist()
        carried = np.array([self._running_returns.get(slot, 0.0) for slot in slots]) * (rollout.elapsed > 0)
        returns = np.empty(rollout.rewards.shape, np.float32)
        for t, ongoing in enumerate(~rollout.ended):
            returns[t] = self._gamma * carried + rollout.rewards[t]
            carried = returns[t] * ongoing
        self._running_returns.update(zip(slots, carried.tolist(), strict=True))
        self.moments.absorb(upload(returns.reshape(-1), self.scale.device))

    def forward(self, rewards: Tensor) -> Tensor:
        if self._mode == "normalised":
            return (rewards * self.scale).clamp(-10, 10)
        return torch.sign(rewards) if self._mode == "sign" else rewards
