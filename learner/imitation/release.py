"""The release of the pull towards the demonstrations, as the agent's own score nears theirs."""

import math
from collections.abc import Iterable

import torch
from torch import Tensor, nn

# The share that each episode has in the running means.
_RATE = 0.04


class ExpertRelease(nn.Module):
    """Gives the share of the pull that is left: the square of the gap that the agent has yet to close.

    The gap runs from the agent's worst score to the teacher's. The pull returns if the agent falls back.
    """

    pull: Tensor
    statistics: Tensor

    def __init__(self, teacher: float) -> None:
        """`teacher` is the demonstrations' mean score, or NaN if they have no rewards."""
        super().__init__()
        self._teacher = teacher
        # As a number too, since reading a tensor would wait for the GPU.
        self.left = 1.0
        self.register_buffer("pull", torch.ones(()), persistent=False)
        # The episodes seen, their worst score, and the running means of the score and of the gap.
        self.register_buffer("statistics", torch.tensor([0, 0, 0, 1], dtype=torch.float64))

    def observe(self, scores: Iterable[float]) -> None:
        count, worst, mean, gap = self.statistics.tolist()
        for score in scores:
            count += 1
            worst = min(worst, score) if count > 1 else score
            mean += max(_RATE, 1 / count) * (score - mean)
            gap += _RATE * (self._gap(score, mean, worst) - gap)
        self.statistics.copy_(torch.tensor([count, worst, mean, gap], dtype=torch.float64))
        self.left = gap**2
        self.pull.fill_(self.left)

    def _gap(self, score: float, mean: float, worst: float) -> float:
        if math.isnan(self._teacher):
            # With nothing to compare with, the pull lasts for as long as the agent's scores tell it nothing.
            return float(score == worst)
        if mean >= self._teacher:
            return 0
        # Scores that all lie just below the teacher's are a small gap, although the worst of them is as near.
        return (self._teacher - mean) / max(self._teacher - worst, abs(self._teacher) / 2)
