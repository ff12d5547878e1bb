import json
import os
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest
import yaml

from mentee.config.recipes import read_overrides, read_recipe
from mentee.config.resolve import resolve

ROOT = Path(__file__).parents[2]
DEPLOY = ROOT / "cluster/deploy"
COMPOSE = ROOT / "docker/compose.yaml"
SECRETS = ("RAY_AUTH_TOKEN", "MENTEE_REDIS_PASSWORD", "GRAFANA_PASSWORD")


def test_the_ray_up_file_fits_rays_schema():
    from ray.autoscaler._private.util import prepare_config, validate_config

    config = yaml.safe_load((DEPLOY / "ray-up.yaml").read_text())
    validate_config(prepare_config(config))
    assert config["auth_mode"] == "token"
    assert "--dashboard-host=127.0.0.1" in config["head_start_ray_commands"][-1]


def test_the_rayjob_trains_a_valid_recipe_behind_a_token():
    job, _, service = yaml.safe_load_all((DEPLOY / "rayjob.yaml").read_text())
    _, _, recipe, *overrides, _, run_dir = shlex.split(job["spec"]["entrypoint"])
    config = resolve(read_recipe(recipe), read_overrides(overrides)).config
    cluster = job["spec"]["rayClusterSpec"]
    assert config.replay.url == f"redis://{service['metadata']['name']}:6379/0"
    assert run_dir.startswith("s3://")
    assert cluster["authOptions"] == {"mode": "token"}
    assert cluster["headGroupSpec"]["serviceType"] == service["spec"]["type"] == "ClusterIP"
    assert f"ray[default]=={cluster['rayVersion']}" in (ROOT / "docker/Dockerfile").read_text()


def test_the_rayjobs_pods_and_redis_fit_kubernetes_schemas():
    validation = pytest.importorskip("kubernetes_validate.utils")
    job, *redis = yaml.safe_load_all((DEPLOY / "rayjob.yaml").read_text())
    cluster = job["spec"]["rayClusterSpec"]
    pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "node"}}
    pods = [pod | group["template"] for group in (cluster["headGroupSpec"], *cluster["workerGroupSpecs"])]
    for resource in (*pods, *redis):
        assert validation.validate(resource, validation.latest_version(), strict=True)
    with pytest.raises(validation.ValidationError):
        validation.validate(pods[0] | {"spec": {"container": []}}, validation.latest_version(), strict=True)


def test_compose_publishes_on_loopback_and_mounts_what_exists():
    services = yaml.safe_load(COMPOSE.read_text())["services"].values()
    assert {port.partition(":")[0] for service in services for port in service.get("ports", [])} == {"127.0.0.1"}
    sources = [volume.partition(":")[0] for service in services for volume in service.get("volumes", [])]
    assert [source for source in sources if not (COMPOSE.parent / source).exists()] == ["runs"]


@pytest.mark.skipif(not shutil.which("docker-compose"), reason="needs docker-compose on the PATH")
@pytest.mark.parametrize("missing", [None, *SECRETS])
def test_compose_accepts_the_file_only_with_every_secret(missing):
    secrets = {name: "" if name == missing else "secret" for name in SECRETS}
    command = ["docker-compose", "--file", COMPOSE, "config", "--format", "json"]
    done = subprocess.run(command, env=os.environ | secrets, capture_output=True, text=True, check=False)
    if missing:
        assert done.returncode
        assert missing in done.stderr
    else:
        services = json.loads(done.stdout)["services"]
        assert services.keys() == {"head", "worker", "redis", "prometheus", "grafana"}
        assert not any("secret" in word for service in services.values() for word in service["command"] or [])
