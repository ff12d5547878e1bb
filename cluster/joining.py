"""Joins a running Ray cluster, or says promptly why that cannot be done."""

import json
import logging
import os
import socket
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from mentee.cluster.plan import Plan
from mentee.cluster.shipping import stage
from mentee.core.errors import MenteeError

_CONNECT_SECONDS = 3
_SUBMIT = "From another machine, use `ray job submit -- mentee train ...`."


@contextmanager
def joined(plan: Plan, address: str) -> Iterator[None]:
    """With the run's code on its way to every node."""
    _check_reachable(address)
    import ray

    try:
        with tempfile.TemporaryDirectory(prefix="mentee-upload-") as folder:
            modules = [] if _job_brought_its_code() else stage(plan.config.env.id, Path(folder))
            context = _connect(address, plan.name, {"py_modules": list(map(str, modules))} if modules else {})
        if modules:
            plan.announce(f"Sent to the cluster's nodes: {', '.join(module.name for module in modules)}.")
        if context.dashboard_url:
            plan.announce(f"Ray dashboard: http://{context.dashboard_url}")
        yield
    finally:
        ray.shutdown()


def _check_reachable(address: str) -> None:
    """Ray itself would go on trying for many minutes."""
    if address == "auto":
        return
    host, _, port = address.rpartition(":")
    if "://" in address or not host or not port.isdecimal() or int(port) > 65_535:
        raise MenteeError(
            f"--address or RAY_ADDRESS should be `auto` or the head's HOST:6379, not {address}. {_SUBMIT}"
        )
    try:
        socket.create_connection((host.strip("[]"), int(port)), _CONNECT_SECONDS).close()
    except OSError as error:
        raise MenteeError(
            f"No Ray cluster answers at {address} ({error.strerror or error}). Check --address or RAY_ADDRESS."
        ) from None


def _connect(address: str, namespace: str, runtime_env: dict[str, Any]) -> Any:
    import ray

    try:
        return ray.init(address, namespace=namespace, runtime_env=runtime_env, logging_level=logging.ERROR)
    except ray.exceptions.AuthenticationError:
        raise MenteeError(
            f"The Ray cluster at {address} needs its token, and was given none or another. Put it in RAY_AUTH_TOKEN "
            "or ~/.ray/auth_token; `ray get-auth-token` on the head prints it."
        ) from None
    except (ConnectionError, RuntimeError) as error:
        raise MenteeError(
            f"Cannot join the Ray cluster at {address}. --address works on one of its nodes. {_SUBMIT} ({error})"
        ) from None


def _job_brought_its_code() -> bool:
    """Whether `ray job submit` has uploaded a folder, which then reaches every node as it is."""
    job = json.loads(os.environ.get("RAY_JOB_CONFIG_JSON_ENV_VAR", "{}")).get("runtime_env", {})
    return bool(job.get("working_dir") or job.get("py_modules"))
