"""The `.demo` files of openai/atari-reset. They are pickles, and no class or function that one names is ever called."""

import pickle
import struct
from pathlib import Path
from typing import Any

from mentee.core.action_log import Presses
from mentee.core.errors import MenteeError

_FORMATS = {"f8": "<d", "f4": "<f", "i8": "<q", "i4": "<i", "u1": "<B"}


class _Inert:
    """Stands in for NumPy's types and arrays. The arrays are emulator states, which today's ALE cannot load."""

    def __init__(self, *arguments: Any) -> None:
        self.arguments = arguments

    def __setstate__(self, state: Any) -> None:
        pass


def _scalar(dtype: _Inert, data: bytes) -> Any:
    return struct.unpack(_FORMATS[dtype.arguments[0]], data)[0]


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        # Each gets a function of its own, since a pickle can set attributes on whatever it is handed.
        if module in ("numpy", "numpy.core.multiarray", "numpy._core.multiarray"):
            if name == "scalar":
                return lambda dtype, data: _scalar(dtype, data)
            if name in ("dtype", "ndarray", "_reconstruct"):
                return lambda *arguments: _Inert(*arguments)
        raise MenteeError(
            f"it asks for {f'{module}.{name}'[:100]!r}, which could run code; a recording holds only numbers"
        )


def read_presses(path: Path) -> Presses:
    try:
        with path.open("rb") as file:
            content = _Unpickler(file).load()
        actions, rewards = content["actions"], list(map(float, content["rewards"]))
        if not actions or len(actions) != len(rewards) or not all(isinstance(action, int) for action in actions):
            raise ValueError("it should have one whole number and one reward for each frame")
    except (MenteeError, OSError):
        raise
    except Exception as error:  # A damaged pickle can raise nearly anything.
        raise MenteeError(f"it is damaged, or not a recording of openai/atari-reset ({error!r:.200})") from None
    return Presses(list(actions), rewards)
