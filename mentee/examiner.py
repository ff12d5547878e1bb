"""Evaluation during training."""

from typing import Any

from mentee.actors.evaluation import mean_score, play_games
from mentee.actors.forks import Forks
from mentee.cluster.plan import Plan
from mentee.cluster.trainer import Snapshot
from mentee.config import is_greedy
from mentee.core.policy import Policy
from mentee.learner.checkpoint import POLICY

# Far from the games of `mentee eval`, whose score would be flattered if the policy had been picked on them.
_FIRST_GAME = 10**9


def examine(plan: Plan, snapshot: Snapshot) -> dict[str, Any]:
    """Always on the same games, so that two policies differ by less than chance would make them."""
    config, policy = plan.config, Policy.for_acting(plan.blueprint)
    policy.load_arrays({name: snapshot.state[POLICY + name] for name in policy.state_dict()})
    numbers = range(_FIRST_GAME, _FIRST_GAME + config.eval.episodes)
    # In this process, since forking is unsafe beside training's threads.
    games = play_games(policy, config, numbers, is_greedy(config), pool=Forks(1))
    mean = mean_score(games, config.eval.ceiling)
    return {"steps": snapshot.progress.steps, "mean": mean, "scores": [game.score for game in games]}
