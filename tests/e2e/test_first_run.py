"""The main job as a newcomer meets it: installed, on a Ray of its own, and on a machine that has never seen Ray."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
import urllib.request
from pathlib import Path

import pytest

import mentee
from mentee.cluster.replay_service import EMBEDDED_NOTICE
from mentee.core import run_files
from tests.conftest import ROOT
from tests.support.live_run import REDIS, LiveRun

MAIN_JOB = ["my-way-home", "algo.steps=20", "expert.episodes=1", "env.count=2"]


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """A repository of the checkout as it is now, with nothing that git ignores."""
    if not (ROOT / ".git").exists():
        pytest.skip("needs a git checkout")
    folder = tmp_path_factory.mktemp("repository")
    subprocess.run(["git", "init", "-q"], cwd=folder, check=True)
    git = ["git", "--git-dir", folder / ".git", "--work-tree", ROOT, "-c", "user.name=test", "-c", "user.email=test"]
    for command in (["add", "--all"], ["commit", "-qm", "Take the checkout"]):
        subprocess.run([*git, *command], cwd=ROOT, check=True)
    return f"git+{folder.as_uri()}"


def pip(command, *arguments):
    """Dependencies and build tools are those of the running environment."""
    options = ["--quiet", "--no-deps", "--no-index", "--no-build-isolation", "--no-cache-dir"]
    subprocess.run([sys.executable, "-m", "pip", command, *options, *arguments], check=True)


def contents(package):
    return {file.relative_to(package) for file in package.rglob("*") if file.suffix in (".py", ".typed", ".html")}


def assert_installed_whole():
    wanted = contents(ROOT / "mentee") | {Path("configs", file.name) for file in (ROOT / "configs").glob("*.yaml")}
    for folder in ("actors", "cluster", "core", "learner", "replay"):
        wanted |= {folder / file for file in contents(ROOT / folder)}
    assert [file for file in wanted if not Path("installed/mentee", file).is_file()] == []


def path_without_redis(folder):
    folder.mkdir()
    for name in ("rm", "sh", "bash"):
        (folder / name).symlink_to(shutil.which(name))
    return str(folder)


def fetch(url, token=None):
    request = urllib.request.Request(url, headers={"Authorization": f"Bearer {token}"} if token else {})
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=60) as response:
        return response.read().decode()


def test_installed_it_trains_without_redis_shows_a_dashboard_and_survives_ctrl_c(repository, tmp_path):
    pip("wheel", repository, "--wheel-dir", "wheels")
    pip("install", *Path("wheels").iterdir(), "--target", "installed")
    assert {path.name.partition("-")[0] for path in Path("installed").iterdir()} == {"bin", "mentee"}
    assert_installed_whole()
    # A user's own files may have the names of the top-level folders.
    for name in ("replay", "learner", "core"):
        Path(f"{name}.py").write_text("raise ImportError")

    variables = {"PYTHONPATH": str(tmp_path / "installed"), "PATH": path_without_redis(tmp_path / "bin")}
    with LiveRun.train(tmp_path / "run", *MAIN_JOB, **variables) as run:
        assert run.next_row()["expert_steps"] > 0
        assert EMBEDDED_NOTICE in run.output
        assert not run.processes(REDIS)
        (dashboard,) = re.findall(r"http://127\.0\.0\.1:\d+", run.output)
        assert "<title>Ray Dashboard</title>" in fetch(dashboard)
        token = json.loads((run.folder / run_files.RAY_ACCESS).read_text())["token"]
        assert '"name": "learner"' in fetch(f"{dashboard}/logical/actors", token)

        os.killpg(run.driver.pid, signal.SIGINT)
        assert run.driver.wait(120) == 130
        assert run.leftovers() == []
        assert "Traceback" not in run.output
        steps = run.rows()[-1]["steps"]

    summary = mentee.resume("run", "actors.count=0", {"stop.steps": steps + 1}, quiet=True).summary
    assert summary["steps"] == steps + 2 * 20


def test_a_zip_of_the_repository_installs_whole(repository):
    folder = repository.removeprefix("git+file://")
    subprocess.run(
        ["git", "-C", folder, "archive", "--prefix=mentee/", "-o", Path.cwd() / "main.zip", "HEAD"], check=True
    )
    pip("install", "main.zip", "--target", "installed")
    assert_installed_whole()


@pytest.mark.slow
def test_it_stays_on_loopback_and_leaves_an_empty_home_empty(tmp_path):
    """In a network namespace of its own, so that an attempt to reach out shows in the trace and goes nowhere."""
    alone = ["unshare", "--map-root-user", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
    traced = ["strace", "-f", "--seccomp-bpf", "-e", "trace=connect,bind,sendto,sendmsg,sendmmsg", "-o", "trace"]
    if not shutil.which("unshare") or subprocess.run([*alone, *traced, "true"], check=False).returncode:
        pytest.skip("needs strace, ip, and leave to make a network namespace")
    home = tmp_path / "home"
    home.mkdir()
    variables = {name: value for name, value in os.environ.items() if not name.startswith(("RAY_", "XDG_"))}
    command = [sys.executable, "-m", "mentee", "train", *MAIN_JOB, "stop.steps=200", "--run-dir", "run"]
    subprocess.run([*alone, *traced, *command], env=variables | {"HOME": str(home)}, check=True)

    addresses = set(re.findall(r'(?:inet_addr\(|inet_pton\(AF_INET6, )"([^"]+)"', Path("trace").read_text()))
    assert "127.0.0.1" in addresses
    assert addresses <= {"127.0.0.1", "::1", "::ffff:127.0.0.1"}
    assert list(home.rglob("*")) == []
    assert json.loads(Path("run/summary.json").read_text())["steps"] == 200


def test_an_interrupted_start_leaves_what_keeps_ray_from_asking_the_clouds(monkeypatch):
    """Ray's dashboard outlives a failed `ray.init` until Python exits, and may look for the file in that time."""
    homes = []

    def interrupted(*_, **__):
        homes.append(Path.home())
        raise KeyboardInterrupt

    monkeypatch.setattr("ray.init", interrupted)
    with pytest.raises(KeyboardInterrupt):
        mentee.train("CartPole-v1", "actors.count=1", run_dir="run")
    (home,) = homes
    assert home != Path.home()
    assert (home / "ray_bootstrap_config.yaml").read_text() == "{}"
    shutil.rmtree(home)
