"""Checkpoints on disk. They hold arrays and JSON only, and each file appears whole or not at all.

`latest.safetensors` has the learner's state and lists the files under `replay/` that hold its replay. Those never
change, so each checkpoint adds one file with the chunks that are new. `previous.safetensors` is the checkpoint before,
and `best.safetensors` has the best policy so far. Every array has a checksum.
"""

import os
import zlib
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
import safetensors
import safetensors.numpy
from pydantic import BaseModel, ValidationError

from mentee.core.errors import MenteeError, notify
from mentee.core.files import set_aside, write_atomically
from mentee.core.policy import Blueprint
from mentee.core.spaces import Arrays
from mentee.learner.best_policy import Candidate
from mentee.learner.progress import Progress

FORMAT_VERSION = "1"
POLICY = "policy."  # how the names of the policy's arrays begin
_LATEST, _PREVIOUS, _BEST = "latest.safetensors", "previous.safetensors", "best.safetensors"

# The data, the steps in it, and its end in the stream.
StoredChunk = tuple[bytes, int, int]


class Manifest(BaseModel):
    blueprint: Blueprint
    progress: Progress
    replay_ends: list[int] = []  # for each replay file, where its last chunk ends in the stream
    score: float | None = None  # by which its policy competes to be the best
    demonstrations: dict[str, str] = {}  # the name of each file that is learnt from, by its digest


class Checkpoint(NamedTuple):
    manifest: Manifest
    state: Arrays


class Damaged(MenteeError):
    """A file is missing, or is not what was written."""


