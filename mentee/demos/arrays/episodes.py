"""Finds the episodes in a table of arrays, however they are marked. Every array format is read through this.

Only a few numbers for each step are held in memory. Observations and actions are read as they are asked for.
"""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from mentee.core.errors import MenteeError, notify
from mentee.core.spaces import Arrays, Spaces
from mentee.demos.arrays.tables import BOUNDARIES, FLAGS, OrderedTable, Table, size_of

# An unmarked reset shows as a jump in the observations that is this many times any change in the nearby steps.
_JUMP_FACTOR = 3
_NEARBY_STEPS = 8
_RESETS_TRIED = 20


class EpisodeTable:
    """A table's steps in the order of play, divided into episodes.

    Attributes:
        observation_names: The names of the arrays that hold observations.
        rewards: For each step, or None if the table has none.
        terminated: For each step, whether it reached a terminal state.
        ended: For each step, whether the next step fails to continue it, through termination or truncation.
        scored: The endings that count as episodes. That is all of them, except in a shuffled table, where nearly every
            row is also cut off from the next.
    """

    terminated: np.ndarray
    ended: np.ndarray
    scored: np.ndarray

    def __init__(self, table: Table, spaces: Spaces | None = None, exact: bool = False) -> None:
        """`spaces` are those of the environment, if it is known. An `exact` table's flags are never doubted."""
        self._table = OrderedTable(table, spaces)
        self._time_limit = spaces.time_limit if spaces else None
        self.observation_names = self._table.observation_names
        self._find_endings()
        if not exact:
            self._correct_for_time_limits()
        self._stops = np.flatnonzero(self.ended) + 1  # one past each episode's last step
        self._find_observations()
        self.rewards = check_finite("rewards", self._table.per_step("rewards")) if "rewards" in table else None

    def __len__(self) -> int:
        return len(self._table.rows)

    def lengths_and_scores(self) -> tuple[np.ndarray, np.ndarray | None]:
        """Return each episode's length, and its score if the table has rewards."""
        stops = np.flatnonzero(self.scored) + 1
        lengths = np.diff(stops, prepend=0)
        if self.rewards is None:
            return lengths, None
        return lengths, np.add.reduceat(self.rewards, stops - lengths, dtype=float)

    def spans(self, max_steps: int | None = None) -> Iterator[slice]:
        """Yield each episode's steps or, given `max_steps`, stretches up to so long that cut only longer episodes."""
        if max_steps is None:
            for start, stop in pairwise([0, *self._stops.tolist()]):
                yield slice(start, stop)
            return
        start = 0
        while start < len(self):
            stop = self._episode_start(start + max_steps)
            if stop <= start:  # no episode ends within reach
                stop = start + max_steps
            yield slice(start, stop)
            start = stop

    def elapsed(self, step: int) -> int:
        """Count the steps before this one in its episode."""
        return step - self._episode_start(step)

    def actions(self, span: slice) -> np.ndarray:
        return check_finite("actions", self._table.columns["actions"][self._table.rows[span]])

    def observations(self, span: slice, stack: int = 1) -> tuple[Arrays, Arrays]:
        """Return a rollout's `observations` and `final_observations` for these steps, on the environment's scale."""
        # The first frame stack reaches back before the span, and repeats the episode's first frame where it must.
        steps = np.arange(span.start - stack + 1, span.stop + 1).clip(min=self._episode_start(span.start))
        ends_with_episode = self.ended[span.stop - 1]
        if ends_with_episode:
            steps[-1] -= 1  # a placeholder, which the final observation replaces
        rows = self._observation_rows[steps]
        first_episode, stop_episode = np.searchsorted(self._stops, [span.start, span.stop], side="right")
        final_rows = self._final_rows[first_episode:stop_episode]
        columns = self._table.columns
        observations, finals = {}, {}
        for name in self.observation_names:
            final_name = self._final_prefix + name
            if final_name == name:
                # Both in one read, since a `Column` is slow to go back.
                both = columns[name][np.concatenate([rows, final_rows])]
                observations[name], finals[name] = np.split(both, [len(rows)])
            else:
                observations[name] = columns[name][rows]
                finals[name] = columns[final_name][final_rows]
            if ends_with_episode:
                observations[name][-1] = finals[name][-1]
            check_finite(name, observations[name])
            check_finite(final_name, finals[name])
        return observations, finals

    def _episode_start(self, step: int) -> int:
        """Return the first step of this step's episode or, for a step past the table's end, the table's length."""
        episode = np.searchsorted(self._stops, step, side="right")
        return int(self._stops[episode - 1]) if episode else 0

    def _find_endings(self) -> None:
        """Set `terminated`, `ended` and `scored` from the table's marks and next observations."""
        table = self._table
        boundaries = self._boundaries()
        terminated, truncated, done = (table.flag(name, boundaries) for name in FLAGS)
        self.terminated = terminated if "terminations" in table.columns else done & ~truncated
        self._has_both_flags = self.terminated & truncated
        self._has_plain_truncations = bool((truncated & ~self.terminated).any())
        # Wherever these two are one array, a time-out that is found later shows in both.
        self.scored = self.ended = boundaries | terminated | truncated | done
        if table.digests:
            following_rows = np.roll(table.rows, -1)
            breaks_off = table.digests.next_observations[table.rows] != table.digests.observations[following_rows]
            self.ended = self.ended | breaks_off
            is_unmarked = ~self.scored
            is_shuffled = (breaks_off & is_unmarked).sum() > is_unmarked.sum() / 2
            if not is_shuffled:
                self.scored = self.ended

    def _boundaries(self) -> np.ndarray:
        """Return a mask of each episode's last step, as far as the order of rows and `BOUNDARIES` show it."""
        table = self._table
        columns = table.columns
        steps = len(self)
        row_gaps = np.diff(table.rows)
        is_last = np.append(row_gaps < 0, True)
        if table.observation_offset is not None:
            is_last[:-1] |= row_gaps > 1  # a dummy row was skipped
        if table.padded_length:
            is_last[:-1] |= np.diff(table.rows // table.padded_length) != 0

        if table.is_per_step("episode_starts"):
            is_last |= np.roll(table.flag("episode_starts"), -1)
        elif "episode_starts" in columns:
            is_last[self._row_numbers("episode_starts") - 1] = True

        if "episode_ids" in columns:
            is_last[:-1] |= np.diff(table.per_step("episode_ids")) != 0

        if table.is_per_step("episode_ends"):
            is_last |= table.per_step("episode_ends") != 0
        elif "episode_ends" in columns:
            ends = self._row_numbers("episode_ends")
            are_inclusive = len(ends) > 0 and ends[-1] == steps - 1
            is_last[ends if are_inclusive else ends - 1] = True

        # Under so common a name, an array with an entry for each step is something else.
        if "indices" in columns and size_of(columns["indices"]) < steps:
            is_last[self._row_numbers("indices") - 1] = True

        is_last |= table.flag("is_last")

        if "episode_lengths" in columns:
            lengths = np.ravel(columns["episode_lengths"]).astype(np.int64)
            if lengths.sum() != steps or lengths.min() < 1:
                raise MenteeError(f"its episode_lengths should be above 0, and add up to its {steps} actions")
            is_last[lengths.cumsum() - 1] = True
        return is_last

    def _row_numbers(self, name: str) -> np.ndarray:
        """Read an array that lists where episodes meet. It may leave out the table's two ends."""
        values = np.ravel(self._table.columns[name])
        steps = len(self)
        if (values % 1).any() or (np.diff(values.astype(np.int64), prepend=-1, append=steps + 1) <= 0).any():
            raise MenteeError(f"its {name} should be a flag for each step, or rising row numbers up to {steps}")
        return values.astype(np.int64)

    def _last_steps_and_lengths(self) -> tuple[np.ndarray, np.ndarray]:
        last_steps = np.flatnonzero(self.ended)
        return last_steps, np.diff(last_steps, prepend=-1)

    def _correct_for_time_limits(self) -> None:
        """Make each time-out a truncation. Many files mark one as they mark any ending, and some not at all."""
        limit = self._time_limit
        if limit and self._may_hide_time_outs():
            self.ended[self._hidden_time_outs(limit)] = True
        last_steps, lengths = self._last_steps_and_lengths()
        has_both_flags = self._has_both_flags[last_steps]
        is_time_out = (lengths == limit) | (has_both_flags & (lengths == lengths.max()))
        # Gymnasium's time limit adds its flag to a real termination at the last step.
        is_real_termination = has_both_flags & self._has_plain_truncations
        self.terminated[last_steps[is_time_out & ~is_real_termination]] = False
        if limit and lengths.max() > limit:
            notify(f"A file has an episode of {lengths.max():,} steps, past the time limit of {limit:,}.")

    def _may_hide_time_outs(self) -> bool:
        """Whether the table has nothing that would have shown a time-out."""
        table = self._table
        if table.padded_length or table.digests or table.columns.keys() & BOUNDARIES or self._has_plain_truncations:
            return False
        if not self.observation_names:
            return False
        has_final_rows = len(table.columns[self.observation_names[0]]) > len(self) + 1
        return not has_final_rows

    def _hidden_time_outs(self, limit: int) -> np.ndarray:
        """Return each step at which the time limit fell, if the episodes' lengths or the observations show it did."""
        last_steps, lengths = self._last_steps_and_lengths()
        is_overlong = lengths > limit
        candidates: list[int] = []
        for last_step, length in zip(last_steps[is_overlong].tolist(), lengths[is_overlong].tolist(), strict=True):
            candidates += range(last_step - length + limit, last_step, limit)
        time_outs = np.array(candidates, int)
        are_multiples_of_limit = not (lengths[is_overlong] % limit).any()
        if are_multiples_of_limit:
            return time_outs
        share_of_jumps = np.mean([self._jumps_after(step) for step in time_outs[:_RESETS_TRIED]])
        return time_outs if share_of_jumps > 0.5 else np.empty(0, int)

    def _jumps_after(self, step: int) -> bool:
        """Whether the observation jumps between this step and the next, as it does at a reset."""
        nearby_steps = np.arange(step - _NEARBY_STEPS, step + _NEARBY_STEPS + 2).clip(0, len(self) - 1)
        rows = self._table.rows[nearby_steps]
        parts = [self._table.columns[name][rows].reshape(len(rows), -1) for name in self.observation_names]
        changes = np.abs(np.diff(np.hstack(parts).astype(np.float64), axis=0))
        change_here = changes[_NEARBY_STEPS]
        largest_nearby = np.delete(changes, _NEARBY_STEPS, axis=0).max(0)
        return bool((change_here > _JUMP_FACTOR * largest_nearby).any())

    def _find_observations(self) -> None:
        """Find the row of each step's observation, and the array and row of each episode's final observation."""
        table = self._table
        columns = table.columns
        rows = table.rows
        names = self.observation_names
        action_count = len(columns["actions"])
        episode_count = len(self._stops)
        last_steps = self._stops - 1

        final_count = action_count // table.padded_length if table.padded_length else episode_count
        count_with_finals = action_count + final_count
        counts = {len(columns[name]) for name in names} or {action_count}
        if len(counts) > 1 or not counts <= {action_count, action_count + 1, count_with_finals}:
            listed = " and ".join(map(str, sorted(counts)))
            raise MenteeError(f"it has {listed} observations for {action_count} actions")
        observation_count = counts.pop()

        def has_final_array(name: str) -> bool:
            return np.shape(columns.get(f"final_{name}", ())) == (episode_count, *columns[name].shape[1:])

        self._observation_rows = rows
        self._final_prefix = ""  # of the names of the arrays that hold final observations
        if table.observation_offset is not None:
            self._observation_rows = rows - table.observation_offset
            self._final_rows = self._observation_rows[last_steps] + 1
        elif observation_count == count_with_finals:
            # Each earlier episode has one more observation than it has actions.
            earlier_episodes = rows // table.padded_length if table.padded_length else self.ended.cumsum() - self.ended
            self._observation_rows = rows + earlier_episodes
            self._final_rows = self._observation_rows[last_steps] + 1
        elif all(f"next_{name}" in columns for name in names):
            self._final_prefix = "next_"
            self._final_rows = rows[last_steps]
        elif all(has_final_array(name) for name in names):
            self._final_prefix = "final_"
            self._final_rows = np.arange(episode_count)
        else:
            # The observation before a missing final one stands in for it. Only the table's last step may have its own.
            self._final_rows = rows[last_steps]
            if observation_count > action_count:
                self._final_rows[self._final_rows == action_count - 1] += 1


def check_finite(name: str, array: np.ndarray) -> np.ndarray:
    """Return the array, unless it holds a number that is not finite as float32."""
    if array.dtype.kind == "f" and not (np.abs(array) <= np.finfo(np.float32).max).all():
        raise MenteeError(f"its {name} hold NaN or infinity")
    return array
