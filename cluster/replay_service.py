"""What runs in the replay actor: it owns the run's store, whichever kind that is. It starts without PyTorch."""

import logging
from contextlib import suppress
from pathlib import Path

from mentee.core.errors import MenteeError
from mentee.replay.store.base import EXPERIENCE, EXPERT, ChunkStore
from mentee.replay.store.embedded import EmbeddedStore
from mentee.replay.store.server import PrivateRedis, find_server

_log = logging.getLogger(__name__)

EMBEDDED_NOTICE = "No redis-server is on the PATH, so the embedded store holds demonstrations and replay."
TOO_LARGE_NOTICE = "The demonstrations are too large for Redis here, so the embedded store keeps them on disk."


class ReplayService(EmbeddedStore):
    """Opens and closes a run's store. Where there is no Redis, the service is itself the store."""

    def __init__(self) -> None:
        super().__init__()
        self._server: PrivateRedis | None = None
        self._redis: ChunkStore | None = None

    def __repr__(self) -> str:
        return "replay"

    def open(self, url: str | None, fits: bool, folder: str, host: str | None = None) -> ChunkStore | None:
        """Open a new store, which no writer to an earlier one can reach. Return None if it is this service itself.

        The store is the user's Redis at `url`, if there is one. Otherwise it is a private Redis on `host` (by default
        on a Unix socket), if the data `fits` in memory and Redis is installed. `folder` is the run's folder.
        """
        self.close()
        # The temporary folder may be small, or in memory, so it is used only on a node that lacks the run's folder.
        self.folder = Path(folder) if Path(folder).is_dir() else None
        if url is not None:
            from mentee.replay.store.redis import RedisStore

            self._redis = RedisStore(url)
        elif fits and (program := find_server()):
            self._server = PrivateRedis(program, host)
            self._redis = self._server.store
        _log.info(f"Demonstrations and replay go to {self._redis or 'the embedded store'}.")
        return self._redis

    def close(self) -> None:
        if self._server:
            self._server.stop()
        elif self._redis:
            # If the server is gone, the keys expire by themselves.
            with suppress(MenteeError):
                self._redis.delete(EXPERT)
                self._redis.delete(EXPERIENCE)
        self._server = self._redis = None
