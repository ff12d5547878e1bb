"""Keep caches in step with their streams."""

from collections import deque
from collections.abc import Iterator
from itertools import accumulate, groupby

import numpy as np

from mentee.core.rollout import Rollout
from mentee.replay.buffer.buffer import ReplayBuffer
from mentee.replay.store.base import EXPERIENCE, EXPERT, ChunkStore
from mentee.replay.store.chunks import Chunk, unpack

_CHUNKS_PER_READ = 256
_JOINS_PER_BUFFER = 100


class StreamReader:
    """Copies one of a store's streams into a replay buffer. `store` is replaced when the run gets a new one."""

    def __init__(self, store: ChunkStore, buffer: ReplayBuffer) -> None:
        self.store = store
        self.buffer = buffer


class ExperienceReader(StreamReader):
    """Reads the actors' experience as it arrives, and keeps the chunks that no checkpoint has yet."""

    def __init__(self, store: ChunkStore, buffer: ReplayBuffer) -> None:
        super().__init__(store, buffer)
        self._position = 0
        self._unsaved: list[Chunk] = []

    def refill(self, saved_up_to: int) -> None:
        """Load all that the stream holds, of which a checkpoint has the first `saved_up_to` steps."""
        for chunks in self._new_chunks():
            self._unsaved += [chunk for chunk in chunks if chunk.end > saved_up_to]
            for rollout in _joined(list(map(unpack, chunks)), self.buffer.capacity // _JOINS_PER_BUFFER):
                self.buffer.add(rollout)

    def pull(self) -> list[Rollout]:
        chunks: list[Chunk] = []
        for read in self._new_chunks():
            chunks += read
            self._unsaved += read
        while self._unsaved and self._unsaved[0].end <= self._position - self.buffer.capacity:
            del self._unsaved[0]
        # Actors finish in any order. Sorted, their rollouts leave a lock-step run reproducible.
        rollouts = sorted(map(unpack, chunks), key=lambda rollout: (rollout.versions[0], rollout.slots[0]))
        for rollout in rollouts:
            self.buffer.add(rollout)
        return rollouts

    def take_unsaved(self) -> list[Chunk]:
        chunks, self._unsaved = self._unsaved, []
        return chunks

    def _new_chunks(self) -> Iterator[list[Chunk]]:
        while chunks := self.store.read(EXPERIENCE, self._position, _CHUNKS_PER_READ):
            self._position = chunks[-1].end
            yield chunks
            if len(chunks) < _CHUNKS_PER_READ:
                return


class ExpertReader(StreamReader):
    """A set that is larger than the cache rotates through it in a random order, as fast as steps are drawn from it."""

    def __init__(self, store: ChunkStore, buffer: ReplayBuffer, sizes: list[int], rng: np.random.Generator) -> None:
        """`sizes` has the steps of each chunk that the stream begins with."""
        super().__init__(store, buffer)
        *positions, self._end = accumulate(sizes, initial=0)
        self._turns = deque(rng.permutation(positions).tolist() if self._end > buffer.capacity else positions)
        self._added = 0
        self._due = 0  # the next turn comes when this many steps have been drawn

    def fill(self) -> Iterator[Rollout]:
        while self._added < min(self._end, self.buffer.capacity):
            yield self._take_turn()

    def take_additions(self) -> None:
        while chunks := self.store.read(EXPERT, self._end, 1):
            self._turns.append(self._end)
            self._end = chunks[0].end
            self._add(chunks[0])

    def rotate(self) -> None:
        """Take the chunks whose turn has come, if the cache cannot hold the whole set."""
        self._due = max(self._due, self.buffer.drawn - self.buffer.capacity)
        while self.buffer.steps < self._end and self._due < self.buffer.drawn:
            self._due += self._take_turn().steps

    def _take_turn(self) -> Rollout:
        (chunk,) = self.store.read(EXPERT, self._turns[0], 1)
        self._turns.rotate(-1)
        return self._add(chunk)

    def _add(self, chunk: Chunk) -> Rollout:
        self.buffer.add(rollout := unpack(chunk))
        self._added += rollout.steps
        return rollout


def _joined(rollouts: list[Rollout], most_steps: int) -> Iterator[Rollout]:
    """Neighbours of one shape, side by side. Adding a small rollout to a cache costs as much as adding a large one."""
    for (length, width), group in groupby(rollouts, key=lambda rollout: rollout.rewards.shape):
        alike, count = list(group), max(1, most_steps // (length * width))
        yield from (Rollout.side_by_side(alike[start : start + count]) for start in range(0, len(alike), count))
