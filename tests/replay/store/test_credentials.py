import socket
import subprocess
from urllib.parse import quote

import pytest
import redis

import mentee
from mentee.core.errors import MenteeError
from mentee.replay.store.server import find_server
from tests.support.live_run import until
from tests.support.users_project import ENV_ID, OFF_POLICY

PASSWORD = "p@ss/w:rd?#%1"


@pytest.fixture(scope="module")
def tls_server(tmp_path_factory):
    """Its address without the password, and its certificate."""
    if not (program := find_server()):
        pytest.skip("needs redis-server on the PATH")
    folder = tmp_path_factory.mktemp("tls")
    request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key.pem -out cert.pem -subj /CN=x"
    subprocess.run(["openssl", *request.split(), "-addext", "subjectAltName=IP:127.0.0.1"], cwd=folder, check=True)
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    (folder / "redis.conf").write_text(
        f'bind 127.0.0.1\nport 0\ntls-port {port}\ntls-cert-file cert.pem\ntls-key-file key.pem\nsave ""\n'
        f'tls-auth-clients no\nrequirepass "{PASSWORD}"\nlogfile log\n'
    )
    (log := folder / "log").touch()
    with subprocess.Popen([program, "redis.conf"], cwd=folder) as server:
        try:
            until(lambda: "Ready to accept" in log.read_text(), seconds=10)
            yield f"127.0.0.1:{port}/0", folder / "cert.pem"
        finally:
            server.kill()


@pytest.mark.parametrize(
    "form",
    ["rediss://:{password}@{place}", "rediss://default:{password}@{place}", "rediss://{place}&password={password}"],
)
def test_a_password_is_not_saved_and_resume_asks_for_it(project, tls_server, monkeypatch, capfd, form):
    url = form.format(password=quote(PASSWORD, safe=""), place="{}?ssl_ca_certs={}".format(*tls_server))
    client = redis.Redis.from_url(url)
    client.config_resetstat()
    mentee.train(ENV_ID, *OFF_POLICY, "stop.steps=32", f"replay.url={url}", run_dir="run")
    assert client.info("commandstats")["cmdstat_xadd"]["calls"] > 0
    with pytest.raises(MenteeError, match="MENTEE_REDIS_PASSWORD"):
        mentee.resume("run", "stop.steps=48")
    monkeypatch.setenv("MENTEE_REDIS_PASSWORD", PASSWORD)
    for steps in (48, 64):
        assert mentee.resume("run", f"stop.steps={steps}").summary["replay_steps"] == steps
    saved = b"".join(file.read_bytes() for file in (project / "run").rglob("*") if file.is_file())
    everything = saved + "".join(capfd.readouterr()).encode()
    assert PASSWORD.encode() not in everything
    assert quote(PASSWORD, safe="").encode() not in everything


def test_a_wrong_password_is_not_shown(project, tls_server, monkeypatch):
    monkeypatch.setenv("MENTEE_REDIS_PASSWORD", "not-this-one")
    with pytest.raises(MenteeError, match="another password") as caught:
        mentee.train(ENV_ID, *OFF_POLICY, "replay.url=rediss://{}?ssl_ca_certs={}".format(*tls_server))
    assert "not-this-one" not in str(caught.value)


def test_an_unknown_certificate_is_refused(project, tls_server):
    with pytest.raises(MenteeError, match="certificate verify failed"):
        mentee.train(ENV_ID, *OFF_POLICY, f"replay.url=rediss://{tls_server[0]}")
