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
_HUNGRY_SHARE = 0.25


class Autoscaler:
    def __init__(self, config: Config, resources: Resources, private: bool, nodes_may_come: bool) -> None:
        self.wanted = resources.actors
        self.follows_cluster = config.actors.count is None and not private
        self._config, self._resources, self._private, self._nodes_may_come = config, resources, private, nodes_may_come
        self._waited, self._reviewed_at = 0.0, monotonic()

    def scale(self, actors: int, working: int) -> None:
        """Want this many from now on, or raise the reason why not."""
        config, cpus = self._config, self._config.actors.cpus
        if not 1 <= actors <= _MOST_ACTORS:
            raise MenteeError(f"A run has from 1 to {_MOST_ACTORS} actors. To end it, use `mentee stop`.")
        policy_lag(config, actors, self._resources.device)
        if self._private:
            check_memory(actors - self.wanted)
        elif not self._nodes_may_come and actors > self.wanted and actors > working + Nodes.free().room(cpus):
            raise MenteeError(f"{describe_need(self._resources, actors, cpus)} Add nodes, or ask for fewer actors.")
        self.wanted, self.follows_cluster = actors, False

    def note_loss(self, survivors: int) -> None:
        """The node may be gone. If it is not, and the learner misses its actors, `review` brings them back."""
        if self.follows_cluster:
            self.wanted = max(1, survivors)

    def review(self, report: Report, working: int) -> None:
        self._waited += report.seconds.get("waiting", 0)
        if not self.follows_cluster or (seconds := monotonic() - self._reviewed_at) < _REVIEW_SECONDS:
            return
        hungry, self._waited, self._reviewed_at = self._waited > _HUNGRY_SHARE * seconds, 0, monotonic()
        if hungry and working == self.wanted:
            self.wanted = max(working, self._next_size(working))

    def _next_size(self, working: int) -> int:
        # Doubling at most, so that the learner's appetite is tested again before more is taken.
        most = 2 * working
        room = working + Nodes.free().room(self._config.actors.cpus)
        if self._useful(min(most, room)) > working or not self._nodes_may_come:
            return self._useful(min(most, room))
        # An actor that is left pending is what makes an autoscaler add a node.
        return next((count for count in map(self._useful, range(working, most + 1)) if count > working), working)

    def _useful(self, most: float) -> int:
        slots = self._config.env.count
        # More actors than slots need lag, which is never raised unasked.
        if most > slots and (lag := self._config.actors.lag):
            return int(min(most, slots * lag))
        return useful_actors(slots, int(most))
