"""Which cached steps follow one another, across the chunks that an episode arrived in."""

from dataclasses import dataclass, field
from itertools import compress

import numpy as np

from mentee.core.batches import GoodEpisodes
from mentee.core.rollout import Rollout

NO_STEP = -1
_UNIFORM_SHARE = 0.1
_GOOD_SHARE, _RECENT_EPISODES, _PEAK_EPISODES = 0.1, 40, 400


@dataclass
class _Unfinished:
    elapsed: int
    last_step: int = NO_STEP
    last_frame: bytes = b""
    # None once the episode's start is known to be missing from the cache.
    pieces: list[np.ndarray] | None = field(default_factory=list)
    score: float = 0.0


class EpisodeIndex:
    """Steps are numbered in the order of their arrival. Step n's entry in a ring is at n modulo the capacity."""

    def __init__(self, capacity: int) -> None:
        self._following = np.empty(capacity, np.int64)
        self._unfinished: dict[int, _Unfinished] = {}
        self.episodes: list[np.ndarray] = []  # the steps of each finished episode, in order of finishing
        self.returns = np.empty(0)
        self._first_steps = np.empty(0, np.int64)

    def add(self, rollout: Rollout, rewards: np.ndarray, steps: np.ndarray, oldest: int) -> None:
        """`steps` numbers the rollout's steps, [T, N]. Steps before `oldest` have left the cache."""
        ended, capacity = rollout.ended, len(self._following)
        self._following[steps % capacity] = np.where(ended, NO_STEP, steps + 1)
        self._following[steps[-1] % capacity] = NO_STEP
        finished = []
        for column, (slot, elapsed) in enumerate(zip(rollout.slots.tolist(), rollout.elapsed.tolist(), strict=True)):
            episode = self._unfinished.get(slot)
            # The count alone could match by chance, after a lost chunk or while a slot passes between actors.
            first_frame = _frame(rollout, rollout.stack - 1, column)
            if episode is None or (episode.elapsed, episode.last_frame) != (elapsed, first_frame):
                episode = _Unfinished(elapsed, pieces=None if elapsed else [])
            if episode.last_step >= oldest:
                self._following[episode.last_step % capacity] = steps[0, column]
            start = 0
            for stop in (np.flatnonzero(ended[:, column]) + 1).tolist():
                if episode.pieces is not None:
                    members = np.concatenate([*episode.pieces, steps[start:stop, column]])
                    finished.append((members, episode.score + rewards[start:stop, column].sum()))
                episode, start = _Unfinished(0), stop
            episode.last_frame = _frame(rollout, -1, column)
            self._unfinished[slot] = _extended(episode, steps[start:, column], rewards[start:, column], oldest)
        self._keep(finished, oldest)

    def successors(self, first_steps: np.ndarray, length: int) -> np.ndarray:
        """[length, B] consecutive steps from each of these, with NO_STEP after an episode's or the data's end."""
        steps = np.empty((length, len(first_steps)), np.int64)
        steps[0] = first_steps
        for t in range(1, length):
            steps[t] = np.where(steps[t - 1] == NO_STEP, NO_STEP, self._following[steps[t - 1] % len(self._following)])
        return steps

    def draw(self, rng: np.random.Generator, count: int, length: int, greed: float, recency: float) -> np.ndarray:
        """[length, count] steps: whole episodes, or stretches of those that are too long."""
        logits = greed * self.returns + recency * np.arange(len(self.returns))
        weights = np.exp(logits - logits.max())
        chances = _UNIFORM_SHARE / len(weights) + (1 - _UNIFORM_SHARE) * weights / weights.sum()
        steps = np.full((length, count), NO_STEP)
        choices = rng.choice(len(chances), count, p=chances)
        for column, (choice, where) in enumerate(zip(choices.tolist(), rng.random(count).tolist(), strict=True)):
            members = self.episodes[choice]
            # A stretch may overhang either end, so that first and last steps are drawn as often as the others.
            start = 0 if len(members) <= length else int(where * (len(members) + length - 1)) - length + 1
            stretch = members[max(start, 0) : start + length]
            steps[: len(stretch), column] = stretch
        return steps

    def good_episodes(self, steps: int, teacher: float, quantile: float) -> GoodEpisodes:
        """As `Replay.good_episodes`."""
        chosen = [np.empty(0, np.int64)]
        if not self.episodes:
            return GoodEpisodes(chosen[0])
        worst, best = self.returns.min(), np.fmax(self.returns.max(), teacher)
        got_somewhere = (self.returns > worst + _GOOD_SHARE * (best - worst)) | (best == worst >= teacher)
        good = got_somewhere & (self.returns >= np.quantile(self.returns[-_RECENT_EPISODES:], quantile))
        for index in np.flatnonzero(good)[::-1]:
            if steps <= 0:
                break
            chosen.append(self.episodes[index])
            steps -= len(chosen[-1])
        means = np.convolve(self.returns[-_PEAK_EPISODES:], np.full(_RECENT_EPISODES, 1 / _RECENT_EPISODES), "valid")
        setback = (means.max() - means[-1]) / ((best - worst) or 1) if len(self.returns) > _RECENT_EPISODES else 0
        return GoodEpisodes(np.concatenate(chosen), 1 - float(got_somewhere[-_RECENT_EPISODES:].mean()), float(setback))

    def _keep(self, finished: list[tuple[np.ndarray, float]], oldest: int) -> None:
        if finished:
            self.episodes += [members for members, _ in finished]
            self.returns = np.append(self.returns, [score for _, score in finished])
            self._first_steps = np.append(self._first_steps, [members[0] for members, _ in finished])
        if len(evicted := np.flatnonzero(self._first_steps < oldest)):
            head = slice(evicted[-1] + 1)
            self.episodes[head] = compress(self.episodes[head], self._first_steps[head] >= oldest)
            self.returns, self._first_steps = np.delete(self.returns, evicted), np.delete(self._first_steps, evicted)


def _frame(rollout: Rollout, row: int, column: int) -> bytes:
    return b"".join([frames[row, column].tobytes() for frames in rollout.observations.values()])


def _extended(episode: _Unfinished, steps: np.ndarray, rewards: np.ndarray, oldest: int) -> _Unfinished:
    if len(steps):
        episode.elapsed += len(steps)
        episode.last_step = steps[-1]
        episode.score += rewards.sum()
        if episode.pieces is not None:
            episode.pieces.append(steps.copy())
            if episode.pieces[0][0] < oldest:
                episode.pieces = None
    return episode
