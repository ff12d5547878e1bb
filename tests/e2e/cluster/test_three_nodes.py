"""Launching on nodes that share no network stack and no disk."""

import json
import re
import shutil
from urllib.parse import urlsplit

import pytest

from tests.e2e.cluster.three_nodes import DASHBOARD, HEAD, LAPTOP
from tests.support.live_run import until
from tests.support.users_project import ENV_ID, make_project

pytestmark = pytest.mark.timeout(1800)

# Only the replay actor knows where its Redis is.
ASK_FOR_THE_URL = """
import ray
ray.init("auto", logging_level="ERROR")
replay = ray.get_actor("replay", namespace="job")
print(ray.get(replay.__ray_call__.remote(lambda service: service._redis._url)))
"""


@pytest.fixture(scope="class")
def job(nodes):
    with nodes.training("job", "expert.demos=demo.npz", "actors.count=2"):
        yield


@pytest.fixture(scope="class")
def redis(nodes, job):
    return urlsplit(re.search(r"redis://\S+", nodes.head.run(f"python -c '{ASK_FOR_THE_URL}'"))[0])


@pytest.mark.usefixtures("job")
class TestASubmittedJob:
    def test_it_learns_the_users_environment_from_demonstrations(self, nodes):
        # By chance alone, one episode in 65,536 scores.
        until(lambda: (nodes.rows("job")[-1]["score"] or 0) >= 0.9, seconds=600)
        assert nodes.rows("job")[-1]["expert_steps"] == 8

    def test_its_actors_have_names_and_span_the_nodes(self, nodes):
        actors = nodes.actors("job")
        assert actors.keys() == {"control", "learner", "replay", "actor-0", "actor-1"}
        assert len({actors[name]["node_id"] for name in ("learner", "actor-0", "actor-1")}) == 3

    def test_its_redis_serves_other_nodes_only_with_the_password(self, nodes, redis):
        client = f"redis-cli -h {redis.hostname} -p {redis.port} keys '*:expert'"
        assert "NOAUTH" in nodes.laptop.run(client, status=None)
        assert nodes.laptop.run(f"REDISCLI_AUTH={redis.password} {client}").startswith("mentee:")

    def test_the_password_is_in_no_file_process_list_or_metric(self, nodes, redis):
        def scraped():
            targets = [target for group in nodes.ask("/api/prometheus/sd") for target in group["targets"]]
            return "".join(nodes.laptop.get(f"http://{target}/metrics", nodes.token) for target in targets)

        # Ray exports gauges only every few seconds.
        until(lambda: "ray_mentee_steps{" in scraped(), seconds=60)
        metrics = scraped()
        processes = "".join(node.run("ps axeww") for node in nodes.nodes)
        files = [file.read_bytes() for node in nodes.nodes for file in node.disk.rglob("*") if file.is_file()]
        seen = b"".join([metrics.encode(), processes.encode(), *files])
        assert all(sign in seen for sign in (b"ray_mentee_steps{", b"redis-server", b"replay go to Redis at"))
        assert redis.password.encode() not in seen

    def test_the_dashboard_wants_the_token(self, nodes):
        assert "lock:Lock-v0" in nodes.laptop.get(f"{DASHBOARD}/api/jobs/", nodes.token)
        assert "lock:Lock-v0" not in nodes.laptop.get(f"{DASHBOARD}/api/jobs/")

    def test_it_is_scaled_and_stopped_from_another_machine(self, nodes):
        assert "training, 1 actors" in nodes.submit("scale", "job", "1", "--address", "auto")
        nodes.submit("stop", "job", "--address", "auto")
        until(lambda: nodes.job("job")["status"] == "SUCCEEDED")
        assert json.loads((nodes.head.disk / "runs/job/summary.json").read_text())["reason"] == "stopped"
        assert not any("redis-server" in node.run("ps ax -o comm=") for node in nodes.nodes)


def test_address_sends_the_environment_from_the_one_node_that_has_it(nodes):
    node = nodes.nodes[1]
    make_project(node.disk / "mine")
    settings = "algo.name=sac expert.demos=demo.npz actors.count=2 stop.steps=512"
    output = node.run(f"cd mine; mentee train {ENV_ID} {settings} --address {HEAD}:6379 --run-dir run")
    assert "mentee, lock.py, rules" in output
    summary = json.loads((node.disk / "mine/run/summary.json").read_text())
    assert (summary["replay_steps"], summary["restarts"]) == (512, 0)


def test_a_machine_that_cannot_join_is_told_why(nodes):
    train = f"mentee train CartPole-v1 --address {HEAD}:6379"
    assert "ray job submit" in nodes.laptop.run(train, status=1)
    refusal = nodes.head.run(f"RAY_AUTH_TOKEN=another {train}", status=1)
    assert "needs its token" in refusal
    assert "Traceback" not in refusal


@pytest.mark.skipif(not shutil.which("weed"), reason="needs SeaweedFS's `weed` on the PATH")
def test_a_run_on_s3_resumes_on_another_node_after_a_sigkill(nodes):
    pytest.importorskip("s3fs")
    keys = "export AWS_ACCESS_KEY_ID=mentee AWS_SECRET_ACCESS_KEY=not-a-secret AWS_EC2_METADATA_DISABLED=true"
    s3 = f"{keys} AWS_ENDPOINT_URL=http://{LAPTOP}:8333 AWS_DEFAULT_REGION=us-east-1"
    server = f"weed server -s3 -ip={LAPTOP} -dir=. -master.telemetry=false -master.volumeSizeLimitMB=64 -volume.max=20"
    run, (_, first, second) = "s3://bucket/run", nodes.nodes

    def stored(name):
        """Through SeaweedFS's own file service."""
        return nodes.laptop.get(f"http://{LAPTOP}:8888/buckets/bucket/run/{name}")

    with nodes.laptop.serving(f"env {keys.removeprefix('export ')} {server}", port=8333):
        nodes.laptop.run(f"""{s3}; python -c 'import s3fs; s3fs.S3FileSystem().mkdir("bucket")'""")
        make_project(first.disk / "first")
        settings = "algo.name=sac expert.demos=demo.npz actors.count=1 checkpoint.seconds=1 --address auto"
        first.start(f"{s3}; cd first; echo $$ >pid; exec mentee train {ENV_ID} {settings} --run-dir {run}")
        until(lambda: "latest.safetensors" in stored("checkpoints/"), seconds=600)
        first.run("kill -KILL $(cat first/pid)")
        until(lambda: not nodes.actors("run"))

        (make_project(second.disk / "second") / "demo.npz").unlink()
        second.run(f"{s3}; cd second; mentee resume {run} stop.steps=1 actors.count=0")
        saved = json.loads(stored("summary.json"))["steps"]
        assert saved > 0
        second.run(f"{s3}; cd second; mentee resume {run} stop.steps={saved + 256} actors.count=1 --address auto")
        summary = json.loads(stored("summary.json"))
        assert summary["steps"] == summary["replay_steps"] == saved + 256
        assert summary["expert_steps"] == 8
        assert "over 2 episodes" in nodes.laptop.run(f"{s3}; cd project; mentee eval {run} --episodes 2")
        assert "Cannot use s3://none/run" in nodes.laptop.run(f"{s3}; mentee resume s3://none/run", status=1)
