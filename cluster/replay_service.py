"""What runs in the replay actor: it owns the run's store, whichever kind that is."""

from contextlib import suppress

from mentee.cluster.plan import Plan
from mentee.core.errors import MenteeError
from mentee.replay.chunks import Chunk
from mentee.replay.server import PrivateRedis, find_server
from mentee.replay.store import EXPERIENCE, EXPERT, ChunkStore, EmbeddedStore, Writer

EMBEDDED_NOTICE = "No redis-server is on the PATH, so the embedded store holds demonstrations and replay."


class ReplayService(EmbeddedStore):
    """Where there is no Redis, it is the store itself."""

    def __init__(self) -> None:
        super().__init__()
        self._server: PrivateRedis | None = None
        self._redis: ChunkStore | None = None

    def __repr__(self) -> str:
        return "replay"

    def open(self, url: str | None, host: str | None = None) -> ChunkStore | None:
        """The user's Redis, or else a private one on `host` (by default a Unix socket), or else none."""
        if url is not None:
            from mentee.replay.redis_store import RedisStore

            self._redis = RedisStore(url)
        elif program := find_server():
            self._server = PrivateRedis(program, host)
            self._redis = self._server.store
        return self._redis

    def close(self) -> None:
        if self._server:
            self._server.stop()
        elif self._redis:
            # If the server is gone, the keys lapse by themselves.
            with suppress(MenteeError):
                self._redis.delete(EXPERT)
                self._redis.delete(EXPERIENCE)
        self._server = self._redis = None


def stock(store: ChunkStore, plan: Plan) -> None:
    """Fill a store with the demonstrations, and with the replay of the last checkpoint."""
    saved = [Chunk(*stored) for stored in plan.checkpoints.replay_chunks()]
    store.create(EXPERT)
    store.create(EXPERIENCE, plan.config.replay.capacity, saved[-1].end - sum(c.steps for c in saved) if saved else 0)
    for stream, chunks in ((EXPERT, plan.demonstrations), (EXPERIENCE, saved)):
        writer = Writer(store, stream)
        for chunk in chunks:
            writer.write(chunk)
