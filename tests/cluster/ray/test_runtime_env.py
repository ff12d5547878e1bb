import os
import subprocess
import sys

import pytest

from mentee.cluster.ray import runtime_env
from mentee.core.errors import MenteeError
from mentee.core.settings import Config
from tests.support.users_project import ENV_ID

NEEDED = {"lock.py", "rules/__init__.py", "rules/code.py", "rules/code.txt"}


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def config_of(env_id):
    return Config(env={"id": env_id}, algo={"name": "ppo"})


def shipped(env_id=ENV_ID):
    return set(map(str, runtime_env.users_files(config_of(env_id))))


def test_secrets_runs_and_other_modules_stay_behind(project):
    private = [".env", "key.pem", "settings.py", "runs/a/metrics.jsonl", "rules/.env", "rules/runs/a/metrics.jsonl"]
    write(project, dict.fromkeys(private, ""))
    assert shipped() == NEEDED


def test_imports_are_followed_through_modules_and_folders(project):
    more = {
        "first.py": "import parts.second, first, numpy, not_installed",
        "parts/second.py": "from . import third\nfrom .deep.fourth import name",
        "parts/third.py": "",
        "parts/deep/fourth.py": "from ..fifth import *",
        "parts/fifth.py": "",
    }
    write(project, more | {"parts/unused.py": "", "rules/__init__.py": "def later():\n    import first"})
    assert shipped() == NEEDED | more.keys()


def test_an_entry_point_given_as_text_is_followed(project):
    write(project, {"catalog.py": "import gymnasium\ngymnasium.register('Lock-v0', 'lock:Lock')"})
    assert shipped("catalog:Lock-v0") == NEEDED | {"catalog.py"}


@pytest.mark.parametrize("env_id", ["CartPole-v1", "ale_py:ALE/Pong-v5"])
def test_installed_environments_are_not_sent(project, env_id):
    assert shipped(env_id) == set()


def test_the_upload_is_enough_on_its_own(project, tmp_path):
    modules = runtime_env.stage([config_of(ENV_ID)], upload := tmp_path / "upload")
    assert [module.name for module in modules] == ["mentee", "lock.py", "rules"]
    script = "import lock, mentee.core.seeds as seeds; lock.Lock().reset(); print(lock.__file__, seeds.__file__)"
    found = subprocess.check_output([sys.executable, "-c", script], cwd=upload, env=os.environ | {"PYTHONPATH": ""})
    assert found.decode().split() == [f"{upload}/lock.py", f"{upload}/mentee/core/seeds.py"]


def test_a_huge_package_is_refused(project, tmp_path):
    with (project / "rules/video.mp4").open("wb") as file:
        file.truncate(200_000_000)
    with pytest.raises(MenteeError, match=r"upload limit.*video\.mp4"):
        runtime_env.stage([config_of(ENV_ID)], tmp_path / "upload")