class CheckpointFolder:
    def __init__(self, run: os.PathLike[str]) -> None:
        """The run's folder is asked for its path each time, since it may move."""
        self._run = run
        self._unwritten: list[StoredChunk] = []  # kept for the next save, should this one fail

    @property
    def path(self) -> Path:
        return Path(self._run, "checkpoints")

    def save(self, manifest: Manifest, state: Arrays, chunks: Sequence[StoredChunk], capacity: int) -> None:
        """`chunks` are those since the last save. Replay files that `capacity` steps have pushed out are removed."""
        self._unwritten += chunks
        earlier = None
        with suppress(Damaged):
            earlier = self.manifest() if self.exists() else None
        ends = earlier_ends = earlier.replay_ends if earlier else self._replay_on_disk()
        if self._unwritten:
            newest = self._unwritten[-1][2]
            self._unwritten = [chunk for chunk in self._unwritten if chunk[2] > newest - capacity]
            data, steps, chunk_ends = zip(*self._unwritten, strict=True)
            arrays = {
                "data": np.frombuffer(b"".join(data), np.uint8),
                "index": np.array([list(map(len, data)), steps, chunk_ends]),
            }
            write_atomically(self._replay_file(newest), _packed(arrays))
            ends = [*(end for end in earlier_ends if newest - capacity < end < chunk_ends[0]), newest]
        content = _packed(state, manifest.model_copy(update={"replay_ends": ends}))
        write_atomically(self.path / _LATEST, content, keep_as=_PREVIOUS)
        self._unwritten = []
        if not earlier:
            write_atomically(self.path / _PREVIOUS, content)
        for stale in set(self._replay_on_disk()).difference(ends):
            self._replay_file(stale).unlink()

    def offer_best(self, blueprint: Blueprint, candidate: Candidate) -> bool:
        """Keep the policy, unless one that scored more is kept."""
        with suppress(Damaged):
            record = _checkpoint(self.path / _BEST, prefix=None).manifest.score
            if record is not None and (candidate.score is None or candidate.score < record):
                return False
        manifest = Manifest(blueprint=blueprint, progress=Progress(steps=candidate.steps), score=candidate.score)
        arrays = {POLICY + name: array for name, array in candidate.arrays.items()}
        write_atomically(self.path / _BEST, _packed(arrays, manifest))
        return True

    def exists(self) -> bool:
        return (self.path / _LATEST).exists() or (self.path / _PREVIOUS).exists()

    def manifest(self) -> Manifest:
        return self.load(prefix=None).manifest

    def load(self, prefix: str | None = "", best: bool = False) -> Checkpoint:
        """With the arrays whose names begin with `prefix`, which is taken off."""
        if best and (self.path / _BEST).exists():
            kept = _checkpoint(self.path / _BEST, prefix)
            # A run that is still improving has its best policy in its latest checkpoint.
            with suppress(Damaged):
                latest = _checkpoint(self.path / _LATEST, prefix)
                record = kept.manifest.score
                if (score := latest.manifest.score) is not None and (record is None or score >= record):
                    return latest
            return kept
        if best or not self.exists():
            wanted = _BEST if best else _LATEST
            raise MenteeError(f"There is no checkpoint {self.path / wanted}. Train or resume the run first.")
        try:
            return _checkpoint(self.path / _LATEST, prefix)
        except Damaged as damage:
            with suppress(Damaged):
                checkpoint = _checkpoint(self.path / _PREVIOUS, prefix)
                steps = checkpoint.manifest.progress.steps
                notify(f"{self.path / _LATEST} is damaged or missing, so the one before stands in, of step {steps:,}.")
                return checkpoint
            raise damage from None

    def repair(self, finished: bool) -> None:
        """Before training goes on: make the latest checkpoint a whole one, and set aside whatever is damaged.

        Only a run that never `finished`, and shows no sign of a checkpoint, may start again from nothing.
        """
        if not self.exists() and (finished or (self.path / _BEST).exists() or len(self._replay_on_disk()) > 1):
            raise Damaged(f"{self.path / _LATEST} is missing. Restore it from a copy, or start a new run.")
        if not self.exists():
            for end in self._replay_on_disk():
                set_aside(self._replay_file(end))
            return
        manifest, state = self.load()
        if (self.path / _BEST).exists():
            self._is_whole(self.path / _BEST)
        # The replay files that were written after the checkpoint before are whole experience all the same.
        is_latest = self._is_whole(self.path / _LATEST, quietly=True)
        listed = manifest.replay_ends if is_latest else self._replay_on_disk()
        ends = [end for end in listed if self._is_whole(self._replay_file(end))]
        if ends != manifest.replay_ends or not is_latest:
            write_atomically(self.path / _LATEST, _packed(state, manifest.model_copy(update={"replay_ends": ends})))

    def replay_chunks(self) -> Iterator[StoredChunk]:
        for path in map(self._replay_file, self.manifest().replay_ends if self.exists() else []):
            arrays, _ = _read(path)
            start = 0
            for size, steps, end in arrays["index"].T.tolist():
                yield arrays["data"][start : start + size].tobytes(), steps, end
                start += size

    def _is_whole(self, path: Path, quietly: bool = False) -> bool:
        """If not, it is set aside."""
        try:
            _read(path)
        except Damaged:
            if path.exists():
                set_aside(path)
            if not quietly:
                notify(f"{path} is damaged or missing, and the run goes on without it.")
            return False
        return True

    def _replay_on_disk(self) -> list[int]:
        return sorted(int(file.stem) for file in self.path.glob("replay/*.safetensors") if file.stem.isdecimal())

    def _replay_file(self, end: int) -> Path:
        return self.path / "replay" / f"{end:015}.safetensors"


def _checkpoint(path: Path, prefix: str | None) -> Checkpoint:
    arrays, manifest = _read(path, prefix)
    try:
        return Checkpoint(Manifest.model_validate_json(manifest), arrays)
    except ValidationError:
        raise MenteeError(f"{path} has settings that this Mentee does not know. Upgrade it.") from None


def _packed(arrays: Arrays, manifest: Manifest | None = None) -> bytes:
    arrays = {name: np.asarray(array, order="C") for name, array in arrays.items()}
    text = manifest.model_dump_json() if manifest else ""
    metadata = {f"crc32:{name}": _array_checksum(name, array) for name, array in arrays.items()}
    metadata |= {"format_version": FORMAT_VERSION, "manifest": text, "crc32": str(zlib.crc32(text.encode()))}
    return safetensors.numpy.save(arrays, metadata)


def _read(path: Path, prefix: str | None = "") -> tuple[Arrays, str]:
    damaged = Damaged(f"{path} is damaged or missing. Restore it from a copy, or start a new run.")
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
