"""REINFORCE (Williams): whole episodes' returns, and no critic. A time limit is therefore an ending to it."""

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
    episodes: Count = 5
    """Finished episodes to wait for before each update."""
    standardise: Literal["batch", "episode"] = "batch"
    """Over what the returns are standardised. Within each episode is biased."""
    entropy_weight: Adjustable[Weight] = 0.0
    """The weight of the entropy bonus."""


class Steps(NamedTuple):
    states: Inputs
    actions: Tensor
    log_probs: Tensor
    rewards: Tensor


class Reinforce(Algorithm[ReinforceSettings]):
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
        episodes, self._finished = self._finished, []
        self.updates += 1
        return self.update(episodes)

    def update(self, episodes: list[Steps]) -> Stats:
        settings, steps = self.settings, _joined(episodes)
        returns = [self._returns(episode.rewards) for episode in episodes]
        by_episode = settings.standardise == "episode"
        advantages = torch.cat(list(map(standardise, returns))) if by_episode else standardise(torch.cat(returns))
        distribution = self.policy(steps.states)[0]
        log_probs, entropy = distribution.log_prob(steps.actions), distribution.entropy().mean()
        # An episode that spans an update began under an older policy, for which V-trace's clipped ratio corrects.
        ratios = (log_probs - steps.log_probs).exp().clamp(max=1)
        policy_term = policy_gradient_loss(log_probs, ratios * advantages)
        stats = {"policy_loss": policy_term.detach(), "entropy": entropy.detach()}
        loss = policy_term - settings.entropy_weight * entropy
        minimise(self.with_expert_term(loss, self.draw_examples(), stats), self.optimiser)
        return stats

    def _returns(self, rewards: Tensor) -> Tensor:
        shaped = self.reward_normaliser(rewards).cpu().numpy()
        return upload(returns_to_go(shaped, np.zeros(len(shaped), bool), self.settings.gamma), self.device)

    def _cut_into_episodes(self, batch: FreshBatch) -> None:
        rollout = batch.rollout
        steps = Steps(batch.states(), batch.actions, batch.log_probs, upload(rollout.rewards, self.device).flatten())
        numbers = np.arange(batch.size).reshape(rollout.rewards.shape)
        for column, slot in enumerate(rollout.slots.tolist()):
            if rollout.elapsed[column] == 0:
                self._unfinished[slot].clear()
            *endings, remainder = np.split(numbers[:, column], np.flatnonzero(rollout.ended[:, column]) + 1)
            for ending in endings:
                self._finished.append(_joined([*self._unfinished.pop(slot, []), self._select(steps, ending)]))
            self._unfinished[slot].append(self._select(steps, remainder))

    def _select(self, steps: Steps, numbers: np.ndarray) -> Steps:
        chosen = upload(numbers, self.device)
        return map_tensors(lambda column: column.index_select(0, chosen), steps)


def _joined(parts: list[Steps]) -> Steps:
    return map_tensors(lambda *columns: torch.cat(columns), *parts)
