"""Keep caches in step with their streams."""

from collections.abc import Iterator
from itertools import groupby

from mentee.core.rollout import Rollout
from mentee.replay.cache import ReplayCache
from mentee.replay.chunks import Chunk, unpack
from mentee.replay.store import EXPERIENCE, EXPERT, ChunkStore

_CHUNKS_PER_READ = 256
_JOINS_PER_CACHE = 100


class ExperienceTail:
    def __init__(self, store: ChunkStore, cache: ReplayCache) -> None:
        self.cache = cache
        self._store = store
        self._position = 0
        self._unsaved: list[Chunk] = []

    def refill(self, saved_up_to: int) -> None:
        """Load all that the stream holds, of which a checkpoint has the first `saved_up_to` steps."""
        for chunks in self._new_chunks():
            self._unsaved += [chunk for chunk in chunks if chunk.end > saved_up_to]
            for rollout in _joined(list(map(unpack, chunks)), self.cache.capacity // _JOINS_PER_CACHE):
                self.cache.add(rollout)

    def pull(self) -> list[Rollout]:
        chunks: list[Chunk] = []
        for read in self._new_chunks():
            chunks += read
            self._unsaved += read
        while self._unsaved and self._unsaved[0].end <= self._position - self.cache.capacity:
            del self._unsaved[0]
        # Actors finish in any order. Sorted, their rollouts leave a lock-step run reproducible.
        rollouts = sorted(map(unpack, chunks), key=lambda rollout: (rollout.versions[0], rollout.slots[0]))
        for rollout in rollouts:
            self.cache.add(rollout)
        return rollouts

    def hand_over_unsaved(self) -> list[Chunk]:
        chunks, self._unsaved = self._unsaved, []
        return chunks

    def _new_chunks(self) -> Iterator[list[Chunk]]:
        while chunks := self._store.read(EXPERIENCE, self._position, _CHUNKS_PER_READ):
            self._position = chunks[-1].end
            yield chunks
            if len(chunks) < _CHUNKS_PER_READ:
                return


class ExpertTail:
    """A set that is larger than the cache rotates through it, no faster than steps are drawn from it."""

    def __init__(self, store: ChunkStore, cache: ReplayCache) -> None:
        self.cache = cache
        self._store = store
        self._position = 0
        self._added = 0
        self._next_turn = 0  # when this many steps have been drawn

    def fill(self) -> Iterator[Rollout]:
        while self._added < self.cache.capacity and (game := self._take_after(self._position)):
            yield game

    def pull(self) -> Rollout | None:
        """Take one more game: a newly added one or, once the cache has had to let steps go, the next in turn."""
        if self._added == self.cache.steps:
            return self._take_after(self._position)
        if self.cache.drawn < self._next_turn:
            return None
        return self._take_after(self._position) or self._take_after(0)

    def _take_after(self, position: int) -> Rollout | None:
        chunks = self._store.read(EXPERT, position, limit=1)
        if not chunks:
            return None
        game = unpack(chunks[0])
        self.cache.add(game)
        self._position = chunks[0].end
        self._added += game.steps
        self._next_turn = self.cache.drawn + game.steps
        return game


def _joined(rollouts: list[Rollout], most_steps: int) -> Iterator[Rollout]:
    """Neighbours of one shape, side by side. Adding a small rollout to a cache costs as much as adding a large one."""
    for (length, width), group in groupby(rollouts, key=lambda rollout: rollout.rewards.shape):
        alike, count = list(group), max(1, most_steps // (length * width))
        yield from (Rollout.side_by_side(alike[start : start + count]) for start in range(0, len(alike), count))
