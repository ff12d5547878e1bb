"""A policy with all that surrounds it, from raw observations to the environment's actions, in tensors alone."""

import math

import numpy as np
import torch
from torch import Tensor, nn

from mentee.core.actions import ContinuousActions, DiscreteActions
from mentee.core.nn.policy import Policy
from mentee.core.spaces import MASK, MEMORY, VECTOR, Choice, Image, Spaces, label, resize

STATE = "state"
# OpenCV's own weights for red, green and blue, out of 2¹⁵.
_GREY = (9798.0, 19235.0, 3735.0)


class _ImageReader(nn.Module):
    """`Image.encode`, for a batch."""

    rows: Tensor
    columns: Tensor

    def __init__(self, image: Image) -> None:
        super().__init__()
        assert image.native_shape
        self._image, (height, width, _) = image, image.shape
        flat = image.channels_first or len(image.native_shape) == 2
        self._size = tall, wide = image.native_shape[-2:] if flat else image.native_shape[-3:-1]
        # Resizing is linear and treats the axes apart, so OpenCV's answers to single lines give its two matrices.
        rows = [resize(np.repeat(line[:, None], wide, 1), height, width)[:, 0] for line in np.eye(tall, dtype="f")]
        columns = [resize(np.repeat(line[None], tall, 0), height, width)[0] for line in np.eye(wide, dtype="f")]
        self.register_buffer("rows", torch.tensor(np.array(rows).T))
        self.register_buffer("columns", torch.tensor(np.array(columns)))

    def forward(self, images: Tensor) -> Tensor:
        image, planes = self._image, images.float()
        if image.white:
            planes = (planes * (255 / image.white)).round().clamp(0, 255)
        if planes.ndim > 3 and not image.channels_first:
            planes = planes.movedim(-1, -3)
        planes = planes.reshape(planes.shape[0], -1, *self._size)
        if image.shape[2] == 1 and planes.shape[1] == 3:
            planes = ((planes * torch.tensor(_GREY)[:, None, None]).sum(1, keepdim=True) / 2**15 + 0.5).floor()
        if self._size != image.shape[:2]:
            planes = self.rows @ planes @ self.columns
            # OpenCV rounds halves up when it halves an image, and otherwise to the even.
            halved = self._size == (2 * image.shape[0], 2 * image.shape[1]) and image.shape[2] != 2
            planes = (planes + 0.5).floor() if halved else planes.round()
        return planes.permute(0, 2, 3, 1)


class ExportedPolicy(nn.Module):
    """What it must carry from step to step, it takes and returns as one row of numbers, which is 0 at a reset."""

    def __init__(self, policy: Policy, spaces: Spaces, translation: np.ndarray | None, sampled: bool) -> None:
        """`translation` has the environment's action for each of the policy's, if they are numbered apart."""
        super().__init__()
        self.policy, self._spaces, self._sampled, self._translation = policy, spaces, sampled, translation
        self.readers = nn.ModuleList(map(_ImageReader, spaces.images))
        frames = spaces.empty_observations(spaces.stack - 1)
        self._kept = {name: array.shape for name, array in frames.items() if array.size and name not in (MASK, MEMORY)}
        # The earlier frames of each stack, whether there are any yet, and the memory.
        self._widths = [*map(math.prod, self._kept.values()), int(bool(self._kept)), spaces.memory]

    def example_inputs(self, rows: int) -> dict[str, Tensor]:
        spaces, inputs = self._spaces, {}
        for part in (*spaces.vector_parts, *spaces.images):
            if isinstance(part, Image):
                shape, dtype = part.native_shape or (), torch.float32 if part.white else torch.uint8
            else:
                shape, dtype = ((), torch.int64) if isinstance(part, Choice) else (part.shape, torch.float32)
            inputs[label(part, "observation")] = torch.zeros((rows, *shape), dtype=dtype)
        if spaces.masked:
            inputs[MASK] = torch.ones(rows, spaces.actions.width, dtype=torch.bool)
        return inputs | ({STATE: torch.zeros(rows, sum(self._widths))} if any(self._widths) else {})

    def forward(self, inputs: dict[str, Tensor]) -> tuple[Tensor, ...]:
        """The actions and, if there is a state, the next one."""
        stacks = {name: frame[:, None] for name, frame in self._frames(inputs).items()}
        ones = next(iter(stacks.values())).new_ones(next(iter(inputs.values())).shape[0], 1)
        carried = []
        if STATE in inputs:
            *earlier, begun, memory = inputs[STATE].split(self._widths, dim=1)
            for (name, shape), frames in zip(self._kept.items(), earlier, strict=True):
                first = stacks[name].expand(-1, *shape).flatten(1)
                stacks[name] = torch.cat([frames.where(begun > 0, first).unflatten(1, shape), stacks[name]], dim=1)
                carried.append(stacks[name][:, 1:].flatten(1))
            carried += [ones] * bool(self._kept)
            stacks |= {MEMORY: memory[:, None]} if self._spaces.memory else {}
        stacks |= {image.name: stacks[image.name].to(torch.uint8) for image in self._spaces.images}
        stacks |= {MASK: inputs[MASK][:, None]} if MASK in inputs else {}
        decision = self.policy.decide(stacks, self._noise(ones))
        carried += [] if decision.memory is None else [decision.memory]
        return self._to_env(decision.actions), *([torch.cat(carried, dim=1)] if carried else [])

    def _frames(self, inputs: dict[str, Tensor]) -> dict[str, Tensor]:
        images = zip(self._spaces.images, self.readers, strict=True)
        frames, columns = {image.name: read(inputs[label(image, "observation")]) for image, read in images}, []
        for part in self._spaces.vector_parts:
            values = inputs[label(part, "observation")]
            if isinstance(part, Choice):
                values = (values[:, None] == torch.arange(part.start, part.start + part.width)).float()
            columns.append(values.reshape(-1, part.width))
        return frames | ({VECTOR: torch.cat(columns, dim=1)} if columns else {})

    def _noise(self, ones: Tensor) -> Tensor:
        zeros = ones.new_zeros(ones.shape[0], *self._spaces.actions.noise(np.random.default_rng()).shape)
        if not self._sampled:
            return zeros
        if self._spaces.discrete:
            return -(-torch.rand_like(zeros).clamp(1e-10, 1 - 1e-7).log()).log()
        return torch.randn_like(zeros)

    def _to_env(self, actions: Tensor) -> Tensor:
        space = self._spaces.actions
        if isinstance(space, DiscreteActions):
            return actions + space.start if self._translation is None else torch.tensor(self._translation)[actions]
        if isinstance(space, ContinuousActions):
            # In float64, since the nearest float32 to a bound may lie outside it.
            centre, radius, low, high = torch.tensor(
                [*space.centre_and_radius, space.low, space.high], dtype=torch.double
            )
            actions = (actions.double() * radius + centre).maximum(low).minimum(high)
        else:
            actions = actions + torch.tensor(space.starts)
        return actions.to(getattr(torch, space.dtype)).reshape(-1, *space.shape)
