"""Evaluation during training."""

from typing import Any

from mentee.actors.evaluation import EvaluatedEpisode, Evaluator, mean_score, success_entry
from mentee.actors.process_pool import ProcessPool
from mentee.cluster.best_policy import PolicyCandidate
from mentee.cluster.spec import RunSpec
from mentee.core.errors import MenteeError
from mentee.core.seeds import FIRST_INTERIM_GAME
from mentee.core.settings import Config
from mentee.run.trained import policy_to_play

_TRIALS = 2


def evaluate_policy(spec: RunSpec, candidate: PolicyCandidate) -> dict[str, Any]:
    """Always on the same games, so that two policies differ by less than chance would make them."""
    try:
        games = _play(spec, spec.config, candidate)
    except Exception as error:  # of the environment, which training too would outlive
        spec.announce(f"An evaluation was given up after {type(error).__name__}: {error}")
        games = []
    mean = mean_score(games, spec.config.eval.ceiling)
    return {"steps": candidate.steps, "mean": mean, "scores": [game.score for game in games], **success_entry(games)}


def check_that_it_can_evaluate(spec: RunSpec) -> None:
    """Beside training's own environments. Some allow only one instance."""
    config = spec.config
    briefly = {"max_steps": 1, "episodes": min(config.eval.episodes, config.env.count)}
    for _ in range(_TRIALS):
        try:
            _play(spec, config.model_copy(update={"eval": config.eval.model_copy(update=briefly)}), None)
            return
        except Exception as error:
            failure = f"{type(error).__name__}: {error}"
    raise MenteeError(
        f"eval.every needs more instances of {config.env.id} beside training's, and one failed with {failure}. "
        "Leave it out: the best policy is kept without it."
    )


def _play(spec: RunSpec, config: Config, candidate: PolicyCandidate | None) -> list[EvaluatedEpisode]:
    policy = policy_to_play(spec.policy_spec)
    if candidate:
        policy.load_arrays(candidate.arrays)
    numbers = range(FIRST_INTERIM_GAME, FIRST_INTERIM_GAME + config.eval.episodes)
    # In this process, since forking is unsafe beside training's threads.
    return Evaluator.of(policy, config).play(numbers, pool=ProcessPool(1))
