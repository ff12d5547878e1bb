"""The policy for export: preprocessing, frame stacking, the network and action scaling, all as tensor operations."""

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
    """`Image.encode` for a batch, as tensor operations."""

    rows: Tensor
    columns: Tensor

    def __init__(self, image: Image) -> None:
        super().__init__()
        assert image.native_shape
        self._image = image
        height, width, _ = image.shape
        size_is_last = image.channels_first or len(image.native_shape) == 2
        self._size = image.native_shape[-2:] if size_is_last else image.native_shape[-3:-1]
        native_height, native_width = self._size
        # Resizing is linear and separable, so resizing images of a single line gives OpenCV's matrix for each axis.
        rows = [
            resize(np.repeat(line[:, None], native_width, 1), height, width)[:, 0]
            for line in np.eye(native_height, dtype="f")
        ]
        columns = [
            resize(np.repeat(line[None], native_height, 0), height, width)[0]
            for line in np.eye(native_width, dtype="f")
        ]
        self.register_buffer("rows", torch.tensor(np.array(rows).T))
        self.register_buffer("columns", torch.tensor(np.array(columns)))

    def forward(self, images: Tensor) -> Tensor:
        image = self._image
        planes = images.float()
        if image.white:
            planes = (planes * (255 / image.white)).round().clamp(0, 255)
        if planes.ndim > 3 and not image.channels_first:
            planes = planes.movedim(-1, -3)
        planes = planes.reshape(planes.shape[0], -1, *self._size)
        if image.shape[2] == 1 and planes.shape[1] == 3:
            planes = ((planes * torch.tensor(_GREY)[:, None, None]).sum(1, keepdim=True) / 2**15 + 0.5).floor()
        if self._size != image.shape[:2]:
            planes = self.rows @ planes @ self.columns
            # OpenCV rounds halves up when it halves an image, and otherwise to the nearest even number.
            halved = self._size == (2 * image.shape[0], 2 * image.shape[1]) and image.shape[2] != 2
            planes = (planes + 0.5).floor() if halved else planes.round()
        return planes.permute(0, 2, 3, 1)


class ExportedPolicy(nn.Module):
    """A module that maps raw observations to the environment's actions.

    It takes and returns its state between steps (earlier frames and any recurrent state) as one row of numbers for each
    environment. That row is 0 at a reset.
    """

    def __init__(self, policy: Policy, spaces: Spaces, translation: np.ndarray | None, sampled: bool) -> None:
        """Wrap `policy`, which samples its actions if `sampled`, and otherwise takes the most likely ones.

        `translation` has the environment's action for each of the policy's, if the two are numbered differently.
        """
        super().__init__()
        self.policy = policy
        self._spaces = spaces
        self._sampled = sampled
        self._translation = translation
        self.readers = nn.ModuleList(map(_ImageReader, spaces.images))
        frames = spaces.empty_observations(spaces.stack - 1)
        self._history_shapes = {
            name: array.shape for name, array in frames.items() if array.size and name not in (MASK, MEMORY)
        }
        # The state holds the earlier frames of each stack, a flag for whether there are any yet, and the memory.
        flag_width = 1 if self._history_shapes else 0
        self._state_widths = [*map(math.prod, self._history_shapes.values()), flag_width, spaces.memory]

    def example_inputs(self, rows: int) -> dict[str, Tensor]:
        """Return a blank batch with the names, shapes and types that `forward` takes."""
        spaces = self._spaces
        inputs = {}
        for part in (*spaces.vector_parts, *spaces.images):
            if isinstance(part, Image):
                dtype = torch.float32 if part.white else torch.uint8
                blank = torch.zeros((rows, *(part.native_shape or ())), dtype=dtype)
            elif isinstance(part, Choice):
                blank = torch.zeros(rows, dtype=torch.int64)
            else:
                blank = torch.zeros((rows, *part.shape), dtype=torch.float32)
            inputs[label(part, "observation")] = blank
        if spaces.masked:
            inputs[MASK] = torch.ones(rows, spaces.actions.width, dtype=torch.bool)
        if any(self._state_widths):
            inputs[STATE] = torch.zeros(rows, sum(self._state_widths))
        return inputs

    def forward(self, inputs: dict[str, Tensor]) -> tuple[Tensor, ...]:
        """Return the actions and, if there is a state, the next state."""
        stacks = {name: frame[:, None] for name, frame in self._frames(inputs).items()}
        batch_size = next(iter(inputs.values())).shape[0]
        ones = next(iter(stacks.values())).new_ones(batch_size, 1)
        next_state = []
        if STATE in inputs:
            *histories, begun, memory = inputs[STATE].split(self._state_widths, dim=1)
            for (name, shape), history in zip(self._history_shapes.items(), histories, strict=True):
                # At a reset, the first frame fills the whole stack.
                repeated = stacks[name].expand(-1, *shape).flatten(1)
                earlier = history.where(begun > 0, repeated).unflatten(1, shape)
                stacks[name] = torch.cat([earlier, stacks[name]], dim=1)
                next_state.append(stacks[name][:, 1:].flatten(1))
            if self._history_shapes:
                next_state.append(ones)
            if self._spaces.memory:
                stacks[MEMORY] = memory[:, None]
        for image in self._spaces.images:
            stacks[image.name] = stacks[image.name].to(torch.uint8)
        if MASK in inputs:
            stacks[MASK] = inputs[MASK][:, None]
        decision = self.policy.decide(stacks, self._noise(ones))
        if decision.memory is not None:
            next_state.append(decision.memory)
        actions = self._to_env(decision.actions)
        if next_state:
            return actions, torch.cat(next_state, dim=1)
        return (actions,)

    def _frames(self, inputs: dict[str, Tensor]) -> dict[str, Tensor]:
        """`Spaces.encode` for a batch, as tensor operations."""
        images = zip(self._spaces.images, self.readers, strict=True)
        frames = {image.name: read(inputs[label(image, "observation")]) for image, read in images}
        columns = []
        for part in self._spaces.vector_parts:
            values = inputs[label(part, "observation")]
            if isinstance(part, Choice):
                values = (values[:, None] == torch.arange(part.start, part.start + part.width)).float()
            columns.append(values.reshape(-1, part.width))
        if columns:
            frames[VECTOR] = torch.cat(columns, dim=1)
        return frames

    def _noise(self, ones: Tensor) -> Tensor:
        noise_shape = self._spaces.actions.noise(np.random.default_rng()).shape
        zeros = ones.new_zeros(ones.shape[0], *noise_shape)
        if not self._sampled:
            return zeros
        if self._spaces.discrete:
            uniform = torch.rand_like(zeros).clamp(1e-10, 1 - 1e-7)
            return -(-uniform.log()).log()  # Gumbel noise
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
