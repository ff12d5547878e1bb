"""A redis-server that belongs to one run, keeps nothing on disk, and ends with the process that started it."""

import secrets
import shutil
import socket
import subprocess
import time
from pathlib import Path
from urllib.parse import quote

from mentee.core.errors import MenteeError
from mentee.core.system.files import socket_folder
from mentee.core.system.processes import Reaper
from mentee.replay.store.base import StoreLost

_START_SECONDS = 10


def find_server() -> str | None:
    """Return the path of redis-server or valkey-server, or None if neither is installed."""
    return shutil.which("redis-server") or shutil.which("valkey-server")


class PrivateRedis:
    """Starts a Redis server for one run. `store` is connected to it.

    It listens on an owner-only Unix socket or, for other nodes to reach it, on `host` behind a random password.
    """

    def __init__(self, program: str, host: str | None = None) -> None:
        from mentee.replay.store.redis import RedisStore

        folder = socket_folder("mentee-redis-")
        log = folder / "log"
        settings: dict[str, object] = {"save": '""', "dir": f'"{folder}"', "logfile": f'"{log}"'}
        if host is None:
            settings |= {"port": 0, "unixsocket": f'"{folder}/socket"', "unixsocketperm": 700}
            url = f"unix://{quote(str(folder))}/socket"
        else:
            password = secrets.token_hex(32)
            port = _free_port(host)
            settings |= {"bind": host, "port": port, "requirepass": password}
            url = f"redis://:{password}@{host}:{port}"
        # Settings go through a pipe, where no process list shows the password. In a session of its own, the server
        # outlives a Ctrl-C until the checkpoint is written.
        self._process = subprocess.Popen(
            [program, "-"], stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, text=True, start_new_session=True
        )
        self._reaper = Reaper(self._process.pid, [folder])
        assert self._process.stdin
        with self._process.stdin as pipe:
            pipe.writelines(f"{name} {value}\n" for name, value in settings.items())
        self.store = RedisStore(url)
        self._await_start(log)

    def stop(self) -> None:
        self._process.kill()
        self._process.wait()
        self._reaper.dismiss()

    def _await_start(self, log: Path) -> None:
        deadline = time.monotonic() + _START_SECONDS
        while self._process.poll() is None and time.monotonic() < deadline:
            try:
                return self.store.ping()
            except StoreLost:
                time.sleep(0.01)
        log_tail = log.read_text()[-500:] if log.exists() else ""
        self.stop()
        raise MenteeError(f"redis-server did not start. Repair it, or name another in replay.url.\n{log_tail}")


def _free_port(host: str) -> int:
    with socket.create_server((host, 0)) as probe:
        return probe.getsockname()[1]
