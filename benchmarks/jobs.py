"""The jobs that every contestant is given. The peers' environments import this too: standard library only."""

from dataclasses import dataclass

PONG_ENVS = 16
PONG_ROLLOUT = 128
PONG_BATCH = PONG_ENVS * PONG_ROLLOUT
PONG_EPOCHS = 4
PONG_MINIBATCH = 256
SAC_HIDDEN = [256, 256]
SAC_BATCH = 256


@dataclass(frozen=True)
class RateJob:
    """The same work for everyone, scored by how fast `counter` grows once it has passed `warm_up`."""

    name: str
    title: str
    env_id: str
    counter: str
    warm_up: int
    stop_steps: int | None = None
    stop_seconds: float | None = None

    @property
    def unit(self) -> str:
        return f"{self.counter}/s"


@dataclass(frozen=True)
class ScoreJob:
    """Each contestant's own settings, scored by the time until the last `window` episodes average `score`."""

    name: str
    title: str
    env_id: str
    score: float
    window: int

    @property
    def unit(self) -> str:
        return "s"


Job = RateJob | ScoreJob

_ALL: tuple[Job, ...] = (
    RateJob("pong", "Pong, PPO", "ALE/Pong-v5", "steps", warm_up=PONG_BATCH, stop_steps=4 * PONG_BATCH),
    RateJob("sac", "Pendulum, SAC", "Pendulum-v1", "updates", warm_up=20, stop_seconds=12),
    ScoreJob("cartpole", "CartPole to 475", "CartPole-v1", score=475, window=100),
    ScoreJob("pendulum", "Pendulum to -200", "Pendulum-v1", score=-200, window=10),
    ScoreJob("basic", "ViZDoom Basic to 70", "VizdoomBasic-v1", score=70, window=100),
    ScoreJob("lunarlander", "LunarLander to 100 (held out)", "LunarLander-v3", score=100, window=50),
    ScoreJob("inverted-pendulum", "InvertedPendulum to 900 (held out)", "InvertedPendulum-v5", score=900, window=20),
)
JOBS = {job.name: job for job in _ALL}
