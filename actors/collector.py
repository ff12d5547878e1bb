"""Plays the policy in a set of slots, and records rollouts."""

from collections.abc import Sequence
from itertools import islice
from time import perf_counter

import numpy as np
import torch

from mentee.actors.inference import Answer, Desk, Inference, advance_stacks, show_frame
from mentee.actors.practice import Coach, Track
from mentee.actors.slot import Slot
from mentee.actors.watchdog import Watchdog
from mentee.core.messages import Harvest, Weights
from mentee.core.rollout import Rollout
from mentee.core.settings import AlgorithmSettings, Config
from mentee.core.spaces import MEMORY, Arrays, Spaces


class Collector:
    def __init__(
        self, config: Config, spaces: Spaces, watchdog: Watchdog | None = None, tracks: Sequence[Track] = ()
    ) -> None:
        self._config = config
        self._coach = Coach(config, tracks) if tracks else None
        self._watchdog = watchdog
        self._spaces = spaces
        self._slots: dict[int, Slot] = {}
        self._groups: list[tuple[Desk, list[Slot]]] = []

    def held(self) -> list[int]:
        return sorted(self._slots)

    def hold(self, first_episodes: dict[int, int], inference: Inference) -> None:
        """Hold exactly these slots. One that is new here starts at the given episode number; the others play on."""
        self._inference = inference
        stacks = {
            slot.index: {name: array[row] for name, array in desk.states.items()}
            for desk, group in self._groups
            for row, slot in enumerate(group)
        }
        for index in self._slots.keys() - first_episodes.keys():
            self._slots.pop(index).close()
        for index in sorted(first_episodes.keys() - self._slots.keys()):
            env, seed = self._config.env, self._config.seed
            self._slots[index] = Slot(env, seed, index, first_episodes[index], self._watchdog, self._coach)
        slots = (self._slots[index] for index in sorted(self._slots))
        self._groups = []
        for desk in inference.desks(len(self._slots)):
            group = list(islice(slots, len(next(iter(desk.states.values())))))
            for row, slot in enumerate(group):
                show_frame(desk.states, row, stacks.get(slot.index, slot.observation), first=True)
            self._groups.append((desk, group))

    @torch.inference_mode()
    def collect(self, weights: Weights) -> Harvest:
        started = perf_counter()
        self._inference.load(weights)
        length = self._config.algo.steps
        harvest = Harvest()
        recordings = [_Recording(self._spaces, desk, slots, self._config.algo) for desk, slots in self._groups]
        emulating = 0.0
        for recording in recordings:
            recording.desk.ask(recording.noise[0])
        for t in range(length):
            for recording in recordings:
                answer = recording.desk.answer()
                answered = perf_counter()
                recording.play(t, answer, harvest)
                emulating += perf_counter() - answered
                if t + 1 < length:
                    recording.desk.ask(recording.noise[t + 1])
        rollout = Rollout.side_by_side([recording.finish(weights.version) for recording in recordings])
        harvest.rollouts, harvest.steps = [rollout], rollout.steps
        for index, slot in self._slots.items():
            harvest.next_episodes[index] = slot.next_episode
            harvest.faults += slot.faults
            slot.faults.clear()
        if self._coach:
            harvest.practice = self._coach.take_results()
            harvest.steps += self._coach.take_replayed_steps()
        harvest.seconds = {"emulation": emulating, "inference": perf_counter() - started - emulating}
        return harvest

    def close(self) -> None:
        while self._slots:
            self._slots.popitem()[1].close()


class _Recording:
    """One group's rollout while it is being played."""

    def __init__(self, spaces: Spaces, desk: Desk, slots: list[Slot], algo: AlgorithmSettings) -> None:
        self.desk = desk
        length = algo.steps
        noises = [algo.shape_noise(spaces.actions.noise(slot.rng, length), slot.rng) for slot in slots]
        self.noise = np.stack(noises, axis=1)
        self._spaces, self._slots = spaces, slots
        shape = (length, len(slots))
        self._observations = spaces.empty_observations(spaces.stack + length, len(slots))
        for name, stacks in desk.states.items():
            self._observations[name][: spaces.stack] = stacks.swapaxes(0, 1)
        self._elapsed = np.array([slot.elapsed for slot in slots])
        self._final_observations: list[list[Arrays]] = [[] for _ in slots]
        self._actions = spaces.actions.empty(*shape)
        self._log_probs, self._rewards = np.zeros(shape, np.float32), np.zeros(shape, np.float32)
        self._terminated, self._truncated = np.zeros(shape, bool), np.zeros(shape, bool)
        self._values: list[np.ndarray] = []

    def play(self, t: int, answer: Answer, account: Harvest) -> None:
        self._actions[t], self._log_probs[t] = answer.actions, answer.log_probs
        if answer.values is not None:
            self._values.append(answer.values.copy())
        states = self.desk.states
        advance_stacks(states, answer.memory)
        for row, (slot, action) in enumerate(
            zip(self._slots, self._spaces.actions.to_env(answer.actions), strict=True)
        ):
            step = slot.step(action, account)
            self._rewards[t, row] = step.reward
            if ended := slot.elapsed == 0:
                self._terminated[t, row] = step.terminated or step.life_lost
                self._truncated[t, row] = not self._terminated[t, row]
                memory = {} if answer.memory is None else {MEMORY: answer.memory[row].copy()}
                self._final_observations[row].append(step.observation | memory)
            show_frame(states, row, slot.observation, first=ended)
        for name, stacks in states.items():
            self._observations[name][self._spaces.stack + t] = stacks[:, -1]

    def finish(self, version: int) -> Rollout:
        endings = [observation for column in self._final_observations for observation in column]
        return Rollout(
            observations=self._observations,
            final_observations=self._spaces.stack_observations(endings),
            actions=self._actions,
            log_probs=self._log_probs,
            rewards=self._rewards,
            terminated=self._terminated,
            truncated=self._truncated,
            slots=np.array([slot.index for slot in self._slots]),
            elapsed=self._elapsed,
            versions=np.full(len(self._slots), version),
            values=np.stack(self._values) if self._values else None,
        )
