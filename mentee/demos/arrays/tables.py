"""`Table`, the named arrays that a file holds, and `OrderedTable`, which puts their rows in the order of play.

A table is a dict of arrays with a row for each step. Its keys are these, and only the first two are required:

- `actions`.
- `observations` or, for a nested observation, an `observations/KEY` for each part.
- `rewards`.
- `next_observations`, with a row for each step, or `final_observations`, with one for each episode.
- Any of the names in `FLAGS` and `BOUNDARIES`, which mark where episodes end.

A file format's reader only has to give its arrays these names. This module copes with batches, padding and the
interleaved rows of vector environments, and `episodes.py` then finds the episodes.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from mentee.core.errors import MenteeError
from mentee.core.spaces import Spaces

# Each value is a NumPy array, or an object that is indexed like one, such as a `Column`.
Table = dict[str, Any]

# Arrays that say how an episode ended.
FLAGS = ("terminations", "truncations", "dones")
# Arrays that say only where episodes begin or end, or which rows belong to one.
BOUNDARIES = ("episode_starts", "episode_ids", "episode_lengths", "episode_ends", "indices", "is_last", "valid")
MOST_STEPS = 20_000_000

_MOST_INTERLEAVED_ENVS = 4096
_ROWS_COMPARED = 2000
_NUMBERS_PER_READ = 2**21

# Limits on guessing from the observations alone that rows are interleaved.
_FEWEST_ROWS_TO_SUSPECT = 200
_MOST_SUSPECTED_ENVS = 64
_NUMBERS_COMPARED = 32
# Each is a number's median change over some rows, as a multiple of its change from one row to the next.
_MUCH_NEARER = 0.4
_FURTHER = 1.5


class Digests(NamedTuple):
    """Hashes of each row's observation and next observation, which show which row continues which."""

    observations: np.ndarray
    next_observations: np.ndarray


