"""Runs on a cluster of several Ray nodes on this machine, which come and go."""

import pytest
from ray.cluster_utils import Cluster

from tests.support import fault_checks as checks
from tests.support import stand_in
from tests.support.fault_checks import ENDLESS
from tests.support.live_run import LiveRun, until

pytestmark = pytest.mark.timeout(900)


class PatientCluster(Cluster):
    def add_node(self, **options):
        """On a busy machine, a node may give up on its own agent before that has started."""
        for _ in range(4):
            try:
                return super().add_node(**options)
            except Exception as error:
                if "timed out during startup" not in str(error):
                    raise
        return super().add_node(**options)


@pytest.fixture
def cluster():
    """Its head has no CPUs to give."""
    cluster = PatientCluster(initialize_head=True, head_node_args={"num_cpus": 0, "include_dashboard": False})
    yield cluster
    cluster.shutdown()


def train(cluster, folder, *settings, pause=0.003):
    recipe = stand_in.recipe(continuous=True, pause=pause)
    return LiveRun.train(folder, *recipe, *stand_in.OFF_POLICY, *settings, ENDLESS, "--address", cluster.address)


def test_auto_follows_the_nodes(cluster, tmp_path):
    cluster.add_node(num_cpus=2)
    with train(cluster, tmp_path / "run", "actors.count=auto") as run:
        assert run.next_row()["actors"] == 1
        node = cluster.add_node(num_cpus=3)
        run.next_row(lambda row: row["actors"] == 4)
        checks.suffer(run, lambda: cluster.remove_node(node, allow_graceful=False), actors=1)
        checks.reach_target(run)
        assert "training, 1 actors, 3 restarts" in run.command("status", "--address", cluster.address).stdout
        run.command("stop", "--address", cluster.address).check_returncode()
        assert run.driver.wait() == 0


def test_auto_adds_no_actor_for_a_learner_that_does_not_wait(cluster, tmp_path):
    cluster.add_node(num_cpus=2)
    with train(cluster, tmp_path / "run", "algo.updates_per_step=1", pause=0) as run:
        run.next_row(lambda row: row["updates"] > 0)
        cluster.add_node(num_cpus=3)
        seconds = run.next_row()["seconds"]
        run.next_row(lambda row: row["seconds"] > seconds + 8)
        assert "training, 1 actors" in run.command("status", "--address", cluster.address).stdout


def test_a_run_waits_for_its_nodes_and_outlives_the_loss_of_them_all(cluster, tmp_path):
    with train(cluster, tmp_path / "run", "actors.count=2", "actors.wait=200", "checkpoint.seconds=2") as run:
        until(lambda: "Waiting for nodes" in run.output)
        node = cluster.add_node(num_cpus=3)
        run.next_row(lambda row: row["seconds"] > 4)
        cluster.remove_node(node, allow_graceful=False)
        until(lambda: "Lost learner" in run.output)
        assert "recovering, 0 of 2 actors" in run.command("status", "--address", cluster.address).stdout
        cluster.add_node(num_cpus=3)
        run.next_row(lambda row: row["restarts"] >= 3 and row["actors"] == 2)
        checks.reach_target(run)
        run.command("stop").check_returncode()
    checks.assert_replay_is_whole(tmp_path / "run")


def test_actors_make_room_for_a_learner_that_has_lost_its_node(cluster, tmp_path):
    home = cluster.add_node(num_cpus=2)
    with train(cluster, tmp_path / "run", "actors.count=1", "checkpoint.seconds=2") as run:
        run.next_row()
        cluster.add_node(num_cpus=2)
        run.command("scale", 3, "--address", cluster.address).check_returncode()
        run.next_row(lambda row: row["actors"] == 3)
        checks.suffer(run, lambda: cluster.remove_node(home, allow_graceful=False), actors=1)
        checks.reach_target(run)
        assert "training, 1 of 3 actors" in run.command("status", "--address", cluster.address).stdout


def test_a_run_that_waits_for_nodes_can_be_stopped(cluster, tmp_path):
    with train(cluster, tmp_path / "run", "actors.wait=800") as run:
        until(lambda: "Waiting for nodes" in run.output)
        run.command("stop").check_returncode()
        assert run.driver.wait() == 1
        assert "stopped before it had started" in run.output


def test_a_learner_must_fit_one_node(cluster, tmp_path):
    for _ in range(2):
        cluster.add_node(num_cpus=3)
    with train(cluster, tmp_path / "run", "actors.count=1", "learner.threads=4") as run:
        assert run.driver.wait() == 1
        assert "4 CPUs on one node for the learner" in run.output
        assert "6 CPUs and 0 GPUs (at most 3 CPUs on one node)" in run.output


def test_a_node_that_an_autoscaler_started_is_a_promise_of_more(cluster, tmp_path, monkeypatch):
    monkeypatch.setenv("RAY_NODE_TYPE_NAME", "workers")
    cluster.add_node(num_cpus=1)
    with train(cluster, tmp_path / "run", "actors.count=1") as run:
        until(lambda: "Waiting for nodes" in run.output)
        cluster.add_node(num_cpus=1)
        assert run.next_row()["actors"] == 1
