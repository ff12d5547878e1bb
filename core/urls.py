"""Removes passwords from URLs before they are shown or saved."""

import re


def without_password(url: str) -> str:
    """Return the URL without its password.

    It works on malformed URLs too, since a password with an unescaped `/` or `@` in it is still a secret.
    """
    scheme, separator, rest = url.partition("://")
    if not separator:
        scheme, rest = "", url
    credentials, _, location = rest.rpartition("@")
    user = credentials.partition(":")[0] if ":" in credentials else ""
    location = re.sub(r"(?<=[?&])\w*password=[^&]*&?", "", location).rstrip("?&")
    if user:
        location = f"{user}@{location}"
    return f"{scheme}{separator}{location}"
