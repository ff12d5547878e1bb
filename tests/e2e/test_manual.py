"""The manual's examples run, and what it names exists."""

import os
import re
import runpy
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import typer

import mentee
import mentee.api.train
from mentee.cli.main import app
from mentee.config.recipes import bundled, merge, read_overrides, read_recipe
from mentee.config.resolve import apply_defaults, resolve
from mentee.config.validate import declarations
from mentee.core.settings import Config
from mentee.learner.algorithms import ALGORITHMS
from tests.conftest import ROOT
from tests.support.runs import train

PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").rglob("*.md"))]
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
# Commands that need a cluster, a live run, a keyboard, a Redis or a person's recording have tests of their own.
_NEEDS_MORE = re.compile(r"--address|://|\b(status|scale|stop|record|add) |montezuma|presses\.json|\$|RUN")


def blocks(page):
    return re.findall(r"^```(\w+)\n(.*?)^```", page.read_text("utf-8"), re.MULTILINE | re.DOTALL)


def commands(script):
    lines = script.replace("\\\n", " ").splitlines()
    return [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("mentee ")]


def saved_as_a_file(text):
    if name := re.match(r"# (\w+\.(py|yaml))\n", text):
        Path(name[1]).write_text(text)
    return name


@pytest.fixture(autouse=True)
def importing_from_own_folder(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)


@pytest.mark.slow
def test_the_tutorial_works_as_it_is_written():
    environment, output = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}, ""
    for _, text in blocks(ROOT / "docs" / "tutorial.md"):
        if not saved_as_a_file(text):
            output += subprocess.check_output(["bash", "-ec", text], env=environment, text=True)
    assert "It fits vault:Vault-v0." in output
    assert float(re.search(r"Mean score (\S+)", output)[1]) > 0.9 > 0.1 > mentee.status("runs/alone")["score"]
    assert output.endswith("Opened the vault.\n")
    assert "info/has_key by steps" in Path("report.html").read_text()
    assert Path("vault.mp4").stat().st_size


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if page.stem not in ("tutorial", "README", "CONTRIBUTING") and blocks(page)],
    ids=lambda page: page.stem,
)
@pytest.mark.slow
def test_a_pages_examples_run(page, monkeypatch, request):
    """Each run is cut to one batch, in this process."""
    if page.stem == "robot":
        pytest.importorskip("metaworld")
    shutil.copy(ROOT / "examples" / "heating.py", ".")
    run = mentee.api.train._open_run

    def briefly(resolved, *others, **options):
        cuts = {"actors": {"count": 0}, "stop": {"steps": 1}, "expert": {"episodes": 2, "cache": 10_000}}
        cuts["expert"]["cloning"] = min(2, resolved.config.expert.cloning)
        cuts["replay"] = {"capacity": 10_000}
        request = resolved.request._replace(given=merge(resolved.request.given, cuts))
        return run(apply_defaults(request), *others, **options)

    monkeypatch.setattr(mentee.api.train, "_open_run", briefly)
    names = {"__name__": page.stem}
    for language, text in blocks(page):
        if not saved_as_a_file(text) and language == "python" and not _NEEDS_MORE.search(text):
            exec(compile(text, page.name, "exec"), names)
        for script in re.findall(r"^python (\w+\.py)$", text, re.MULTILINE):
            runpy.run_path(script, run_name="__main__")
        for command in commands(text):
            if not _NEEDS_MORE.search(" ".join(command)):
                if command[0] == "sweep":
                    request.getfixturevalue("shared_ray")
                    command += ["--parallel", "1"]
                assert not app(command, standalone_mode=False), command


@each_page
def test_every_command_has_its_arguments_and_settings_right(page):
    for words in (command for _, text in blocks(page) for command in commands(text)):
        command = typer.main.get_command(app)
        while hasattr(command, "commands"):
            command = command.commands[words.pop(0)]
        given = command.make_context("mentee", words).params
        if command.name in ("train", "record") and given["recipe"] in bundled():
            resolve(read_recipe(given["recipe"]), read_overrides(given["overrides"] or []))


@each_page
def test_every_setting_and_link_that_a_page_names_exists(page):
    text = page.read_text("utf-8")
    settings = {name for name, _ in declarations(Config)}
    settings |= {name for kind in ALGORITHMS.values() for name, _ in declarations(kind.Settings, "algo.")}
    named = set(re.findall(rf"`((?:{'|'.join(Config.model_fields)})\.\w+)[`=.]", text))
    assert {name for name in named if not name.endswith((".py", ".yaml"))} <= settings
    for file, anchor in re.findall(r"\]\(([^):#]*)#?([^):]*)\)", text):
        target = page.parent / file if file else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


@each_page
def test_every_source_file_that_a_page_names_exists(page):
    folders = "actors|benchmarks|cluster|configs|core|docker|examples|learner|mentee|replay|tests"
    named = re.findall(rf"`((?:{folders})/[\w./-]*)`", page.read_text("utf-8"))
    assert [name for name in named if not (ROOT / name).exists()] == []


def test_the_api_reference_has_all_that_the_package_offers():
    assert set(mentee.__all__) <= set(
        re.findall(r"^::: .*\.(\w+)$", (ROOT / "docs" / "api.md").read_text(), re.MULTILINE)
    )


def test_every_metric_is_defined(tmp_path):
    everything = "expert.demos=mountain-car-script", "expert.episodes=1", "expert.weight=1", "eval.every=1e6"
    everything += "expert.accuracy=[0.5,0.9]", "expert.starts=0.5", "eval.episodes=1"
    variants = [*((name,) for name in ALGORITHMS), ("ppo", "algo.variant=kl")]
    found = set()
    for at, more in enumerate(variants):
        env_id = "MountainCarContinuous-v0" if more == ("td3",) else "MountainCar-v0"
        found |= train(env_id, *more, *everything, run_dir=str(at), batches=26).summary.keys()
    first_cells = " ".join(re.findall(r"^\| (`.*?) \|", (ROOT / "docs" / "metrics.md").read_text(), re.MULTILINE))
    assert set(re.findall("`(.*?)`", first_cells)) == found | {
        "info/KEY",
        "schedule/KEY",
        *("success", "eval/success", "demos/success", "advice"),
        "search_steps",
        "format_version",
    }
