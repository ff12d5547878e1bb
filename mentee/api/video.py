"""Records an episode as a video."""

import math
import tempfile
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from mentee.actors.envs.base import Emulator
from mentee.core.errors import MenteeError
from mentee.core.system.files import write_atomically

_CODECS = {".mp4": "mp4v", ".webm": "VP80"}
# Smaller screens are enlarged by a whole factor, or the codec would smear their pixels.
_LEAST_SIDE = 320
_MOST_QUEUED_FRAMES = 16


@contextmanager
def recording_video(path: Path) -> Iterator[Callable[[Emulator], None]]:
    """Yield a function that adds an emulator's screen as one frame. The video plays at the environment's own pace."""
    codec = _CODECS.get(path.suffix.lower())
    if codec is None:
        raise MenteeError(f"--video: name a file that ends in {' or '.join(_CODECS)}.")
    writer: Any = None
    size = (0, 0)
    queued: deque[Future[None]] = deque()

    def encode(colours: np.ndarray) -> None:
        writer.write(cv2.resize(colours, size, interpolation=cv2.INTER_NEAREST))

    def add_frame(emulator: Emulator) -> None:
        nonlocal writer, size
        screen = emulator.screen()
        if writer is None:
            if screen is None:
                raise MenteeError(f"--video: {emulator.settings.id} does not draw itself in render_mode rgb_array.")
            size = _video_size(*screen.shape[:2])
            fps = emulator.frames_per_second / (emulator.settings.frame_skip or 1)
            writer = cv2.VideoWriter(str(draft), cv2.VideoWriter.fourcc(*codec), fps, size)
        if screen is not None:
            colours = cv2.cvtColor(np.ascontiguousarray(screen, np.uint8), cv2.COLOR_RGB2BGR)
            queued.append(encoder.submit(encode, colours))
            if len(queued) > _MOST_QUEUED_FRAMES:
                queued.popleft().result()

    # OpenCV releases the GIL, so another core encodes while the episode goes on.
    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(1) as encoder:
        draft = Path(scratch, f"video{path.suffix.lower()}")
        yield add_frame
        for frame in queued:
            frame.result()
        writer.release()
        if not draft.exists():
            raise MenteeError(f"--video: this build of OpenCV cannot write {path.suffix} files.")
        write_atomically(path, draft.read_bytes())


def _video_size(height: int, width: int) -> tuple[int, int]:
    """Return the width and height of the video of such a screen. Both are even, as codecs want."""
    factor = math.ceil(_LEAST_SIDE / max(height, width))
    return 2 * math.ceil(width * factor / 2), 2 * math.ceil(height * factor / 2)