class OrderedTable:
    """A table whose batches are flattened, whose interleaved environments are separated, and whose padding is skipped.

    Attributes:
        columns: The table's arrays, with batches flattened.
        observation_names: The names of the arrays that hold observations.
        padded_length: The rows for each episode, if the arrays were batches of [episodes, steps, ...].
        rows: The row of each step, in the order of play.
        digests: None unless the table has next observations.
        observation_offset: How many rows before its action a step's observation lies. None without dummy rows.
    """

    def __init__(self, table: Table, spaces: Spaces | None) -> None:
        for name, column in table.items():
            if not column.shape or column.dtype.kind not in "biuf":
                raise MenteeError(f"its {name} are not an array of numbers")
        if "actions" not in table:
            raise MenteeError("it has no array named actions")
        self.columns = dict(table)
        self.observation_names = [name for name in table if name.partition("/")[0] == "observations"]
        self.padded_length = self._flatten_batches(spaces)
        self.rows = np.arange(len(self.columns["actions"]))
        self.digests = self._digest_observations()
        self.observation_offset = self._mark_dummy_rows()
        self._put_in_order()

    def flag(self, name: str, boundaries: np.ndarray | None = None) -> np.ndarray:
        """Return the named flag for each step. It is all False if the table lacks it.

        Given `boundaries`, which marks each episode's last step, the table may hold just one flag for each episode.
        """
        values = np.zeros(len(self.rows))
        if name in self.columns:
            is_per_step = self.is_per_step(name)
            if boundaries is not None and not is_per_step and size_of(self.columns[name]) == boundaries.sum():
                values[boundaries] = np.ravel(self.columns[name])
            else:
                values = self.per_step(name)
        if not ((values == 0) | (values == 1)).all():
            raise MenteeError(f"its {name} are not all true or false")
        return values.astype(bool)

    def is_per_step(self, name: str) -> bool:
        """Whether the table has this array, with one number for each action."""
        return name in self.columns and size_of(self.columns[name]) == len(self.columns["actions"])

    def per_step(self, name: str) -> np.ndarray:
        """Return an array that has one number for each step, in the order of play."""
        column = self.columns[name]
        if not self.is_per_step(name):
            raise MenteeError(f"its {name} have shape {column.shape}, for {len(self.columns['actions'])} actions")
        return np.ravel(column)[self.rows]

    def _flatten_batches(self, spaces: Spaces | None) -> int | None:
        """Give arrays of [episodes, steps, ...] a row for each step, and return the size that their second axis had."""
        shape = self.columns["actions"].shape
        is_batched = self._is_batched(spaces)
        steps = shape[0] * shape[1] if is_batched else shape[0]
        if not 0 < steps <= MOST_STEPS:
            raise MenteeError(f"it has {steps:,} steps, and one file may have from 1 to {MOST_STEPS:,}")
        if not is_batched:
            return None
        for name, column in self.columns.items():
            if not name.startswith("final_") and _shares_batch_axes(column.shape, shape):
                self.columns[name] = column.reshape((math.prod(column.shape[:2]), *column.shape[2:]))
        return int(shape[1])

    def _is_batched(self, spaces: Spaces | None) -> bool:
        """Whether the actions' second axis is part of a batch, rather than the components of one action."""
        action_shape = self.columns["actions"].shape
        observation_shapes = [self.columns[name].shape for name in self.observation_names]
        if len(action_shape) < 2 or action_shape[1] == 1:
            return False
        if not all(_shares_batch_axes(shape, action_shape) for shape in observation_shapes):
            return False
        # Rewards and flags are scalars, so their shape is the best evidence.
        scalar_shapes = [self.columns[name].shape[:2] for name in ("rewards", *FLAGS) if name in self.columns]
        if action_shape[:2] in scalar_shapes:
            return True
        if "rewards" in self.columns:
            return False
        if spaces:
            sizes_of_one_action = (spaces.actions.empty(1).size, spaces.actions.width)
            return math.prod(action_shape[1:]) not in sizes_of_one_action
        return len(action_shape) > 2 or any(len(shape) == 3 for shape in observation_shapes)

    def _digest_observations(self) -> Digests | None:
        """Hash each row's observation and next observation, if the table has both."""
        table = self.columns
        steps = len(self.rows)
        names = [name for name in self.observation_names if f"next_{name}" in table]
        for name in names:
            next_shape = table[f"next_{name}"].shape
            if next_shape != (steps, *table[name].shape[1:]):
                raise MenteeError(f"its next_{name} have shape {next_shape}, and its {name} {table[name].shape}")
        if not names or any(len(table[name]) != steps for name in names):
            return None
        return Digests(
            observations=_digest_rows([table[name] for name in names]),
            next_observations=_digest_rows([table[f"next_{name}"] for name in names]),
        )

    def _mark_dummy_rows(self) -> int | None:
        """Mark any dummy actions as not valid, and return how many rows before its action a step's observation lies.

        Some files have a row for each observation, so one action in each episode is a dummy. RLDS has it beside the
        final observation. Dreamer and DrQ have zeros beside the first, and every other action beside the observation
        that it led to. For all other files this returns None.
        """
        table = self.columns
        rows = self.rows
        if not self.observation_names or self.padded_length or self.digests:
            return None
        if len(table[self.observation_names[0]]) != len(rows) or not table.keys() & {"is_last", "discount"}:
            return None
        is_last = self.flag("is_last") | (rows == rows[-1])
        is_first = np.roll(is_last, 1)
        actions = table["actions"]
        is_dreamer = len(actions.shape) > 1 and not actions[rows[is_first]].any() and actions[rows[is_last]].any()
        if is_dreamer:
            if "discount" in table:
                table.setdefault("terminations", self.per_step("discount") == 0)
            table["valid"] = ~is_first
            return 1
        if "is_last" not in table:
            return None
        # RLDS has an episode's flags on its dummy row. Move them up to the last real step.
        table |= {name: np.roll(self.flag(name), -1) for name in FLAGS if name in table}
        table["valid"] = ~is_last
        return 0

    def _put_in_order(self) -> None:
        """Drop padding from `rows`, and sort it so that each episode's steps are together."""
        env_count = self._env_count_from_digests(self.digests) if self.digests else self._env_count_from_marks()
        if "valid" in self.columns:
            self.rows = self.rows[self.flag("valid")]
        if env_count > 1:
            self._sort_rows_by(self.rows % env_count)
        elif self._episode_ids_are_interleaved():
            self._sort_rows_by(self.per_step("episode_ids"))
        elif self.padded_length and "valid" not in self.columns:
            self.rows = self.rows[self._played_entries(self.padded_length).ravel()]
        elif suspected := self._suspected_env_count():
            raise MenteeError(
                f"its rows seem to come from {suspected} environments in turn; add next_observations or episode_ids"
            )
        if not len(self.rows):
            raise MenteeError("none of its steps is valid")

    def _sort_rows_by(self, keys: np.ndarray) -> None:
        self.rows = self.rows[np.argsort(keys, kind="stable")]
        self.padded_length = None  # any batch was not one of [episodes, steps] after all

    def _episode_ids_are_interleaved(self) -> bool:
        if "episode_ids" not in self.columns:
            return False
        id_changes = np.diff(self.per_step("episode_ids")) != 0
        return bool(np.mean(id_changes) > 0.5)

    def _env_count_from_digests(self, digests: Digests) -> int:
        """Count interleaved environments as the distance at which a row's next observation most often turns up."""
        observations, next_observations = digests
        continues = ~self._any_flag()[:_ROWS_COMPARED]

        def matches(distance: int) -> int:
            later = observations[distance : distance + len(continues)]
            compared = len(later)
            return int((continues[:compared] & (next_observations[:compared] == later)).sum())

        furthest = min(_MOST_INTERLEAVED_ENVS, len(observations) // 2)
        best = max(range(1, furthest + 1), key=matches, default=1)
        possible_matches = continues[: len(observations) - best].sum()
        return best if matches(best) > possible_matches / 2 else 1

    def _env_count_from_marks(self) -> int:
        """Count interleaved environments whose episodes all end together, since their marks come in blocks of rows."""
        marks = self.flag("episode_starts") if self.is_per_step("episode_starts") else self._any_flag()
        # In a flat table of short episodes, those of one step could make such blocks by chance.
        largest_share = 0.5 if self.padded_length else 0.1
        if not 0 < marks.mean() <= largest_share or "valid" in self.columns or self._has_final_observations():
            return 1
        block_edges = np.flatnonzero(np.diff(marks, prepend=False, append=False))
        env_count = self.padded_length or int(np.gcd.reduce(block_edges))
        if len(marks) % env_count:
            return 1
        blocks = marks.reshape(-1, env_count)
        blocks_are_uniform = (blocks.all(1) == blocks.any(1)).all()
        return env_count if blocks_are_uniform else 1

    def _suspected_env_count(self) -> int | None:
        """Guess a number of interleaved environments from the observations, where there is nothing else to go by.

        It is the distance at which rows are far more alike than neighbouring rows are, if there is one.
        """
        telling_marks = set(BOUNDARIES) - {"episode_starts"}
        if self.digests or self.columns.keys() & telling_marks or self._has_final_observations():
            return None
        rows = self.rows[:_ROWS_COMPARED]
        parts = [self.columns[name] for name in self.observation_names]
        vectors = [part[rows] for part in parts if len(part.shape) == 2 and len(part) >= len(self.rows)]
        if not vectors or len(rows) < _FEWEST_ROWS_TO_SUSPECT:
            return None
        numbers = np.hstack(vectors)[:, :_NUMBERS_COMPARED].astype(np.float64)
        distances = range(1, min(_MOST_SUSPECTED_ENVS, len(rows) // 10) + 1)
        # [distances, numbers]: the median change of each number over so many rows.
        changes = np.array([np.median(np.abs(numbers[step:] - numbers[:-step]), axis=0) for step in distances])
        is_moving = changes.all(0)
        if not is_moving.any():
            return None
        ratios = changes[:, is_moving] / changes[0, is_moving]
        best = int(ratios.min(1).argmin())
        if ratios[best].min() > _MUCH_NEARER or ratios[best].max() > _FURTHER:
            return None
        env_count = distances[best]
        # Episodes of one length repeat themselves too.
        episode_lengths = np.diff(np.flatnonzero(self._any_flag()), prepend=-1)
        if len(episode_lengths) and np.mean(env_count % episode_lengths == 0) > 0.5:
            return None
        return env_count

    def _has_final_observations(self) -> bool:
        """Whether episodes' last observations are stored, in arrays of their own or as extra rows."""
        table = self.columns
        steps = len(table["actions"])
        return any(f"final_{name}" in table or len(table[name]) > steps for name in self.observation_names)

    def _played_entries(self, padded_length: int) -> np.ndarray:
        """Return a mask of [episodes, steps] that is False for a batch's padding."""
        flags = self._any_flag().reshape(-1, padded_length)
        if "episode_lengths" in self.columns:
            lengths = np.ravel(self.columns.pop("episode_lengths"))
            if lengths.shape != flags.shape[:1] or lengths.min() < 1 or lengths.max() > padded_length:
                raise MenteeError(f"its episode_lengths should be {len(flags)} numbers from 1 to {padded_length}")
            return np.arange(padded_length) < lengths[:, None]
        after_end = flags.cumsum(1) > flags
        if not after_end.any() or self._looks_like_padding(after_end.ravel(), flags.ravel()):
            return ~after_end
        if self.digests is None:
            raise MenteeError(
                "its arrays have two leading axes with endings inside them, and either could be time; "
                "add next_observations or episode_lengths"
            )
        return np.ones_like(after_end)

    def _looks_like_padding(self, entries: np.ndarray, flags: np.ndarray) -> bool:
        """Whether these entries are all flagged, or else are unflagged repeats of one action that earn nothing."""
        is_rewarded = "rewards" in self.columns and np.nan_to_num(self.per_step("rewards")[entries]).any()
        distinct_actions = len(np.unique(_digest_rows([self.columns["actions"]])[entries]))
        is_idle = not is_rewarded and distinct_actions == 1 and not flags[entries].any()
        return bool(flags[entries].all() or is_idle)

    def _any_flag(self) -> np.ndarray:
        """Return, for each step, whether any of `FLAGS` is set."""
        names = [name for name in FLAGS if name in self.columns and size_of(self.columns[name]) == len(self.rows)]
        return np.any([np.zeros(len(self.rows)), *map(self.per_step, names)], axis=0)


def size_of(column: Any) -> int:
    """Count the numbers in an array or a `Column`, without reading it."""
    return math.prod(column.shape)


def _shares_batch_axes(shape: tuple[int, ...], action_shape: tuple[int, ...]) -> bool:
    """Whether an array begins with the actions' [episodes, steps], or has one more step for a final observation."""
    episodes, steps = action_shape[:2]
    return shape[:2] in ((episodes, steps), (episodes, steps + 1))


def _digest_rows(columns: list[Any]) -> np.ndarray:
    """Hash each row of these columns to one number, which is equal where the rows are equal as float32."""
    digests = np.zeros(len(columns[0]), np.uint64)
    rng = np.random.default_rng(0)
    for column in columns:
        odd_weights = rng.integers(2**64, size=math.prod(column.shape[1:]), dtype=np.uint64) | np.uint64(1)
        rows_per_read = max(1, _NUMBERS_PER_READ // max(1, len(odd_weights)))
        for start in range(0, len(digests), rows_per_read):
            rows = np.arange(start, min(start + rows_per_read, len(digests)))
            with np.errstate(over="ignore"):
                # Adding zero turns -0.0 into 0.0, whose bits differ.
                numbers = column[rows].reshape(len(rows), -1).astype(np.float32, order="C") + np.float32(0)
            digests[rows] += numbers.view(np.uint32).astype(np.uint64) @ odd_weights
    return digests
