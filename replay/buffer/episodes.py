"""The replay buffer's index of episodes, which links steps across the chunks that an episode arrived in."""

from dataclasses import dataclass, field
from itertools import compress

import numpy as np

from mentee.core.batches import GoodEpisodes
from mentee.core.rollout import Rollout

NO_STEP = -1
# The share of episodes that are sampled uniformly, whatever their return and age.
_UNIFORM_SHARE = 0.1
# An episode fails unless its return gets this share of the way from the worst return to the best.
_GOOD_SHARE = 0.1
# Recent statistics cover this many episodes.
_RECENT_EPISODES = 40
# The peak of the recent mean return is sought within this many episodes.
_PEAK_EPISODES = 400


@dataclass
class _Unfinished:
    """The episode that is in progress in one environment slot."""

    elapsed: int
    last_step: int = NO_STEP
    last_frame: bytes = b""
    # Its step numbers, chunk by chunk. None once the episode's start is known to be missing from the buffer.
    pieces: list[np.ndarray] | None = field(default_factory=list)
    score: float = 0.0


class EpisodeIndex:
    """Records each step's successor, and the steps and the return of each finished episode in a replay buffer.

    Steps are numbered in the order of their arrival. Step n's entry in a ring is at n modulo the capacity.
    """

    def __init__(self, capacity: int) -> None:
        self._next_step = np.empty(capacity, np.int64)
        self._unfinished: dict[int, _Unfinished] = {}
        self.episodes: list[np.ndarray] = []  # the steps of each finished episode, in order of finishing
        self.returns = np.empty(0)
        self._first_steps = np.empty(0, np.int64)

    def add(self, rollout: Rollout, rewards: np.ndarray, steps: np.ndarray, oldest: int) -> None:
        """Index a rollout whose steps have the numbers `steps`, [T, N]. Steps before `oldest` have been evicted."""
        ended = rollout.ended
        capacity = len(self._next_step)
        self._next_step[steps % capacity] = np.where(ended, NO_STEP, steps + 1)
        self._next_step[steps[-1] % capacity] = NO_STEP
        finished = []
        for column, (slot, elapsed) in enumerate(zip(rollout.slots.tolist(), rollout.elapsed.tolist(), strict=True)):
            episode = self._unfinished.get(slot)
            # Compare frames too: step counts could match by chance, after a lost chunk or when a slot changes runner.
            first_frame = _frame_bytes(rollout, rollout.stack - 1, column)
            if episode is None or (episode.elapsed, episode.last_frame) != (elapsed, first_frame):
                episode = _Unfinished(elapsed, pieces=None if elapsed else [])
            if episode.last_step >= oldest:
                self._next_step[episode.last_step % capacity] = steps[0, column]
            start = 0
            for stop in (np.flatnonzero(ended[:, column]) + 1).tolist():
                if episode.pieces is not None:
                    episode_steps = np.concatenate([*episode.pieces, steps[start:stop, column]])
                    finished.append((episode_steps, episode.score + rewards[start:stop, column].sum()))
                episode = _Unfinished(0)
                start = stop
            episode.last_frame = _frame_bytes(rollout, -1, column)
            self._unfinished[slot] = _extended(episode, steps[start:, column], rewards[start:, column], oldest)
        self._update_finished(finished, oldest)

    def successors(self, first_steps: np.ndarray, length: int) -> np.ndarray:
        """Return consecutive steps from each first step, [length, B], with NO_STEP past the episode's or data's end."""
        steps = np.empty((length, len(first_steps)), np.int64)
        steps[0] = first_steps
        for t in range(1, length):
            steps[t] = np.where(steps[t - 1] == NO_STEP, NO_STEP, self._next_step[steps[t - 1] % len(self._next_step)])
        return steps

    def draw(self, rng: np.random.Generator, count: int, length: int, greed: float, recency: float) -> np.ndarray:
        """Sample the step numbers for `Replay.episodes`, [length, count]: whole episodes, or segments of long ones."""
        logits = greed * self.returns + recency * np.arange(len(self.returns))
        weights = np.exp(logits - logits.max())
        probabilities = _UNIFORM_SHARE / len(weights) + (1 - _UNIFORM_SHARE) * weights / weights.sum()
        steps = np.full((length, count), NO_STEP)
        choices = rng.choice(len(probabilities), count, p=probabilities)
        positions = rng.random(count)
        for column, (choice, position) in enumerate(zip(choices.tolist(), positions.tolist(), strict=True)):
            episode_steps = self.episodes[choice]
            start = 0
            if len(episode_steps) > length:
                # A segment may overhang either end, so that first and last steps are drawn as often as the others.
                start = int(position * (len(episode_steps) + length - 1)) - length + 1
            segment = episode_steps[max(start, 0) : start + length]
            steps[: len(segment), column] = segment
        return steps

    def good_episodes(self, steps: int, teacher: float, quantile: float) -> GoodEpisodes:
        """Select the newest episodes with high returns, as `Replay.good_episodes` describes."""
        chosen = [np.empty(0, np.int64)]
        if not self.episodes:
            return GoodEpisodes(chosen[0])
        worst = self.returns.min()
        best = np.fmax(self.returns.max(), teacher)
        all_match_teacher = best == worst and worst >= teacher
        succeeded = (self.returns > worst + _GOOD_SHARE * (best - worst)) | all_match_teacher
        good = succeeded & (self.returns >= np.quantile(self.returns[-_RECENT_EPISODES:], quantile))
        for index in np.flatnonzero(good)[::-1]:
            if steps <= 0:
                break
            chosen.append(self.episodes[index])
            steps -= len(chosen[-1])
        failure_rate = 1 - float(succeeded[-_RECENT_EPISODES:].mean())
        setback = 0.0
        if len(self.returns) > _RECENT_EPISODES:
            window = np.full(_RECENT_EPISODES, 1 / _RECENT_EPISODES)
            moving_means = np.convolve(self.returns[-_PEAK_EPISODES:], window, "valid")
            setback = float((moving_means.max() - moving_means[-1]) / ((best - worst) or 1))
        return GoodEpisodes(np.concatenate(chosen), failure_rate, setback)

    def _update_finished(self, finished: list[tuple[np.ndarray, float]], oldest: int) -> None:
        """Add the episodes that have just finished, and drop those whose first step has been evicted."""
        if finished:
            self.episodes += [episode_steps for episode_steps, _ in finished]
            self.returns = np.append(self.returns, [score for _, score in finished])
            self._first_steps = np.append(self._first_steps, [episode_steps[0] for episode_steps, _ in finished])
        evicted = np.flatnonzero(self._first_steps < oldest)
        if len(evicted):
            head = slice(evicted[-1] + 1)
            self.episodes[head] = compress(self.episodes[head], self._first_steps[head] >= oldest)
            self.returns = np.delete(self.returns, evicted)
            self._first_steps = np.delete(self._first_steps, evicted)


def _frame_bytes(rollout: Rollout, row: int, column: int) -> bytes:
    return b"".join([frames[row, column].tobytes() for frames in rollout.observations.values()])


def _extended(episode: _Unfinished, steps: np.ndarray, rewards: np.ndarray, oldest: int) -> _Unfinished:
    """Append these steps to an unfinished episode, and return it."""
    if len(steps):
        episode.elapsed += len(steps)
        episode.last_step = steps[-1]
        episode.score += rewards.sum()
        if episode.pieces is not None:
            episode.pieces.append(steps.copy())
            if episode.pieces[0][0] < oldest:
                episode.pieces = None
    return episode
