import sys

import gymnasium
import pytest

from tests.launch.users_project import make_project


@pytest.fixture
def project(tmp_path, monkeypatch):
    """A user's folder as the current one. What was imported from it is forgotten afterwards."""
    yield from entered(make_project(tmp_path / "project"), monkeypatch)


@pytest.fixture
def job_folder(tmp_path, monkeypatch):
    """The same, where Ray unpacks a job's working folder."""
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    folder = tmp_path / "ray/session_2027-01-01_1/runtime_resources/working_dir_files/_ray_pkg_1a2b"
    yield from entered(make_project(folder), monkeypatch)


def entered(folder, monkeypatch):
    monkeypatch.chdir(folder)
    monkeypatch.syspath_prepend(folder)
    yield folder
    gymnasium.registry.pop("Lock-v0", None)
    for name, module in list(sys.modules.items()):
        if str(vars(module).get("__file__")).startswith(str(folder)):
            del sys.modules[name]
