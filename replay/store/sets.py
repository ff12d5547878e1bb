"""Named sets of demonstration files in a user's Redis. Runs share them, and they never expire."""

import re

from mentee.core.errors import MenteeError
from mentee.core.settings import SET_PREFIX
from mentee.replay.store.redis import RedisStore

_HEADER = re.compile(rb"mentee-set-1 (\.json|\.npz)\n")
_LARGEST_BYTES = 256 * 2**20


class SharedSet(RedisStore):
    """The list of demonstration files that `set:NAME` refers to.

    It holds files, not chunks, so that each run checks and renders them under its own settings.
    """

    def __init__(self, url: str, source: str) -> None:
        if not re.fullmatch(rf"{SET_PREFIX}[\w.-]{{1,100}}", source):
            raise MenteeError(f"{source}: a set's name is up to 100 letters, digits, dots, dashes and underscores.")
        super().__init__(url)
        self._key = f"mentee:{source}"

    def add(self, suffix: str, data: bytes) -> None:
        """Append a file, given its suffix and its content."""
        if len(data) > _LARGEST_BYTES:
            raise MenteeError(f"it is over the limit of {_LARGEST_BYTES // 2**20} MB for one file of a set")
        with self._explained():
            self._client.rpush(self._key, f"mentee-set-1 {suffix}\n".encode() + data)

    def __len__(self) -> int:
        with self._explained():
            return int(self._client.llen(self._key))

    def file(self, index: int) -> tuple[str, bytes]:
        """Return the suffix and the content of the file at this index."""
        with self._explained():
            entry = self._client.lindex(self._key, index) or b""
        header = _HEADER.match(entry)
        if not header:
            raise MenteeError(f"File {index + 1} of {self._key} is damaged, or comes from a newer Mentee.")
        return header[1].decode(), entry[header.end() :]
