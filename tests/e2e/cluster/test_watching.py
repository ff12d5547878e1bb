"""A run as a real Prometheus and a real browser see it."""

import json
import shlex
import shutil
from urllib.parse import urlencode

import pytest

from tests.e2e.cluster.three_nodes import DASHBOARD, HEAD, LAPTOP, ROOT
from tests.support.live_run import until

pytestmark = pytest.mark.timeout(1800)

DEPLOY = ROOT / "cluster/deploy"
GRAFANA = json.loads((DEPLOY / "grafana/mentee.json").read_text())
READ_THE_LOG = ("role=tab[name='stdout']", "text=mentee:")
# All that the Ray dashboard asks of Grafana before it frames a page of it.
GRAFANAS_HEALTH = """
from aiohttp import web
async def health(_): return web.json_response({"database": "ok"})
app = web.Application()
app.router.add_get("/api/health", health)
web.run_app(app, port=3000)
"""


@pytest.fixture(scope="module", autouse=True)
def watched_run(nodes):
    """The shipped settings, with this cluster's head and token."""
    if not shutil.which("prometheus"):
        pytest.skip("needs prometheus on the PATH")
    (nodes.laptop.disk / "token").write_text(nodes.token)
    settings = (DEPLOY / "prometheus.yaml").read_text()
    settings = settings.replace("//head:", f"//{HEAD}:").replace("/run/secrets/ray_token", "token")
    (nodes.laptop.disk / "prometheus.yaml").write_text(settings)
    server = "prometheus --config.file=prometheus.yaml --storage.tsdb.path=prometheus"
    run = ["algo.name=sac", "algo.warm_up=0", "expert.demos=demo.npz", "expert.weight=1", "actors.count=2"]
    with nodes.laptop.serving(server, port=9090), nodes.training("watched", *run):
        yield


def query(nodes, expression):
    url = f"http://{LAPTOP}:9090/api/v1/query?{urlencode({'query': expression.replace('$run', 'watched')})}"
    return [float(series["value"][1]) for series in json.loads(nodes.laptop.get(url))["data"]["result"]]


def browse(nodes, **pages):
    pytest.importorskip("playwright")
    if not shutil.which("chromium"):
        pytest.skip("needs chromium on the PATH")
    nodes.laptop.run(f"python -m tests.e2e.cluster.browse {shlex.quote(json.dumps(pages))}")
    return {name: (nodes.laptop.disk / f"{name}.txt").read_text() for name in pages}


@pytest.mark.parametrize("panel", GRAFANA["panels"], ids=lambda panel: panel["title"])
def test_every_panel_has_data(nodes, panel):
    for target in panel["targets"]:
        assert until(lambda target=target: query(nodes, target["expr"]))


def test_prometheus_has_the_runs_own_numbers(nodes):
    (steps,) = until(lambda: query(nodes, 'ray_mentee_steps{run="$run"}'))
    assert steps in [row["steps"] for row in nodes.rows("watched")]
    assert len(query(nodes, 'ray_mentee_time{run="$run"}')) == 6
    assert until(lambda: query(nodes, "count(max by (ip) (ray_node_cpu_count))") == [3])


def test_the_dashboard_shows_named_actors_their_logs_and_the_way_to_grafana(nodes):
    actors = nodes.actors("watched")
    logs = {"learner": "replay_steps", "replay": "go to Redis at", "actor-1": "Holding environments"}
    with nodes.laptop.serving(f"python -c {shlex.quote(GRAFANAS_HEALTH)}", port=3000):
        pages = browse(
            nodes,
            job=(f"{DASHBOARD}/#/jobs/watched", "text=steps/s"),
            actors=(f"{DASHBOARD}/#/actors", "text=actor-1"),
            metrics=(f"{DASHBOARD}/#/metrics", f"iframe[src^='http://{LAPTOP}:3000/d/{GRAFANA['uid']}/']"),
            **{name: (f"{DASHBOARD}/#/actors/{actors[name]['actor_id']}", *READ_THE_LOG) for name in logs},
        )
    assert all(name in pages["actors"] for name in actors)
    assert all(words in pages[name] for name, words in logs.items())
    assert "Holding environments" not in pages["job"]
