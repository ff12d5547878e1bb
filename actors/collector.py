"""The collector: runs the policy in a `VectorEnv`, and records rollouts."""

from functools import partial
from time import perf_counter

import numpy as np
import torch

from mentee.actors.frame_stacks import advance_stacks, restart_stacks, write_frame
from mentee.actors.inference.base import Inference, InferenceClient, PolicyOutput
from mentee.actors.splicer import Splicer
from mentee.actors.vector.base import VectorEnv
from mentee.core.exploration import Exploration
from mentee.core.messages import SampleResult, Weights
from mentee.core.rollout import Rollout
from mentee.core.spaces import MEMORY, Arrays, Spaces


class Collector:
    """Collects one rollout of `rollout_length` steps from each of its environments at a time."""

    def __init__(
        self, envs: VectorEnv, spaces: Spaces, rollout_length: int, exploration: Exploration, seed: int
    ) -> None:
        self.envs = envs
        self._spaces = spaces
        self._length = rollout_length
        self._exploration = exploration
        self._seed = seed
        self._rngs: dict[int, np.random.Generator] = {}  # by slot
        self._groups: list[tuple[InferenceClient, slice]] = []  # each with the rows of `envs` that it serves
        self._splicer: Splicer | None = None
        self._emulating = 0.0  # seconds, within this rollout

    def assign(self, first_episodes: dict[int, int], inference: Inference) -> None:
        """Play exactly these slots from now on, as `VectorEnv.assign` describes, with actions from `inference`."""
        kept_stacks = {
            slot: _row(client.states, row)
            for client, rows in self._groups
            for row, slot in enumerate(self.envs.slots[rows])
        }
        self.envs.assign(first_episodes)
        # Each slot has its own noise, so that it plays the same on whichever actor holds it.
        self._rngs = {
            slot: self._rngs.get(slot) or np.random.default_rng([self._seed, slot, first_episode])
            for slot, first_episode in first_episodes.items()
        }
        self._unused_noise: np.ndarray | None = None
        if self.envs.resets_late and not (self._splicer and self._splicer.slots == self.envs.slots):
            self._splicer = Splicer(self.envs.slots, self._spaces.stack)
        elapsed = self.envs.elapsed
        self._inference = inference
        self._groups = []
        start = 0
        for client in inference.clients(len(first_episodes), self.envs.steps_as_one):
            rows = slice(start, start + len(next(iter(client.states.values()))))
            for row, slot in enumerate(self.envs.slots[rows]):
                frames = kept_stacks[slot] if elapsed[start + row] else _row(self.envs.observations, start + row)
                write_frame(client.states, row, frames, first=True)
            self._groups.append((client, rows))
            start = rows.stop

    @torch.inference_mode()
    def collect(self, weights: Weights) -> SampleResult:
        """Collect one rollout with these weights."""
        started = perf_counter()
        self._emulating = 0.0
        self._inference.load(weights)
        if self._splicer:
            rollout = self._splicer.take(self._length, partial(self._play, weights.version))
        else:
            rollout, _ = self._play(weights.version, self._length)
        result = self.envs.take_stats()
        result.rollouts = [rollout]
        result.seconds = {"emulation": self._emulating, "inference": perf_counter() - started - self._emulating}
        return result

    def close(self) -> None:
        self.envs.close()

    def _play(self, version: int, length: int) -> tuple[Rollout, np.ndarray]:
        """Take some steps, as `splicer.Play` describes. While a group steps, the next one's actions are computed."""
        noise = self._noise(length)
        began = np.zeros(noise.shape[:2], bool)
        builders = [
            _RolloutBuilder(self.envs, rows, self._spaces, client, noise[:, rows], began[:, rows])
            for client, rows in self._groups
        ]
        for builder in builders:
            builder.client.submit(builder.noise[0])
        for t in range(length):
            for builder in builders:
                output = builder.client.result()
                inferred = perf_counter()
                builder.step(t, output)
                self._emulating += perf_counter() - inferred
                if t + 1 < length:
                    builder.client.submit(builder.noise[t + 1])
        return Rollout.concatenate([builder.finish(version) for builder in builders]), began

    def _noise(self, length: int) -> np.ndarray:
        """Return the next steps' noise, [length, N, ...]. It is always drawn for a whole rollout at a time."""
        noise = self._unused_noise
        if noise is None or len(noise) < length:
            draw, actions = self._exploration.noise, self._spaces.actions
            drawn = np.array([draw(actions, self._rngs[slot], self._length) for slot in self.envs.slots]).swapaxes(0, 1)
            noise = np.ascontiguousarray(drawn) if noise is None else np.concatenate([noise, drawn])
        self._unused_noise = noise[length:] if length < len(noise) else None
        return noise[:length]


