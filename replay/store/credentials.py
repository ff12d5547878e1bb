"""A Redis of the user's own, whose password need not stand on a command line."""

import os
from urllib.parse import quote

from mentee.core.errors import MenteeError
from mentee.replay.store.base import StoreLost
from mentee.replay.store.redis import RedisStore

PASSWORD_VARIABLE = "MENTEE_REDIS_PASSWORD"


def sign_in(url: str) -> str:
    """The URL with its password, once the server has accepted that. One in the URL wins over the environment's."""
    if (password := os.environ.get(PASSWORD_VARIABLE)) and not _has_password(url):
        scheme, _, rest = url.partition("://")
        user, _, place = rest.rpartition("@")
        url = f"{scheme}://{user}:{quote(password, safe='')}@{place}"
    try:
        RedisStore(url).ping()
    except StoreLost:
        raise
    except MenteeError as error:
        raise MenteeError(
            f"{error} A run never saves the password; {PASSWORD_VARIABLE} can carry it, for `mentee resume` too."
        ) from None
    return url


def _has_password(url: str) -> bool:
    return ":" in url.partition("://")[2].rpartition("@")[0] or "password=" in url
