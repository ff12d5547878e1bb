"""What a submitted job leaves, once Ray has deleted the folder in which it ran."""

from pathlib import Path

import pytest
import yaml

import mentee
from tests.support.users_project import ENV_ID, TINY


@pytest.mark.parametrize("run_dir", [None, "runs/a", "../a", "{cwd}/out"])
def test_results_land_under_the_home_folder(job_folder, run_dir):
    before = set(job_folder.parent.glob("*")) | set(job_folder.glob("*"))
    result = mentee.train(ENV_ID, *TINY, run_dir=run_dir and run_dir.format(cwd=job_folder), quiet=True)
    assert result.path.is_relative_to(Path.home())
    assert (result.path / "summary.json").exists()
    assert {path.name for path in {*job_folder.parent.glob("*"), *job_folder.glob("*")} - before} <= {"__pycache__"}


def test_a_job_resumes_without_the_uploaded_demonstrations(job_folder):
    mentee.train(ENV_ID, *TINY, "expert.demos=demo.npz", run_dir="runs/a", quiet=True)
    (job_folder / "demo.npz").unlink()
    for steps in (32, 48):
        result = mentee.resume("runs/a", f"stop.steps={steps}", quiet=True)
        assert (result.summary["steps"], result.summary["expert_steps"]) == (steps, 8)
    assert len(list(result.path.rglob("*.npz"))) == 1


def test_lasting_demonstrations_are_named_and_not_copied(project):
    result = mentee.train(ENV_ID, *TINY, "expert.demos=demo.npz", run_dir="run", quiet=True)
    assert yaml.safe_load((project / "run/config.yaml").read_text())["expert"]["demos"] == [str(project / "demo.npz")]
    assert not list(result.path.rglob("*.npz"))
