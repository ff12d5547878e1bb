"""What all tests share: a Ray that stays on this machine, the command line, a real Redis, and outside data."""

import io
import logging
import os
import secrets
import shutil
import site
import subprocess
import sys
from contextlib import redirect_stderr, redirect_stdout
from functools import cache
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import torch

from mentee.cli.main import run_command
from mentee.replay.store.server import PrivateRedis, find_server

ROOT = Path(__file__).parents[1]

# So that the assertions in shared checks explain themselves as those in tests do.
pytest.register_assert_rewrite("tests.support")

# It takes minutes, so it runs only when named: `make test-cluster`.
collect_ignore = ["e2e/cluster"]

# Ray reads these when it is imported, which comes before any fixture.
os.environ.update(
    RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0",
    RAY_USAGE_STATS_ENABLED="0",
    RAY_AUTH_MODE="token",
    RAY_AUTH_TOKEN=secrets.token_hex(32),
    # Ray lowers its workers' priority, which starves them on a machine that is busy with other work.
    RAY_worker_niceness="0",
)
os.environ.pop("RAY_ADDRESS", None)


@pytest.fixture(scope="session", autouse=True)
def scratch_home(tmp_path_factory):
    """A home in which Ray finds the file that keeps it from asking cloud metadata addresses where it is."""
    home = tmp_path_factory.mktemp("home")
    (home / "ray_bootstrap_config.yaml").write_text("{}")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTHONUSERBASE", site.getuserbase())
        patch.setenv("HOME", str(home))
        # So that every child process runs this checkout, and finds `tests.envs`.
        patch.setenv("PYTHONPATH", str(ROOT), prepend=os.pathsep)
        yield home


@pytest.fixture(scope="session")
def ray_cluster():
    """One Ray for all of a process's tests. Its 8 CPUs are nominal."""
    from ray.cluster_utils import Cluster

    cluster = Cluster(initialize_head=True, head_node_args={"num_cpus": 8, "include_dashboard": False})
    yield cluster
    cluster.shutdown()


@pytest.fixture
def shared_ray(ray_cluster):
    """This process joins that Ray for one test, and `mentee.train` then uses it."""
    import ray

    ray.init(ray_cluster.address, logging_level=logging.ERROR)
    yield ray
    ray.shutdown()


@pytest.fixture
def cli(tmp_path, monkeypatch):
    """Runs `mentee ARGUMENTS` in the test's own folder, and checks its exit status unless `status` is None.

    It runs in this process, unless it is given an `env` for one of its own.
    """

    def run(*arguments, status=0, env=None):
        arguments = list(map(str, arguments))
        if env is None:
            monkeypatch.chdir(tmp_path)
            out, err = io.StringIO(), io.StringIO()
            with redirect_stdout(out), redirect_stderr(err), pytest.raises(SystemExit) as ended:
                run_command(arguments)
            done = subprocess.CompletedProcess(arguments, ended.value.code, out.getvalue(), err.getvalue())
        else:
            command = [sys.executable, "-m", "mentee", *arguments]
            done = subprocess.run(command, capture_output=True, text=True, check=False, cwd=tmp_path, env=env)
        assert status in (None, done.returncode), f"Exit status {done.returncode}\n{done.stdout}\n{done.stderr}"
        return done

    return run


@pytest.fixture(scope="session")
def _trained_runs(tmp_path_factory):
    @cache
    def train_once(*arguments, batches):
        from tests.support.runs import train

        return train(*arguments, run_dir=tmp_path_factory.mktemp("trained") / "run", batches=batches).path

    return train_once


@pytest.fixture
def trained(_trained_runs, tmp_path):
    """A copy, in the test's own folder, of a tiny run that is trained once for all tests."""

    def copy(*arguments, batches=2):
        return Path(shutil.copytree(_trained_runs(*arguments, batches=batches), tmp_path / "run"))

    return copy


@pytest.fixture
def redis_url():
    """A real Redis of the test's own, on loopback and behind a password."""
    if not (program := find_server()):
        pytest.skip("needs redis-server on the PATH")
    server = PrivateRedis(program, "127.0.0.1")
    yield server.store._url
    server.stop()


@pytest.fixture(scope="session")
def shared():
    """The folder of other people's data, which the project does not hold."""
    if not (folder := os.environ.get("MENTEE_SHARED")):
        pytest.skip("needs the folder of outside data in MENTEE_SHARED")
    return Path(folder).resolve()


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def record():
    """The arrays of a plain demonstration file, from random play."""

    def arrays(env_id, episodes=3, **kwargs):
        env, rows = gymnasium.make(env_id, disable_env_checker=True, **kwargs), []
        env.action_space.seed(0)
        for seed in range(episodes):
            observation, over = env.reset(seed=seed)[0], False
            while not over:
                following, *outcome, _ = env.step(action := env.action_space.sample())
                rows.append((observation, action, *outcome, following))
                observation, over = following, any(outcome[1:])
        names = ("observations", "actions", "rewards", "terminations", "truncations", "next_observations")
        return dict(zip(names, map(np.array, zip(*rows, strict=True)), strict=True))

    return arrays


@pytest.fixture
def project(in_own_folder, tmp_path, monkeypatch):
    """A user's folder as the current one. What was imported from it is forgotten afterwards."""
    yield from _entered(tmp_path / "project", monkeypatch)


@pytest.fixture
def job_folder(in_own_folder, tmp_path, monkeypatch):
    """The same, where Ray unpacks a job's working folder."""
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    folder = tmp_path / "ray/session_2027-01-01_1/runtime_resources/working_dir_files/_ray_pkg_1a2b"
    yield from _entered(folder, monkeypatch)


def _entered(folder, monkeypatch):
    from tests.support.users_project import make_project

    make_project(folder)
    monkeypatch.chdir(folder)
    monkeypatch.syspath_prepend(folder)
    yield folder
    gymnasium.registry.pop("Lock-v0", None)
    for name, module in list(sys.modules.items()):
        if str(vars(module).get("__file__")).startswith(str(folder)):
            del sys.modules[name]


@pytest.fixture
def orders(tmp_path):
    """The folder through which the stand-in environment is told to misbehave."""
    (tmp_path / "orders").mkdir()
    return tmp_path / "orders"


@pytest.fixture
def needs_redis():
    if not find_server():
        pytest.skip("needs redis-server on the PATH")


@pytest.fixture
def seeded_single_thread():
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    torch.manual_seed(0)
    yield
    torch.set_num_threads(threads)
