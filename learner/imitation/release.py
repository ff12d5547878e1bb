"""`expert.release`: fades the expert term out as the agent's score nears that of the demonstrations."""

import math
from collections.abc import Iterable

import torch
from torch import Tensor, nn

# The weight of each episode in the moving averages.
_RATE = 0.04


class ExpertRelease(nn.Module):
    """Tracks the pull, which is the factor on the expert term: the square of the score gap that is still to close.

    The gap runs from the agent's worst score to the demonstrations' mean. The pull returns if the agent falls back.

    Args:
        teacher: The demonstrations' mean score, or NaN if they have no rewards.

    Attributes:
        pull: The pull, as a tensor for losses.
        left: The pull as a float, since reading the tensor would wait for the GPU.
    """

    pull: Tensor
    statistics: Tensor

    def __init__(self, teacher: float) -> None:
        super().__init__()
        self._expert_score = teacher
        self.left = 1.0
        self.register_buffer("pull", torch.ones(()), persistent=False)
        # The episodes seen, their worst score, and the running means of the score and of the gap.
        self.register_buffer("statistics", torch.tensor([0, 0, 0, 1], dtype=torch.float64))

    def observe(self, scores: Iterable[float]) -> None:
        """Update the pull from the scores of newly finished episodes."""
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
        if math.isnan(self._expert_score):
            # With no expert score to compare with, keep the pull for as long as the agent only repeats its worst score.
            return float(score == worst)
        if mean >= self._expert_score:
            return 0
        # The floor under the divisor keeps the gap small when all scores, even the worst, lie just below the expert's.
        return (self._expert_score - mean) / max(self._expert_score - worst, abs(self._expert_score) / 2)
