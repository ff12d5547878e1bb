"""Plain demonstration files: NumPy archives with one row for each step, and episodes end to end."""

import io
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from itertools import pairwise
from pathlib import Path
from tokenize import TokenError

import numpy as np
import psutil

from mentee.core.action_log import differences
from mentee.core.errors import MenteeError
from mentee.core.rollout import Rollout
from mentee.core.settings import EnvSettings
from mentee.core.spaces import VECTOR, Arrays, Choice, Image, Numbers, Spaces

FORMAT_VERSION = 1

# Each array that is read, and what other libraries call it. A nested observation's parts are `observations/key`.
_NAMES = {
    "observations": ("observation", "obs"),
    "next_observations": ("next_observation", "next_obs"),
    "actions": ("action", "acts"),
    "rewards": ("reward", "rews"),
    "terminations": ("terminated", "terminals"),
    "truncations": ("truncated", "timeouts"),
    "dones": ("done",),
    "format_version": (),
    "env": (),
}


class NpzFile:
    def __init__(self, path: Path) -> None:
        self._arrays = _load(path)
        if not np.array_equal(self._arrays.get("format_version", FORMAT_VERSION), FORMAT_VERSION):
            raise MenteeError(f"its format_version is not {FORMAT_VERSION}, so it comes from a newer Mentee")
        self._actions = self._array("actions")
        if not (steps := len(self._actions)):
            raise MenteeError("it has no steps")
        # Absent rewards are NaN, so that whatever needs them can tell.
        self._rewards = self._column("rewards") if "rewards" in self._arrays else np.full(steps, np.nan)
        truncated = self._flags("truncations") if "truncations" in self._arrays else np.zeros(steps, bool)
        dones = self._flags("dones") if "dones" in self._arrays else np.zeros(steps, bool)
        only_dones = "dones" in self._arrays and "terminations" not in self._arrays
        self._terminated = dones & ~truncated if only_dones else self._flags("terminations")
        ends = np.flatnonzero((self._terminated | truncated | dones)[:-1]) + 1
        self._episodes = [slice(start, stop) for start, stop in pairwise([0, *ends.tolist(), steps])]
        counts = {name: len(self._array(name)) for name in self._arrays if name.startswith("observations")}
        if not counts:
            raise MenteeError("it has no array named observations")
        for name, count in counts.items():
            if count not in (steps, steps + 1, steps + len(self._episodes)):
                raise MenteeError(f"it has {count} {name} for {steps} actions")

    def scores(self) -> list[tuple[int, float]]:
        """The steps and score of each episode."""
        return [(len(self._rewards[episode]), float(self._rewards[episode].sum())) for episode in self._episodes]

    def rollouts(self, settings: EnvSettings, spaces: Spaces) -> Iterator[Rollout]:
        recorded = EnvSettings.model_validate_json(str(self._arrays["env"])) if "env" in self._arrays else settings
        if misfits := differences(recorded, settings):
            raise MenteeError(f"it was recorded under other settings: {'; '.join(misfits)}")
        parts = {image.name: [self._frames(image, spaces.stack)] for image in spaces.images}
        if spaces.vector_parts:
            parts[VECTOR] = [self._frames(part, spaces.stack) for part in spaces.vector_parts]
        actions = spaces.actions.from_env(self._actions)
        for episode in self._episodes:
            frames = {name: np.concatenate(list(map(next, games)), axis=-1) for name, games in parts.items()}
            yield Rollout.of_game(
                frames, spaces.stack, actions[episode], self._rewards[episode], self._terminated[episode]
            )

    def _frames(self, part: Numbers | Choice | Image, stack: int) -> Iterator[np.ndarray]:
        """Each episode's observations and then its final one, for which the last stands in where the file has none."""
        name, steps = "/".join(["observations", *map(str, part.path)]), len(self._actions)
        array = self._array(name)
        following = self._array(f"next_{name}") if f"next_{name}" in self._arrays else None
        if following is not None and following.shape != (steps, *array.shape[1:]):
            raise MenteeError(f"its next_{name} have shape {following.shape}, and its {name} {array.shape}")
        for number, episode in enumerate(self._episodes):
            if len(array) == steps + len(self._episodes):
                game = array[episode.start + number : episode.stop + number + 1]
            elif following is not None:
                game = np.concatenate([array[episode], following[episode][-1:]])
            else:
                final = steps if len(array) > steps == episode.stop else episode.stop - 1
                game = array[np.r_[episode, final]]
            yield _images(game, part, stack) if isinstance(part, Image) else _numbers(game, part)

    def _array(self, name: str) -> np.ndarray:
        if name not in self._arrays:
            raise MenteeError(f"it has no array named {name}")
        array = self._arrays[name]
        if array.ndim == 0 or array.dtype.kind not in "biuf":
            raise MenteeError(f"its {name} are not an array of numbers")
        if array.dtype.kind == "f" and not (np.abs(array) <= np.finfo(np.float32).max).all():
            raise MenteeError(f"its {name} hold NaN or infinity")
        return array

    def _column(self, name: str) -> np.ndarray:
        array = self._array(name)
        if array.size != len(self._actions):
            raise MenteeError(f"its {name} have shape {array.shape}, for {len(self._actions)} actions")
        return array.reshape(-1).astype(np.float64)

    def _flags(self, name: str) -> np.ndarray:
        column = self._column(name)
        if not np.isin(column, (0, 1)).all():
            raise MenteeError(f"its {name} are not all true or false")
        return column.astype(bool)


