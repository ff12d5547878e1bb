"""RLlib, with the settings of its tuned examples. Ray is imported late, once it has been kept to this machine."""

import os
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING, Any

import gymnasium as gym
import numpy as np
import torch
from gymnasium.vector import AutoresetMode

from benchmarks import jobs
from benchmarks.offline import offline_ray_variables
from benchmarks.peers.environments import make_env, make_pong
from benchmarks.peers.progress import CORES, Progress, run_peer

if TYPE_CHECKING:
    from ray.rllib.algorithms import AlgorithmConfig

# Sampling and learning take turns, so on two cores a remote runner costs more start-up than it saves.
RUNNERS = 0 if CORES <= 2 else 2
THREADED_JOBS = {"pong", "basic", "sac", "pendulum"}


def nature_network(last_map: list[int]) -> dict[str, Any]:
    """A convolution over the whole of the last feature map is the Nature network's shared dense layer."""
    filters = [[32, 8, 4, "valid"], [64, 4, 2, "valid"], [64, 3, 1, "valid"], [512, last_map, 1, "valid"]]
    return {"conv_filters": filters, "vf_share_layers": True}


def float_images(images: np.ndarray) -> np.ndarray:
    """RLlib's encoders take floats with the channels last."""
    return np.moveaxis(images, -3, -1).astype(np.float32, order="C") / 128 - 1


def float_image_space(space: gym.Space) -> gym.spaces.Box:
    return gym.spaces.Box(-1, 1, float_images(space.sample()).shape, np.float32)


def create_env(job: jobs.Job, score_log: Path) -> gym.Env | gym.vector.VectorEnv:
    if job.name == "pong":
        games = make_pong(AutoresetMode.NEXT_STEP)
        space = float_image_space(games.single_observation_space)
        return gym.wrappers.vector.TransformObservation(games, float_images, single_observation_space=space)
    env = make_env(job, score_log)
    if job.name == "basic":
        return gym.wrappers.TransformObservation(env, float_images, float_image_space(env.observation_space))
    return env


def sac_config(job: jobs.Job) -> AlgorithmConfig:
    from ray.rllib.algorithms.sac import SACConfig

    width, batch = (job.width, job.batch) if isinstance(job, jobs.SacJob) else (256, 256)
    config = SACConfig().training(
        train_batch_size_per_learner=batch,
        num_steps_sampled_before_learning_starts=batch,
        actor_lr=3e-5,
        critic_lr=3e-4,
        alpha_lr=1e-4,
        initial_alpha=1.001,
        target_network_update_freq=1,
    )
    if isinstance(job, jobs.RateJob):
        # Uniform one-step replay is the work that the others do.
        config.training(replay_buffer_config={"type": "EpisodeReplayBuffer", "capacity": 100_000})
    else:
        prioritized = {"type": "PrioritizedEpisodeReplayBuffer", "capacity": 100_000, "alpha": 1.0, "beta": 0.0}
        config.training(n_step=(2, 5), replay_buffer_config=prioritized)
    config.reporting(min_sample_timesteps_per_iteration=0)
    return config.rl_module(model_config={"fcnet_hiddens": [width, width], "fcnet_activation": "relu"})


def ppo_config(job: jobs.Job) -> AlgorithmConfig:
    from ray.rllib.algorithms.ppo import PPOConfig

    config = PPOConfig().env_runners(num_env_runners=RUNNERS, num_envs_per_env_runner=10)
    model: dict[str, Any]
    match job.name:
        case "pong":
            config.env_runners(
                num_env_runners=0, num_envs_per_env_runner=jobs.PONG_ENVS, gym_env_vectorize_mode="vector_entry_point"
            )
            config.training(
                train_batch_size_per_learner=jobs.PONG_BATCH,
                num_epochs=jobs.PONG_EPOCHS,
                minibatch_size=jobs.PONG_MINIBATCH,
                lr=1.5e-4,
                lambda_=0.95,
                clip_param=0.1,
                kl_coeff=0.5,
                entropy_coeff=0.01,
                grad_clip=100.0,
            )
            model = nature_network([7, 7])
        case "basic":
            # There is no ViZDoom example, and Atari's settings learn slowly here: these follow ViZDoom's own example.
            config.training(
                train_batch_size_per_learner=1000,
                num_epochs=10,
                minibatch_size=64,
                lr=3e-4,
                lambda_=0.95,
                clip_param=0.2,
                use_kl_loss=False,
                vf_loss_coeff=0.5,
                grad_clip=0.5,
            )
            model = nature_network([4, 6])
        case "cartpole":
            config.training(lr=3e-4, num_epochs=6, vf_loss_coeff=0.01)
            model = {"fcnet_hiddens": [32], "fcnet_activation": "linear", "vf_share_layers": True}
        case _:
            # The other tasks have no example: the small examples' rate and epochs, with the usual GAE.
            config.training(lr=3e-4, num_epochs=6, lambda_=0.95, vf_clip_param=float("inf"))
            model = {"fcnet_hiddens": [64, 64], "vf_share_layers": False}
    return config.rl_module(model_config=model)


def train_on_local_ray(job: jobs.Job, seed: int, progress: Progress) -> None:
    import ray
    from ray.tune import register_env

    ray.init(address="local", num_cpus=CORES, include_dashboard=False)
    score_log = progress.score_log
    register_env(job.name, lambda _: create_env(job, score_log))
    config = sac_config(job) if job.env_id == "Pendulum-v1" else ppo_config(job)
    algorithm = config.environment(job.name, disable_env_checking=True).debugging(seed=seed).build_algo()
    torch.set_num_threads(CORES if job.name in THREADED_JOBS else 1)
    try:
        while not progress.finished():
            result = algorithm.train()
            trained = result.get("learners", {}).get("default_policy", {}).get("num_module_steps_trained_lifetime", 0)
            batch = config.minibatch_size or config.train_batch_size_per_learner
            progress.record(int(result["num_env_steps_sampled_lifetime"]), int(trained) // batch)
    finally:
        algorithm.stop()
        ray.shutdown()


def train(job: jobs.Job, seed: int, progress: Progress) -> None:
    with tempfile.TemporaryDirectory() as home:
        os.environ.update(offline_ray_variables(Path(home)))
        train_on_local_ray(job, seed, progress)


if __name__ == "__main__":
    run_peer(train)
