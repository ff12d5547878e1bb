"""Run folders at a URI, on fsspec's own in-memory store. tests/e2e/cluster has the same on an S3 server."""

import re
import shutil
import uuid
from pathlib import Path

import fsspec
import numpy as np
import pytest
from fsspec.implementations.memory import MemoryFileSystem

import mentee
from mentee.core.errors import MenteeError
from mentee.run.folder import RunFolder
from tests.support.users_project import ENV_ID, OFF_POLICY, TINY

STORE = fsspec.filesystem("memory")


@pytest.fixture
def uri(project):
    return f"memory://bucket/{uuid.uuid4().hex}/run"


@pytest.fixture
def before_each_upload(monkeypatch):
    def watch(function):
        upload = MemoryFileSystem.pipe_file
        monkeypatch.setattr(MemoryFileSystem, "pipe_file", lambda *call: (function(call[1]), upload(*call)))

    return watch


def names(uri):
    return {key.partition("/run/")[2] for key in STORE.find(uri)}


def test_it_trains_resumes_evaluates_and_loads(project, uri):
    first = mentee.train(ENV_ID, *OFF_POLICY, "stop.steps=64", "expert.demos=demo.npz", run_dir=uri, quiet=True)
    assert first.path == uri
    (project / "demo.npz").unlink()
    summary = mentee.resume(first, "stop.steps=80", quiet=True).summary
    assert (summary["steps"], summary["replay_steps"], summary["expert_steps"]) == (80, 80, 8)
    assert len(mentee.evaluate(uri, episodes=2)["scores"]) == 2
    assert mentee.load(uri).act(np.eye(9)[0]) in range(4)
    assert {"config.yaml", "metrics.jsonl", "summary.json"} < names(uri)
    assert not list(project.glob("memory*"))


def test_the_stored_checkpoint_is_whole_at_every_moment(uri, before_each_upload):
    checked = []

    def check(_):
        if "checkpoints/latest.safetensors" in names(uri):
            folder = RunFolder(uri)
            folder._mirror.fetch("")
            checked.append(sum(steps for _, steps, _ in folder.checkpoints.replay_chunks()))

    before_each_upload(check)
    mentee.train(ENV_ID, *OFF_POLICY, "stop.steps=160", "replay.capacity=32", run_dir=uri, quiet=True)
    check(None)
    assert len(checked) > 10
    assert checked[-1] >= 32
    assert sum(name.startswith("checkpoints/replay/") for name in names(uri)) <= 3


def test_rays_token_and_strangers_files_are_left_alone(uri):
    STORE.pipe(f"{uri}/notes.txt", b"mine")
    folder = RunFolder(uri)
    with folder.claimed(new=True):
        (folder.path / "ray.json").write_text("token")
        folder.write_summary({})
    assert names(uri) == {"notes.txt", "summary.json"}


def test_a_run_is_not_overwritten(uri):
    mentee.train(ENV_ID, *TINY, run_dir=uri, quiet=True)
    with pytest.raises(MenteeError, match=f"already holds a run.*mentee resume {uri}"):
        mentee.train(ENV_ID, *TINY, run_dir=uri, quiet=True)


def test_a_process_that_was_taken_over_writes_nothing(uri):
    earlier, later = RunFolder(uri), RunFolder(uri)
    with pytest.raises(MenteeError, match="Another process has resumed"), earlier.claimed(new=False):
        with later.claimed(new=False):
            later.write_summary({"by": "later"})
        earlier.write_summary({"by": "earlier"})
    shutil.rmtree(earlier.path.parent)
    assert b"later" in STORE.cat(f"{uri}/summary.json")


def test_training_outlasts_a_short_outage(uri, before_each_upload, capsys):
    failures = [ConnectionError("down")] * 2

    def fail_twice(name):
        if name.endswith(".safetensors") and failures:
            raise failures.pop()

    before_each_upload(fail_twice)
    mentee.train(ENV_ID, *OFF_POLICY, "stop.steps=160", run_dir=uri)
    assert "Training goes on" in capsys.readouterr().out
    assert mentee.resume(uri, "stop.steps=176", quiet=True).summary["replay_steps"] == 176


def test_a_store_that_stays_down_loses_nothing(uri, before_each_upload):
    def fail(name):
        if name.endswith(".safetensors"):
            raise ConnectionError("down")

    before_each_upload(fail)
    with pytest.raises(MenteeError, match=f"Cannot use {uri}") as caught:
        mentee.train(ENV_ID, *TINY, run_dir=uri, quiet=True)
    copy = Path(re.search(r"whole in (.*)\.$", str(caught.value))[1])
    assert mentee.resume(copy, "stop.steps=32", quiet=True).summary["steps"] == 32
    shutil.rmtree(copy.parent)


@pytest.mark.parametrize(
    ("location", "message"), [("s4://bucket/run", "Cannot open s4://"), ("memory://none/run", "not a run's folder")]
)
def test_bad_locations_are_named(location, message):
    with pytest.raises(MenteeError, match=message):
        mentee.resume(location)
