"""Runs a sweep's jobs as trials of Ray Tune."""

import logging
import os
import tempfile
from collections.abc import Callable
from typing import Any, NamedTuple

import ray
from ray import tune

from mentee.cluster.ray.placement import Nodes, autoscales
from mentee.cluster.ray.session import environment
from mentee.core.errors import MenteeError
from mentee.core.messages import Row

# A job takes a function that reports a row of metrics to Tune, and returns the run's summary. If retried, it resumes.
Job = Callable[[Callable[[Row], None]], Row]

_RETRIES = 2  # after a lost process or node
_TUNE_VARIABLES = {
    # Each run keeps its own metrics, and imports the user's modules from the current folder.
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "RAY_CHDIR_TO_TRIAL_DIR": "0",
    "RAY_AIR_NEW_OUTPUT": "0",
}


class TrialResources(NamedTuple):
    """The resources that each trial reserves, all on one node."""

    cpus: float
    gpus: float
    here: bool  # whether that must be the driver's node, whose disk holds the runs


class _Listener(tune.Callback):
    def __init__(self, on_end: Callable[[str, Row], None]) -> None:
        self._on_end = on_end

    def __getstate__(self) -> None:
        """Pickle no state. Tune pickles callbacks to restore an experiment, but a sweep resumes from its runs."""

    def on_trial_complete(self, iteration: int, trials: Any, trial: Any, **_: Any) -> None:
        self._on_end(trial.config["run"], trial.last_result["outcome"])

    def on_trial_error(self, iteration: int, trials: Any, trial: Any, **_: Any) -> None:
        self._on_end(trial.config["run"], {"error": str(trial.get_error()).strip()})


def run_trials(
    jobs: dict[str, Job], resources: TrialResources, parallel: int | None, on_end: Callable[[str, Row], None]
) -> None:
    """Run each job as a trial, at most `parallel` at a time, until all have ended or Ctrl-C is pressed.

    `on_end` gets each job's name, and either its summary or a row with its `error`.
    """

    def trial(parameters: Row) -> Row:
        if not resources.gpus:
            # Ray shows all GPUs to a process that has asked for none.
            os.environ["CUDA_VISIBLE_DEVICES"] = ""
        try:
            return {"outcome": jobs[parameters["run"]](tune.report)}
        except MenteeError as error:
            return {"outcome": {"error": str(error)}}

    logging.getLogger("ray.tune").setLevel(logging.CRITICAL)
    with tempfile.TemporaryDirectory(prefix="mentee-tune-") as scratch, environment(_TUNE_VARIABLES):
        tune.Tuner(
            tune.with_resources(trial, tune.PlacementGroupFactory([_bundle(resources)])),
            param_space={"run": tune.grid_search(list(jobs))},
            tune_config=tune.TuneConfig(
                max_concurrent_trials=parallel,
                reuse_actors=True,
                trial_name_creator=lambda trial: trial.config["run"],
                trial_dirname_creator=lambda trial: trial.trial_id,
            ),
            run_config=tune.RunConfig(
                storage_path=scratch,
                verbose=0,
                callbacks=[_Listener(on_end)],
                failure_config=tune.FailureConfig(max_failures=_RETRIES),
            ),
        ).fit()


def _bundle(resources: TrialResources) -> dict[str, float]:
    """Return the resources that Ray is to reserve for a trial.

    A trial that fits on no node is refused, since Ray would leave it pending for ever. One that wants more CPUs than
    any node has gets the largest node's, and its processes share them.
    """
    this_node = next(node for node in ray.nodes() if node["NodeID"] == ray.get_runtime_context().get_node_id())
    nodes = Nodes.of([this_node["Resources"]]) if resources.here else Nodes.whole()
    most_cpus = max((node.cpus for node in nodes if node.gpus >= resources.gpus), default=0)
    if not most_cpus and (resources.here or not autoscales()):
        where = "This node has" if resources.here else "The cluster has"
        remedy = " With a storage URI as --run-dir, runs can use the other nodes." if resources.here else ""
        raise MenteeError(f"Each run needs a CPU and {resources.gpus:g} GPUs. {where} {nodes}.{remedy}")
    bundle = {"CPU": min(resources.cpus, most_cpus or resources.cpus), "GPU": resources.gpus}
    if resources.here:
        # Asking for a sliver of a node's own resource pins the trial to that node.
        bundle[f"node:{this_node['NodeManagerAddress']}"] = 0.001
    return bundle
