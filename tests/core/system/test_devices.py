"""Containers, and GPUs that PyTorch cannot use. The machine's own answers are replaced."""

import builtins
import io
import os

import pytest
import torch

import mentee
from mentee import MenteeError
from mentee.core.system import devices
from tests.envs import Countdown
from tests.support.runs import train

LARGE = "tests.envs:Lamp-v0", "ppo"


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_a_containers_quota_bounds_the_cores(monkeypatch):
    quota, exists, open_ = "/sys/fs/cgroup/cpu.max", os.path.exists, builtins.open
    monkeypatch.setattr(os, "cpu_count", lambda: 64)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64))
    monkeypatch.setattr(os.path, "exists", lambda path: path == quota or exists(path))
    monkeypatch.setattr(
        builtins, "open", lambda path, *a, **k: io.StringIO("300000 100000") if path == quota else open_(path, *a, **k)
    )
    assert devices.usable_cores() == 3


@pytest.mark.parametrize(("limit", "free"), [("1000", 1000 - 900 + 300), ("max", None)])
def test_a_containers_limit_and_use_bound_the_memory(monkeypatch, tmp_path, limit, free):
    files = {"limit": limit, "use": "900", "statistics": "anon 600\ninactive_file 200\nactive_file 100\n"}
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(devices, "_CGROUP_FILES", [[tmp_path / name for name in files]])
    assert devices.free_memory() == free if free else devices.free_memory() > 1e8


@pytest.mark.parametrize(("available", "reason"), [(False, "its driver is too old"), (True, "as old as the V100")])
def test_auto_takes_the_cpu_beside_a_gpu_that_cannot_be_used(monkeypatch, tmp_path, capsys, available, reason):
    answers = {"device_count": 1, "is_available": available, "get_device_capability": (7, 0), "get_device_name": "V100"}
    for name, answer in (answers | {"get_arch_list": ["sm_75", "sm_90a", "compute_120"]}).items():
        monkeypatch.setattr(torch.cuda, name, lambda answer=answer: answer)
    monkeypatch.setattr(torch.backends.cuda, "is_built", lambda: True)
    monkeypatch.setattr("mentee.api.train._NVIDIA_DRIVER", tmp_path)
    mentee.train(LARGE[0], "actors.count=0", "stop.steps=1", "algo.steps=4")
    assert reason in capsys.readouterr().out.partition("learner on cpu. It leaves the GPU alone")[2]
    with pytest.raises(MenteeError, match=reason):
        train(*LARGE, "learner.device=cuda")


@pytest.mark.slow
@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a PyTorch without a GPU")
def test_a_gpu_that_only_ray_counts_is_left_alone(capsys):
    import ray

    ray.init("local", num_cpus=4, num_gpus=1, include_dashboard=False)
    try:
        mentee.train(LARGE[0], "actors.count=1", "stop.steps=1", "algo.steps=4")
    finally:
        ray.shutdown()
    said = capsys.readouterr().out
    assert "The learner trains on the CPU, since on its node" in said
    assert "learner on cpu" in said


@pytest.mark.slow
def test_a_sweep_without_gpus_shows_its_runs_none(shared_ray):
    class Counting(Countdown):
        def _reward(self, action):
            return float(os.environ.get("CUDA_VISIBLE_DEVICES") != "")

    sweep = mentee.sweep(Counting, "stop.steps=1", grid={"seed": [0]}, quiet=True)
    assert sweep.runs["seed=0"].summary["score"] == 0
    with pytest.raises(MenteeError, match="needs --gpus"):
        mentee.sweep(Counting, "learner.device=cuda", grid={"seed": [0]})
