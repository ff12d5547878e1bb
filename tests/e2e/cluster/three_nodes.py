"""Three Ray nodes that share no network stack, process table or working folder, and have no route out.

    python -m tests.e2e.cluster.three_nodes [KEY=VALUE ...]

submits a user's own environment and demonstrations, and reports its throughput with and without added delay.
It needs root, iproute2, curl and ping, and for the delay vde-switch and vde-wirefilter. Each machine is one process in
namespaces of its own, and the kernel removes all that is in them when it ends.
"""

import json
import os
import re
import secrets
import shlex
import subprocess
import sys
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path

import psutil

from tests.support.live_run import until
from tests.support.users_project import ENV_ID, make_project

ROOT = Path(__file__).parents[3]
HEAD, LAPTOP = "10.77.0.1", "10.77.0.100"
NODES = (HEAD, "10.77.0.2", "10.77.0.3")
DASHBOARD = f"http://{HEAD}:8265"
DELAY_MS = 5
_ROWS_MEASURED = 4


class Machine:
    """It sees its own folder, `disk`, at `mount`, and so none of the other machines' folders, which lie there too."""

    def __init__(self, address, mount, variables):
        self.address, self.mount, self.disk = address, mount, mount / address
        (self.disk / "tmp").mkdir(parents=True)
        # Without this file, Ray asks the cloud providers' metadata addresses where it is.
        (self.disk / "ray_bootstrap_config.yaml").write_text("{}")
        self._variables = variables | {"HOME": str(mount), "TMPDIR": f"{mount}/tmp"}
        boot = (
            f"mount --bind {self.disk} {mount} && mount -t tmpfs shm /dev/shm && hostname {address} "
            "&& ip link set lo up && echo ready && { sleep infinity & wait; }"
        )
        namespaces = ["--net", "--mount", "--uts", "--pid", "--fork", "--mount-proc", "--kill-child"]
        command = ["setpriv", "--pdeathsig=KILL", "unshare", *namespaces, "sh", "-c", boot]
        self._holder = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
        assert (answer := self._holder.stdout.readline()) == "ready\n", f"Cannot make namespaces. {answer}"
        self._init = psutil.Process(self._holder.pid).children()[0]
        self.pid, self._background = self._init.pid, []

    def run(self, script, status=0, timeout=600):
        """Its output, once it has ended with `status`."""
        process = self.start(script, stdout=subprocess.PIPE)
        output = process.communicate(timeout=timeout)[0]
        assert status in (None, process.returncode), f"{script}\nExit status {process.returncode}\n{output}"
        return output

    def start(self, script, stdout=subprocess.DEVNULL):
        command = ["nsenter", f"--target={self.pid}", "--net", "--mount", "--uts", "--pid", "bash", "-ec"]
        options = {"stdin": subprocess.DEVNULL, "stdout": stdout, "stderr": subprocess.STDOUT, "text": True}
        self._background.append(subprocess.Popen([*command, f"cd; {script}"], env=self._variables, **options))
        return self._background[-1]

    @contextmanager
    def serving(self, program, port):
        """Runs a server for the length of the block, which begins once that listens."""
        server = self.start(f"exec {program} >server-{port}.log 2>&1")
        try:
            until(lambda: server.poll() is not None or self.run(f"ss -Hltn sport = {port}"), seconds=300)
            assert server.poll() is None, (self.disk / f"server-{port}.log").read_text()
            yield
        finally:
            for child in psutil.Process(server.pid).children() if server.poll() is None else []:
                child.kill()

    def get(self, url, token=""):
        """The body of the answer, whatever its status."""
        return self.run(f"curl --silent --header 'Authorization: Bearer {token}' {shlex.quote(url)}", status=None)

    def close(self):
        self._init.kill()
        for process in (*self._background, self._holder):
            process.wait()


