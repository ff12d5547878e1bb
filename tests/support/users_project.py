"""A user's folder: an environment, a package with a data file that it imports late, and demonstrations."""

import shutil
from pathlib import Path

import numpy as np

ENV_ID = "lock:Lock-v0"
# The shortest of runs, and one that has a replay.
TINY = ("actors.count=0", "env.count=2", "algo.steps=8", "stop.steps=16")
OFF_POLICY = ("actors.count=0", "env.count=2", "algo.name=sac", "algo.steps=8", "checkpoint.seconds=0.001")


def make_project(folder):
    shutil.copytree(Path(__file__).with_name("project"), folder, dirs_exist_ok=True)
    code = np.loadtxt(folder / "rules/code.txt", int)
    last = np.arange(len(code)) == len(code) - 1
    np.savez(
        folder / "demo.npz",
        observations=np.eye(len(code) + 1, dtype=np.float32),
        actions=code,
        rewards=last.astype(float),
        terminations=last,
    )
    return folder
