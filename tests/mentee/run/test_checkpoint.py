import pickle

import numpy as np
import pytest
import safetensors.numpy

from mentee.cluster.progress import Progress
from mentee.core.errors import MenteeError
from mentee.core.nn.policy import PolicySpec
from mentee.core.settings import NetworkSettings
from mentee.replay.store.chunks import Chunk
from mentee.run import checkpoint
from mentee.run.checkpoint import CheckpointFolder, Manifest
from tests.support.diary import Diary

POLICY_SPEC = PolicySpec(spaces=Diary().spaces, network=NetworkSettings())
STATE = {"policy.weight": np.arange(6.0).reshape(2, 3).T, "policy.empty": np.zeros((0, 2)), "count": np.array(3)}


def chunks(*ends):
    return [Chunk(f"up to {end}".encode(), 10, end) for end in ends]


def save(folder, *ends, steps=0):
    folder.save(Manifest(policy_spec=POLICY_SPEC, progress=Progress(steps=steps)), STATE, chunks(*ends), capacity=40)


def read_everything(folder):
    return folder.load(), list(folder.replay_chunks())


@pytest.fixture
def folder(tmp_path):
    folder = CheckpointFolder(tmp_path)
    save(folder, 10, 20, steps=20)
    return folder


def test_a_checkpoint_comes_back_whole(folder):
    (manifest, state), replay = read_everything(folder)
    assert (manifest.policy_spec, manifest.progress.steps, replay) == (POLICY_SPEC, 20, chunks(10, 20))
    np.testing.assert_equal(state, STATE)
    assert folder.load("policy.").state.keys() == {"weight", "empty"}


def test_only_new_chunks_are_written_and_old_files_leave(folder):
    def files():
        return {path: (path.stat().st_ino, path.stat().st_mtime_ns) for path in (folder.path / "replay").iterdir()}

    first = files()
    save(folder)
    assert files() == first
    save(folder, 30, 40, 50)
    assert first.items() < files().items()
    assert list(folder.replay_chunks()) == chunks(10, 20, 30, 40, 50)
    save(folder, 60)
    assert not first.keys() & files().keys()
    assert list(folder.replay_chunks()) == chunks(30, 40, 50, 60)


@pytest.mark.parametrize("obstacle", ["replay/000000000000030.safetensors", "latest.safetensors"])
def test_a_failed_save_leaves_the_last_one_and_its_chunks_go_into_the_next(monkeypatch, folder, obstacle):
    write = checkpoint.write_atomically

    def run_out_of_disk(path, data, **options):
        if path == folder.path / obstacle:
            raise MenteeError("No space left")
        write(path, data, **options)

    with monkeypatch.context() as patch, pytest.raises(MenteeError):
        patch.setattr(checkpoint, "write_atomically", run_out_of_disk)
        save(folder, 30, steps=30)
    assert (folder.manifest().progress.steps, list(folder.replay_chunks())) == (20, chunks(10, 20))
    save(folder, 40)
    assert list(folder.replay_chunks()) == chunks(10, 20, 30, 40)
    assert len(list((folder.path / "replay").iterdir())) == 2


@pytest.mark.parametrize("name", ["latest.safetensors", "replay/000000000000020.safetensors"])
@pytest.mark.parametrize(
    "damage",
    [
        pytest.param(lambda data: b"", id="empty"),
        pytest.param(lambda data: data[:-5], id="cut"),
        pytest.param(lambda data: data[:-1] + bytes([data[-1] ^ 1]), id="one bit"),
        pytest.param(lambda data: data.replace(b":20,", b":90,").replace(b"index", b"indax"), id="header"),
        pytest.param(lambda data: safetensors.numpy.save({"weight": np.ones(1)}), id="foreign"),
        pytest.param(lambda data: pickle.dumps(STATE), id="pickle"),
    ],
)
def test_a_damaged_file_is_named(folder, name, damage):
    (folder.path / "previous.safetensors").unlink()
    (folder.path / name).write_bytes(damage((folder.path / name).read_bytes()))
    with pytest.raises(MenteeError, match=f"{name} is damaged"):
        read_everything(folder)


def test_missing_files_are_named(tmp_path, folder):
    next((folder.path / "replay").iterdir()).unlink()
    with pytest.raises(MenteeError, match=r"20\.safetensors is damaged or missing"):
        read_everything(folder)
    with pytest.raises(MenteeError, match="no checkpoint"):
        CheckpointFolder(tmp_path / "elsewhere").load()


def test_a_newer_format_is_refused(monkeypatch, tmp_path):
    with monkeypatch.context() as patch:
        patch.setattr(checkpoint, "FORMAT_VERSION", "3")
        save(CheckpointFolder(tmp_path))
    with pytest.raises(MenteeError, match=r"format 3.*Upgrade"):
        CheckpointFolder(tmp_path).load()
