"""Plain demonstration files: NumPy archives with one row for each step, and episodes end to end."""

import io
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from itertools import pairwise
from pathlib import Path

import numpy as np
import psutil

from mentee.core.action_log import differences
from mentee.core.errors import MenteeError
from mentee.core.rollout import Rollout
from mentee.core.settings import EnvSettings
from mentee.core.spaces import VECTOR, Arrays, Choice, Image, Numbers, Spaces

FORMAT_VERSION = 1


class NpzFile:
    def __init__(self, path: Path) -> None:
        self._arrays = _load(path)
        if self._arrays.get("format_version", FORMAT_VERSION) != FORMAT_VERSION:
            raise MenteeError("it comes from a newer Mentee")
        self._actions = self._array("actions")
        if not (steps := len(self._actions)):
            raise MenteeError("it has no steps")
        # Absent rewards are NaN, so that whatever needs them can tell.
        self._rewards = self._column("rewards") if "rewards" in self._arrays else np.full(steps, np.nan)
        truncated = self._flags("truncations") if "truncations" in self._arrays else np.zeros(steps, bool)
        only_dones = "dones" in self._arrays and "terminations" not in self._arrays
        self._terminated = self._flags("dones") & ~truncated if only_dones else self._flags("terminations")
        ends = np.flatnonzero((self._terminated | truncated)[:-1]) + 1
        self._episodes = [slice(start, stop) for start, stop in pairwise([0, *ends.tolist(), steps])]
        for name in self._arrays.keys() & {"terminated", "truncated", "terminals", "timeouts", "reward"}:
            raise MenteeError(f"it has an array {name}; the names are rewards, terminations and truncations")

    def scores(self) -> list[tuple[int, float]]:
        """The steps and score of each episode."""
        return [(len(self._rewards[episode]), float(self._rewards[episode].sum())) for episode in self._episodes]

    def rollouts(self, settings: EnvSettings, spaces: Spaces) -> Iterator[Rollout]:
        recorded = EnvSettings.model_validate_json(str(self._arrays["env"])) if "env" in self._arrays else settings
        if misfits := differences(recorded, settings):
            raise MenteeError(f"it was recorded under other settings: {'; '.join(misfits)}")
        frames = {image.name: self._images(image, spaces.stack) for image in spaces.images}
        if spaces.vector_parts:
            frames[VECTOR] = np.concatenate([self._numbers(part) for part in spaces.vector_parts], axis=1)
        actions = spaces.actions.from_env(self._actions)
        for number, episode in enumerate(self._episodes):
            rows = self._observation_rows(len(next(iter(frames.values()))), number, episode)
            game = {name: array[rows] for name, array in frames.items()}
            yield Rollout.of_game(
                game, spaces.stack, actions[episode], self._rewards[episode], self._terminated[episode]
            )

    def _observation_rows(self, count: int, number: int, episode: slice) -> np.ndarray:
        """An episode's observations and then its final one, for which the last stands in where the file has none."""
        steps, rows = len(self._actions), np.arange(episode.start, episode.stop + 1)
        if count == steps + len(self._episodes):
            return rows + number
        if count not in (steps, steps + 1):
            raise MenteeError(f"it has {count} observations for {steps} actions")
        return rows if count > steps == episode.stop else np.minimum(rows, episode.stop - 1)

    def _images(self, image: Image, stack: int) -> np.ndarray:
        array = self._array(_key(image.path))
        height, width, channels = image.shape
        if array.dtype != np.uint8 and (array != array.clip(0, 255).round()).any():
            raise MenteeError("its images are not whole numbers from 0 to 255")
        if array.shape[1:] == image.native_shape:
            return np.stack([image.encode(frame) for frame in array])
        if channels == 1 and array.shape[1:] == (stack, height, width):
            array = array[:, -1]
        if array.shape[1:] not in (image.shape, (height, width) * (channels == 1)):
            raise MenteeError(
                f"its observations have shape {array.shape[1:]}, but the environment's have {image.shape}"
            )
        return array.astype(np.uint8, copy=False).reshape(-1, *image.shape)

    def _numbers(self, part: Numbers | Choice) -> np.ndarray:
        array = self._array(_key(part.path))
        shape = part.shape if isinstance(part, Numbers) else ()
        if [size for size in array.shape[1:] if size != 1] != [size for size in shape if size != 1]:
            raise MenteeError(f"its observations have shape {array.shape[1:]}, but the environment's have {shape}")
        if isinstance(part, Choice):
            return np.stack([part.encode(value) for value in array.reshape(-1)])
        return array.astype(np.float32).reshape(len(array), -1)

    def _array(self, name: str) -> np.ndarray:
        if name not in self._arrays:
            raise MenteeError(f"it has no array named {name}, only {', '.join(self._arrays) or 'none'}")
        array = self._arrays[name]
        if array.ndim == 0 or array.dtype.kind not in "biuf":
            raise MenteeError(f"its {name} are not an array of numbers")
        if array.dtype.kind == "f" and not np.isfinite(array).all():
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


def _key(path: tuple[str | int, ...]) -> str:
    return "/".join(["observations", *map(str, path)])


def _load(path: Path) -> Arrays:
    try:
        with zipfile.ZipFile(path) as archive:
            size = sum(member.file_size for member in archive.infolist())
        if size > (limit := psutil.virtual_memory().available / 3):
            raise MenteeError(f"it unpacks to {size / 1e9:.1f} GB, and one file may take {limit / 1e9:.1f} GB here")
        with np.load(path, allow_pickle=False) as arrays:
            return {name: np.asarray(array) for name, array in arrays.items()}
    except (zipfile.BadZipFile, zlib.error, EOFError, ValueError, MemoryError) as error:
        if "allow_pickle" in str(error):
            raise MenteeError("it holds Python objects, which could run code; save arrays of numbers") from None
        raise MenteeError(f"it is damaged, or not an .npz archive ({error})") from None
