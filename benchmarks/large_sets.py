"""Memory and time with large files of demonstrations: `python -m benchmarks.large_sets`.

The images are noise, which does not compress, with one of ten cues. Each tenth of a file shows only its own cue, so a
clone scores 10 only if it has drawn from every tenth. The largest file needs three times its size in free disk.
"""

import argparse
import json
import os
import tempfile
import time
import zipfile
from contextlib import suppress
from pathlib import Path

import gymnasium
import numpy as np
import psutil
from gymnasium.spaces import Box, Discrete

from benchmarks.offline import offline_ray_variables
from tests.support.live_run import LiveRun

CUES, SHAPE, BAND = 10, (84, 84, 3), 8
IMAGE_BYTES = int(np.prod(SHAPE))


def images(cue, count, rng):
    pixels = rng.integers(256, size=(count, *SHAPE), dtype=np.uint8)
    pixels[:, BAND * cue : BAND * (cue + 1)] = 255
    return pixels


class Cues(gymnasium.Env):
    """Shows each cue once, and pays 1 for naming it."""

    observation_space, action_space = Box(0, 255, SHAPE, np.uint8), Discrete(CUES)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self._cue = 0
        return images(0, 1, self.np_random)[0], {}

    def step(self, action):
        reward, self._cue = float(action == self._cue), self._cue + 1
        return images(self._cue % CUES, 1, self.np_random)[0], reward, self._cue == CUES, False, {}


def write_images(path, gigabytes, episode_steps):
    """As `np.savez` would, without holding the images in memory."""
    steps, rng = int(np.ceil(gigabytes * 2**30 / IMAGE_BYTES / (100 * CUES))) * 100 * CUES, np.random.default_rng(0)
    cues = np.arange(steps) * CUES // steps
    np.savez(path, actions=cues, terminations=np.arange(1, steps + 1) % (episode_steps or steps) == 0)
    with zipfile.ZipFile(path, "a") as archive, archive.open("observations.npy", "w", force_zip64=True) as member:
        np.lib.format.write_array_header_1_0(member, {"descr": "|u1", "fortran_order": False, "shape": (steps, *SHAPE)})
        for cue in cues[::100]:
            member.write(images(cue, 100, rng).tobytes())


def write_one_step_episodes(path, count):
    flags = np.ones(count, bool)
    np.savez_compressed(path, observations=np.zeros((count, 4), np.float32), actions=flags * 0, terminations=flags)


def measure(name, file, task, *settings):
    started, peak = time.monotonic(), 0
    with LiveRun.train(file.with_suffix(""), task, f"expert.demos={file}", "algo.name=bc", *settings) as run:
        while run.driver.poll() is None:
            with suppress(psutil.Error, IndexError):
                status = Path(f"/proc/{run.driver.pid}/status").read_text()
                peak = int(status.split("VmHWM:")[1].split()[0]) / 1000
            time.sleep(0.1)
        seconds = time.monotonic() - started
        if run.driver.returncode:
            raise RuntimeError(run.output)
        score = json.loads(run.command("eval", "--json", "--episodes", 20).stdout)["mean"]
    file.unlink()
    print(f"| {name} | {seconds:.0f} | {peak:,.0f} | {score:.1f} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gigabytes", type=float, nargs="+", default=[1, 10])
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        os.environ.update(offline_ray_variables(scratch := Path(scratch)))
        print("| File | Whole command, s | Driver's peak memory, MB | Score |\n|---|---|---|---|")
        task = "benchmarks.large_sets:Cues", "stop.steps=2e4"
        for number, gigabytes in enumerate(options.gigabytes):
            write_images(file := scratch / f"images-{number}.npz", gigabytes, episode_steps=100)
            measure(f"{gigabytes:g} GB of images", file, *task)
        write_images(file := scratch / "long.npz", 0.6, episode_steps=None)
        measure("One episode of 0.6 GB", file, *task)
        write_one_step_episodes(file := scratch / "short.npz", 5_000_000)
        measure("5 million episodes of one step", file, "CartPole-v1", "stop.steps=1000")


if __name__ == "__main__":
    main()
