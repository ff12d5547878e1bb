"""Who competes, and the command that runs each of them."""

import subprocess
import sys
import venv
from dataclasses import dataclass
from pathlib import Path

from benchmarks import jobs
from benchmarks.jobs import JOBS, Job, RateJob

ROOT = Path(__file__).resolve().parents[2]
REQUIREMENTS = ROOT / "benchmarks" / "peers"

MENTEE_SETTINGS = {
    "pong": [
        f"env.count={jobs.PONG_ENVS}",
        f"algo.steps={jobs.PONG_ROLLOUT}",
        f"algo.epochs={jobs.PONG_EPOCHS}",
        f"algo.minibatch={jobs.PONG_MINIBATCH}",
    ],
    "sac": [
        "algo.name=sac",
        "algo.horizon=1",
        f"network.hidden=[{','.join(map(str, jobs.SAC_HIDDEN))}]",
        f"algo.batch={jobs.SAC_BATCH}",
        "algo.updates_per_step=1",
    ],
    "pendulum": ["algo.name=sac"],
}


@dataclass(frozen=True)
class Mentee:
    name: str
    title: str
    settings: tuple[str, ...] = ()
    job_names: frozenset[str] = frozenset(JOBS)

    def command(self, job: Job, seed: int, run_dir: Path) -> list[str]:
        limits: dict[str, float | None]
        if isinstance(job, RateJob):
            limits = {"steps": job.stop_steps, "seconds": job.stop_seconds}
        else:
            limits = {"score": job.score, "window": job.window}
        stop = [f"stop.{key}={limit}" for key, limit in limits.items() if limit is not None]
        recipe = "pong" if job.name == "pong" else job.env_id
        settings = [*MENTEE_SETTINGS.get(job.name, ()), *self.settings, f"seed={seed}", *stop]
        return [sys.executable, "-m", "mentee", "train", recipe, *settings, "--run-dir", str(run_dir)]


@dataclass(frozen=True)
class Ceiling:
    """What emulation and bare network passes allow on Pong."""

    name: str = "ceiling"
    title: str = "Ceiling"
    job_names: frozenset[str] = frozenset({"pong"})

    def command(self, job: Job, seed: int, run_dir: Path) -> list[str]:
        return [sys.executable, "-m", "benchmarks.ceiling", "--json"]


@dataclass(frozen=True)
class Peer:
    name: str
    title: str
    job_names: frozenset[str] = frozenset(JOBS)

    @property
    def _environment(self) -> Path:
        return ROOT / ".peers" / self.name

    @property
    def python(self) -> str:
        return str(self._environment / "bin" / "python")

    def command(self, job: Job, seed: int, run_dir: Path) -> list[str]:
        module = f"benchmarks.peers.run_{self.name.replace('-', '_')}"
        return [self.python, "-m", module, job.name, "--seed", str(seed), "--run-dir", str(run_dir)]

    def install(self) -> None:
        """Build the peer's virtual environment, unless a finished one matches the requirement files."""
        # One call for each file, since overrides contradict what the peer declares.
        names = ["common.txt", f"{self.name}.txt", f"{self.name}.overrides.txt"]
        files = [REQUIREMENTS / name for name in names if (REQUIREMENTS / name).exists()]
        wanted = "".join(file.read_text() for file in files)
        installed = self._environment / "installed.txt"
        if installed.exists() and installed.read_text() == wanted:
            return
        print(f"Installing {self.title}", file=sys.stderr)
        venv.create(self._environment, with_pip=True, symlinks=True, clear=True)
        for file in files:
            pip = [self.python, "-m", "pip", "install", "--quiet", "--no-warn-conflicts"]
            subprocess.run([*pip, "-r", str(file)], check=True)
        installed.write_text(wanted)


Contestant = Mentee | Ceiling | Peer

_ALL: tuple[Contestant, ...] = (
    Mentee("mentee", "Mentee", settings=("actors.count=0",)),
    Mentee("mentee-ray", "Mentee on Ray", job_names=frozenset(JOBS) - {"sac"}),
    Peer("sb3", "Stable-Baselines3"),
    Peer("rllib", "RLlib"),
    Peer("sample-factory", "Sample Factory", job_names=frozenset(JOBS) - {"sac", "pendulum"}),
    Ceiling(),
)
CONTESTANTS = {contestant.name: contestant for contestant in _ALL}
