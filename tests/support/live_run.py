"""A `mentee` process to watch and to harm: for the soak, the recovery timings and the tests of faults.

Only processes that descend from the run are ever signalled. They are known by a mark that every descendant inherits,
orphans too: a random limit on file locks, which Linux records and does not enforce.
"""

import json
import os
import re
import secrets
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil
import redis

from mentee.replay.store.server import find_server

ROOT = Path(__file__).parents[2]
ACTOR, LEARNER, REPLAY, REDIS = "ray::EnvRunner", "ray::LearnerWorker", "ray::ReplayService", "redis-server"


def until(condition, seconds=600):
    """The first true value of `condition()`."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"Nothing came of waiting for {seconds} s.")
        time.sleep(0.05)
    return value


class OwnRedis:
    """A user's Redis, which comes back from its last snapshot when it restarts."""

    def __init__(self, folder):
        self.url = f"unix://{folder}/redis"
        self._command = [find_server(), "--port", "0", "--unixsocket", f"{folder}/redis", "--save", "", "--dir", folder]
        self._start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()

    def take_snapshot(self):
        redis.Redis.from_url(self.url).save()

    def kill(self):
        self.process.kill()
        self.process.wait()

    def restart(self):
        self.kill()
        self._start()

    def _start(self):
        def answers():
            with suppress(redis.ConnectionError):
                return redis.Redis.from_url(self.url).ping()

        self.process = subprocess.Popen(self._command, stdout=subprocess.DEVNULL)
        until(answers, 30)


class LiveRun:
    def __init__(self, folder, *arguments, **variables):
        self.folder, self._mark = Path(folder), secrets.randbits(62)
        self._log = self.folder.with_name(f"{self.folder.name}-{self._mark}.log")
        self._variables = os.environ | {"PYTHONPATH": str(ROOT)} | variables
        with self._log.open("w") as log:
            command = [sys.executable, "-m", "mentee", *map(str, arguments)]
            self.driver = subprocess.Popen(
                command, stdout=log, stderr=log, env=self._variables, cwd=self.folder.parent, start_new_session=True
            )
        psutil.Process(self.driver.pid).rlimit(psutil.RLIMIT_LOCKS, (self._mark, self._mark))

    @classmethod
    def train(cls, folder, *arguments, **variables):
        return cls(folder, "train", *arguments, "--run-dir", folder, **variables)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.driver.kill()
        self.driver.wait()
        for process in self.leftovers(seconds=20):
            with suppress(psutil.Error):
                process.kill()

    @property
    def output(self):
        return self._log.read_text()

    def command(self, verb, *arguments):
        """Run `mentee VERB FOLDER ARGUMENTS`, as from another terminal."""
        command = [sys.executable, "-m", "mentee", verb, self.folder, *map(str, arguments)]
        return subprocess.run(command, capture_output=True, text=True, env=self._variables, check=False)

    def rows(self):
        metrics = self.folder / "metrics.jsonl"
        return [json.loads(line) for line in metrics.read_text().split("\n")[:-1]] if metrics.exists() else []

    def next_row(self, condition=lambda row: True):
        """The first row from now on that meets the condition."""
        seen = self.rows()

        def found():
            fresh = [row for row in self.rows() if row not in seen and condition(row)]
            if not fresh and self.driver.poll() is not None:
                raise RuntimeError(f"The run has ended:\n{self.output}")
            return fresh

        return until(found)[0]

    def processes(self, title=""):
        """Those of the run whose command line begins with `title`."""
        found = []
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                line = process.rlimit(psutil.RLIMIT_LOCKS)[0] == self._mark and process.cmdline()
                if line and Path(line[0].split(" ")[0]).name.startswith(title):
                    found.append(process)
        return found

    def kill_one(self, title):
        self.processes(title)[0].kill()

    def freeze_one(self, title):
        self.processes(title)[0].suspend()

    def ray_session(self):
        """The folder of its Ray's logs and sockets."""
        line = self.processes("raylet")[0].cmdline()
        return Path(next(word for word in line if word.startswith("--session_dir=")).partition("=")[2])

    def shared_memory(self):
        """The files in /dev/shm that the run has open."""
        paths = set()
        for process in self.processes():
            with suppress(psutil.Error):
                paths |= {Path(area.path) for area in process.memory_maps() if area.path.startswith("/dev/shm/")}
        return paths

    def has_spilled(self):
        """Whether Ray's object store has ever overflowed onto the disk."""
        session = self.ray_session()
        return (
            any(session.glob("ray_spilled_objects*/*")) or "Spilled " in (session / "logs" / "raylet.out").read_text()
        )

    def memory(self):
        """In MB. Mapped libraries are left out, since a process's share of them depends on who else runs."""
        kilobytes = 0
        for process in self.processes():
            with suppress(OSError):
                usage = Path(f"/proc/{process.pid}/smaps_rollup").read_text()
                kilobytes += sum(map(int, re.findall(r"Pss_(?:Anon|Shmem): +(\d+)", usage)))
        return kilobytes * 1024 / 1e6

    def cpu_seconds(self):
        return sum(sum(process.cpu_times()[:2]) for process in self.processes())

    def leftovers(self, seconds=30):
        """The run's processes that are still there after they have had this long to go."""
        with suppress(TimeoutError):
            until(lambda: not self.processes(), seconds)
        return self.processes()
