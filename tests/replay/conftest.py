import pytest

from mentee.replay.store.embedded import EmbeddedStore
from mentee.replay.store.redis import RedisStore


@pytest.fixture(params=["embedded", "redis"])
def store(request):
    return RedisStore(request.getfixturevalue("redis_url")) if request.param == "redis" else EmbeddedStore()
