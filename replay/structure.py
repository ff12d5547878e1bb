"""Finds the episodes in a table of arrays, however they are marked. Every array format is read through this.

A table has `actions`, and its observations as `observations` or as several `observations/KEY`. It may have `rewards`,
successors in `next_observations` or `final_observations`, and any of the marks in `FLAGS` and `BOUNDARIES`. Only a few
numbers for each step are held in memory. Observations and actions are read as they are asked for.
"""

import math
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import numpy as np

from mentee.core.errors import MenteeError, notify
from mentee.core.spaces import Arrays, Spaces

Table = dict[str, Any]  # of arrays, or of what is indexed as they are

FLAGS = ("terminations", "truncations", "dones")
BOUNDARIES = ("episode_starts", "episode_ids", "episode_lengths", "episode_ends", "indices", "is_last", "valid")
MOST_STEPS = 20_000_000

_MOST_ENVIRONMENTS = 4096  # whose rows may come in turn
_ROWS_COMPARED = 2000
_NUMBERS_PER_READ = 2**21
# A reset shows as a jump this many times any of those nearby.
_JUMP, _NEARBY, _RESETS_TRIED = 3, 8, 20


class Structure:
    """The table's steps, in the order in which they were played."""

    terminated: np.ndarray
    ended: np.ndarray
    scored: np.ndarray  # the endings that are real. In a shuffled table, each row is cut off from the next too

    def __init__(self, table: Table, spaces: Spaces | None = None, exact: bool = False) -> None:
        """`spaces` are those of the environment, if it is known. An `exact` table's flags are never doubted."""
        for name, column in table.items():
            if not column.shape or column.dtype.kind not in "biuf":
                raise MenteeError(f"its {name} are not an array of numbers")
        if "actions" not in table:
            raise MenteeError("it has no array named actions")
        self._table, self._limit = dict(table), spaces and spaces.time_limit
        self.names = [name for name in table if name.partition("/")[0] == "observations"]
        self._width = self._flatten_batches(spaces)
        self._rows = np.arange(len(self._table["actions"]))
        self._links = self._compare_successors()
        self._state_offset = self._mark_dummy_rows()
        self._put_in_order()
        self._find_endings()
        if not exact:
            self._correct_for_time_limits()
        self._find_observations()
        self.rewards = checked("rewards", self._per_step("rewards")) if "rewards" in table else None

    def __len__(self) -> int:
        return len(self._rows)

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
        return checked("actions", self._table["actions"][self._rows[span]])

    def observations(self, span: slice, stack: int = 1) -> tuple[Arrays, Arrays]:
        """A rollout's `observations` and `final_observations` for these steps, on the environment's own scale."""
        steps = np.arange(span.start - stack + 1, span.stop + 1).clip(min=span.start - self.elapsed(span.start))
        steps[-1] -= self.ended[span.stop - 1]
        rows = self._states[steps]
        final_rows = self._final_rows[slice(*np.searchsorted(self._ends, [span.start, span.stop], side="right"))]
        seen, finals = {}, {}
        for name in self.names:
            if (source := self._final_prefix + name) == name:
                seen[name], finals[name] = np.split(self._table[name][np.r_[rows, final_rows]], [len(rows)])
            else:
                seen[name], finals[name] = self._table[name][rows], self._table[source][final_rows]
            if self.ended[span.stop - 1]:
                seen[name][-1] = finals[name][-1]
            checked(name, seen[name])
            checked(source, finals[name])
        return seen, finals

    def _flatten_batches(self, spaces: Spaces | None) -> int | None:
        """Arrays of [episodes, steps, ...] get a row for each step. Gives the size that their second axis had."""
        shape = self._table["actions"].shape
        batched = self._is_batched(spaces)
        if not 0 < (steps := math.prod(shape[: 1 + batched])) <= MOST_STEPS:
            raise MenteeError(f"it has {steps:,} steps, and one file may have from 1 to {MOST_STEPS:,}")
        if not batched:
            return None
        for name, column in self._table.items():
            if not name.startswith("final_") and column.shape[:2] in (shape[:2], (shape[0], shape[1] + 1)):
                self._table[name] = column.reshape((math.prod(column.shape[:2]), *column.shape[2:]))
        return int(shape[1])

    def _is_batched(self, spaces: Spaces | None) -> bool:
        actions, shapes = self._table["actions"].shape, [self._table[name].shape for name in self.names]
        if len(actions) < 2 or actions[1] == 1:
            return False
        if any(shape[:2] not in (actions[:2], (actions[0], actions[1] + 1)) for shape in shapes):
            return False
        scalars = [self._table[name].shape[:2] for name in ("rewards", *FLAGS) if name in self._table]
        if actions[:2] in scalars or "rewards" in self._table:
            return actions[:2] in scalars
        if spaces:
            return math.prod(actions[1:]) not in (spaces.actions.empty(1).size, spaces.actions.width)
        return len(actions) > 2 or any(len(shape) == 3 for shape in shapes)

    def _compare_successors(self) -> tuple[np.ndarray, np.ndarray] | None:
        """A digest of each row's observation and one of its successor, if the table has both."""
        table, steps = self._table, len(self._rows)
        names = [name for name in self.names if f"next_{name}" in table]
        for name in names:
            if (shape := table[f"next_{name}"].shape) != (steps, *table[name].shape[1:]):
                raise MenteeError(f"its next_{name} have shape {shape}, and its {name} {table[name].shape}")
        if not names or any(len(table[name]) != steps for name in names):
            return None
        return _digests([table[name] for name in names]), _digests([table[f"next_{name}"] for name in names])

    def _mark_dummy_rows(self) -> int | None:
        """Some files have a row for each observation, so one action in each episode is a dummy.

        RLDS has it beside the final observation. Dreamer and DrQ have zeros beside the first, and every other action
        beside the observation that it led to. For such files, this gives how many rows earlier a step's observation is.
        """
        table, rows = self._table, self._rows
        is_one_each = self.names and not self._width and not self._links and len(table[self.names[0]]) == len(rows)
        if not is_one_each or not table.keys() & {"is_last", "discount"}:
            return None
        last = self._flag("is_last") | (rows == rows[-1])
        first, actions = np.roll(last, 1), table["actions"]
        if len(actions.shape) > 1 and not actions[rows[first]].any() and actions[rows[last]].any():
            if "discount" in table:
                table.setdefault("terminations", self._per_step("discount") == 0)
            table["valid"] = ~first
            return 1
        if "is_last" not in table:
            return None
        table |= {name: np.roll(self._flag(name), -1) for name in FLAGS if name in table}
        table["valid"] = ~last
        return 0

    def _put_in_order(self) -> None:
        """Rows of several environments may come in turn, and batches may be padded."""
        lanes = self._environments()
        if "valid" in self._table:
            self._rows = self._rows[self._flag("valid")]
        if lanes > 1:
            self._width, self._rows = None, self._rows[np.argsort(self._rows % lanes, kind="stable")]
        elif "episode_ids" in self._table and np.mean(np.diff(ids := self._per_step("episode_ids")) != 0) > 0.5:
            self._width, self._rows = None, self._rows[np.argsort(ids, kind="stable")]
        elif self._width and "valid" not in self._table:
            self._rows = self._rows[self._unpadded().ravel()]
        if not len(self._rows):
            raise MenteeError("none of its steps is valid")

    def _environments(self) -> int:
        """The distance at which rows most often go on from one another."""
        if self._links is None:
            return self._environments_in_step()
        states, successors = self._links
        going_on = ~self._any_flag()[:_ROWS_COMPARED]
        count = len(going_on)

        def matches(distance: int) -> int:
            later = states[distance : distance + count]
            return int((going_on[: len(later)] & (successors[: len(later)] == later)).sum())

        best = max(range(1, min(_MOST_ENVIRONMENTS, len(states) // 2) + 1), key=matches, default=1)
        return best if matches(best) > going_on[: len(states) - best].sum() / 2 else 1

    def _environments_in_step(self) -> int:
        """Without successors. Environments whose episodes all end together leave their marks in blocks of rows."""
        has_starts = "episode_starts" in self._table and _size(self._table["episode_starts"]) == len(self._rows)
        marks = self._flag("episode_starts") if has_starts else self._any_flag()
        # In a flat table of short episodes, those of one step could make such blocks by chance.
        if not 0 < marks.mean() <= (0.5 if self._width else 0.1) or "valid" in self._table or self._has_finals():
            return 1
        lanes = self._width or int(np.gcd.reduce(np.flatnonzero(np.diff(marks, prepend=False, append=False))))
        if len(marks) % lanes:
            return 1
        blocks = marks.reshape(-1, lanes)
        return lanes if (blocks.all(1) == blocks.any(1)).all() else 1

    def _has_finals(self) -> bool:
        table = self._table
        return any(f"final_{name}" in table or len(table[name]) > len(table["actions"]) for name in self.names)

    def _unpadded(self) -> np.ndarray:
        """[episodes, steps]: which entries of a batch were played."""
        assert self._width
        flags, steps = self._any_flag().reshape(-1, self._width), np.arange(self._width)
        if "episode_lengths" in self._table:
            lengths = np.ravel(self._table.pop("episode_lengths"))
            if lengths.shape != flags.shape[:1] or lengths.min() < 1 or lengths.max() > self._width:
                raise MenteeError(f"its episode_lengths should be {len(flags)} numbers from 1 to {self._width}")
            return steps < lengths[:, None]
        if not (later := flags.cumsum(1) > flags).any():
            return ~later
        idle = "rewards" not in self._table or not np.nan_to_num(self._per_step("rewards")[later.ravel()]).any()
        alike = len(np.unique(_digests([self._table["actions"]])[later.ravel()])) == 1
        if flags[later].all() or (idle and alike and not flags[later].any()):
            return ~later
        if self._links is None:
            raise MenteeError(
                "its arrays have two leading axes with endings inside them, and either could be time; "
                "add next_observations or episode_lengths"
            )
        return np.ones_like(later)

    def _find_endings(self) -> None:
        boundaries = self._boundaries()
        terminated, truncated, done = (self._flag(name, boundaries) for name in FLAGS)
        self.terminated = terminated if "terminations" in self._table else done & ~truncated
        self._both_flags = self.terminated & truncated
        self._has_plain_truncations = bool((truncated & ~self.terminated).any())
        self.scored = self.ended = boundaries | terminated | truncated | done
        if self._links is not None:
            states, successors = self._links
            self.ended = self.ended | (successors[self._rows] != states[np.roll(self._rows, -1)])
            if (self.ended & ~self.scored).sum() <= (~self.scored).sum() / 2:
                self.scored = self.ended

    def _boundaries(self) -> np.ndarray:
        """The last step of each episode, as far as marks other than flags show it."""
        table, steps = self._table, len(self._rows)
        last = np.append(np.diff(self._rows) < 0, True)
        if self._state_offset is not None:
            last[:-1] |= np.diff(self._rows) > 1
        if self._width:
            last[:-1] |= np.diff(self._rows // self._width) != 0
        if "episode_starts" in table and _size(table["episode_starts"]) == len(table["actions"]):
            last |= np.roll(self._flag("episode_starts"), -1)
        elif "episode_starts" in table:
            last[_positions("episode_starts", np.ravel(table["episode_starts"]), steps) - 1] = True
        if "episode_ids" in table:
            last[:-1] |= np.diff(self._per_step("episode_ids")) != 0
        if "episode_ends" in table and _size(table["episode_ends"]) == len(table["actions"]):
            last |= self._per_step("episode_ends") != 0
        elif "episode_ends" in table:
            ends = _positions("episode_ends", np.ravel(table["episode_ends"]), steps)
            last[ends if steps - 1 in ends[-1:] else ends - 1] = True
        # Under so common a name, an array with an entry for each step is something else.
        if "indices" in table and _size(table["indices"]) < steps:
            last[_positions("indices", np.ravel(table["indices"]), steps) - 1] = True
        last |= self._flag("is_last")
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
        marked = self._width or self._links or self._table.keys() & BOUNDARIES or self._has_plain_truncations
        return bool(self.names) and not marked and len(self._table[self.names[0]]) <= len(self._rows) + 1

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
        rows = self._rows[np.arange(step - _NEARBY, step + _NEARBY + 2).clip(0, len(self._rows) - 1)]
        parts = [self._table[name][rows].reshape(len(rows), -1) for name in self.names]
        changes = np.abs(np.diff(np.hstack(parts).astype(np.float64), axis=0))
        return bool((changes[_NEARBY] > _JUMP * np.delete(changes, _NEARBY, axis=0).max(0)).any())

    def _find_observations(self) -> None:
        """The row of each step's observation, and of each episode's last. Failing that, the one before stands in."""
        table, rows, steps = self._table, self._rows, len(self._table["actions"])
        self._ends = np.flatnonzero(self.ended) + 1
        lasts, episodes = self._ends - 1, len(self._ends)
        counts = {len(table[name]) for name in self.names} or {steps}
        with_finals = steps + (steps // self._width if self._width else episodes)
        if len(counts) > 1 or not counts <= {steps, steps + 1, with_finals}:
            raise MenteeError(f"it has {' and '.join(map(str, sorted(counts)))} observations for {steps} actions")
        self._states, self._final_prefix, (count,) = rows, "", counts
        if self._state_offset is not None:
            self._states = rows - self._state_offset
            self._final_rows = self._states[lasts] + 1
        elif count == with_finals:
            self._states = rows + (rows // self._width if self._width else self.ended.cumsum() - self.ended)
            self._final_rows = self._states[lasts] + 1
        elif all(f"next_{name}" in table for name in self.names):
            self._final_prefix, self._final_rows = "next_", rows[lasts]
        elif all(np.shape(table.get(f"final_{name}", ())) == (episodes, *table[name].shape[1:]) for name in self.names):
            self._final_prefix, self._final_rows = "final_", np.arange(episodes)
        else:
            self._final_rows = rows[lasts] + (rows[lasts] == steps - 1) * (count - steps)

    def _any_flag(self) -> np.ndarray:
        flags = [name for name in FLAGS if name in self._table and _size(self._table[name]) == len(self._rows)]
        return np.any([np.zeros(len(self._rows)), *map(self._per_step, flags)], axis=0)

    def _flag(self, name: str, boundaries: np.ndarray | None = None) -> np.ndarray:
        """For each step. Given the `boundaries`, the table may have one for each episode."""
        values = np.zeros(len(self._rows))
        if name in self._table:
            size = _size(self._table[name])
            if boundaries is not None and size == boundaries.sum() != len(self._table["actions"]):
                values[boundaries] = np.ravel(self._table[name])
            else:
                values = self._per_step(name)
        if not ((values == 0) | (values == 1)).all():
            raise MenteeError(f"its {name} are not all true or false")
        return values.astype(bool)

    def _per_step(self, name: str) -> np.ndarray:
        column, steps = self._table[name], len(self._table["actions"])
        if _size(column) != steps:
            raise MenteeError(f"its {name} have shape {column.shape}, for {steps} actions")
        return np.ravel(column)[self._rows]


def checked(name: str, array: np.ndarray) -> np.ndarray:
    if array.dtype.kind == "f" and not (np.abs(array) <= np.finfo(np.float32).max).all():
        raise MenteeError(f"its {name} hold NaN or infinity")
    return array


def _size(column: Any) -> int:
    return math.prod(column.shape)


def _positions(name: str, values: np.ndarray, steps: int) -> np.ndarray:
    """Of boundaries between rows. Those at the table's two ends may be left out."""
    if (values % 1).any() or (np.diff(values.astype(np.int64), prepend=-1, append=steps + 1) <= 0).any():
        raise MenteeError(f"its {name} should be a flag for each step, or rising row numbers up to {steps}")
    return values.astype(np.int64)


def _digests(columns: list[Any]) -> np.ndarray:
    """A number for each row, which is equal where the rows are equal as float32."""
    digests, rng = np.zeros(len(columns[0]), np.uint64), np.random.default_rng(0)
    for column in columns:
        weights = rng.integers(2**64, size=math.prod(column.shape[1:]), dtype=np.uint64) | np.uint64(1)
        count = max(1, _NUMBERS_PER_READ // max(1, len(weights)))
        for start in range(0, len(digests), count):
            rows = np.arange(start, min(start + count, len(digests)))
            with np.errstate(over="ignore"):
                numbers = column[rows].reshape(len(rows), -1).astype(np.float32, order="C") + np.float32(0)
            digests[rows] += numbers.view(np.uint32).astype(np.uint64) @ weights
    return digests
