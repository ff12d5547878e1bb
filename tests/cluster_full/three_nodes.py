"""Three Ray nodes that share no network stack, process table or working folder, and have no route out.

    python -m tests.cluster_full.three_nodes [KEY=VALUE ...]

submits a user's own environment and demonstrations, and reports its throughput with and without added delay.
It needs root, iproute2 and ping, and for the delay vde-switch and vde-wirefilter. Each machine is one process in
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

from tests.launch.users_project import ENV_ID, make_project, wait_for

ROOT = Path(__file__).parents[2]
HEAD, LAPTOP = "10.77.0.1", "10.77.0.100"
NODES = (HEAD, "10.77.0.2", "10.77.0.3")
DASHBOARD = f"http://{HEAD}:8265"
DELAY_MS = 5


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
        self._holder = subprocess.Popen(
            ["setpriv", "--pdeathsig=KILL", "unshare", *namespaces, "sh", "-c", boot], stdout=subprocess.PIPE
        )
        assert self._holder.stdout.readline() == b"ready\n", "cannot make namespaces"
        self._init = psutil.Process(self._holder.pid).children()[0]
        self.pid, self._background = self._init.pid, []

    def run(self, script, status=0, timeout=240):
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
        def start(node, role):
            common = f"--node-ip-address={node.address} --num-cpus=1 --object-store-memory=200000000"
            return node.start(f"ray start {role} {common} >ray.log 2>&1")

        assert not start(self.head, "--head --dashboard-host=0.0.0.0").wait(), (self.head.disk / "ray.log").read_text()
        for node, process in [(node, start(node, f"--address={HEAD}:6379")) for node in self.nodes[1:]]:
            assert not process.wait(), (node.disk / "ray.log").read_text()

    def submit(self, *arguments, options="", status=0):
        """Runs `mentee ARGUMENTS` as a job, from the user's project."""
        job = shlex.join(["mentee", *arguments])
        return self.laptop.run(
            f"cd project; ray job submit --address {DASHBOARD} --working-dir . {options} -- {job}", status
        )

    def add_delay(self, milliseconds):
        """Each way between any two nodes, half on the link of each. With VDE, since not every kernel has netem."""
        for index in range(len(self.nodes)):
            self.laptop.run(
                f"""ip link add span{index} up type bridge
                ip tuntap add near{index} mode tap; ip link set near{index} master span{index} up
                ip tuntap add far{index} mode tap; ip link set far{index} master lan up
                vde_switch --daemon --hub --tap near{index} --sock ~/hub{index} >/dev/null 2>&1"""
            )
            self.laptop.start(f"sleep infinity | wirefilter -v ~/hub{index}:tap://far{index} -d {milliseconds / 2}")
            wait_for(lambda index=index: "LOWER_UP" in self.laptop.run(f"ip link show far{index}"))
            self.laptop.run(f"ip link set link{index} master span{index}")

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


def main(overrides):
    settings = ["expert.demos=demo.npz", "actors.count=2", "stop.seconds=10", *overrides]
    with three_nodes() as cluster:
        print("added delay  round trip  actors.lag  steps/s  score")
        for delay in (0, DELAY_MS):
            if delay:
                cluster.add_delay(delay)
            round_trip = cluster.round_trip_ms()
            for lag in (0, 2):
                run = f"runs/delay-{delay}-lag-{lag}"
                cluster.submit("train", ENV_ID, f"actors.lag={lag}", *settings, "--run-dir", run)
                summary = json.loads((cluster.head.disk / run / "summary.json").read_text())
                speed, score = summary["steps_per_second"], summary["score"]
                print(f"{delay:>8} ms {round_trip:>8.1f} ms {lag:>11} {speed:>8,.0f} {score:>6.2f}", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
