"""Starts a private Ray, or joins a cluster."""

import functools
import json
import logging
import os
import pickle
import secrets
import shutil
import signal
import site
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

import psutil

from mentee.cluster.ray.connection import connect
from mentee.cluster.ray.runtime_env import job_brought_its_code, stage
from mentee.cluster.resources import allocate_here, check_memory
from mentee.cluster.spec import RunSpec
from mentee.core import run_files
from mentee.core.errors import MenteeError
from mentee.core.settings import Config
from mentee.core.system.devices import usable_cores, usable_gpus
from mentee.core.system.files import socket_folder, write_atomically
from mentee.core.system.processes import Reaper, shielding_children


class Session(NamedTuple):
    """The kind of Ray that a run trains on."""

    private: bool  # whether the run has its cores to itself, so that its actors need reserve none


@contextmanager
def ray_session(spec: RunSpec, address: str | None) -> Iterator[Session]:
    """Join the user's Ray if there is one, and otherwise start a private one for this run."""
    with ExitStack() as stack:
        private = True
        if stack.enter_context(join_cluster(address, [spec.config], spec.announce, spec.name)):
            import ray

            # In a sweep, the run's actors share the resources that its trial has reserved.
            private = ray.get_runtime_context().should_capture_child_tasks_in_placement_group
        else:
            check_memory(allocate_here(spec.config, spec.policy_spec).actors)
            stack.enter_context(private_ray(spec.name, spec.folder, spec.announce))
        check_picklable([spec.config])
        yield Session(private)


def has_cluster(address: str | None) -> bool:
    """Whether the user has given a Ray to train on: by its address, by `RAY_ADDRESS`, or by joining it."""
    return bool(address or os.environ.get("RAY_ADDRESS")) or is_connected()


def is_connected() -> bool:
    """Whether this process has joined a Ray. Finding out does not import Ray, which takes a while."""
    return "ray" in sys.modules and sys.modules["ray"].is_initialized()


def check_picklable(configs: Iterable[Config]) -> None:
    """Raise an error if Ray cannot pickle the user's code in these configs."""
    from ray import cloudpickle

    try:
        cloudpickle.dumps(list(configs))
    except (TypeError, pickle.PicklingError) as error:
        raise MenteeError(
            f"Ray cannot send your environment, encoder or algorithm to its processes: {error}. "
            "Make such things inside the function or the class, or use actors.count=0."
        ) from None


@contextmanager
def join_cluster(
    address: str | None, configs: Iterable[Config], announce: Callable[[str], None], namespace: str | None = None
) -> Iterator[bool]:
    """Join the user's Ray if there is one, and yield whether there is. Joining sends the code to every node."""
    connected = is_connected()
    address = address or os.environ.get("RAY_ADDRESS")
    if connected or not address:
        yield connected
        return
    with tempfile.TemporaryDirectory(prefix="mentee-upload-") as folder:
        modules = [] if job_brought_its_code() else stage(configs, Path(folder))
        runtime_env = {"py_modules": list(map(str, modules))} if modules else {}
        context = connect(address, namespace=namespace, runtime_env=runtime_env)
    with context:
        if modules:
            announce(f"Sent to the cluster's nodes: {', '.join(module.name for module in modules)}.")
        if context.dashboard_url:
            announce(f"Ray dashboard: http://{context.dashboard_url}")
        yield True


@contextmanager
def private_ray(name: str, folder: os.PathLike[str], announce: Callable[[str], None]) -> Iterator[None]:
    """Start a Ray for one run. It listens on loopback only, needs a token, and leaves nothing in the user's home.

    Its logs, which hold whatever the environment prints, are for the user alone, and stay only after an error.
    """
    variables = {
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN": _token(),
        # At Ray's default of 15, its workers get next to no time on a machine that is busy with other work.
        "RAY_worker_niceness": "2",
        # At Ray's default of a second, large demonstrations pile up in its object store by hundreds of MB.
        "RAY_free_objects_period_milliseconds": "50",
    }
    with ExitStack() as stack:
        stack.enter_context(environment(variables))
        import ray

        from mentee.cluster.ray._compat import init_local, loopback_only

        stack.enter_context(loopback_only())
        # Unless it finds this file in its home, Ray asks the cloud providers' metadata addresses where it is.
        home = socket_folder("mentee-", os.environ.get("RAY_TMPDIR"))
        (home / "ray_bootstrap_config.yaml").write_text("{}")
        options: dict[str, Any] = {
            "namespace": name,
            "num_cpus": usable_cores(),
            "num_gpus": usable_gpus(),
            "logging_level": logging.ERROR,
            "runtime_env": {"env_vars": {"HOME": str(Path.home())}},
        }
        after_shutdown = stack.enter_context(ExitStack())
        stack.callback(ray.shutdown)
        # Packages installed with `pip install --user` are found through the home folder.
        with environment({"HOME": str(home), "PYTHONUSERBASE": site.getuserbase()}), shielding_children(signal.SIGHUP):
            try:
                context = init_local(home / "ray", **options)
            except Exception as error:  # Ray raises a bare Exception when its processes start too slowly.
                raise MenteeError(f"Ray did not start. Try again, or use actors.count=0. ({error})") from None
        # Were this process killed, Ray's agents would stay for a minute, trying to tell a head that has died with it.
        for agent in _agents():
            after_shutdown.callback(Reaper(agent.pid, []).dismiss)
        access = Path(folder, run_files.RAY_ACCESS)
        details = {"name": name, "address": ray.get_runtime_context().gcs_address, "token": _token()}
        write_atomically(access, json.dumps(details).encode(), mode=0o600)
        stack.callback(lambda: Path(folder, run_files.RAY_ACCESS).unlink(missing_ok=True))
        if context.dashboard_url:
            announce(f"Ray dashboard: http://{context.dashboard_url} (sign in with the token in {access})")
        yield
    shutil.rmtree(home, ignore_errors=True)


def _agents() -> Iterator[psutil.Process]:
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            if process.name().startswith(("ray::DashboardA", "ray::RuntimeEnv")):
                yield process


@functools.cache
def _token() -> str:
    # Ray reads its token once for each process, so every run in this one must use the same.
    return os.environ.get("RAY_AUTH_TOKEN") or secrets.token_hex(32)


@contextmanager
def environment(variables: dict[str, str]) -> Iterator[None]:
    """Set these environment variables until the block is left."""
    before = {name: os.environ[name] for name in variables if name in os.environ}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name in variables:
            os.environ.pop(name, None)
        os.environ.update(before)
