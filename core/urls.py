"""Keeps passwords out of what is shown or saved."""

import re


def without_password(url: str) -> str:
    """Works on malformed URLs too: a password with an unescaped `/` or `@` in it is still a secret."""
    scheme, separator, rest = url.partition("://")
    if not separator:
        scheme, rest = "", url
    credentials, _, place = rest.rpartition("@")
    user = credentials.partition(":")[0] if ":" in credentials else ""
    place = re.sub(r"(?<=[?&])\w*password=[^&]*&?", "", place).rstrip("?&")
    return f"{scheme}{separator}{user}{'@' if user else ''}{place}"
