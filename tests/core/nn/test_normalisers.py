"""How images reach the convolutions."""

import numpy as np
import pytest
import torch

from mentee.core.nn.layers import ImageEncoder
from mentee.core.nn.normalisers import ImageNormaliser
from mentee.core.settings import NetworkSettings
from mentee.core.spaces import Image


@pytest.mark.parametrize(("spread", "deviation"), [(200, None), (4, 16)])
def test_a_centred_image_is_its_difference_from_the_mean_over_twice_the_deviation(spread, deviation):
    frames = np.random.default_rng(0).integers(spread, size=(10, 4, 5, 6, 1), dtype=np.uint8)
    normaliser = ImageNormaliser(Image(shape=(5, 6, 1)), NetworkSettings(centre=True), dtype=torch.float32)
    normaliser.update(frames[:3])
    normaliser.update(frames[3:])
    expected = (frames - frames.mean((0, 1))) / (2 * (deviation or np.sqrt(frames.var((0, 1)).mean())))
    np.testing.assert_allclose(normaliser(torch.from_numpy(frames)), expected, atol=1e-5)


def test_an_image_that_is_not_centred_runs_from_0_to_1_and_keeps_no_state():
    normaliser = ImageNormaliser(Image(shape=(1, 2, 1)), NetworkSettings(), dtype=torch.float32)
    normaliser.update(frames := np.uint8([0, 255]).reshape(1, 1, 1, 2, 1))
    assert normaliser(torch.from_numpy(frames)).flatten().tolist() == pytest.approx([0, 1])
    assert not normaliser.state_dict()


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize(("count", "stack", "channels"), [(1, 4, 1), (3, 1, 1), (3, 2, 1), (3, 64, 1), (3, 2, 3)])
def test_a_stack_becomes_channels_frame_by_frame(count, stack, channels, dtype):
    frames = torch.randn(2 * count, stack, 5, 6, channels, generator=torch.Generator().manual_seed(0)).to(dtype)[::2]
    encoder = ImageEncoder(Image(shape=(5, 6, channels)), stack, NetworkSettings(convolutions=[]))
    assert torch.equal(encoder(frames), torch.cat(frames.unbind(1), dim=-1).flatten(1))


def test_blanked_rows_are_hidden():
    normaliser = ImageNormaliser(Image(shape=(4, 1, 1)), NetworkSettings(blank=(1, 3)), torch.float32)
    assert normaliser(torch.full((1, 2, 4, 1, 1), 255, dtype=torch.uint8)).flatten().tolist() == pytest.approx(
        [1, 0, 0, 1] * 2
    )
