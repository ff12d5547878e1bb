"""Updates that are traced and compiled do what eager ones do, and are compiled only when that is safe and repays."""

from functools import partial

import numpy as np
import psutil
import pytest
import torch

from mentee.core.graphs import compiled
from mentee.core.graphs.compiled import CompiledGraph, Timing
from mentee.core.graphs.graphed import graphed
from mentee.learner.optimisers import Optimiser, minimise
from tests.support import runs
from tests.support.agreement import TOLERANCES, cases, disagreement
from tests.support.live_run import until


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return tmp_path / "cache" / "mentee" / "compiled"


@pytest.fixture
def traced_calls(monkeypatch):
    """Runs each traced graph as it is, in place of its compiled code, and lists those calls."""
    calls = []

    class Interpreter:
        def __init__(self, trace, threads):
            self._graph = trace.graph

        def load(self):
            return self._run

        @torch.no_grad()
        def _run(self, inputs):
            calls.append(self)
            return self._graph(*inputs)

    monkeypatch.setattr(compiled, "Library", Interpreter)
    return calls


def accumulator(timing):
    """A graphed function that adds to a total, and that total."""
    total = torch.zeros(2)

    def add(first, named):
        total.add_(first * named["factor"])
        return {"sum": total.sum()}

    return graphed(add, partial(CompiledGraph, timing=timing)), total


def call(add, times):
    ones = torch.ones(2)
    return [add(ones, {"factor": ones * (number + 1)})["sum"].item() for number in range(times)]


def test_the_switch_comes_at_a_fixed_call_and_tracing_changes_nothing(traced_calls):
    add, total = accumulator(Timing(begin=2, switch=4))
    assert call(add, 5) == [2, 6, 12, 20, 30]
    assert total.tolist() == [15, 15]
    assert len(traced_calls) == 2


@pytest.mark.parametrize("operator", ["add_", "sub_", "mul_", "div_"])
def test_state_that_a_number_changes_is_changed_once_in_each_call(traced_calls, operator):
    def update(state, step):
        getattr(state, operator)(2)
        return state.add_(step).sum()

    eager, traced = torch.ones(2), torch.ones(2)
    call = graphed(partial(update, traced), partial(CompiledGraph, timing=Timing()))
    assert [call(torch.ones(2)) for _ in range(3)] == [update(eager, torch.ones(2)) for _ in range(3)]
    assert len(traced_calls) == 3


def test_a_trace_that_is_refused_after_its_backward_pass_loses_no_update(traced_calls):
    class Plain(Optimiser):
        def step(self, gradients):
            self.weights[0].sub_(gradients[0], alpha=float(self.rate))

    weight = torch.ones(2, requires_grad=True)
    optimiser = Plain([weight], 0.25, None)
    call = graphed(lambda slope: minimise(weight @ slope, optimiser), partial(CompiledGraph, timing=Timing()))
    call(torch.ones(2))
    assert (weight.tolist(), traced_calls) == ([0.75, 0.75], [])


def test_each_set_of_shapes_has_its_own_graph(traced_calls):
    add, total = accumulator(Timing())
    for shape in (2, 1, 2):
        add(torch.ones(shape), {"factor": torch.ones(shape)})
    assert total.tolist() == [3, 3]
    assert len(set(traced_calls)) == 2


@pytest.mark.parametrize(("spent", "compiles"), [([0, 0.5], False), ([0, 0.01], True), ([0.9, 0.92], False)])
def test_a_run_that_ends_too_soon_is_not_compiled(traced_calls, spent, compiles):
    add, _ = accumulator(Timing(begin=2, switch=3, fewest=20, budget_spent=iter(spent).__next__))
    call(add, 3)
    assert bool(traced_calls) == compiles


def test_a_function_that_reads_a_value_stays_eager(traced_calls, caplog):
    total = torch.zeros(())
    add = graphed(lambda step: total.add_(step.item()), partial(CompiledGraph, timing=Timing()))
    assert [add(torch.tensor(step)).item() for step in (1.0, 2.0, 4.0)] == [1, 3, 7]
    assert not traced_calls
    assert "not compiled" in caplog.text


def test_two_views_of_one_tensor_stay_eager(traced_calls):
    whole = torch.zeros(4)
    half = whole[2:]
    add = graphed(lambda step: half.add_(step).sum() + whole.sum(), partial(CompiledGraph, timing=Timing()))
    assert add(torch.ones(2)).item() == 4
    assert not traced_calls


def test_without_a_compiler_it_runs_eagerly(monkeypatch, cache, caplog):
    monkeypatch.setenv("CXX", "no-such-compiler")
    assert call(accumulator(Timing())[0], 3) == [2, 6, 12]
    assert not cache.exists()
    assert not caplog.text


def test_dropping_the_function_ends_the_compiler(cache):
    before = set(psutil.Process().children())
    add, _ = accumulator(Timing(begin=1, switch=100))
    call(add, 1)
    (compiler,) = set(psutil.Process().children()) - before
    del add
    assert not compiler.is_running()
    assert until(lambda: not list(cache.iterdir()), 30)


@pytest.mark.slow
def test_a_broken_compiler_leaves_it_eager(monkeypatch, cache, caplog):
    monkeypatch.setenv("CXX", "false")
    assert call(accumulator(Timing())[0], 3) == [2, 6, 12]
    assert "the compiler failed" in caplog.text
    assert not list(cache.glob("*.pt2"))


def check_trace(variant, task, traced_calls, caplog):
    assert disagreement(variant, task, settings="learner.compile=true") <= TOLERANCES["float32"]
    assert "not compiled" not in caplog.text
    # REINFORCE learns from whole episodes, so its batches have no fixed shape.
    assert len(traced_calls) > len(set(traced_calls)) or variant == "reinforce"


@cases(["release-continuous"], ["ppo", "sac", "td3"])
def test_the_trace_of_a_default_update_agrees(variant, task, traced_calls, caplog):
    check_trace(variant, task, traced_calls, caplog)


@pytest.mark.slow
@cases(["masks", "continuous"])
def test_the_trace_of_every_update_agrees(variant, task, traced_calls, caplog):
    check_trace(variant, task, traced_calls, caplog)


@pytest.mark.slow
@pytest.mark.parametrize(("variant", "task"), [("ppo", "masks"), ("acktr", "continuous"), ("td3", "continuous")])
def test_compiled_updates_agree(variant, task, cache, caplog):
    assert 0 < disagreement(variant, task, settings="learner.compile=true") <= TOLERANCES["float32"]
    assert "not compiled" not in caplog.text
    assert list(cache.glob("*.pt2"))


@pytest.mark.slow
def test_a_seed_gives_the_same_weights_whether_or_not_the_code_was_cached(cache):
    def weights(folder, *settings):
        state = runs.state(runs.train("Pendulum-v1", "sac", *settings, run_dir=folder, batches=8))
        return np.concatenate([state[name].ravel() for name in sorted(state) if name.startswith("policy.")])

    first = weights("first", "learner.compile=true")
    (library,) = cache.glob("*.pt2")
    inode = library.stat().st_ino
    assert np.array_equal(weights("second", "learner.compile=true"), first)
    assert [path.stat().st_ino for path in cache.glob("*.pt2")] == [inode]
    np.testing.assert_allclose(weights("eager"), first, atol=1e-3)
    assert cache.stat().st_mode & 0o077 == 0
