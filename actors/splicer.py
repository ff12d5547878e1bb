"""`Splicer`: makes rollouts from environments that spend a step on each reset, and leaves those steps out.

Such a step is no transition, and the other rows cannot wait for it. So each row falls behind by its own number of
resets, and cutting all rows to one length would lose steps from the middle of episodes. Instead, a column of a rollout
goes on after each ending with the oldest episode that no column has taken, from whichever row played it. That keeps the
columns level. Every transition is used once, every episode stays whole, and a few steps wait for the next rollout.
"""

from collections.abc import Callable

import numpy as np

from mentee.core.errors import MenteeError
from mentee.core.rollout import Rollout
from mentee.core.spaces import Arrays

Play = Callable[[int], tuple[Rollout, np.ndarray]]
"""Takes this many steps. Returns them, resets included, and whether each led to the first frame of an episode."""

_STEP_FIELDS = ("actions", "log_probs", "rewards", "terminated", "truncated", "values")
_LONGEST_WAIT = 10_000  # in steps of one row


class Splicer:
    """A log of the steps played since every row began an episode together, and each column's place in that log.

    The log is flat: step t of row n has the index t × width + n.
    """

    def __init__(self, slots: list[int], stack: int) -> None:
        self.slots = slots
        self._width = len(slots)
        self._stack = stack
        self._steps: Arrays = {"ended": np.empty(0, bool)}
        self._frames: Arrays = {}  # step i saw frame i + (stack - 1) × width
        self._finals: Arrays = {}  # in the order of the steps that led to them
        self._starts = np.empty(0, np.int64)  # the first step of each episode that no column has taken
        self._places = np.arange(self._width)  # each column's next step
        self._elapsed = np.zeros(self._width, np.int64)

    def take(self, length: int, play: Play) -> Rollout:
        """Return the next rollout of `length` steps, and play as many as that takes."""
        places = self._walk(length, play)
        taken = places[:-1]
        steps = {name: array.take(taken, axis=0) for name, array in self._steps.items()}
        ended = steps.pop("ended")
        final_rows = np.flatnonzero(self._steps["ended"]).searchsorted(taken.T[ended.T])
        # A stack that would reach back past its episode's start repeats the first frame.
        ages = np.minimum(np.arange(self._stack - 1, 0, -1)[:, None], self._elapsed)
        frame_rows = np.vstack([places[0] - ages * self._width, places]) + (self._stack - 1) * self._width
        rollout = Rollout(
            observations={name: frames.take(frame_rows, axis=0) for name, frames in self._frames.items()},
            final_observations={name: frames[final_rows] for name, frames in self._finals.items()},
            slots=np.array(self.slots),
            elapsed=self._elapsed,
            versions=steps.pop("versions").min(0),
            **steps,
        )
        self._elapsed = np.where(ended.any(0), ended[::-1].argmax(0), self._elapsed + length)
        self._places = places[-1]
        self._forget()
        return rollout

    def _walk(self, length: int, play: Play) -> np.ndarray:
        """Return each column's next steps, and the one after them, as [length + 1, width]."""
        places = np.empty((length + 1, self._width), np.int64)
        places[0] = self._places
        for t in range(length):
            if places[t].max() >= len(self._steps["ended"]):
                self._append(*play(length - t))
            np.add(places[t], self._width, out=places[t + 1])
            (columns,) = self._steps["ended"].take(places[t]).nonzero()
            if len(columns) > len(self._starts):
                self._append(*play(length - t))
            places[t + 1, columns] = self._starts[: len(columns)]
            self._starts = self._starts[len(columns) :]
        return places

    def _append(self, played: Rollout, began: np.ndarray) -> None:
        first = len(self._steps["ended"])
        self._starts = np.concatenate([self._starts, first + self._width + np.flatnonzero(began)])
        ended = played.ended
        steps = {name: array for name in _STEP_FIELDS if (array := getattr(played, name)) is not None}
        steps |= {"ended": ended, "versions": played.versions[None].repeat(len(ended), 0)}
        # Its first stack is already in the log, unless that is new.
        known = self._stack if self._frames else 0
        rows, times = ended.T.nonzero()
        by_time = (times * self._width + rows).argsort()
        _extend(self._steps, {name: _flat(array) for name, array in steps.items()})
        _extend(self._frames, {name: _flat(frames[known:]) for name, frames in played.observations.items()})
        _extend(self._finals, {name: frames[by_time] for name, frames in played.final_observations.items()})

    def _forget(self) -> None:
        """Drop the part of the log that every column has passed."""
        passed = self._starts.min(initial=self._places.min()) // self._width * self._width
        endings = np.count_nonzero(self._steps["ended"][:passed])
        for table, count in ((self._steps, passed), (self._frames, passed), (self._finals, endings)):
            table.update({name: array[count:] for name, array in table.items()})
        self._places = self._places - passed
        self._starts = self._starts - passed
        if len(self._steps["ended"]) > _LONGEST_WAIT * self._width:
            raise MenteeError(
                f"One episode of the vector environment has lasted while another row was reset {_LONGEST_WAIT:,} "
                "times. Give the environment a time limit, or the autoreset mode SAME_STEP."
            )


def _flat(array: np.ndarray) -> np.ndarray:
    return array.reshape(-1, *array.shape[2:])


def _extend(table: Arrays, more: Arrays) -> None:
    for name, array in more.items():
        table[name] = np.concatenate([table[name], array]) if name in table else array
