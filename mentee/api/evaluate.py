"""`evaluate`: scores a trained policy over whole episodes."""

import os
from typing import Any

from mentee.actors.envs.factory import with_rendering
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
    """Score a run's policy by the raw rewards of whole episodes, on seeds that nothing in training uses.

    Args:
        run: The run's folder, its storage URI, or the `Result` of `train`.
        *overrides: Settings to change for this evaluation, such as `"eval.greedy=true"`.
        episodes: How many episodes to play.
        best: Evaluate the run's best policy, rather than its last.
        video: An .mp4 or .webm file to write, which shows the first episode.

    Returns:
        A dict with the `mean` score, each episode's in `scores`, the `env`, the `mode` (greedy or sampled) and the
            probability of `sticky` actions. Where they apply, it also has the `success` rate, the demonstrations' own
            `demos/score` and `demos/success`, the number of scores `over_ceiling` that the mean leaves out, and the
            number of episodes that `eval.max_steps` has `cut`.
    """
    if episodes < 1:
        raise MenteeError("--episodes should be at least 1.")
    config, policy, folder = open_trained(run, overrides, best)
    evaluator = Evaluator.of(policy, config)
    played = []
    if video is not None:
        from mentee.api.video import recording_video

        with recording_video(users_path(video)) as add_frame:
            played = evaluator._replace(env=with_rendering(config.env)).play(range(1), observer=add_frame)
    if len(played) < episodes:
        played += evaluator.play(range(len(played), episodes))

    scores = [episode.score for episode in played]
    ceiling = config.eval.ceiling
    result: dict[str, Any] = {"mean": mean_score(played, ceiling), "scores": scores, **success_entry(played)}
    result |= {key: value for key, value in folder.last_row().items() if key.startswith("demos/")}
    result |= {"env": config.env.id, "mode": "greedy" if config.eval.greedy else "sampled", "sticky": config.env.sticky}
    if ceiling is not None:
        result["over_ceiling"] = sum(score > ceiling for score in scores)
    if cut := sum(episode.cut for episode in played):
        result["cut"] = cut
    return result
