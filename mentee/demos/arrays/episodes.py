"""Finds the episodes in a table of arrays, however they are marked. Every array format is read through this.

Only a few numbers for each step are held in memory. Observations and actions are read as they are asked for.
"""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from mentee.core.errors import MenteeError, notify
from mentee.core.spaces import Arrays, Spaces
from mentee.demos.arrays.tables import BOUNDARIES, FLAGS, OrderedTable, Table, size_of

# A reset shows as a jump this many times any of those nearby.
_JUMP, _NEARBY, _RESETS_TRIED = 3, 8, 20


class EpisodeTable:
    """The table's steps, in the order in which they were played."""

    terminated: np.ndarray
    ended: np.ndarray
    scored: np.ndarray  # the endings that are real. In a shuffled table, each row is cut off from the next too

    def __init__(self, table: Table, spaces: Spaces | None = None, exact: bool = False) -> None:
        """`spaces` are those of the environment, if it is known. An `exact` table's flags are never doubted."""
        self._source, self._limit = OrderedTable(table, spaces), spaces and spaces.time_limit
        self.names = self._source.names
        self._find_endings()
        if not exact:
            self._correct_for_time_limits()
        self._find_observations()
        self.rewards = checked("rewards", self._source.per_step("rewards")) if "rewards" in table else None

    def __len__(self) -> int:
        return len(self._source.rows)

    def lengths_and_scores(self) -> tuple[np.ndarray, np.ndarray | None]:
        ends = np.flatnonzero(self.scored) + 1
        lengths = np.diff(ends, prepend=0)
        return lengths, None if self.rewards is None else np.add.reduceat(self.rewards, ends - lengths, dtype=float)

    def spans(self, most: int | None = None) -> Iterator[slice]:
        """Each episode or, given `most`, stretches of up to so many steps that cut no episode which would fit."""
        if most is None:
            yield from (slice(*pair) for pair in pairwise([0, *self._ends.tolist()]))
            return
        start = 0
        while start < len(self):
            fitting = np.searchsorted(self._ends, start + most, side="right")
            stop = max(start, int(self._ends[fitting - 1]) if fitting else 0)
            yield slice(start, start := stop if stop > start else start + most)

    def elapsed(self, step: int) -> int:
        """The steps before this one in its episode."""
        episode = np.searchsorted(self._ends, step, side="right")
        return step - (int(self._ends[episode - 1]) if episode else 0)

    def actions(self, span: slice) -> np.ndarray:
        return checked("actions", self._source.columns["actions"][self._source.rows[span]])

    def observations(self, span: slice, stack: int = 1) -> tuple[Arrays, Arrays]:
        """A rollout's `observations` and `final_observations` for these steps, on the environment's own scale."""
        steps = np.arange(span.start - stack + 1, span.stop + 1).clip(min=span.start - self.elapsed(span.start))
        steps[-1] -= self.ended[span.stop - 1]
        rows = self._states[steps]
        final_rows = self._final_rows[slice(*np.searchsorted(self._ends, [span.start, span.stop], side="right"))]
        seen, finals = {}, {}
        for name in self.names:
            if (source := self._final_prefix + name) == name:
                seen[name], finals[name] = np.split(self._source.columns[name][np.r_[rows, final_rows]], [len(rows)])
            else:
                seen[name], finals[name] = self._source.columns[name][rows], self._source.columns[source][final_rows]
            if self.ended[span.stop - 1]:
                seen[name][-1] = finals[name][-1]
            checked(name, seen[name])
            checked(source, finals[name])
        return seen, finals

    def _find_endings(self) -> None:
        boundaries = self._boundaries()
        terminated, truncated, done = (self._source.flag(name, boundaries) for name in FLAGS)
        self.terminated = terminated if "terminations" in self._source.columns else done & ~truncated
        self._both_flags = self.terminated & truncated
        self._has_plain_truncations = bool((truncated & ~self.terminated).any())
        self.scored = self.ended = boundaries | terminated | truncated | done
        if self._source.links is not None:
            states, successors = self._source.links
            self.ended = self.ended | (successors[self._source.rows] != states[np.roll(self._source.rows, -1)])
            if (self.ended & ~self.scored).sum() <= (~self.scored).sum() / 2:
                self.scored = self.ended

    def _boundaries(self) -> np.ndarray:
        """The last step of each episode, as far as marks other than flags show it."""
        table, steps = self._source.columns, len(self._source.rows)
        last = np.append(np.diff(self._source.rows) < 0, True)
        if self._source.state_offset is not None:
            last[:-1] |= np.diff(self._source.rows) > 1
        if self._source.width:
            last[:-1] |= np.diff(self._source.rows // self._source.width) != 0
        if "episode_starts" in table and size_of(table["episode_starts"]) == len(table["actions"]):
            last |= np.roll(self._source.flag("episode_starts"), -1)
        elif "episode_starts" in table:
            last[_positions("episode_starts", np.ravel(table["episode_starts"]), steps) - 1] = True
        if "episode_ids" in table:
            last[:-1] |= np.diff(self._source.per_step("episode_ids")) != 0
        if "episode_ends" in table and size_of(table["episode_ends"]) == len(table["actions"]):
            last |= self._source.per_step("episode_ends") != 0
        elif "episode_ends" in table:
            ends = _positions("episode_ends", np.ravel(table["episode_ends"]), steps)
            last[ends if steps - 1 in ends[-1:] else ends - 1] = True
        # Under so common a name, an array with an entry for each step is something else.
        if "indices" in table and size_of(table["indices"]) < steps:
            last[_positions("indices", np.ravel(table["indices"]), steps) - 1] = True
        last |= self._source.flag("is_last")
        if "episode_lengths" in table:
            lengths = np.ravel(table["episode_lengths"]).astype(np.int64)
            if lengths.sum() != steps or lengths.min() < 1:
                raise MenteeError(f"its episode_lengths should be above 0, and add up to its {steps} actions")
            last[lengths.cumsum() - 1] = True
        return last

    def _correct_for_time_limits(self) -> None:
        """Many files mark a time-out as they mark any ending, and some do not mark it at all."""
        if self._limit and self._may_hide_time_outs() and len(cuts := self._hidden_time_outs(self._limit)):
            self.ended[cuts] = True
        ends = np.flatnonzero(self.ended)
        lengths = np.diff(ends, prepend=-1)
        at_limit, both = lengths == self._limit, self._both_flags[ends]
        # Gymnasium's time limit adds its flag to a real ending at the last step.
        is_real = both & self._has_plain_truncations
        self.terminated[ends[(at_limit | (both & (lengths == lengths.max()))) & ~is_real]] = False
        if self._limit and lengths.max() > self._limit:
            notify(f"A file has an episode of {lengths.max():,} steps, past the time limit of {self._limit:,}.")

    def _may_hide_time_outs(self) -> bool:
        source = self._source
        marked = source.width or source.links or source.columns.keys() & BOUNDARIES or self._has_plain_truncations
        return bool(self.names) and not marked and len(source.columns[self.names[0]]) <= len(self) + 1

    def _hidden_time_outs(self, limit: int) -> np.ndarray:
        """Each step at which the time limit fell, if the episodes' lengths or the observations show that it did."""
        ends = np.flatnonzero(self.ended)
        lengths = np.diff(ends, prepend=-1)
        overlong = zip(ends[lengths > limit].tolist(), lengths[lengths > limit].tolist(), strict=True)
        cuts = np.array([cut for end, length in overlong for cut in range(end - length + limit, end, limit)], int)
        if not (lengths[lengths > limit] % limit).any() or np.mean(list(map(self._jumps, cuts[:_RESETS_TRIED]))) > 0.5:
            return cuts
        return cuts[:0]

    def _jumps(self, step: int) -> bool:
        rows = self._source.rows[np.arange(step - _NEARBY, step + _NEARBY + 2).clip(0, len(self) - 1)]
        parts = [self._source.columns[name][rows].reshape(len(rows), -1) for name in self.names]
        changes = np.abs(np.diff(np.hstack(parts).astype(np.float64), axis=0))
        return bool((changes[_NEARBY] > _JUMP * np.delete(changes, _NEARBY, axis=0).max(0)).any())

    def _find_observations(self) -> None:
        """The row of each step's observation, and of each episode's last. Failing that, the one before stands in."""
        table, rows, width = self._source.columns, self._source.rows, self._source.width
        self._ends = np.flatnonzero(self.ended) + 1
        steps, lasts, episodes = len(table["actions"]), self._ends - 1, len(self._ends)
        counts = {len(table[name]) for name in self.names} or {steps}
        with_finals = steps + (steps // width if width else episodes)
        if len(counts) > 1 or not counts <= {steps, steps + 1, with_finals}:
            raise MenteeError(f"it has {' and '.join(map(str, sorted(counts)))} observations for {steps} actions")
        self._states, self._final_prefix, (count,) = rows, "", counts
        if self._source.state_offset is not None:
            self._states = rows - self._source.state_offset
            self._final_rows = self._states[lasts] + 1
        elif count == with_finals:
            self._states = rows + (rows // width if width else self.ended.cumsum() - self.ended)
            self._final_rows = self._states[lasts] + 1
        elif all(f"next_{name}" in table for name in self.names):
            self._final_prefix, self._final_rows = "next_", rows[lasts]
        elif all(np.shape(table.get(f"final_{name}", ())) == (episodes, *table[name].shape[1:]) for name in self.names):
            self._final_prefix, self._final_rows = "final_", np.arange(episodes)
        else:
            self._final_rows = rows[lasts] + (rows[lasts] == steps - 1) * (count - steps)


def checked(name: str, array: np.ndarray) -> np.ndarray:
    if array.dtype.kind == "f" and not (np.abs(array) <= np.finfo(np.float32).max).all():
        raise MenteeError(f"its {name} hold NaN or infinity")
    return array


def _positions(name: str, values: np.ndarray, steps: int) -> np.ndarray:
    """Of boundaries between rows. Those at the table's two ends may be left out."""
    if (values % 1).any() or (np.diff(values.astype(np.int64), prepend=-1, append=steps + 1) <= 0).any():
        raise MenteeError(f"its {name} should be a flag for each step, or rising row numbers up to {steps}")
    return values.astype(np.int64)
