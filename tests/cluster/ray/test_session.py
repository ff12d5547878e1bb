"""`--address`, on a Ray of one node that was started elsewhere. tests/e2e/cluster has three separate nodes."""

import os
from pathlib import Path

import pytest

from tests.support.users_project import ENV_ID, TINY, make_project

pytestmark = pytest.mark.slow


def test_actors_import_the_users_environment_from_the_upload_and_keep_logs(ray_cluster, cli, tmp_path):
    project = make_project(tmp_path / "project")
    with (project / "lock.py").open("a") as source:
        source.write("print('The lock is in', __file__, flush=True)")
    settings = ("actors.count=1", "expert.demos=project/demo.npz", "stop.seconds=1")
    # Not the current folder, which Ray shows to the workers of the driver's node.
    on_the_drivers_path = os.environ | {"PYTHONPATH": f"{os.environ['PYTHONPATH']}:{project}"}
    terminal = cli("train", ENV_ID, *settings, "--address", ray_cluster.address, env=on_the_drivers_path).stdout
    logs = "".join(map(Path.read_text, Path(ray_cluster.head_node.get_logs_dir_path()).glob("worker-*.out")))
    (place,) = (line for line in logs.splitlines() if line.startswith("The lock is in"))
    assert "py_modules_files" in place
    assert place in terminal
    for line in ("actor-0: Holding environments [0, 1,", "learner: Training on cpu", "replay: Demonstrations"):
        assert line in logs
        assert line not in terminal


def test_a_run_in_one_process_imports_nothing_for_clusters(cli, tmp_path):
    make_project(tmp_path)
    report = cli("train", ENV_ID, *TINY, env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"}).stderr
    imported = {line.rpartition("|")[2].strip() for line in report.splitlines()}
    assert "torch" in imported
    assert not imported & {"ray", "redis", "mentee.run.remote_storage"}
