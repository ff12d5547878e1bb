"""Offers a run's metrics to Prometheus, through Ray."""

import re
from typing import Any

from ray.util.metrics import Gauge


class Gauges:
    """Publishes rows of metrics as Prometheus gauges.

    The key `score` becomes `ray_mentee_score{run=...}`, and `time/update` becomes `ray_mentee_time{stage="update"}`.
    Under any other prefix the label is `key`: `info/depth` becomes `ray_mentee_info{key="depth"}`.
    """

    def __init__(self, run: str) -> None:
        self._run = run
        self._gauges: dict[str, Gauge] = {}

    def publish(self, row: dict[str, Any]) -> None:
        for key, value in row.items():
            name, _, part = key.partition("/")
            labels = {"run": self._run}
            if part:
                label = "stage" if name == "time" else "key"
                labels[label] = part
            if name not in self._gauges:
                metric = re.sub(r"\W", "_", f"mentee_{name}", flags=re.ASCII)
                self._gauges[name] = Gauge(metric, f"{name}, as in metrics.jsonl", tuple(labels))
            self._gauges[name].set(value, labels)
