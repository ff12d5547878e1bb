"""Evaluation during training."""

from contextlib import closing
from typing import Any

from mentee.actors.evaluation import mean_score, play_games, success_entry
from mentee.actors.forks import Forks
from mentee.actors.watchdog import watchdog_for_this_thread
from mentee.cluster.plan import Plan
from mentee.cluster.trainer import Snapshot
from mentee.config import is_greedy
from mentee.core.policy import Policy
from mentee.learner.checkpoint import POLICY

# Far from the games of `mentee eval`, whose score would be flattered if the policy had been picked on them.
_FIRST_GAME = 10**9


def evaluate_snapshot(plan: Plan, snapshot: Snapshot) -> dict[str, Any]:
    """Always on the same games, so that two policies differ by less than chance would make them."""
    config, policy = plan.config, Policy.for_acting(plan.blueprint)
    policy.load_arrays({name: snapshot.state[POLICY + name] for name in policy.state_dict()})
    numbers = range(_FIRST_GAME, _FIRST_GAME + config.eval.episodes)
    with closing(watchdog_for_this_thread(config.actors.timeout)) as watchdog:

        def note_life(_: object = None) -> None:
            watchdog.call = object()

        try:
            note_life()
            # In this process, since forking is unsafe beside training's threads.
            games = play_games(policy, config, numbers, is_greedy(config), pool=Forks(1), watch=note_life)
        except Exception as error:  # of the environment, which training too would outlive
            plan.announce(f"An evaluation was given up after {type(error).__name__}: {error}")
            games = []
        finally:
            watchdog.call = None
    mean = mean_score(games, config.eval.ceiling)
    scores = [game.score for game in games]
    return {"steps": snapshot.progress.steps, "mean": mean, "scores": scores, **success_entry(games)}
