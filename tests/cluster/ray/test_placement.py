"""Runs on a cluster that they did not start, which has 8 CPUs."""

from concurrent.futures import ThreadPoolExecutor

import pytest

import mentee
from mentee import MenteeError
from tests.support import stand_in
from tests.support.fault_checks import ENDLESS
from tests.support.live_run import until

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("shared_ray")]


def train(folder, *settings):
    return mentee.train(*stand_in.recipe(pause=0.002), *stand_in.ON_POLICY, *settings, run_dir=folder, quiet=True)


def test_a_request_that_cannot_fit_says_what_is_needed_and_what_there_is(tmp_path):
    with pytest.raises(MenteeError, match=r"need 65 CPUs and 1 GPUs.* has 8 CPUs and 0 GPUs"):
        train(tmp_path / "run", "actors.count=64", "learner.device=cuda")


def test_nodes_that_never_come_are_not_waited_for_for_ever(tmp_path):
    with pytest.raises(MenteeError, match=r"stood still for 1 s.*9 CPUs on one node"):
        train(tmp_path / "run", "actors.count=1", "actors.cpus=9", "learner.threads=9", "actors.wait=1")


def test_a_live_run_holds_its_name_and_its_cpus(tmp_path, shared_ray):
    address = shared_ray.get_runtime_context().gcs_address
    with ThreadPoolExecutor() as pool:
        training = pool.submit(train, tmp_path / "twin", "actors.count=1", "actors.cpus=4", ENDLESS)
        # A run that ends this soon has failed, and `result` raises its error.
        until(lambda: (training.done() and training.result()) or (tmp_path / "twin/metrics.jsonl").exists())
        try:
            assert mentee.status("twin", address)["actors"] == 1
            with pytest.raises(MenteeError, match="A run named twin is training on this cluster"):
                train(tmp_path / "elsewhere/twin", "actors.count=1")
            with pytest.raises(MenteeError, match="has 8 CPUs and 0 GPUs, of which 3 CPUs and 0 GPUs are free"):
                train(tmp_path / "other", "actors.count=3")
            with pytest.raises(MenteeError, match=r"2 actors need 9 CPUs.*ask for fewer"):
                mentee.scale("twin", 2, address)
            with pytest.raises(MenteeError, match=r"No run named twine .* Those that are: twin\."):
                mentee.status("twine", address)
        finally:
            mentee.stop("twin", address)
    assert training.result().summary["reason"] == "stopped"
