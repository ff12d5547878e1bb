"""Turns the learner's reports into rows of metrics, and writes those to JSON lines, TensorBoard and Ray."""

import json
import math
import time
from collections import defaultdict
from typing import Any

from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.record_writer import RecordWriter

from mentee.cluster.progress import Progress, Report
from mentee.cluster.ray.session import is_connected
from mentee.cluster.resources import Resources
from mentee.core import run_files
from mentee.core.messages import Row
from mentee.run.folder import RunFolder

# The metric `time/STAGE` is the share of its time that the average actor, or the learner, spends in that stage.
ACTOR_STAGES = ("emulation", "inference", "storing")
LEARNER_STAGES = ("waiting", "transfer", "update")


class MetricsWindow:
    """Sums the training loop's reports from a starting point on, to make one row of metrics."""

    def __init__(self, start: Progress) -> None:
        self._start = start
        self.progress = start
        self._measures: dict[str, float] = {}
        self._stages: defaultdict[str, float] = defaultdict(float)
        self._lag = 0
        self._actors = 0

    @property
    def seconds(self) -> float:
        return self.progress.seconds - self._start.seconds

    def add(self, report: Report, resources: Resources) -> None:
        self.progress = report.progress
        self._measures = report.measures
        self._actors = resources.actors
        self._lag = max(self._lag, report.lag)
        for stage, seconds in report.seconds.items():
            processes = max(1, resources.actors) if stage in ACTOR_STAGES else 1
            self._stages[stage] += seconds / processes

    def row(self) -> Row:
        progress = self.progress
        seconds = self.seconds or math.inf  # so that an empty window's rates are 0
        episodes = progress.episodes - self._start.episodes
        success = {} if progress.success is None else {"success": progress.success}
        return {
            "steps": progress.steps,
            "frames": progress.frames,
            "seconds": round(progress.seconds, 3),
            "score": progress.score,
            **success,
            "steps_per_second": round((progress.steps - self._start.steps) / seconds, 1),
            "actors": self._actors,
            "episodes": progress.episodes,
            "length": (progress.episode_steps - self._start.episode_steps) / episodes if episodes else None,
            "lag": self._lag,
            **{name: value if math.isfinite(value) else None for name, value in self._measures.items()},
            **{f"time/{stage}": round(self._stages[stage] / seconds, 4) for stage in ACTOR_STAGES + LEARNER_STAGES},
        }


class MetricsLog:
    """Writes rows of metrics to `metrics.jsonl`, to TensorBoard and, on Ray, to Prometheus."""

    def __init__(self, folder: RunFolder) -> None:
        self._rows = folder.metrics.open("a", encoding="utf-8")
        self._events = RecordWriter((folder.path / f"{run_files.TENSORBOARD_PREFIX}{time.time_ns()}.mentee").open("wb"))
        self._write_event(file_version="brain.Event:2")
        self._evaluation: Row = {}
        self._name = folder.name
        self._gauges: Any = None

    def write(self, row: Row) -> None:
        print(json.dumps(row), file=self._rows, flush=True)
        known = {name: value for name, value in row.items() if value is not None}
        evaluation = {name: known.pop(name) for name in list(known) if name.startswith("eval/")}
        self._write_scalars(row["steps"], known)
        # An evaluation is plotted once, at the step of its policy, however much later it finishes.
        if evaluation and evaluation != self._evaluation:
            self._evaluation = dict(evaluation)
            self._write_scalars(evaluation.pop("eval/steps"), evaluation)
        # A run may move to Ray at any time.
        if not self._gauges and is_connected():
            from mentee.cluster.ray.metrics import Gauges

            self._gauges = Gauges(self._name)
        if self._gauges:
            self._gauges.publish(row)

    def close(self) -> None:
        self._rows.close()
        self._events.close()

    def _write_scalars(self, step: int, scalars: Row) -> None:
        values = [Summary.Value(tag=name, simple_value=value) for name, value in scalars.items()]
        self._write_event(step=step, summary=Summary(value=values))

    def _write_event(self, **fields: Any) -> None:
        self._events.write(Event(wall_time=time.time(), **fields).SerializeToString())
        self._events.flush()


def bottleneck(row: Row, resources: Resources) -> str:
    """Return a phrase that names the stage that limited a run's speed, and the setting that would help."""
    stage = max(LEARNER_STAGES, key=lambda stage: row[f"time/{stage}"])
    if stage == "waiting":
        stage = max(ACTOR_STAGES, key=lambda stage: row[f"time/{stage}"])
        if sum(row[f"time/{part}"] for part in ACTOR_STAGES) < row["time/waiting"] / 2:
            stage = "waiting"
    or_a_gpu = "" if resources.device == "cuda" else ", or a GPU with learner.device=cuda"
    advice = {
        "waiting": "calls to the actors outlast their work, so raise algo.steps, or try actors.count=0",
        "emulation": "raise actors.count, on more cores",
        "inference": "raise env.count so that each actor infers in larger batches, or actors.count",
        "storing": "raise algo.steps, for fewer and larger chunks",
        "transfer": "raise algo.steps or env.count, for fewer and larger transfers",
        "update": f"take larger or fewer updates, or a smaller network.hidden{or_a_gpu}",
    }
    return f"{stage} ({row[f'time/{stage}']:.0%} of the time); {advice[stage]}"