def npz_bytes(games: Iterable[Rollout], settings: EnvSettings, spaces: Spaces) -> bytes:
    """For environments whose observation is a single array."""
    parts: list[dict[str, np.ndarray]] = []
    for game in games:
        (frames,) = game.observations.values()
        parts.append(
            {
                "observations": frames[spaces.stack - 1 : -1, 0],
                "actions": np.asarray(spaces.actions.to_env(game.actions[:, 0])),
                "rewards": game.rewards[:, 0],
                "terminations": game.terminated[:, 0],
                "truncations": game.truncated[:, 0],
            }
        )
    arrays = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
    arrays |= {"format_version": np.array(FORMAT_VERSION), "env": np.array(settings.model_dump_json())}
    np.savez_compressed(archive := io.BytesIO(), allow_pickle=False, **arrays)
    return archive.getvalue()


def _images(array: np.ndarray, image: Image, stack: int) -> np.ndarray:
    if array.dtype != np.uint8 and (array.min() < 0 or array.max() > 255 or (array % 1).any()):
        raise MenteeError("its images are not whole numbers from 0 to 255")
    (height, width, channels), shape = image.shape, array.shape[1:]
    if shape == image.native_shape:
        return np.stack([image.encode(frame) for frame in array])
    if channels == 1 and shape in ((stack, height, width), (1, height, width)):
        array = array[:, -1]
    elif channels == 1 and shape == (height, width, stack) and stack != 3:  # three could as well be colours
        array = array[..., -1]
    elif shape != image.shape and (*shape, 1) != image.shape:
        raise MenteeError(f"its observations have shape {shape}, but the environment's have {image.shape}")
    return array.astype(np.uint8, copy=False).reshape(-1, *image.shape)


def _numbers(array: np.ndarray, part: Numbers | Choice) -> np.ndarray:
    shape = part.shape if isinstance(part, Numbers) else ()
    if [size for size in array.shape[1:] if size != 1] != [size for size in shape if size != 1]:
        raise MenteeError(f"its observations have shape {array.shape[1:]}, but the environment's have {shape}")
    numbers = array.astype(np.float32).reshape(len(array), -1)
    if isinstance(part, Numbers):
        return numbers
    one_hot = numbers == part.start + np.arange(part.width)
    if not one_hot.any(axis=1).all():
        raise MenteeError(f"its observations are not all integers from {part.start} to {part.start + part.width - 1}")
    return one_hot.astype(np.float32)


def _load(path: Path) -> Arrays:
    """The arrays that Mentee reads, under its names for them. The rest are never opened."""
    ours = {alias: name for name, aliases in _NAMES.items() for alias in (name, *aliases)}
    arrays: Arrays = {}
    try:
        with zipfile.ZipFile(path) as archive:
            size = sum(member.file_size for member in archive.infolist())
            if size > (limit := psutil.virtual_memory().available / 3):
                raise MenteeError(f"it unpacks to {size / 1e9:.1f} GB, and one file may take {limit / 1e9:.1f} GB here")
            for member in archive.namelist():
                theirs, slash, part = member.removesuffix(".npy").partition("/")
                if theirs in ours and member.endswith(".npy"):
                    if (name := ours[theirs] + slash + part) in arrays:
                        raise MenteeError(f"it has {name} twice, under two names")
                    with archive.open(member) as file:
                        arrays[name] = np.lib.format.read_array(file, allow_pickle=False)
    except (zipfile.BadZipFile, zlib.error, EOFError, ValueError, MemoryError, RuntimeError, TokenError) as error:
        if "allow_pickle" in str(error):
            raise MenteeError("it holds Python objects, which could run code; save arrays of numbers") from None
        raise MenteeError(f"it is damaged, or not an .npz archive ({error})") from None
    return arrays
