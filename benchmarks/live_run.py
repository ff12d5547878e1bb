"""A `mentee` process to watch and to harm: for the soak, the recovery timings and the tests of faults.

Only processes that descend from the run are ever signalled. They are known by a mark in their environment.
"""

import json
import os
import subprocess
import sys
import time
import uuid
from contextlib import suppress
from pathlib import Path

import psutil

ROOT = Path(__file__).parent.parent
ACTOR, LEARNER, REPLAY, REDIS = "ray::Worker", "ray::Trainer", "ray::ReplayService", "redis-server"
_MARK = "MENTEE_LIVE_RUN"


def until(condition, seconds=120):
    """The first true value of `condition()`."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"Nothing came of waiting for {seconds} s.")
        time.sleep(0.05)
    return value


class LiveRun:
    def __init__(self, folder, *arguments, **variables):
        self.folder, self._mark = Path(folder), uuid.uuid4().hex
        self._known = set()
        self._log = self.folder.with_name(f"{self.folder.name}-{self._mark}.log")
        # Without the second, naming a process would overwrite its environment, and the mark with it.
        self._variables = os.environ | {_MARK: self._mark, "SPT_NOENV": "1", "PYTHONPATH": str(ROOT)} | variables
        with self._log.open("w") as log:
            command = [sys.executable, "-m", "mentee", *map(str, arguments)]
            self.driver = subprocess.Popen(
                command, stdout=log, stderr=log, env=self._variables, cwd=self.folder.parent, start_new_session=True
            )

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
        everyone = list(psutil.process_iter(["ppid", "cmdline", "environ"]))
        self._known |= {process for process in everyone if (process.info["environ"] or {}).get(_MARK) == self._mark}
        # Redis overwrites its environment whatever it is told, and is known by its parent.
        parents = {process.pid for process in everyone if process in self._known}
        self._known |= {process for process in everyone if process.info["ppid"] in parents}
        programs = {process: process.info["cmdline"] for process in everyone if process in self._known}
        return [
            process for process, line in programs.items() if line and Path(line[0].split()[0]).name.startswith(title)
        ]

    def kill_one(self, title):
        self.processes(title)[0].kill()

    def shared_memory(self):
        """The files in /dev/shm that the run has open."""
        paths = set()
        for process in self.processes():
            with suppress(psutil.Error):
                paths |= {Path(area.path) for area in process.memory_maps() if area.path.startswith("/dev/shm/")}
        return paths

    def has_spilled(self):
        """Whether Ray's object store has ever overflowed onto the disk."""
        line = self.processes("raylet")[0].cmdline()
        session = Path(next(word for word in line if word.startswith("--session_dir=")).partition("=")[2])
        return (
            any(session.glob("ray_spilled_objects*/*")) or "Spilled " in (session / "logs" / "raylet.out").read_text()
        )

    def memory(self, title=""):
        """In MB, with shared pages divided among their users."""
        total = 0
        for process in self.processes(title):
            with suppress(psutil.Error):
                total += process.memory_full_info().pss
        return total / 1e6

    def leftovers(self, seconds=30):
        """The run's processes that are still there after they have had this long to go."""
        with suppress(TimeoutError):
            until(lambda: not self.processes(), seconds)
        return self.processes()
