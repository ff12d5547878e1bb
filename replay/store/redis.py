"""The Redis store. Each chunk is a stream entry whose id is its `end`, so that a step is found by its number."""

import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any
from urllib.parse import urlsplit

import redis
from redis.backoff import ConstantBackoff
from redis.retry import Retry

from mentee.core.errors import MenteeError
from mentee.core.urls import without_password
from mentee.replay.store.base import StoreLost
from mentee.replay.store.chunks import Chunk

# Keys of a run that was killed outright expire after this long. Every use renews them.
_LEASE_SECONDS = 24 * 3600
_MALFORMED = (
    "replay.url should look like redis://:password@host:6379/0, rediss://... or unix:///path, "
    "with any special characters in the password percent-encoded."
)

# Lua scripts, and the pieces that they share. KEYS are those of `RedisStore._keys`.
_LOST = "LOST stream"
_GIVE_UP = f"then return redis.error_reply('{_LOST}') end"
_REQUIRE = f"if redis.call('EXISTS', KEYS[1], KEYS[2]) < 2 {_GIVE_UP}"
_RENEW = f"for _, key in ipairs(KEYS) do redis.call('EXPIRE', key, {_LEASE_SECONDS}) end"
# Redis checks maxmemory only at a script's first write, and lets EXPIRE pass. So renewal must come last.
_APPEND = f"""{_REQUIRE}
local writer, sequence, last = 'writer:' .. ARGV[1], tonumber(ARGV[2]), 0
local seen = tonumber(redis.call('HGET', KEYS[2], writer) or 0)
if sequence <= seen then return end
if sequence > seen + 1 {_GIVE_UP}
for at = 3, #ARGV, 2 do
    last = redis.call('HINCRBY', KEYS[2], 'end', ARGV[at])
    redis.call('XADD', KEYS[1], string.format('%d-0', last), 'steps', ARGV[at], 'data', ARGV[at + 1])
end
redis.call('HSET', KEYS[2], writer, sequence)
local capacity = tonumber(redis.call('HGET', KEYS[2], 'capacity'))
if capacity > 0 and last > capacity then
    -- Counted, since MINID came only with Redis 6.2.
    local old = #redis.call('XRANGE', KEYS[1], '-', string.format('%d', last - capacity))
    redis.call('XTRIM', KEYS[1], 'MAXLEN', redis.call('XLEN', KEYS[1]) - old)
end
{_RENEW}
"""
# A script would copy each chunk twice over, so reading only asks it whether the stream is still there.
_CHECK = f"{_REQUIRE} if tonumber(redis.call('HGET', KEYS[2], 'end')) < tonumber(ARGV[1]) {_GIVE_UP} {_RENEW}"


class RedisStore:
    """A `ChunkStore` in a Redis server.

    Its keys have a random prefix, so that runs which share a server cannot collide. Pickled copies share the prefix.
    """

    def __init__(self, url: str, prefix: str | None = None) -> None:
        self._url = url
        self._prefix = prefix or f"mentee:{{{uuid.uuid4().hex}}}"

    def __reduce__(self) -> tuple[Any, ...]:
        return RedisStore, (self._url, self._prefix)

    def __str__(self) -> str:
        return f"Redis at {without_password(self._url)}"

    def ping(self) -> None:
        with self._explained():
            self._client.ping()

    def create(self, stream: str, capacity: int = 0, position: int = 0) -> None:
        keys = self._keys(stream)
        with self._explained(), self._client.pipeline() as transaction:
            transaction.delete(*keys)
            transaction.hset(keys[1], mapping={"end": position, "capacity": capacity})
            # Create the stream empty, so that a missing one can only mean eviction.
            transaction.xadd(keys[0], {"steps": 0}, id="0-1", maxlen=0, approximate=False)
            transaction.eval(_RENEW, 2, *keys)
            transaction.execute()

    def append(self, stream: str, chunks: list[Chunk], writer: str, sequence: int) -> None:
        fields = (field for chunk in chunks for field in (chunk.steps, chunk.data))
        with self._explained():
            self._client.eval(_APPEND, 2, *self._keys(stream), writer, sequence, *fields)

    def read(self, stream: str, after: int, limit: int) -> list[Chunk]:
        keys = self._keys(stream)
        with self._explained(), self._client.pipeline(transaction=False) as pipeline:
            pipeline.eval(_CHECK, 2, *keys, after)
            pipeline.xrange(keys[0], min=after + 1, count=limit)
            _, entries = pipeline.execute()
        return [Chunk(fields[b"data"], int(fields[b"steps"]), int(entry.split(b"-")[0])) for entry, fields in entries]

    def delete(self, stream: str) -> None:
        with self._explained():
            self._client.unlink(*self._keys(stream))

    def memory(self, stream: str) -> int:
        """Return the bytes that the server has allocated for the stream."""
        with self._explained():
            return sum(self._client.memory_usage(key, samples=0) or 0 for key in self._keys(stream))

    def _keys(self, stream: str) -> tuple[str, str]:
        """Return the keys of the stream's entries, and of the hash with its end, capacity and writers' call numbers."""
        return f"{self._prefix}:{stream}", f"{self._prefix}:{stream}:state"

    @cached_property
    def _client(self) -> Any:
        try:
            retry = Retry(ConstantBackoff(0.1), retries=1)
            client = redis.Redis.from_url(self._url, retry=retry, socket_connect_timeout=2, socket_timeout=5)
            # Unknown options come to light only when a connection is built, which does not yet open it.
            client.connection_pool.connection_class(**client.connection_pool.connection_kwargs)
        except ValueError, TypeError:
            raise MenteeError(_MALFORMED) from None
        # After an unescaped / ? or #, the start of a password would be taken for the server's address, and shown.
        parts = urlsplit(self._url)
        if parts.netloc and self._url.count("@") > parts.netloc.count("@"):
            raise MenteeError(_MALFORMED)
        return client

    @contextmanager
    def _explained(self) -> Iterator[None]:
        """Turn Redis's errors into `MenteeError` or `StoreLost`, with a remedy."""
        try:
            yield
        except redis.RedisError as error:
            server = str(self)
            if isinstance(error, redis.AuthenticationError):
                raise MenteeError(f"{server} wants another password. Give it in replay.url.") from None
            if isinstance(error, redis.ConnectionError | redis.TimeoutError):
                remedy = "Start it, correct replay.url, or leave that unset for a private server."
                raise StoreLost(f"{server} cannot be reached. {remedy} ({error})") from None
            # A pipeline's error quotes the script before the reply.
            if str(error).endswith(_LOST):
                raise StoreLost(f"{server} no longer has all this run's data: it restarted, or evicted it.") from None
            if isinstance(error, redis.OutOfMemoryError) or "maxmemory" in str(error):
                raise MenteeError(f"{server} is full. Raise its maxmemory, or lower replay.capacity.") from None
            raise MenteeError(f"{server} refused a command. Check replay.url. ({error})") from None
