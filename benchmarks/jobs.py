"""The jobs that every contestant is given. The peers' environments import this too: standard library only."""

from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
PEERS_FOLDER = ROOT / ".peers"

PONG_ENVS = 16
PONG_ROLLOUT = 128
PONG_BATCH = PONG_ENVS * PONG_ROLLOUT
PONG_EPOCHS = 4
PONG_MINIBATCH = 256


@dataclass(frozen=True)
class RateJob:
    """The same work for everyone, scored by how fast `counter` grows in the run's second half, once past `warm_up`.

    `stop_steps` gives the fastest contestant several seconds in that half. A slower peer stops sooner.
    """

    name: str
    title: str
    env_id: str
    counter: str
    warm_up: int
    stop_steps: int

    @property
    def unit(self) -> str:
        return f"{self.counter}/s"


@dataclass(frozen=True)
class SacJob(RateJob):
    """SAC with two critics and two hidden layers of `width`. Each step pays for one update of every network."""

    width: int
    batch: int


@dataclass(frozen=True)
class ScoreJob:
    """Each contestant's own settings, scored by the time until the last `window` episodes average `score`."""

    name: str
    title: str
    env_id: str
    score: float
    window: int
    demos: Path | None = None  # One file for every contestant and seed.

    @property
    def unit(self) -> str:
        return "s"


Job = RateJob | ScoreJob

_ALL: tuple[Job, ...] = (
    RateJob("pong", "Pong, PPO", "ALE/Pong-v5", "steps", warm_up=PONG_BATCH, stop_steps=10 * PONG_BATCH),
    SacJob("sac-small", "SAC, 64×64", "Pendulum-v1", "updates", warm_up=500, stop_steps=50_000, width=64, batch=100),
    SacJob("sac", "SAC, 256×256", "Pendulum-v1", "updates", warm_up=100, stop_steps=6000, width=256, batch=256),
    ScoreJob("cartpole", "CartPole to 475", "CartPole-v1", score=475, window=100),
    ScoreJob("pendulum", "Pendulum to -200", "Pendulum-v1", score=-200, window=10),
    ScoreJob("basic", "ViZDoom Basic to 70", "VizdoomBasic-v1", score=70, window=100),
    ScoreJob("lunarlander", "LunarLander to 100", "LunarLander-v3", score=100, window=50),
    ScoreJob(
        "mountain-car",
        "MountainCar to -110, with demonstrations",
        "MountainCar-v0",
        score=-110,
        window=100,
        demos=PEERS_FOLDER / "mountain-car.npz",
    ),
    ScoreJob("inverted-pendulum", "InvertedPendulum to 900 (held out)", "InvertedPendulum-v5", score=900, window=20),
    ScoreJob("acrobot", "Acrobot to -100 (held out)", "Acrobot-v1", score=-100, window=100),
)
JOBS = {job.name: job for job in _ALL}
SAC_JOBS = {job.name: job for job in _ALL if isinstance(job, SacJob)}


def cache_folder(environment: Path, job: Job) -> Path:
    """Where a peer keeps the code that it compiled for a job. A new virtual environment so starts with none."""
    return environment / "compiled" / job.name
