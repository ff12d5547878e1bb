"""Checkpoints on disk. They hold arrays and JSON only, and each file appears whole or not at all.

`latest.safetensors` has the learner's state and lists the files under `replay/` that hold its replay. Those never
change, so each checkpoint adds one file with the chunks that are new.
"""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
import safetensors
import safetensors.numpy
from pydantic import BaseModel, ValidationError

from mentee.core.errors import MenteeError
from mentee.core.files import write_atomically
from mentee.core.policy import Blueprint
from mentee.core.spaces import Arrays
from mentee.learner.progress import Progress

# The data, the steps in it, and its end in the stream.
StoredChunk = tuple[bytes, int, int]


class Manifest(BaseModel):
    format_version: Literal[1] = 1
    blueprint: Blueprint
    progress: Progress
    replay_ends: list[int] = []  # for each replay file, where its last chunk ends in the stream


class Checkpoint(NamedTuple):
    manifest: Manifest
    state: Arrays


class CheckpointFolder:
    def __init__(self, path: Path) -> None:
        self._latest, self._replay = path / "latest.safetensors", path / "replay"

    def save(
        self, blueprint: Blueprint, progress: Progress, state: Arrays, chunks: Sequence[StoredChunk], capacity: int
    ) -> None:
        """`chunks` are those since the last save. Replay files that `capacity` steps have pushed out are removed."""
        ends = self.manifest().replay_ends if self.exists() else []
        if chunks:
            data, steps, chunk_ends = zip(*chunks, strict=True)
            arrays = {
                "data": np.frombuffer(b"".join(data), np.uint8),
                "index": np.array([list(map(len, data)), steps, chunk_ends]),
            }
            write_atomically(self._replay_file(chunk_ends[-1]), safetensors.numpy.save(arrays, {"format_version": "1"}))
            ends = [end for end in [*ends, chunk_ends[-1]] if end > chunk_ends[-1] - capacity]
        manifest = Manifest(blueprint=blueprint, progress=progress, replay_ends=ends)
        arrays = {name: np.asarray(array, order="C") for name, array in state.items()}
        write_atomically(self._latest, safetensors.numpy.save(arrays, {"mentee": manifest.model_dump_json()}))
        for stale in set(self._replay.glob("*")) - set(map(self._replay_file, ends)):
            stale.unlink()

    def exists(self) -> bool:
        return self._latest.exists()

    def manifest(self) -> Manifest:
        return self.load(prefix=None).manifest

    def load(self, prefix: str | None = "") -> Checkpoint:
        """With the arrays whose names begin with `prefix`, which is taken off."""
        if not self.exists():
            raise MenteeError(f"There is no checkpoint in {self._latest.parent} yet. Train or resume the run first.")
        try:
            with safetensors.safe_open(self._latest, "numpy") as file:
                manifest = Manifest.model_validate_json((file.metadata() or {}).get("mentee", ""))
                names = [name for name in file.keys() if prefix is not None and name.startswith(prefix)]  # noqa: SIM118
                return Checkpoint(manifest, {name.removeprefix(prefix or ""): file.get_tensor(name) for name in names})
        except (safetensors.SafetensorError, ValidationError):
            raise MenteeError(f"{self._latest} is damaged, or comes from a newer Mentee.") from None

    def replay_chunks(self) -> Iterator[StoredChunk]:
        for path in map(self._replay_file, self.manifest().replay_ends if self.exists() else []):
            try:
                arrays = safetensors.numpy.load_file(path)
            except (safetensors.SafetensorError, OSError):
                raise MenteeError(f"{path}, a part of the saved replay, is missing or damaged.") from None
            start = 0
            for size, steps, end in arrays["index"].T.tolist():
                yield arrays["data"][start : start + size].tobytes(), steps, end
                start += size

    def _replay_file(self, end: int) -> Path:
        return self._replay / f"{end:015}.safetensors"
