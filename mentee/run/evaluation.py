"""Evaluation during training."""

from typing import Any

from mentee.actors.evaluation import EvaluatedEpisode, Evaluator, mean_score, success_entry
from mentee.actors.process_pool import ProcessPool
from mentee.cluster.best_policy import PolicyCandidate
from mentee.cluster.spec import RunSpec
from mentee.core.errors import MenteeError
from mentee.core.seeds import FIRST_INTERIM_EPISODE
from mentee.core.settings import Config
from mentee.run.trained import policy_to_play

_ATTEMPTS = 2


def evaluate_policy(spec: RunSpec, candidate: PolicyCandidate) -> dict[str, Any]:
    """Score a policy, and return the result that `Callback.on_evaluation` describes.

    Every evaluation plays the same seeds, so that less of the difference between two policies is due to chance.
    """
    try:
        episodes = _play(spec, spec.config, candidate)
    except Exception as error:  # Training survives an environment's errors, so it survives them here too.
        spec.announce(f"An evaluation was given up after {type(error).__name__}: {error}")
        episodes = []
    mean = mean_score(episodes, spec.config.eval.ceiling)
    scores = [episode.score for episode in episodes]
    return {"steps": candidate.steps, "mean": mean, "scores": scores, **success_entry(episodes)}


def check_can_evaluate(spec: RunSpec) -> None:
    """Raise an error if evaluation's environments cannot run beside training's. Some allow only one instance."""
    config = spec.config
    one_step = config.eval.model_copy(update={"max_steps": 1, "episodes": min(config.eval.episodes, config.env.count)})
    for _ in range(_ATTEMPTS):
        try:
            _play(spec, config.model_copy(update={"eval": one_step}), candidate=None)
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
    numbers = range(FIRST_INTERIM_EPISODE, FIRST_INTERIM_EPISODE + config.eval.episodes)
    # In this process, since forking is unsafe beside training's threads.
    return Evaluator.of(policy, config).play(numbers, pool=ProcessPool(1))
