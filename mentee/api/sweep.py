"""`sweep`: trains a run for each point of a grid, on Ray Tune."""

import json
import os
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from itertools import zip_longest
from pathlib import Path
from typing import Any, NamedTuple

from mentee.api.grid import Grid, points, split_grid
from mentee.api.train import configure, resume, train
from mentee.cluster.ray.session import check_picklable, join_cluster, private_ray
from mentee.config.diff import comparable, differing_keys
from mentee.config.recipes import Override, Recipe, nest
from mentee.config.resolve import Resolved
from mentee.config.stored import from_stored, to_stored
from mentee.core.errors import MenteeError
from mentee.core.messages import Row
from mentee.core.settings import LIMITS, Config
from mentee.demos.analysis import open_to_choice
from mentee.run.callbacks import Callback, Stop
from mentee.run.display import Display, describe_row
from mentee.run.folder import RunFolder
from mentee.run.run import Result


class Sweep(NamedTuple):
    """The result of `sweep`. It can be passed wherever the sweep's folder is asked for, as to `report`.

    Attributes:
        path: The sweep's folder, or its storage URI as text.
        runs: The runs that have reached a limit, by name.
        unfinished: The names of the runs that a Ctrl-C left unfinished.
    """

    path: Path | str
    runs: dict[str, Result]
    unfinished: list[str]

    def __fspath__(self) -> str:
        return str(self.path)


def sweep(
    recipe: Recipe,
    *overrides: Override,
    grid: Grid | None = None,
    run_dir: str | os.PathLike[str] | None = None,
    address: str | None = None,
    parallel: int | None = None,
    gpus: float = 0,
    quiet: bool = False,
) -> Sweep:
    """Train a run for each combination of values in a grid, side by side on Ray Tune.

    Args:
        recipe: A bundled recipe, a YAML file, a Gymnasium id, or a function that makes the environment.
        *overrides: Settings, as for `train`. One with several values, such as `"seed=0,1,2"`, joins the grid.
        grid: The values to try for each setting, such as `{"seed": [0, 1, 2]}`.
        run_dir: The sweep's folder, or a storage URI. By default a new folder under `runs/`. Given the folder of an
            earlier sweep, it skips the finished runs and resumes the others.
        address: A running Ray cluster. By default the sweep starts a Ray of its own.
        parallel: How many runs train at once. By default as many as fit.
        gpus: The share of a GPU that each run may take, such as 1 or 0.25.
        quiet: Print no progress.

    Returns:
        The sweep's folder, and the result of each run.

    Raises:
        MenteeError: If any run failed. The others are trained first.
    """
    fixed, grid_in_overrides = split_grid(overrides)
    # Runs side by side use the cores better than actors do, and a thread each leaves the others theirs.
    fixed = [{"actors.count": 0, "learner.threads": 1}, *fixed]
    named_points = points({**grid_in_overrides, **(grid or {})})
    runs = {name: configure(recipe, [*fixed, point]) for name, point in named_points.items()}
    configs = {name: run.config for name, run in runs.items()}
    if any(config.actors.count is None or (gpus and config.actors.count) for config in configs.values()):
        raise MenteeError("In a sweep actors.count must be a number and, with --gpus, 0.")
    if not gpus and any(config.learner.device == "cuda" for config in configs.values()):
        raise MenteeError("learner.device=cuda needs --gpus, the share of a GPU that each run may take.")
    folder = RunFolder.named_after(recipe, "sweep") if run_dir is None else RunFolder(run_dir)
    say = Display(quiet).say
    root = os.fspath(run_dir).rstrip("/") if run_dir and folder.is_remote else folder.path.absolute()
    locations = {name: f"{root}/{name}" for name in configs}
    with ExitStack() as stack:
        if not folder.is_remote:
            stack.enter_context(folder.claimed(new=True))
        outcomes: dict[str, Row] = {}
        for name, run in runs.items():
            if summary := _summary_if_finished(RunFolder(locations[name]), run):
                outcomes[name] = summary
        say(f"Sweeping {len(configs)} runs into {folder.location}, of which {len(outcomes)} have finished before.")

        def note(name: str, outcome: Row) -> None:
            outcomes[name] = outcome
            say(f"{len(outcomes)} of {len(configs)}, {name}: {outcome.get('error') or describe_row(outcome)}")

        left = {name: config for name, config in configs.items() if name not in outcomes}
        if left:
            has_cluster = stack.enter_context(join_cluster(address, left.values(), say))
            if not has_cluster:
                stack.enter_context(private_ray(folder.name, folder, say))
            from mentee.cluster.ray.tune import TrialResources, run_trials

            check_picklable(left.values())
            cpus = max((config.actors.count or 0) + (config.learner.threads or 1) for config in left.values())
            jobs = {
                name: partial(_run_one, configs[name], open_to_choice(runs[name]), locations[name]) for name in left
            }
            run_trials(dict(jobs), TrialResources(cpus, gpus, here=not folder.is_remote), parallel, note)
    if failed := [name for name, outcome in outcomes.items() if "error" in outcome]:
        raise MenteeError(
            f"{len(failed)} of {len(configs)} runs failed, such as {failed[0]}: {outcomes[failed[0]]['error']}"
        )
    done = [name for name in configs if outcomes.get(name, {}).get("reason") in LIMITS]
    results = {name: Result(RunFolder(locations[name]).location, outcomes[name]) for name in done}
    unfinished = [name for name in configs if name not in results]
    return Sweep(folder.location, results, unfinished)


