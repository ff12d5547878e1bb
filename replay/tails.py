"""Keep caches in step with their streams."""

from collections.abc import Iterator

from mentee.core.rollout import Rollout
from mentee.replay.cache import ReplayCache
from mentee.replay.chunks import Chunk, unpack
from mentee.replay.store import EXPERIENCE, EXPERT, ChunkStore

_CHUNKS_PER_READ = 256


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
            for chunk in chunks:
                self.cache.add(unpack(chunk))

    def pull(self) -> list[Rollout]:
        chunks = [chunk for read in self._new_chunks() for chunk in read]
        self._unsaved += chunks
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
    def __init__(self, store: ChunkStore, cache: ReplayCache) -> None:
        self.cache = cache
        self._store = store
        self._position = 0

    def fill(self) -> Iterator[Rollout]:
        while self._position < self.cache.capacity and (rollout := self.pull()):
            yield rollout

    def pull(self) -> Rollout | None:
        """Take one more game: a newly added one or, from a set that is larger than the cache, the next in turn."""
        chunks = self._store.read(EXPERT, self._position, limit=1)
        if not chunks and self._position > self.cache.steps:
            chunks = self._store.read(EXPERT, 0, limit=1)
        if not chunks:
            return None
        self._position = chunks[0].end
        rollout = unpack(chunks[0])
        self.cache.add(rollout)
        return rollout
