"""A table of arrays, with its steps put in the order in which they were played.

A table has `actions`, and its observations as `observations` or as several `observations/KEY`. It may have `rewards`,
successors in `next_observations` or `final_observations`, and any of the marks in `FLAGS` and `BOUNDARIES`.
"""

import math
from typing import Any

import numpy as np

from mentee.core.errors import MenteeError
from mentee.core.spaces import Spaces

Table = dict[str, Any]  # of arrays, or of what is indexed as they are

FLAGS = ("terminations", "truncations", "dones")
BOUNDARIES = ("episode_starts", "episode_ids", "episode_lengths", "episode_ends", "indices", "is_last", "valid")
MOST_STEPS = 20_000_000

_MOST_ENVIRONMENTS = 4096  # whose rows may come in turn
_ROWS_COMPARED = 2000
_NUMBERS_PER_READ = 2**21
_FEWEST_ROWS_TO_SUSPECT, _MOST_SUSPECTED, _NUMBERS_COMPARED = 200, 64, 32
# A number's usual change over some rows, as a multiple of its change from one row to the next.
_MUCH_NEARER, _FURTHER = 0.4, 1.5


class OrderedTable:
    """Batches are flattened, the rows of several environments are told apart, and padding is left out."""

    def __init__(self, table: Table, spaces: Spaces | None) -> None:
        for name, column in table.items():
            if not column.shape or column.dtype.kind not in "biuf":
                raise MenteeError(f"its {name} are not an array of numbers")
        if "actions" not in table:
            raise MenteeError("it has no array named actions")
        self.columns = dict(table)
        self.names = [name for name in table if name.partition("/")[0] == "observations"]
        self.width = self._flatten_batches(spaces)  # the rows for each episode of a batch
        self.rows = np.arange(len(self.columns["actions"]))  # of each step
        self.links = self._compare_successors()
        self.state_offset = self._mark_dummy_rows()
        self._put_in_order()

    def flag(self, name: str, boundaries: np.ndarray | None = None) -> np.ndarray:
        """For each step. Given the `boundaries`, the table may have one for each episode."""
        values = np.zeros(len(self.rows))
        if name in self.columns:
            size = size_of(self.columns[name])
            if boundaries is not None and size == boundaries.sum() != len(self.columns["actions"]):
                values[boundaries] = np.ravel(self.columns[name])
            else:
                values = self.per_step(name)
        if not ((values == 0) | (values == 1)).all():
            raise MenteeError(f"its {name} are not all true or false")
        return values.astype(bool)

    def per_step(self, name: str) -> np.ndarray:
        column, steps = self.columns[name], len(self.columns["actions"])
        if size_of(column) != steps:
            raise MenteeError(f"its {name} have shape {column.shape}, for {steps} actions")
        return np.ravel(column)[self.rows]

    def _flatten_batches(self, spaces: Spaces | None) -> int | None:
        """Arrays of [episodes, steps, ...] get a row for each step. Gives the size that their second axis had."""
        shape = self.columns["actions"].shape
        batched = self._is_batched(spaces)
        if not 0 < (steps := math.prod(shape[: 1 + batched])) <= MOST_STEPS:
            raise MenteeError(f"it has {steps:,} steps, and one file may have from 1 to {MOST_STEPS:,}")
        if not batched:
            return None
        for name, column in self.columns.items():
            if not name.startswith("final_") and column.shape[:2] in (shape[:2], (shape[0], shape[1] + 1)):
                self.columns[name] = column.reshape((math.prod(column.shape[:2]), *column.shape[2:]))
        return int(shape[1])

    def _is_batched(self, spaces: Spaces | None) -> bool:
        actions, shapes = self.columns["actions"].shape, [self.columns[name].shape for name in self.names]
        if len(actions) < 2 or actions[1] == 1:
            return False
        if any(shape[:2] not in (actions[:2], (actions[0], actions[1] + 1)) for shape in shapes):
            return False
        scalars = [self.columns[name].shape[:2] for name in ("rewards", *FLAGS) if name in self.columns]
        if actions[:2] in scalars or "rewards" in self.columns:
            return actions[:2] in scalars
        if spaces:
            return math.prod(actions[1:]) not in (spaces.actions.empty(1).size, spaces.actions.width)
        return len(actions) > 2 or any(len(shape) == 3 for shape in shapes)

    def _compare_successors(self) -> tuple[np.ndarray, np.ndarray] | None:
        """A digest of each row's observation and one of its successor, if the table has both."""
        table, steps = self.columns, len(self.rows)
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
        table, rows = self.columns, self.rows
        is_one_each = self.names and not self.width and not self.links and len(table[self.names[0]]) == len(rows)
        if not is_one_each or not table.keys() & {"is_last", "discount"}:
            return None
        last = self.flag("is_last") | (rows == rows[-1])
        first, actions = np.roll(last, 1), table["actions"]
        if len(actions.shape) > 1 and not actions[rows[first]].any() and actions[rows[last]].any():
            if "discount" in table:
                table.setdefault("terminations", self.per_step("discount") == 0)
            table["valid"] = ~first
            return 1
        if "is_last" not in table:
            return None
        table |= {name: np.roll(self.flag(name), -1) for name in FLAGS if name in table}
        table["valid"] = ~last
        return 0

    def _put_in_order(self) -> None:
        """Rows of several environments may come in turn, and batches may be padded."""
        lanes = self._environments()
        if "valid" in self.columns:
            self.rows = self.rows[self.flag("valid")]
        if lanes > 1:
            self.width, self.rows = None, self.rows[np.argsort(self.rows % lanes, kind="stable")]
        elif "episode_ids" in self.columns and np.mean(np.diff(ids := self.per_step("episode_ids")) != 0) > 0.5:
            self.width, self.rows = None, self.rows[np.argsort(ids, kind="stable")]
        elif self.width and "valid" not in self.columns:
            self.rows = self.rows[self._unpadded().ravel()]
        elif suspected := self._suspected_environments():
            raise MenteeError(
                f"its rows seem to come from {suspected} environments in turn; add next_observations or episode_ids"
            )
        if not len(self.rows):
            raise MenteeError("none of its steps is valid")

    def _environments(self) -> int:
        """The distance at which rows most often go on from one another."""
        if self.links is None:
            return self._environments_in_step()
        states, successors = self.links
        going_on = ~self._any_flag()[:_ROWS_COMPARED]
        count = len(going_on)

        def matches(distance: int) -> int:
            later = states[distance : distance + count]
            return int((going_on[: len(later)] & (successors[: len(later)] == later)).sum())

        best = max(range(1, min(_MOST_ENVIRONMENTS, len(states) // 2) + 1), key=matches, default=1)
        return best if matches(best) > going_on[: len(states) - best].sum() / 2 else 1

    def _environments_in_step(self) -> int:
        """Without successors. Environments whose episodes all end together leave their marks in blocks of rows."""
        has_starts = "episode_starts" in self.columns and size_of(self.columns["episode_starts"]) == len(self.rows)
        marks = self.flag("episode_starts") if has_starts else self._any_flag()
        # In a flat table of short episodes, those of one step could make such blocks by chance.
        if not 0 < marks.mean() <= (0.5 if self.width else 0.1) or "valid" in self.columns or self._has_finals():
            return 1
        lanes = self.width or int(np.gcd.reduce(np.flatnonzero(np.diff(marks, prepend=False, append=False))))
        if len(marks) % lanes:
            return 1
        blocks = marks.reshape(-1, lanes)
        return lanes if (blocks.all(1) == blocks.any(1)).all() else 1

    def _suspected_environments(self) -> int | None:
        """With nothing else to go by: the distance at which rows are far more alike than neighbours are, if any."""
        if self.links or self.columns.keys() & {*BOUNDARIES} - {"episode_starts"} or self._has_finals():
            return None
        rows = self.rows[:_ROWS_COMPARED]
        parts = [self.columns[name] for name in self.names]
        vectors = [part[rows] for part in parts if len(part.shape) == 2 and len(part) >= len(self.rows)]
        if not vectors or len(rows) < _FEWEST_ROWS_TO_SUSPECT:
            return None
        numbers = np.hstack(vectors)[:, :_NUMBERS_COMPARED].astype(np.float64)
        distances = range(1, min(_MOST_SUSPECTED, len(rows) // 10) + 1)
        changes = np.array([np.median(np.abs(numbers[step:] - numbers[:-step]), axis=0) for step in distances])
        if not (moving := changes.all(0)).any():
            return None
        ratios = changes[:, moving] / changes[0, moving]
        lanes = distances[int(ratios.min(1).argmin())]
        if ratios[lanes - 1].min() > _MUCH_NEARER or ratios[lanes - 1].max() > _FURTHER:
            return None
        # Episodes of one length repeat themselves too.
        lengths = np.diff(np.flatnonzero(self._any_flag()), prepend=-1)
        return None if len(lengths) and np.mean(lanes % lengths == 0) > 0.5 else lanes

    def _has_finals(self) -> bool:
        table = self.columns
        return any(f"final_{name}" in table or len(table[name]) > len(table["actions"]) for name in self.names)

    def _unpadded(self) -> np.ndarray:
        """[episodes, steps]: which entries of a batch were played."""
        assert self.width
        flags, steps = self._any_flag().reshape(-1, self.width), np.arange(self.width)
        if "episode_lengths" in self.columns:
            lengths = np.ravel(self.columns.pop("episode_lengths"))
            if lengths.shape != flags.shape[:1] or lengths.min() < 1 or lengths.max() > self.width:
                raise MenteeError(f"its episode_lengths should be {len(flags)} numbers from 1 to {self.width}")
            return steps < lengths[:, None]
        if not (later := flags.cumsum(1) > flags).any():
            return ~later
        idle = "rewards" not in self.columns or not np.nan_to_num(self.per_step("rewards")[later.ravel()]).any()
        alike = len(np.unique(_digests([self.columns["actions"]])[later.ravel()])) == 1
        if flags[later].all() or (idle and alike and not flags[later].any()):
            return ~later
        if self.links is None:
            raise MenteeError(
                "its arrays have two leading axes with endings inside them, and either could be time; "
                "add next_observations or episode_lengths"
            )
        return np.ones_like(later)

    def _any_flag(self) -> np.ndarray:
        flags = [name for name in FLAGS if name in self.columns and size_of(self.columns[name]) == len(self.rows)]
        return np.any([np.zeros(len(self.rows)), *map(self.per_step, flags)], axis=0)


def size_of(column: Any) -> int:
    return math.prod(column.shape)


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
