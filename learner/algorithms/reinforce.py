"""REINFORCE (Williams): Monte Carlo returns of whole episodes. With no critic, truncation counts as termination."""

from collections import defaultdict
from typing import Literal, NamedTuple

import numpy as np
import torch
from torch import Tensor

from mentee.core.batches import Inputs, map_tensors
from mentee.core.rollout import Rollout, returns_to_go
from mentee.core.settings import Adjustable, AlgorithmSettings, Count, Weight
from mentee.core.system.devices import upload
from mentee.learner.algorithm import Algorithm, Context, Stats
from mentee.learner.losses import policy_gradient_loss, standardise
from mentee.learner.on_policy import FreshBatch
from mentee.learner.optimisers import Adam, minimise


class ReinforceSettings(AlgorithmSettings):
    """The settings of REINFORCE."""

    episodes: Count = 5
    """Finished episodes to wait for before each update."""
    standardise: Literal["batch", "episode"] = "batch"
    """Whether returns are normalised over the whole batch or within each episode. The latter is biased."""
    entropy_weight: Adjustable[Weight] = 0.0
    """The entropy coefficient: the weight of the entropy bonus."""


class Steps(NamedTuple):
    """Consecutive steps of one or more episodes, with time along the first axis."""

    states: Inputs
    actions: Tensor
    log_probs: Tensor
    rewards: Tensor


class Reinforce(Algorithm[ReinforceSettings]):
    """The Monte Carlo policy gradient. It keeps steps until their episodes finish, and then takes one gradient step."""

    Settings = ReinforceSettings
    defaults = {None: {"algo.steps": 32, "algo.rate": 3e-3}, "pixels": {"algo.rate": 5e-4}}
    has_values = False

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.optimiser = Adam(self.weights, self.settings.rate)
        self._unfinished: defaultdict[int, list[Steps]] = defaultdict(list)
        self._finished: list[Steps] = []

    def learn(self, rollouts: list[Rollout], steps: int) -> Stats:
        self._cut_into_episodes(FreshBatch(rollouts, self))
        if len(self._finished) < self.settings.episodes:
            return {}
        episodes = self._finished
        self._finished = []
        self.updates += 1
        return self.update(episodes)

    def update(self, episodes: list[Steps]) -> Stats:
        settings = self.settings
        steps = _joined(episodes)
        returns = [self._returns(episode.rewards) for episode in episodes]
        if settings.standardise == "episode":
            advantages = torch.cat([standardise(episode_returns) for episode_returns in returns])
        else:
            advantages = standardise(torch.cat(returns))
        distribution = self.policy(steps.states)[0]
        log_probs = distribution.log_prob(steps.actions)
        entropy = distribution.entropy().mean()
        # An episode that spans an update began under an older policy, for which V-trace's clipped ratio corrects.
        ratios = (log_probs - steps.log_probs).exp().clamp(max=1)
        policy_term = policy_gradient_loss(log_probs, ratios * advantages)
        stats = {"policy_loss": policy_term.detach(), "entropy": entropy.detach()}
        loss = policy_term - settings.entropy_weight * entropy
        minimise(self.with_expert_term(loss, self.draw_examples(), stats), self.optimiser)
        return stats

    def _returns(self, rewards: Tensor) -> Tensor:
        normalised = self.reward_normaliser(rewards).cpu().numpy()
        return upload(returns_to_go(normalised, np.zeros(len(normalised), bool), self.settings.gamma), self.device)

    def _cut_into_episodes(self, batch: FreshBatch) -> None:
        rollout = batch.rollout
        steps = Steps(batch.states(), batch.actions, batch.log_probs, upload(rollout.rewards, self.device).flatten())
        indices = np.arange(batch.size).reshape(rollout.rewards.shape)
        for column, slot in enumerate(rollout.slots.tolist()):
            if rollout.elapsed[column] == 0:
                self._unfinished[slot].clear()
            boundaries = np.flatnonzero(rollout.ended[:, column]) + 1
            *final_parts, remainder = np.split(indices[:, column], boundaries)
            for final_part in final_parts:
                earlier_parts = self._unfinished.pop(slot, [])
                self._finished.append(_joined([*earlier_parts, self._select(steps, final_part)]))
            self._unfinished[slot].append(self._select(steps, remainder))

    def _select(self, steps: Steps, indices: np.ndarray) -> Steps:
        chosen = upload(indices, self.device)
        return map_tensors(lambda column: column.index_select(0, chosen), steps)


def _joined(parts: list[Steps]) -> Steps:
    return map_tensors(lambda *columns: torch.cat(columns), *parts)
