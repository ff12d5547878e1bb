"""Who competes, and the command that runs each of them."""

import subprocess
import sys
import venv
from dataclasses import dataclass
from pathlib import Path

from benchmarks import jobs
from benchmarks.jobs import JOBS, PEERS_FOLDER, ROOT, SAC_JOBS, Job, RateJob

REQUIREMENTS = ROOT / "benchmarks" / "peers"

MENTEE_SETTINGS = {
    "pong": [
        f"env.count={jobs.PONG_ENVS}",
        f"algo.steps={jobs.PONG_ROLLOUT}",
        f"algo.epochs={jobs.PONG_EPOCHS}",
        f"algo.minibatch={jobs.PONG_MINIBATCH}",
    ],
    **{
        name: [
            "algo.name=sac",
            "algo.horizon=1",
            f"network.hidden=[{job.width},{job.width}]",
            f"algo.batch={job.batch}",
            "algo.updates_per_step=1",
            "env.count=32",  # As SBX does: 128 steps, and then 128 updates.
            "algo.steps=4",
            "learner.compile=true",  # A long run compiles unasked, but these would be over first.
        ]
        for name, job in SAC_JOBS.items()
    },
    "pendulum": ["algo.name=sac"],
}


@dataclass(frozen=True)
class Mentee:
    name: str
    title: str
    settings: tuple[str, ...] = ()
    job_names: frozenset[str] = frozenset(JOBS)

    def command(self, job: Job, seed: int, run_dir: Path) -> list[str]:
        if isinstance(job, RateJob):
            task = [f"stop.steps={job.stop_steps}"]
        else:
            task = [f"stop.score={job.score}", f"stop.window={job.window}"]
            task += [f"expert.demos={job.demos}"] if job.demos else []
        recipe = "pong" if job.name == "pong" else job.env_id
        settings = [*MENTEE_SETTINGS.get(job.name, ()), *self.settings, f"seed={seed}", *task]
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
    compiles: bool = False

    @property
    def _environment(self) -> Path:
        return PEERS_FOLDER / self.name

    @property
    def python(self) -> str:
        return str(self._environment / "bin" / "python")

    def command(self, job: Job, seed: int, run_dir: Path) -> list[str]:
        module = f"benchmarks.peers.run_{self.name.replace('-', '_')}"
        return [self.python, "-m", module, job.name, "--seed", str(seed), "--run-dir", str(run_dir)]

    def is_cold(self, job: Job) -> bool:
        """Whether its next run of the job would have to compile."""
        return self.compiles and not jobs.cache_folder(self._environment, job).exists()

    def install(self) -> None:
        """Build the peer's virtual environment, unless a finished one matches the requirement files."""
        # One call for each file, since overrides contradict what the peer declares.
        names = [f"{self.name}.txt", f"{self.name}.overrides.txt"]
        files = [REQUIREMENTS / name for name in names if (REQUIREMENTS / name).exists()]
        wanted = "".join(file.read_text() for file in [REQUIREMENTS / "common.txt", *files])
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
    Mentee("mentee", "Mentee"),
    Mentee("mentee-local", "Mentee, actors.count=0", settings=("actors.count=0",)),
    Peer("sbx", "SBX", compiles=True),
    # Its Python interface takes only vectors and continuous actions, and has no way to load demonstrations.
    Peer("rltools", "RLtools", frozenset({*SAC_JOBS, "pendulum", "inverted-pendulum"}), compiles=True),
    Peer("sb3", "Stable-Baselines3"),
    Peer("rllib", "RLlib", frozenset(JOBS) - {"mountain-car"}),
    Peer("sample-factory", "Sample Factory", frozenset(JOBS) - {*SAC_JOBS, "pendulum", "mountain-car"}),
    Ceiling(),
)
CONTESTANTS = {contestant.name: contestant for contestant in _ALL}
