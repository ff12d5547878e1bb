"""How many actors a run should have: what `mentee scale` asks for, or what `actors.count=auto` finds useful."""

from time import monotonic

from mentee.cluster.progress import Report
from mentee.cluster.ray.placement import Nodes, describe_need
from mentee.cluster.resources import Resources, check_memory, policy_lag, useful_actors
from mentee.core.errors import MenteeError
from mentee.core.settings import Config

_MOST_ACTORS = 4096
_REVIEW_SECONDS = 3
# A learner that waits for less of its time than this would gain little from more actors.
_STARVED_SHARE = 0.25


class Autoscaler:
    """Decides how many actors a run should have. Adding nodes is left to the cluster's own autoscaler."""

    def __init__(self, config: Config, resources: Resources, private: bool, nodes_may_come: bool) -> None:
        self.wanted = resources.actors
        self._automatic = config.actors.count is None and not private
        self._config = config
        self._resources = resources
        self._private = private
        self._nodes_may_come = nodes_may_come
        self._waited = 0.0  # seconds that the learner has waited for batches since the last review
        self._reviewed_at = monotonic()

    def scale(self, actors: int, working: int) -> None:
        """Fix the number of actors from now on, or raise an error that says why the run cannot have that many."""
        if not 1 <= actors <= _MOST_ACTORS:
            raise MenteeError(f"A run has from 1 to {_MOST_ACTORS} actors. To end it, use `mentee stop`.")
        policy_lag(self._config, actors, self._resources.device)  # raises if `actors.lag` rules that many out
        cpus = self._config.actors.cpus
        if self._private:
            check_memory(actors - self.wanted)
        elif not self._nodes_may_come and actors > self.wanted and actors > working + Nodes.free().capacity(cpus):
            raise MenteeError(f"{describe_need(self._resources, actors, cpus)} Add nodes, or ask for fewer actors.")
        self.wanted = actors
        self._automatic = False

    def note_loss(self, survivors: int) -> None:
        """Scale an automatic run down to the actors that survived a loss, since their node may be gone.

        If it is not, and the learner then waits for batches, `review` scales up again.
        """
        if self._automatic:
            self.wanted = max(1, survivors)

    def review(self, report: Report, working: int) -> None:
        """Scale an automatic run up, every few seconds, if its learner spends too long waiting for batches."""
        self._waited += report.seconds.get("waiting", 0)
        elapsed = monotonic() - self._reviewed_at
        if not self._automatic or elapsed < _REVIEW_SECONDS:
            return
        starved = self._waited > _STARVED_SHARE * elapsed
        self._waited = 0
        self._reviewed_at = monotonic()
        if starved and working == self.wanted:
            self.wanted = max(working, self._next_size(working))

    def _next_size(self, working: int) -> int:
        # At most double, so that the learner's waiting is measured again before more is taken.
        most = 2 * working
        capacity = working + Nodes.free().capacity(self._config.actors.cpus)
        fitting = self._useful(min(most, capacity))
        if fitting > working or not self._nodes_may_come:
            return fitting
        # An actor that is left pending is what makes the cluster's autoscaler add a node.
        sizes = map(self._useful, range(working, most + 1))
        return next((size for size in sizes if size > working), working)

    def _useful(self, most: float) -> int:
        """Return how many of at most this many actors the run can keep busy."""
        slots = self._config.env.count
        lag = self._config.actors.lag
        # More actors than slots need policy lag, which is never raised unasked.
        if most > slots and lag:
            return int(min(most, slots * lag))
        return useful_actors(slots, int(most))