class _RolloutBuilder:
    """Steps one group of environments, and fills in its rollout."""

    def __init__(
        self,
        envs: VectorEnv,
        rows: slice,
        spaces: Spaces,
        client: InferenceClient,
        noise: np.ndarray,
        began: np.ndarray,
    ) -> None:
        self.client = client
        self.noise = noise  # [T, N, ...]
        self._began = began  # [T, N], to be filled in
        self._envs = envs
        self._rows = rows
        self._spaces = spaces
        self._newest = _row(envs.observations, rows)  # a view, which each step overwrites
        shape = noise.shape[:2]
        length, width = shape
        self._observations = spaces.empty_observations(spaces.stack + length, width)
        for name, stacks in client.states.items():
            self._observations[name][: spaces.stack] = stacks.swapaxes(0, 1)
        self._elapsed = envs.elapsed[rows]
        self._final_observations: list[Arrays] = []  # of each step that ended episodes
        self._actions = spaces.actions.empty(*shape)
        self._log_probs = np.zeros(shape, np.float32)
        self._rewards = np.zeros(shape, np.float32)
        self._terminated = np.zeros(shape, bool)
        self._truncated = np.zeros(shape, bool)
        self._values: list[np.ndarray] = []

    def step(self, t: int, output: PolicyOutput) -> None:
        self._actions[t] = output.actions
        self._log_probs[t] = output.log_probs
        if output.values is not None:
            self._values.append(output.values.copy())
        step = self._envs.step(self._spaces.actions.to_env(output.actions), self._rows)
        self._rewards[t] = step.rewards
        self._terminated[t] = step.terminated
        self._truncated[t] = step.truncated

        states = self.client.states
        advance_stacks(states, output.memory)
        write_frame(states, slice(None), self._newest, first=False)
        if step.final_observations:
            memory = {} if output.memory is None else {MEMORY: output.memory[step.terminated | step.truncated]}
            self._final_observations.append(step.final_observations | memory)
        if step.began is not None:
            self._began[t] = step.began
            restart_stacks(states, step.began)
        for name, stacks in states.items():
            self._observations[name][self._spaces.stack + t] = stacks[:, -1]

    def finish(self, version: int) -> Rollout:
        return Rollout(
            observations=self._observations,
            final_observations=self._finals_by_column(),
            actions=self._actions,
            log_probs=self._log_probs,
            rewards=self._rewards,
            terminated=self._terminated,
            truncated=self._truncated,
            slots=np.array(self._envs.slots[self._rows]),
            elapsed=self._elapsed,
            versions=np.full(len(self._elapsed), version),
            values=np.stack(self._values) if self._values else None,
        )

    def _finals_by_column(self) -> Arrays:
        """Return the final observations in a rollout's order. They were recorded in the order of time."""
        if not self._final_observations:
            return self._spaces.empty_observations(0)
        _, columns = (self._terminated | self._truncated).nonzero()
        order = columns.argsort(kind="stable")
        return {
            name: np.concatenate([finals[name] for finals in self._final_observations])[order]
            for name in self._observations
        }


def _row(arrays: Arrays, row: int | slice) -> Arrays:
    return {name: array[row] for name, array in arrays.items()}
