"""Chunk streams in Redis. A chunk's id is its `end`, so that trimming to a number of steps is one command."""

import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import redis
from redis.backoff import ConstantBackoff
from redis.retry import Retry

from mentee.core.errors import MenteeError
from mentee.core.urls import without_password
from mentee.replay.chunks import Chunk
from mentee.replay.store import StoreLost

# Keys of a run that was killed outright lapse after this long. Every use renews them.
_LEASE_SECONDS = 24 * 3600

_RENEW = f"""
if redis.call('EXPIRE', KEYS[2], {_LEASE_SECONDS}) == 0 then return redis.error_reply('LOST stream') end
"""
_APPEND = f"""{_RENEW}
local writer, sequence, steps = 'writer:' .. ARGV[1], tonumber(ARGV[2]), ARGV[3]
if sequence <= tonumber(redis.call('HGET', KEYS[2], writer) or 0) then return end
local last = redis.call('HINCRBY', KEYS[2], 'end', steps)
redis.call('XADD', KEYS[1], string.format('%d-0', last), 'steps', steps, 'data', ARGV[4])
redis.call('HSET', KEYS[2], writer, sequence)
redis.call('EXPIRE', KEYS[1], {_LEASE_SECONDS})
local capacity = tonumber(redis.call('HGET', KEYS[2], 'capacity'))
if capacity > 0 and last > capacity then
    redis.call('XTRIM', KEYS[1], 'MINID', string.format('%d', last - capacity + 1))
end
"""
# A script would copy each chunk twice over, so reading only asks it whether the stream is still there.
_CHECK = f"{_RENEW} redis.call('EXPIRE', KEYS[1], {_LEASE_SECONDS})"


class RedisStore:
    """Its keys carry a random prefix, so that runs which share a server cannot meet. Copies share the prefix."""

    def __init__(self, url: str, prefix: str | None = None) -> None:
        self._url = url
        self._prefix = prefix or f"mentee:{{{uuid.uuid4().hex}}}"

    def __reduce__(self) -> tuple[Any, ...]:
        return RedisStore, (self._url, self._prefix)

    def ping(self) -> None:
        with self._explained():
            self._client.ping()

    def create(self, stream: str, capacity: int = 0, position: int = 0) -> None:
        keys = self._keys(stream)
        with self._explained(), self._client.pipeline() as transaction:
            transaction.delete(*keys)
            transaction.hset(keys[1], mapping={"end": position, "capacity": capacity})
            transaction.expire(keys[1], _LEASE_SECONDS)
            transaction.execute()

    def append(self, stream: str, chunk: Chunk, writer: str, sequence: int) -> None:
        with self._explained():
            self._client.eval(_APPEND, 2, *self._keys(stream), writer, sequence, chunk.steps, chunk.data)

    def read(self, stream: str, after: int, limit: int) -> list[Chunk]:
        keys = self._keys(stream)
        with self._explained(), self._client.pipeline(transaction=False) as pipeline:
            _, entries = pipeline.eval(_CHECK, 2, *keys).xrange(keys[0], min=after + 1, count=limit).execute()
        return [Chunk(fields[b"data"], int(fields[b"steps"]), int(entry.split(b"-")[0])) for entry, fields in entries]

    def delete(self, stream: str) -> None:
        with self._explained():
            self._client.unlink(*self._keys(stream))

    def _keys(self, stream: str) -> tuple[str, str]:
        return f"{self._prefix}:{stream}", f"{self._prefix}:{stream}:state"

    @cached_property
    def _client(self) -> Any:
        try:
            retry = Retry(ConstantBackoff(0.1), retries=1)
            return redis.Redis.from_url(self._url, retry=retry, socket_connect_timeout=2, socket_timeout=5)
        except ValueError:
            raise MenteeError(
                "replay.url should look like redis://:password@host:6379/0, rediss://... or unix:///path, "
                "with any special characters in the password percent-encoded."
            ) from None

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except redis.RedisError as error:
            server = f"Redis at {without_password(self._url)}"
            if isinstance(error, redis.AuthenticationError):
                raise MenteeError(f"{server} wants another password. Give it in replay.url.") from None
            if isinstance(error, redis.ConnectionError | redis.TimeoutError):
                remedy = "Start it, correct replay.url, or leave that unset for a private server."
                raise StoreLost(f"{server} cannot be reached. {remedy} ({error})") from None
            if "LOST" in str(error):
                raise StoreLost(f"{server} no longer has this run's data: it restarted, or evicted it.") from None
            if "maxmemory" in str(error):
                raise MenteeError(f"{server} is full. Raise its maxmemory, or lower replay.capacity.") from None
            raise MenteeError(f"{server} refused a command. Check replay.url. ({error})") from None
