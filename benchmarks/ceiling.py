"""What this machine's cores allow on Pong: emulation alone, and with PPO's bare network passes added.

The passes are plain channels-last PyTorch, in the precision that Mentee picks here, with no loss or optimiser.
"""

import argparse
import json
import multiprocessing
import time
from collections.abc import Callable

import numpy as np
import torch
from torch import nn

from benchmarks.jobs import PONG_ENVS, PONG_EPOCHS, PONG_MINIBATCH
from mentee.actors.envs.factory import describe_env, make_emulator
from mentee.core.settings import EnvSettings
from mentee.core.system.devices import CPU, has_fast_bfloat16, keep_freed_memory, usable_cores


def seconds_per_call(work: Callable[[], object], seconds: float) -> float:
    work()
    calls, started = 0, time.perf_counter()
    while (elapsed := time.perf_counter() - started) < seconds:
        work()
        calls += 1
    return elapsed / calls


def emulation_cost(seconds: float) -> float:
    """Core-seconds for a step of four frames, with its screens and resize."""
    actions = iter(np.random.default_rng(0).integers(6, size=10**6).tolist())
    with make_emulator(describe_env(EnvSettings(id="PongNoFrameskip-v4")).settings) as pong:
        pong.reset(0)
        return seconds_per_call(lambda: pong.step(next(actions)).terminated and pong.reset(0), seconds)


def network_costs(dtype: torch.dtype) -> tuple[float, float]:
    """Core-seconds for each sample: of inference, and of a forward and backward pass."""
    torch.set_num_threads(1)
    keep_freed_memory()
    network = nn.Sequential()
    for shape in ((4, 32, 8, 4), (32, 64, 4, 2), (64, 64, 3, 1)):
        network.extend([nn.Conv2d(*shape), nn.ReLU(True)])
    network.extend([nn.Flatten(), nn.Linear(3136, 512), nn.ReLU(True), nn.Linear(512, 7)])
    network.to(dtype).to(memory_format=torch.channels_last)
    frames = torch.rand(PONG_MINIBATCH, 4, 84, 84).to(dtype).contiguous(memory_format=torch.channels_last)
    training = seconds_per_call(lambda: network(frames).sum().backward(), 5) / PONG_MINIBATCH
    with torch.inference_mode():
        return seconds_per_call(lambda: network(frames[:PONG_ENVS]), 1) / PONG_ENVS, training


def on_every_core(measure: Callable[..., object], argument: object) -> np.ndarray:
    """The mean over all cores working at once, since they share caches and memory."""
    with multiprocessing.get_context("fork").Pool(usable_cores()) as pool:
        return np.mean(pool.map(measure, [argument] * usable_cores(), chunksize=1), axis=0)


def emulation_limit(seconds: float = 3) -> float:
    return usable_cores() / float(on_every_core(emulation_cost, seconds))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--json", action="store_true")
    parser.add_argument("--float32", action="store_true", help="whatever precision Mentee would pick")
    parser.add_argument("--emulation", action="store_true", help="leave the network out, as where a GPU runs it")
    options = parser.parse_args()
    dtype = torch.bfloat16 if has_fast_bfloat16(CPU) and not options.float32 else torch.float32
    emulation = usable_cores() / emulation_limit()
    inference, training = (0, 0) if options.emulation else on_every_core(network_costs, dtype).tolist()
    figures = {
        "steps_per_second": usable_cores() / (emulation + inference + PONG_EPOCHS * training),
        "emulation_microseconds": emulation * 1e6,
        "inference_microseconds": inference * 1e6,
        "training_microseconds": training * 1e6,
    }
    lines = [f"{dtype}", *(f"{name}: {value:,.0f}" for name, value in figures.items())]
    print(json.dumps(figures) if options.json else "\n".join(lines))


if __name__ == "__main__":
    main()
