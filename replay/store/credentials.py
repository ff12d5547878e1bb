"""Signs in to a user's own Redis, with a password that can come from the environment instead of a command line."""

import os
from urllib.parse import quote

from mentee.core.errors import MenteeError
from mentee.replay.store.base import StoreLost
from mentee.replay.store.redis import RedisStore

PASSWORD_VARIABLE = "MENTEE_REDIS_PASSWORD"


def sign_in(url: str) -> str:
    """Check that the server accepts the password, and return the URL with that password in it.

    A password in the URL takes precedence over the environment variable.
    """
    password = os.environ.get(PASSWORD_VARIABLE)
    if password and not _has_password(url):
        scheme, _, rest = url.partition("://")
        user, _, location = rest.rpartition("@")
        url = f"{scheme}://{user}:{quote(password, safe='')}@{location}"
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
    credentials = url.partition("://")[2].rpartition("@")[0]
    return ":" in credentials or "password=" in url
