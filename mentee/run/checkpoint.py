"""Checkpoints on disk. They hold arrays and JSON only, and each file appears whole or not at all.

`latest.safetensors` has the learner's state and lists the files under `replay/` that hold its replay. Those never
change, so each checkpoint adds one file with the chunks that are new. `previous.safetensors` is the checkpoint before,
and `best.safetensors` has the best policy so far. Every array has a checksum.
"""

import json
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

from mentee.cluster.best_policy import PolicyCandidate
from mentee.cluster.progress import Progress
from mentee.cluster.spec import SavedLearner
from mentee.core import run_files
from mentee.core.errors import MenteeError, notify
from mentee.core.nn.policy import PolicySpec
from mentee.core.spaces import Arrays
from mentee.core.system.files import set_aside, write_atomically
from mentee.learner.learner import POLICY_PREFIX
from mentee.replay.store.chunks import Chunk

FORMAT_VERSION = "2"
# The prefixes of array names in format 1, and what format 2 has in their place.
_RENAMED_IN_FORMAT_2 = {
    "shape_rewards.": "reward_normaliser.",
    "governor.": "adaptive_weight.",
    "policy.lenses.": "policy.image_normalisers.",
    "trained_policy.lenses.": "trained_policy.image_normalisers.",
    "lagged.0.lenses.": "lagged.0.image_normalisers.",
}


class Manifest(BaseModel):
    """The JSON part of a checkpoint, which says what its arrays are and how far the run had come."""

    policy_spec: PolicySpec
    progress: Progress
    replay_ends: list[int] = []  # for each replay file, where its last chunk ends in the stream
    score: float | None = None  # by which its policy competes to be the best
    demonstrations: dict[str, str] = {}  # the name of each file that is learnt from, by its digest


class Checkpoint(NamedTuple):
    """A checkpoint that has been read: its manifest and its arrays."""

    manifest: Manifest
    state: Arrays


class Damaged(MenteeError):
    """Raised when a checkpoint's file is missing, or is not what was written."""


class CheckpointFolder:
    """Writes, reads and repairs the checkpoints of one run."""

    def __init__(self, run: os.PathLike[str]) -> None:
        self._run = run  # asked for its path at each use, since the folder may move
        self._unwritten: list[Chunk] = []  # kept for the next save, should this one fail

    @property
    def path(self) -> Path:
        return Path(self._run, run_files.CHECKPOINTS)

    @property
    def _latest(self) -> Path:
        return Path(self._run, run_files.LATEST_CHECKPOINT)

    @property
    def _previous(self) -> Path:
        return Path(self._run, run_files.PREVIOUS_CHECKPOINT)

    @property
    def _best(self) -> Path:
        return Path(self._run, run_files.BEST_CHECKPOINT)

    def save(self, manifest: Manifest, state: Arrays, chunks: Sequence[Chunk], capacity: int) -> None:
        """Write the latest checkpoint, and keep the one before as the previous.

        `chunks` is the experience since the last save. Replay files older than the last `capacity` steps are removed.
        """
        self._unwritten += chunks
        earlier = None
        with suppress(Damaged):
            earlier = self.manifest() if self.exists() else None
        ends = earlier.replay_ends if earlier else self._replay_on_disk()
        if self._unwritten:
            newest = self._unwritten[-1].end
            self._unwritten = [chunk for chunk in self._unwritten if chunk.end > newest - capacity]
            data, steps, chunk_ends = zip(*self._unwritten, strict=True)
            arrays = {
                "data": np.frombuffer(b"".join(data), np.uint8),
                "index": np.array([list(map(len, data)), steps, chunk_ends]),
            }
            write_atomically(self._replay_file(newest), _serialise(arrays))
            ends = [end for end in ends if newest - capacity < end < chunk_ends[0]]
            ends.append(newest)
        content = _serialise(state, manifest.model_copy(update={"replay_ends": ends}))
        write_atomically(self._latest, content, keep_as=self._previous.name)
        self._unwritten = []
        if not earlier:
            write_atomically(self._previous, content)
        for stale in set(self._replay_on_disk()).difference(ends):
            self._replay_file(stale).unlink()

    def offer_best(self, policy_spec: PolicySpec, candidate: PolicyCandidate) -> bool:
        """Save a policy as the best, unless one that scored more is saved already. Return whether it was saved."""
        with suppress(Damaged):
            best_score = _read_checkpoint(self._best, prefix=None).manifest.score
            if best_score is not None and (candidate.score is None or candidate.score < best_score):
                return False
        manifest = Manifest(policy_spec=policy_spec, progress=Progress(steps=candidate.steps), score=candidate.score)
        arrays = {POLICY_PREFIX + name: array for name, array in candidate.arrays.items()}
        write_atomically(self._best, _serialise(arrays, manifest))
        return True

    def exists(self) -> bool:
        return self._latest.exists() or self._previous.exists()

    def manifest(self) -> Manifest:
        return self.load(prefix=None).manifest

    def load(self, prefix: str | None = "", best: bool = False) -> Checkpoint:
        """Read the latest checkpoint, or the previous one if that is damaged. With `best`, read the best instead.

        Only the arrays whose names start with `prefix` are read, and it is taken off their names. None reads no arrays.
        """
        if best and self._best.exists():
            kept = _read_checkpoint(self._best, prefix)
            # A run that is still improving has its best policy in its latest checkpoint.
            with suppress(Damaged):
                latest = _read_checkpoint(self._latest, prefix)
                best_score = kept.manifest.score
                score = latest.manifest.score
                if score is not None and (best_score is None or score >= best_score):
                    return latest
            return kept
        if best or not self.exists():
            wanted = self._best if best else self._latest
            raise MenteeError(f"There is no checkpoint {wanted}. Train or resume the run first.")
        try:
            return _read_checkpoint(self._latest, prefix)
        except Damaged as damage:
            with suppress(Damaged):
                checkpoint = _read_checkpoint(self._previous, prefix)
                steps = checkpoint.manifest.progress.steps
                notify(f"{self._latest} is damaged or missing, so the one before stands in, of step {steps:,}.")
                return checkpoint
            raise damage from None

    def saved_learner(self) -> SavedLearner | None:
        """Return the learner of the latest checkpoint, if there is one."""
        if not self.exists():
            return None
        manifest, state = self.load()
        return SavedLearner(manifest.progress, state, max(manifest.replay_ends, default=0))

    def repair(self, finished: bool) -> None:
        """Make the latest checkpoint a whole one, and set aside whatever is damaged, before training goes on.

        Only a run that never `finished`, and shows no sign of a checkpoint, may start again from nothing.
        """
        if not self.exists():
            if finished or self._best.exists() or len(self._replay_on_disk()) > 1:
                raise Damaged(f"{self._latest} is missing. Restore it from a copy, or start a new run.")
            for end in self._replay_on_disk():
                set_aside(self._replay_file(end))
            return
        manifest, state = self.load()
        if self._best.exists():
            self._check_or_set_aside(self._best)
        latest_is_whole = self._check_or_set_aside(self._latest, quietly=True)
        # If the previous checkpoint stands in, the replay files that were written after it are still valid experience.
        listed = manifest.replay_ends if latest_is_whole else self._replay_on_disk()
        ends = [end for end in listed if self._check_or_set_aside(self._replay_file(end))]
        if ends != manifest.replay_ends or not latest_is_whole:
            write_atomically(self._latest, _serialise(state, manifest.model_copy(update={"replay_ends": ends})))

    def replay_chunks(self) -> Iterator[Chunk]:
        """Yield the experience that the latest checkpoint holds, oldest first."""
        if not self.exists():
            return
        for path in map(self._replay_file, self.manifest().replay_ends):
            arrays, _ = _read(path)
            start = 0
            for size, steps, end in arrays["index"].T.tolist():
                yield Chunk(arrays["data"][start : start + size].tobytes(), steps, end)
                start += size

    def _check_or_set_aside(self, path: Path, quietly: bool = False) -> bool:
        """Return whether a file is intact, and set it aside if it is not."""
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
        """Return where each replay file ends in the stream, which is also its name."""
        files = Path(self._run, run_files.REPLAY).glob("*.safetensors")
        return sorted(int(file.stem) for file in files if file.stem.isdecimal())

    def _replay_file(self, end: int) -> Path:
        return Path(self._run, run_files.REPLAY, f"{end:015}.safetensors")