def _summary_if_finished(folder: RunFolder, run: Resolved) -> Row | None:
    """Return the run's summary if an earlier sweep took it to these limits. Raise if it had other settings."""
    if not folder.holds_a_run():
        return None
    config = run.config
    saved = comparable(to_stored(from_stored(folder.read_whole_config())), folder.path)
    wanted = comparable(to_stored(config), folder.path)
    # The run chose these for itself or, without demonstrations, had no use for them.
    ignored = open_to_choice(run) if config.expert.demos else {"expert.release"}
    changed = [key for key in differing_keys([saved, wanted]) if ".".join(key.split(".")[:2]) not in ignored]
    if "expert.demos" in changed:
        # The run may have kept a source in its own folder, under the source's stem.
        pairs = zip_longest(json.loads(saved["expert.demos"]), config.expert.demos, fillvalue="")
        if all(kept in (source, Path(source).stem) for kept, source in pairs):
            changed.remove("expert.demos")
    for key in changed:
        if not key.startswith("stop."):
            raise MenteeError(
                f"{folder.location} was trained with {key}={saved.get(key)}, not {wanted.get(key)}. "
                "Give the same settings again, or another --run-dir."
            )
    summary = {} if changed else folder.read_summary()
    return summary if summary.get("reason") in LIMITS else None


class _ReportToTune(Callback):
    """Passes each row of metrics on to Tune, and stops the run when Tune ends its trial."""

    def __init__(self, report: Callable[[Row], None]) -> None:
        self._report = report

    def on_metrics(self, row: dict[str, Any]) -> None:
        try:
            self._report(dict(row))
        except SystemExit:  # Tune's way of ending a trial
            self._report = lambda _: None
            raise Stop from None


def _run_one(config: Config, left_open: set[str], location: str, report: Callable[[Row], None]) -> Row:
    """Train or resume one run, and return its summary. It chooses the settings in `left_open` for itself."""
    options: dict[str, Any] = {"quiet": True, "callbacks": _ReportToTune(report)}
    if RunFolder(location).holds_a_run():
        return resume(location, config.model_dump(include={"stop", "replay"}), **options).summary
    settings = config.model_dump(exclude=nest(dict.fromkeys(left_open, True)))
    return train(config.env.id, settings, run_dir=location, **options).summary
