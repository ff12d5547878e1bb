import pytest
import torch

from mentee.core.system.devices import gpu_trouble


@pytest.fixture(autouse=True)
def gpu(seeded_single_thread, monkeypatch):
    """The GPU, without which every test here is skipped. Its float32 convolutions are as exact as a CPU's."""
    if trouble := gpu_trouble():
        pytest.skip(f"needs a GPU, and {trouble}")
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    return torch.device("cuda")


@pytest.fixture
def replays(monkeypatch):
    """A list that gains a CUDA graph each time that one is replayed."""
    graphs, replay = [], torch.cuda.CUDAGraph.replay

    def recorded(graph):
        graphs.append(graph)
        replay(graph)

    monkeypatch.setattr(torch.cuda.CUDAGraph, "replay", recorded)
    return graphs