def _read_checkpoint(path: Path, prefix: str | None) -> Checkpoint:
    arrays, manifest = _read(path, prefix)
    try:
        return Checkpoint(Manifest.model_validate_json(manifest), arrays)
    except ValidationError:
        raise MenteeError(f"{path} has settings that this Mentee does not know. Upgrade it.") from None


def _serialise(arrays: Arrays, manifest: Manifest | None = None) -> bytes:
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
            version = metadata["format_version"]
            if version not in ("1", FORMAT_VERSION):
                raise MenteeError(f"{path} has format {version}, from a newer Mentee. Upgrade to read it.")
            names = [name for name in file.keys() if prefix is not None and name.startswith(prefix)]  # noqa: SIM118
            arrays = {name: file.get_tensor(name) for name in names}
        manifest = metadata["manifest"]
        whole = all(metadata[f"crc32:{name}"] == _array_checksum(name, array) for name, array in arrays.items())
        if not whole or metadata["crc32"] != str(zlib.crc32(manifest.encode())):
            raise damaged
    except safetensors.SafetensorError, OSError, KeyError:
        raise damaged from None
    if version == "1":
        arrays, manifest = _upgraded(arrays, manifest)
    return {name.removeprefix(prefix or ""): array for name, array in arrays.items()}, manifest


def _upgraded(arrays: Arrays, manifest: str) -> tuple[Arrays, str]:
    """Convert the content of a file of format 1 to the names of format 2."""
    for old, new in _RENAMED_IN_FORMAT_2.items():
        arrays = {
            new + name.removeprefix(old) if name.startswith(old) else name: array for name, array in arrays.items()
        }
    if not manifest:  # a replay file has none
        return arrays, manifest
    fields = json.loads(manifest)
    policy_spec = fields.pop("blueprint")
    policy_spec["head"] = "squashed" if policy_spec.pop("squashed") else "standard"
    return arrays, json.dumps(fields | {"policy_spec": policy_spec})


def _array_checksum(name: str, array: np.ndarray) -> str:
    return str(zlib.crc32(array.data, zlib.crc32(f"{name} {array.dtype.str} {array.shape}".encode())))
