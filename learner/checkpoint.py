"""Checkpoints on disk. They hold arrays and JSON only, and each file appears whole or not at all.

`latest.safetensors` has the learner's state and lists the files under `replay/` that hold its replay. Those never
change, so each checkpoint adds one file with the chunks that are new. `best.safetensors` has the policy that
evaluated best during training. Every array has a checksum.
"""

import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import safetensors
import safetensors.numpy
from pydantic import BaseModel, ValidationError

from mentee.core.errors import MenteeError
from mentee.core.files import write_atomically
from mentee.core.policy import Blueprint
from mentee.core.spaces import Arrays
from mentee.learner.progress import Progress

FORMAT_VERSION = "1"
POLICY = "policy."  # how the names of the policy's arrays begin

# The data, the steps in it, and its end in the stream.
StoredChunk = tuple[bytes, int, int]


class Manifest(BaseModel):
    blueprint: Blueprint
    progress: Progress
    replay_ends: list[int] = []  # for each replay file, where its last chunk ends in the stream
    score: float | None = None  # of the best policy's evaluation


class Checkpoint(NamedTuple):
    manifest: Manifest
    state: Arrays


class CheckpointFolder:
    def __init__(self, path: Path) -> None:
        self._latest, self._replay = path / "latest.safetensors", path / "replay"
        self._best = path / "best.safetensors"
        self._unwritten: list[StoredChunk] = []  # kept for the next save, should this one fail

    def save(
        self, blueprint: Blueprint, progress: Progress, state: Arrays, chunks: Sequence[StoredChunk], capacity: int
    ) -> None:
        """`chunks` are those since the last save. Replay files that `capacity` steps have pushed out are removed."""
        self._unwritten += chunks
        ends = self.manifest().replay_ends if self.exists() else []
        if self._unwritten:
            newest = self._unwritten[-1][2]
            self._unwritten = [chunk for chunk in self._unwritten if chunk[2] > newest - capacity]
            data, steps, chunk_ends = zip(*self._unwritten, strict=True)
            arrays = {
                "data": np.frombuffer(b"".join(data), np.uint8),
                "index": np.array([list(map(len, data)), steps, chunk_ends]),
            }
            _write(self._replay_file(newest), arrays)
            ends = [end for end in [*ends, newest] if end > newest - capacity]
        manifest = Manifest(blueprint=blueprint, progress=progress, replay_ends=ends)
        _write(self._latest, state, manifest.model_dump_json())
        self._unwritten = []
        for stale in set(self._replay.glob("*")) - set(map(self._replay_file, ends)):
            stale.unlink()

    def offer_best(self, blueprint: Blueprint, progress: Progress, state: Arrays, score: float) -> bool:
        """Keep the policy, unless one that scored more is kept."""
        record = self.load(prefix=None, best=True).manifest.score if self._best.exists() else None
        if record is not None and score < record:
            return False
        policy = {name: array for name, array in state.items() if name.startswith(POLICY)}
        _write(self._best, policy, Manifest(blueprint=blueprint, progress=progress, score=score).model_dump_json())
        return True

    def exists(self) -> bool:
        return self._latest.exists()

    def manifest(self) -> Manifest:
        return self.load(prefix=None).manifest

    def load(self, prefix: str | None = "", best: bool = False) -> Checkpoint:
        """With the arrays whose names begin with `prefix`, which is taken off."""
        if not self.exists():
            raise MenteeError(f"There is no checkpoint in {self._latest.parent} yet. Train or resume the run first.")
        if best and not self._best.exists():
            raise MenteeError(f"There is no best policy in {self._best.parent}. A run keeps one if it has eval.every.")
        arrays, manifest = _read(path := self._best if best else self._latest, prefix)
        try:
            return Checkpoint(Manifest.model_validate_json(manifest), arrays)
        except ValidationError:
            raise MenteeError(f"{path} has settings that this Mentee does not know. Upgrade it.") from None

    def replay_chunks(self) -> Iterator[StoredChunk]:
        for path in map(self._replay_file, self.manifest().replay_ends if self.exists() else []):
            arrays, _ = _read(path)
            start = 0
            for size, steps, end in arrays["index"].T.tolist():
                yield arrays["data"][start : start + size].tobytes(), steps, end
                start += size

    def _replay_file(self, end: int) -> Path:
        return self._replay / f"{end:015}.safetensors"


def _write(path: Path, arrays: Arrays, manifest: str = "") -> None:
    arrays = {name: np.asarray(array, order="C") for name, array in arrays.items()}
    metadata = {f"crc32:{name}": _array_checksum(name, array) for name, array in arrays.items()}
    metadata |= {"format_version": FORMAT_VERSION, "manifest": manifest, "crc32": str(zlib.crc32(manifest.encode()))}
    write_atomically(path, safetensors.numpy.save(arrays, metadata))


def _read(path: Path, prefix: str | None = "") -> tuple[Arrays, str]:
    damaged = MenteeError(f"{path} is damaged or missing. Restore it from a copy, or start a new run.")
    try:
        with safetensors.safe_open(path, "numpy") as file:
            metadata = file.metadata() or {}
            if (version := metadata["format_version"]) != FORMAT_VERSION:
                raise MenteeError(f"{path} has format {version}, from a newer Mentee. Upgrade to read it.")
            names = [name for name in file.keys() if prefix is not None and name.startswith(prefix)]  # noqa: SIM118
            arrays = {name: file.get_tensor(name) for name in names}
        manifest = metadata["manifest"]
        whole = all(metadata[f"crc32:{name}"] == _array_checksum(name, array) for name, array in arrays.items())
        if not whole or metadata["crc32"] != str(zlib.crc32(manifest.encode())):
            raise damaged
    except (safetensors.SafetensorError, OSError, KeyError):
        raise damaged from None
    return {name.removeprefix(prefix or ""): array for name, array in arrays.items()}, manifest


def _array_checksum(name: str, array: np.ndarray) -> str:
    return str(zlib.crc32(array.data, zlib.crc32(f"{name} {array.dtype.str} {array.shape}".encode())))
