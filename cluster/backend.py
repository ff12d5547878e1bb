"""`Backend`: a run's learner, env runners and replay service, as its driver sees them."""

from typing import Protocol

from mentee.cluster.learner_worker import Snapshot
from mentee.cluster.progress import Report
from mentee.cluster.resources import Resources
from mentee.core.messages import Row
from mentee.replay.store.spool import ChunkFile


class Backend(Protocol):
    """Where training happens: in Ray actors (`ray/backend.py`), or all in this process (`local.py`)."""

    resources: Resources

    def train(self, seconds: float) -> Report:
        """Run the training loop for about this long, after replacing any part that has been lost."""

    def note_pause(self, seconds: float) -> None:
        """Leave these seconds out of the run's clock, since the user's own program spent them."""

    def snapshot(self) -> Snapshot | None:
        """Return what the next checkpoint should hold, or None while the learner is being replaced."""

    def add_demonstrations(self, chunks: ChunkFile) -> None: ...

    def prepare_to_stop(self) -> None:
        """Shorten the wait for any frozen process, since the run is about to stop."""

    def publish(self, row: Row) -> None:
        """Give `mentee status` the newest row of metrics."""
