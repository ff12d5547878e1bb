"""The readers that copy a store's streams into the learner's replay buffers."""

from collections import deque
from collections.abc import Iterator
from itertools import accumulate, groupby

import numpy as np

from mentee.core.rollout import Rollout
from mentee.replay.buffer.buffer import ReplayBuffer
from mentee.replay.store.base import EXPERIENCE, EXPERT, ChunkStore
from mentee.replay.store.chunks import Chunk, unpack

_CHUNKS_PER_READ = 256
# On a refill, rollouts are joined up to the buffer's capacity divided by this.
_JOINS_PER_BUFFER = 100


class StreamReader:
    """Copies one of a store's streams into a replay buffer. `store` is replaced when the run gets a new one."""

    def __init__(self, store: ChunkStore, buffer: ReplayBuffer) -> None:
        self.store = store
        self.buffer = buffer


class ExperienceReader(StreamReader):
    """Reads the env runners' experience as it arrives, and keeps the chunks that no checkpoint has yet."""

    def __init__(self, store: ChunkStore, buffer: ReplayBuffer) -> None:
        super().__init__(store, buffer)
        self._position = 0
        self._unsaved: list[Chunk] = []

    def refill(self, saved_up_to: int) -> None:
        """Load the whole stream into the buffer. A checkpoint already has its first `saved_up_to` steps."""
        for chunks in self._new_chunks():
            self._unsaved += [chunk for chunk in chunks if chunk.end > saved_up_to]
            for rollout in _joined(list(map(unpack, chunks)), self.buffer.capacity // _JOINS_PER_BUFFER):
                self.buffer.add(rollout)

    def pull(self) -> list[Rollout]:
        """Add the newly arrived rollouts to the buffer, and return them."""
        chunks: list[Chunk] = []
        for read in self._new_chunks():
            chunks += read
            self._unsaved += read
        while self._unsaved and self._unsaved[0].end <= self._position - self.buffer.capacity:
            del self._unsaved[0]
        # Env runners finish in any order. Sorting their rollouts keeps a lock-step run reproducible.
        rollouts = sorted(map(unpack, chunks), key=lambda rollout: (rollout.versions[0], rollout.slots[0]))
        for rollout in rollouts:
            self.buffer.add(rollout)
        return rollouts

    def take_unsaved(self) -> list[Chunk]:
        """Return the chunks that no checkpoint has yet, and forget them."""
        chunks = self._unsaved
        self._unsaved = []
        return chunks

    def _new_chunks(self) -> Iterator[list[Chunk]]:
        while chunks := self.store.read(EXPERIENCE, self._position, _CHUNKS_PER_READ):
            self._position = chunks[-1].end
            yield chunks
            if len(chunks) < _CHUNKS_PER_READ:
                return


class ExpertReader(StreamReader):
    """Reads the demonstrations into their buffer.

    A set that is larger than the buffer rotates through it in a random order, as fast as steps are sampled from it.
    """

    def __init__(self, store: ChunkStore, buffer: ReplayBuffer, sizes: list[int], rng: np.random.Generator) -> None:
        """`sizes` lists the number of steps in each chunk that the stream starts out with."""
        super().__init__(store, buffer)
        *positions, self._end = accumulate(sizes, initial=0)
        if self._end > buffer.capacity:
            positions = rng.permutation(positions).tolist()
        self._queue = deque(positions)  # each chunk's position in the stream, in the order of loading
        self._added = 0
        self._due = 0  # the next chunk is loaded once this many steps have been sampled

    def fill(self) -> Iterator[Rollout]:
        """Load chunks until the buffer is full or has them all, and yield each one's rollout."""
        while self._added < min(self._end, self.buffer.capacity):
            yield self._load_next()

    def take_additions(self) -> None:
        """Load the demonstrations that have been appended to the stream since the last call."""
        while chunks := self.store.read(EXPERT, self._end, 1):
            self._queue.append(self._end)
            self._end = chunks[0].end
            self._add(chunks[0])

    def rotate(self) -> None:
        """Load about as many steps as have been sampled since the last call, if the set exceeds the buffer."""
        self._due = max(self._due, self.buffer.drawn - self.buffer.capacity)
        while self.buffer.steps < self._end and self._due < self.buffer.drawn:
            self._due += self._load_next().steps

    def _load_next(self) -> Rollout:
        (chunk,) = self.store.read(EXPERT, self._queue[0], 1)
        self._queue.rotate(-1)
        return self._add(chunk)

    def _add(self, chunk: Chunk) -> Rollout:
        rollout = unpack(chunk)
        self.buffer.add(rollout)
        self._added += rollout.steps
        return rollout


def _joined(rollouts: list[Rollout], most_steps: int) -> Iterator[Rollout]:
    """Join neighbouring rollouts of one shape, since adding a small one to a buffer costs as much as a large one."""
    for (length, width), group in groupby(rollouts, key=lambda rollout: rollout.rewards.shape):
        alike = list(group)
        count = max(1, most_steps // (length * width))
        for start in range(0, len(alike), count):
            yield Rollout.concatenate(alike[start : start + count])
