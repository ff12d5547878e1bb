import pytest

from mentee.replay.redis_store import RedisStore
from mentee.replay.store import EmbeddedStore


@pytest.fixture(params=["embedded", "redis"])
def store(request):
    return RedisStore(request.getfixturevalue("redis_url")) if request.param == "redis" else EmbeddedStore()
