"""Chunks: rollouts serialised with safetensors, and compressed with zstandard."""

from typing import Any, NamedTuple

import numpy as np
import safetensors.numpy
import zstandard

from mentee.core.errors import MenteeError
from mentee.core.rollout import Rollout

FORMAT_VERSION = 1


class Chunk(NamedTuple):
    """One compressed rollout, the unit that a store holds."""

    data: bytes
    steps: int
    end: int = 0  # once stored: the steps that its stream had received, this chunk's included


def pack(rollout: Rollout) -> Chunk:
    """Serialise and compress a rollout."""
    # One environment's frames lie together, so that each compresses against the frame before it.
    arrays = {f"observations:{name}": array.swapaxes(0, 1) for name, array in rollout.observations.items()}
    arrays |= {f"final_observations:{name}": array for name, array in rollout.final_observations.items()}
    arrays |= {name: value for name, value in vars(rollout).items() if isinstance(value, np.ndarray)}
    arrays["format_version"] = np.array([FORMAT_VERSION])
    data = safetensors.numpy.save({name: np.ascontiguousarray(array) for name, array in arrays.items()})
    return Chunk(zstandard.ZstdCompressor(level=1, write_checksum=True).compress(data), rollout.steps)


def unpack(chunk: Chunk) -> Rollout:
    """Restore the rollout that `pack` compressed."""
    try:
        arrays = safetensors.numpy.load(zstandard.decompress(chunk.data))
        version = arrays.pop("format_version")[0]
    except zstandard.ZstdError, safetensors.SafetensorError, KeyError:
        raise MenteeError("A chunk in the replay store is damaged. Resume the run, which fills it anew.") from None
    if version != FORMAT_VERSION:
        raise MenteeError(f"A replay chunk has format {version}, from a newer Mentee. Upgrade to read it.")
    fields: dict[str, Any] = {"observations": {}, "final_observations": {}}
    for key, array in sorted(arrays.items()):
        field, _, name = key.partition(":")
        if name:
            fields[field][name] = array.swapaxes(0, 1) if field == "observations" else array
        else:
            fields[field] = array
    return Rollout(**fields)
