"""The report, from folders that are written here."""

from pathlib import Path

import numpy as np
import pytest
import scipy.stats
from hypothesis import given, settings
from hypothesis import strategies as st

import mentee
from mentee import MenteeError
from mentee.reporting import statistics
from mentee.reporting.groups import group_runs, read_runs
from tests.support.reports import HOSTILE, Page, write_run
from tests.support.runs import train


@settings(max_examples=30, derandomize=True, database=None)
@given(st.lists(st.floats(-1e6, 1e6), min_size=1, max_size=20))
def test_the_interquartile_mean_is_scipys(values):
    assert statistics.interquartile_mean(np.array(values)) == pytest.approx(
        scipy.stats.trim_mean(values, 0.25), abs=1e-6
    )


def test_the_interval_is_scipys():
    values = np.random.default_rng(1).standard_normal(16)
    theirs = scipy.stats.bootstrap(
        [values], lambda x, axis: scipy.stats.trim_mean(x, 0.25, axis), method="percentile", rng=0
    )
    np.testing.assert_allclose(np.ravel(statistics.estimate(values[None])[1:]), theirs.confidence_interval, atol=0.06)


def test_seeds_are_grouped_and_a_run_that_has_ended_keeps_its_last_score():
    for seed, scores in enumerate([[None, 10], [0, 2, 4], [0, 6, 8], [0, 1000, 1000]]):
        write_run(f"sweep/a{seed}", scores, seed, rate=1, clip=1)
    write_run("sweep/b", range(10_001), rate=2, clip=2)
    slow, fast = group_runs(read_runs(["sweep", "sweep/b"]))
    assert [(group.label, len(group.runs)) for group in (slow, fast)] == [("algo.clip=1", 4), ("algo.clip=2", 1)]
    grid, estimate = statistics.curve(slow.runs, "score", "steps")
    assert (grid[0], estimate.middle[0], grid[-1], estimate.middle[-1]) == (200, 8, 300, 9)
    assert statistics.final(fast.runs, "score").middle == 10_000


def test_a_stored_null_for_the_evaluation_mode_means_the_algorithms_own():
    for name, greedy in {"undecided": "null", "decided": "false"}.items():
        write_run(name, [1])
        with Path(name, "config.yaml").open("a") as config:
            config.write(f"eval: {{greedy: {greedy}}}")
    assert [len(group.runs) for group in group_runs(read_runs(["undecided", "decided"]))] == [2]


def test_the_page_stands_alone_and_users_text_stays_text(cli):
    write_run(HOSTILE, [1, 2], note=HOSTILE)
    write_run("other", [3, 1234.5], note="plain")
    write_run("just started", [], note="plain", seed=1)
    assert cli("report", HOSTILE, "other", "just started").stdout == "Wrote report.html.\n"
    page = Page("report.html")
    assert (page.links, {"img", "script"} & set(page.tags), page.tags.count("svg")) == ([], set(), 3)
    assert {HOSTILE, f"algo.note={HOSTILE}", f"info/{HOSTILE} by steps", "score by seconds", "1,234.50", "25%"} <= set(
        page.texts
    )


def test_what_is_not_a_run_is_named():
    write_run("run", [1])
    Path("run/metrics.jsonl").write_text('{"steps": 1, "score": "high"}\n')
    for runs, output, message in [
        (["absent"], "report.html", "absent is neither a run's folder nor a folder of runs"),
        (["run"], "report.html", r"metrics\.jsonl is damaged"),
        (["run"], "run/config.yaml", r"ends in \.html"),
    ]:
        with pytest.raises(MenteeError, match=message):
            mentee.report(*runs, output=output)


def test_runs_that_keep_copies_of_different_demonstrations_are_not_seeds(record):
    for name in ("few", "many"):
        np.savez(name, **record("CartPole-v1"))
        for seed in (0, 1):
            train(
                "CartPole-v1", "ppo", f"expert.demos={name}.npz", f"seed={seed}", run_dir=f"memory://demos/{name}{seed}"
            )
    groups = [(group.label, len(group.runs)) for group in group_runs(read_runs(["memory://demos"]))]
    assert groups == [('expert.demos=["few"]', 2), ('expert.demos=["many"]', 2)]


def test_a_schedule_is_shown_as_one_and_a_small_score_by_its_digits():
    for name, setting in (("a", "algo.rate=0.5"), ("b", "schedule.algo.rate=[[0,0.5],[9,0]]")):
        train("tests.envs:Countdown-v0", "ppo", setting, run_dir=name)
    assert [group.label for group in group_runs(read_runs("ab"))] == [
        "algo.rate=0.5",
        "algo.rate=schedule [[0, 0.5], [9, 0.0]]",
    ]
    write_run("small", [0.0004])
    assert "0.00040" in Page(mentee.report("small")).texts