class Cluster:
    """The laptop holds the user's project and the network's bridge. It is not a Ray node."""

    def __init__(self, laptop, nodes, token):
        self.laptop, self.nodes, self.head, self.token = laptop, nodes, nodes[0], token

    def connect(self):
        self.laptop.run(f"ip link add lan up type bridge; ip address add {LAPTOP}/24 dev lan")
        for index, node in enumerate(self.nodes):
            # Only from outside can both ends be named by their process ids.
            pair = f"link{index} netns {self.laptop.pid} type veth peer name eth0 netns {node.pid}"
            subprocess.run(["ip", "link", "add", *pair.split()], check=True)
            self.laptop.run(f"ip link set link{index} master lan up")
            node.run(f"ip address add {node.address}/24 dev eth0; ip link set eth0 up")

    def start_ray(self):
        """One node at a time, since Ray gives the parts of each only 15 s to come up."""
        for node in self.nodes:
            role = "--head --dashboard-host=0.0.0.0" if node is self.head else f"--address={HEAD}:6379"
            size = "--num-cpus=1 --object-store-memory=200000000"
            # Ray's daemons would hold a pipe open.
            node.run(f"ray start {role} --node-ip-address={node.address} {size} >log 2>&1 || {{ cat log; false; }}")

    def submit(self, *arguments, options="", status=0):
        """Runs `mentee ARGUMENTS` as a job, from the user's project."""
        job = shlex.join(["mentee", *arguments])
        return self.laptop.run(
            f"cd project; ray job submit --address {DASHBOARD} --working-dir . {options} -- {job}", status
        )

    @contextmanager
    def training(self, name, *settings):
        """A job that trains until the block ends. The block begins once it has written a row of metrics."""
        options = f"--no-wait --submission-id {name}"
        self.submit("train", ENV_ID, *settings, "--run-dir", f"runs/{name}", options=options)
        try:
            until(lambda: self.rows(name) or self.job(name)["status"] == "FAILED", seconds=600)
            assert self.rows(name), self.job(name)["message"]
            yield
        finally:
            if self.job(name)["status"] == "RUNNING":
                self.submit("stop", name, "--address", "auto")

    def rows(self, name):
        metrics = self.head.disk / "runs" / name / "metrics.jsonl"
        return list(map(json.loads, metrics.read_text().split("\n")[:-1])) if metrics.exists() else []

    def job(self, name):
        return self.ask(f"/api/jobs/{name}")

    def actors(self, name):
        """The live actors of a run, by their names."""
        listed = self.ask("/api/v0/actors?limit=1000")["data"]["result"]["result"]
        return {one["name"]: one for one in listed if (one["ray_namespace"], one["state"]) == (name, "ALIVE")}

    def ask(self, path):
        return json.loads(self.laptop.get(DASHBOARD + path, self.token))

    def lay_slow_links(self, milliseconds):
        """The delay each way between two nodes is half on the link of each. With VDE: not every kernel has netem."""
        for index in range(len(self.nodes)):
            self.laptop.run(
                f"""ip link add span{index} up type bridge
                ip tuntap add near{index} mode tap; ip link set near{index} master span{index} up
                ip tuntap add far{index} mode tap; ip link set far{index} master lan up
                vde_switch --daemon --hub --tap near{index} --sock ~/hub{index} >/dev/null 2>&1"""
            )
            self.laptop.start(f"sleep infinity | wirefilter -v ~/hub{index}:tap://far{index} -d {milliseconds / 2}")
            until(lambda index=index: "LOWER_UP" in self.laptop.run(f"ip link show far{index}"))

    def use_links(self, slow):
        for index in range(len(self.nodes)):
            self.laptop.run(f"ip link set link{index} master {f'span{index}' if slow else 'lan'}")

    def round_trip_ms(self):
        return float(re.search(r"= [\d.]+/([\d.]+)/", self.head.run(f"ping -c 20 -i 0.05 {NODES[1]}"))[1])


@contextmanager
def three_nodes(**more_variables):
    token = secrets.token_hex(32)
    variables = {
        "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
        "PYTHONPATH": str(ROOT),
        "RAY_AUTH_TOKEN": token,
        "RAY_USAGE_STATS_ENABLED": "0",
        # At Ray's lower priority, workers would not start on a busy machine.
        "RAY_worker_niceness": "0",
        "RAY_worker_register_timeout_seconds": "300",
        **more_variables,
    }
    with ExitStack() as stack:
        # Not pytest's folder: the paths of Ray's sockets are limited to about 100 characters.
        mount = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="n", dir="/tmp")))
        machines = []
        for address in (LAPTOP, *NODES):
            machines.append(Machine(address, mount, variables))
            stack.callback(machines[-1].close)
        cluster = Cluster(machines[0], machines[1:], token)
        make_project(cluster.laptop.disk / "project")
        cluster.connect()
        cluster.start_ray()
        yield cluster


def throughput(cluster, name):
    """Steps a second over the next whole rows of metrics."""
    first = len(cluster.rows(name))
    rows = until(lambda: (rows := cluster.rows(name)[first:])[_ROWS_MEASURED:] and rows)
    return (rows[-1]["steps"] - rows[0]["steps"]) / (rows[-1]["seconds"] - rows[0]["seconds"])


def main(overrides):
    with three_nodes() as cluster:
        cluster.lay_slow_links(DELAY_MS)
        print("actors.lag  added delay  round trip  steps/s  score")
        for lag in (0, 2):
            name = f"lag-{lag}"
            with cluster.training(name, "expert.demos=demo.npz", "actors.count=2", f"actors.lag={lag}", *overrides):
                for delay in (DELAY_MS, 0, DELAY_MS, 0):
                    cluster.use_links(slow=bool(delay))
                    trip, speed = cluster.round_trip_ms(), throughput(cluster, name)
                    score = cluster.rows(name)[-1]["score"]
                    print(f"{lag:>10} {delay:>9} ms {trip:>8.1f} ms {speed:>8,.0f} {score:>6.2f}", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
