"""Sample Factory, with the settings of its examples. It has no SAC."""

from functools import partial
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from gymnasium.vector import AutoresetMode
from sample_factory.algo.runners.runner import AlgoObserver, Runner
from sample_factory.algo.utils.misc import LEARNER_ENV_STEPS, ExperimentStatus
from sample_factory.cfg.arguments import parse_full_cfg, parse_sf_args
from sample_factory.envs.env_utils import register_env
from sample_factory.train import make_runner

from benchmarks import jobs
from benchmarks.peers.environments import make_env, make_pong
from benchmarks.peers.progress import CORES, Progress, run_peer

# In serial mode the learner has every core. Otherwise it has one thread, and its processes would fight over two cores.
SERIAL = CORES <= 2
WORKERS = 1 if SERIAL else CORES
THREADED_JOBS = {"pong", "basic"}

COMMON = {
    "device": "cpu",
    "serial_mode": SERIAL,
    "async_rl": not SERIAL,
    "batched_sampling": True,
    "num_workers": WORKERS,
    "worker_num_splits": 1,
    "use_rnn": False,
    "recurrence": 1,
    "decorrelate_envs_on_one_worker": False,
}
MUJOCO = {
    "num_envs_per_worker": max(1, 64 // WORKERS),
    "async_rl": False,
    "encoder_mlp_layers": [64, 64],
    "nonlinearity": "tanh",
    "policy_initialization": "torch_default",
    "adaptive_stddev": False,
    "rollout": 64,
    "batch_size": 1024,
    "num_batches_per_epoch": 4,
    "num_epochs": 2,
    "learning_rate": 0.00295,
    "lr_schedule": "linear_decay",
    "train_for_env_steps": 10_000_000,
    "ppo_clip_ratio": 0.2,
    "kl_loss_coeff": 0.1,
    "value_loss_coeff": 1.3,
    "exploration_loss_coeff": 0.0,
    "max_grad_norm": 3.5,
}
SETTINGS: dict[str, dict[str, Any]] = {
    "pong": {
        "serial_mode": True,
        "async_rl": False,
        "num_workers": 1,
        "num_envs_per_worker": 1,
        "rollout": jobs.PONG_ROLLOUT,
        "batch_size": jobs.PONG_MINIBATCH,
        "num_batches_per_epoch": jobs.PONG_BATCH // jobs.PONG_MINIBATCH,
        "num_epochs": jobs.PONG_EPOCHS,
        "encoder_conv_architecture": "convnet_atari",
        "nonlinearity": "relu",
        "obs_scale": 255.0,
        "normalize_input": False,  # The others keep no running statistics of pixels.
        "learning_rate": 2.5e-4,
        "exploration_loss_coeff": 0.01,
        "max_grad_norm": 0.5,
    },
    "cartpole": {"num_envs_per_worker": 16 if SERIAL else 20, "batch_size": 512, "reward_scale": 0.1},
    "basic": {
        "num_envs_per_worker": max(2, 16 // WORKERS),
        "obs_scale": 255.0,
        "ppo_clip_value": 0.2,
        "exploration_loss": "symmetric_kl",
        "exploration_loss_coeff": 0.001,
    },
    "inverted-pendulum": MUJOCO,
    # These have no example of their own.
    "lunarlander": MUJOCO,
    "acrobot": MUJOCO,
}


def forward_attribute(wrapper: gym.Wrapper, name: str) -> Any:
    if name.startswith("_") or name == "env":
        raise AttributeError(name)
    return getattr(wrapper.env, name)


# Sample Factory relies on the forwarding that Gymnasium 1.0 removed. Set on import, so that workers have it too.
gym.Wrapper.__getattr__ = forward_attribute


class PongAgents(gym.Env):
    """ALE's vector environment as one environment with an agent for each game."""

    def __init__(self) -> None:
        self._games = make_pong(AutoresetMode.SAME_STEP)
        self.num_agents = self._games.num_envs
        self.observation_space = self._games.single_observation_space
        self.action_space = self._games.single_action_space

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[np.ndarray, Any]:
        return self._games.reset(seed=seed)[0], [{}] * self.num_agents

    def step(self, actions: np.ndarray) -> tuple[Any, ...]:
        observations, rewards, terminated, truncated, _ = self._games.step(actions)
        return observations, rewards.astype(np.float32), terminated, truncated, [{}] * self.num_agents

    def close(self) -> None:
        self._games.close()


class StopWhenFinished(AlgoObserver):
    def __init__(self, progress: Progress) -> None:
        self._progress = progress

    def on_init(self, runner: Runner) -> None:
        runner.policy_msg_handlers[LEARNER_ENV_STEPS].append(self._after_iteration)

    def _after_iteration(self, runner: Runner, message: dict[str, Any], policy_id: int) -> None:
        self._progress.record(message[LEARNER_ENV_STEPS])
        if self._progress.finished():
            runner._stop_training()


def create_env(job: jobs.Job, score_log: Path, *_: Any) -> gym.Env:
    return PongAgents() if job.name == "pong" else make_env(job, score_log)


def train(job: jobs.Job, seed: int, progress: Progress) -> None:
    register_env(job.name, partial(create_env, job, progress.score_log))
    arguments = [f"--env={job.name}", f"--seed={seed}", f"--train_dir={progress.run_dir}"]
    parser, _ = parse_sf_args(arguments)
    parser.set_defaults(**COMMON | SETTINGS[job.name])
    torch.set_num_threads(CORES if job.name in THREADED_JOBS else 1)
    _, runner = make_runner(parse_full_cfg(parser, arguments))
    runner.register_observer(StopWhenFinished(progress))
    if runner.init() != ExperimentStatus.SUCCESS or runner.run() == ExperimentStatus.FAILURE:
        raise RuntimeError("Sample Factory reported a failure")


if __name__ == "__main__":
    run_peer(train)
