"""`evaluate`: a trained policy's score over whole games."""

import os
from typing import Any

from mentee.actors.envs.factory import visible
from mentee.actors.evaluation import Evaluator, mean_score, success_entry
from mentee.config.recipes import Override
from mentee.core.errors import MenteeError
from mentee.core.seeds import keeping_global_generators
from mentee.core.system.files import users_path
from mentee.run.trained import open_trained


@keeping_global_generators()
def evaluate(
    run: str | os.PathLike[str],
    *overrides: Override,
    episodes: int = 100,
    best: bool = False,
    video: str | os.PathLike[str] | None = None,
) -> dict[str, Any]:
    """Raw whole-game scores, on seeds that nothing in training uses. A video shows the first of the games."""
    if episodes < 1:
        raise MenteeError("--episodes should be at least 1.")
    config, policy, folder = open_trained(run, overrides, best)
    evaluator = Evaluator.of(policy, config)
    games, env, ceiling = [], config.env, config.eval.ceiling
    if video is not None:
        from mentee.api.video import filming

        with filming(users_path(video)) as film:
            games = evaluator._replace(env=visible(env)).play(range(1), observer=film)
    if rest := range(len(games), episodes):
        games += evaluator.play(rest)
    scores = [game.score for game in games]
    protocol = {"env": env.id, "mode": "greedy" if config.eval.greedy else "sampled", "sticky": env.sticky}
    left_out = {} if ceiling is None else {"over_ceiling": sum(score > ceiling for score in scores)}
    cut = {"cut": count} if (count := sum(game.cut for game in games)) else {}
    teacher = {key: value for key, value in folder.last_row().items() if key.startswith("demos/")}
    outcome = {"mean": mean_score(games, ceiling), "scores": scores, **success_entry(games)}
    return outcome | teacher | protocol | left_out | cut
