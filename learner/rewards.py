"""The reward normaliser, which turns raw rewards into those that are learnt from."""

import numpy as np
import torch
from torch import Tensor, nn

from mentee.core.nn.normalisers import RunningMoments
from mentee.core.rollout import Rollout
from mentee.core.settings import AlgorithmSettings
from mentee.core.system.devices import upload

_LARGEST_NORMALISED = 10


class RewardNormaliser(nn.Module):
    """Applies `algo.rewards`: leaves rewards raw, takes their sign, or normalises them.

    Normalising divides all rewards, the agent's and the expert's alike, by the running standard deviation of the
    discounted return. The scale is capped so that the largest reward seen stays moderate, since clipping that reward
    would change the task.
    """

    largest: Tensor

    def __init__(self, settings: AlgorithmSettings) -> None:
        super().__init__()
        self._mode = settings.rewards
        self._gamma = settings.gamma
        self.moments = RunningMoments()
        self.register_buffer("largest", torch.zeros(()))
        self._running_returns: dict[int, float] = {}

    @property
    def scale(self) -> Tensor:
        """The factor on rewards and returns. It is 1 unless rewards are normalised."""
        return self.moments.scale.minimum(_LARGEST_NORMALISED / self.largest)

    def allow_for(self, rollout: Rollout) -> None:
        """Record the rollout's largest reward, which caps the scale. NaN, in demos without rewards, is ignored."""
        if self._mode == "normalised":
            largest = np.fmax.reduce(np.abs(rollout.rewards), axis=None, initial=0)
            self.largest.clamp_(min=float(largest))

    def observe(self, rollout: Rollout) -> None:
        """Add a rollout to the statistics. Each slot's running return carries over from its previous rollout."""
        if self._mode != "normalised":
            return
        self.allow_for(rollout)
        slots = rollout.slots.tolist()
        mid_episode = rollout.elapsed > 0
        carried = np.array([self._running_returns.get(slot, 0.0) for slot in slots]) * mid_episode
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
