"""Every use of Ray's private API. A new release of Ray may change any of these, so check them before allowing one."""

import re
import signal
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import ray
from ray._private import ray_constants, state, worker
from ray._private.ray_logging import stdout_deduplicator
from ray.experimental.internal_kv import internal_kv_get_gcs_client


def init_local(temp_dir: Path, **options: Any) -> Any:
    """Start a Ray whose logs and sockets lie in `temp_dir`."""
    handler = signal.getsignal(signal.SIGTERM)
    try:
        return ray.init("local", _temp_dir=str(temp_dir), **options)
    finally:
        # Ray's own handler would end a run that is moving to it without its summary.
        if callable(handler) and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, handler)


@contextmanager
def loopback_only() -> Iterator[None]:
    """Make a Ray that starts within this listen on loopback, even if Ray was imported before its variable was set."""
    before = ray_constants.ENABLE_RAY_CLUSTER
    ray_constants.ENABLE_RAY_CLUSTER = False
    try:
        yield
    finally:
        ray_constants.ENABLE_RAY_CLUSTER = before


def total_resources_per_node() -> Iterable[dict[str, float]]:
    return state.total_resources_per_node().values()


def free_resources_per_node() -> Iterable[dict[str, float]]:
    return state.available_resources_per_node().values()


def node_types() -> list[str]:
    """Return the type that an autoscaler gave each node. It is empty for a node that no autoscaler started."""
    return [node.node_type_name for node in internal_kv_get_gcs_client().get_all_node_info().values()]


def call_in_actor(actor: Any, function: Callable[..., Any], *arguments: Any) -> Any:
    """Queue `function(the actor's object, *arguments)` in an actor's process, and return the future."""
    return actor.__ray_call__.remote(function, *arguments)


def error_log_path() -> str:
    """Return the path of the file that holds this Ray worker's standard error."""
    return worker.global_worker.get_err_file_path()


def hide_from_driver(pattern: str) -> None:
    """Keep lines that actors print off the driver's terminal, if they match this regular expression."""
    # RAY_DEDUP_LOGS_SKIP_REGEX does the same, but only if it is set before Ray is imported.
    earlier = stdout_deduplicator.skip_re
    if not earlier:
        stdout_deduplicator.skip_re = re.compile(pattern)
    elif pattern not in earlier.pattern:
        stdout_deduplicator.skip_re = re.compile(f"{earlier.pattern}|{pattern}")
