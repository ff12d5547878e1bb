"""Joins a running Ray cluster, or says promptly why that cannot be done. Ray itself would try for many minutes."""

import logging
import os
import socket
from typing import Any

import psutil

from mentee.core.errors import MenteeError

_ANSWER_SECONDS = 3
_SUBMIT_HINT = "From another machine, use `ray job submit -- mentee ...`."
# A gRPC server, which Ray's head is, answers HTTP/2's greeting with a frame whose fourth byte is this type.
_GREETING = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"
_SETTINGS_FRAME = b"\x04"


def connect(address: str, **options: Any) -> Any:
    """Join a running cluster with `ray.init`, and return its context."""
    if address != "auto":
        _check_that_it_answers(address)
    if not any(process.info["name"] == "raylet" for process in psutil.process_iter(["name"])):
        raise MenteeError(f"--address works on a node of the cluster, and no Ray node runs here. {_SUBMIT_HINT}")
    import ray

    try:
        return ray.init(address, logging_level=logging.ERROR, **options)
    except ray.exceptions.AuthenticationError:
        raise MenteeError(
            f"The Ray cluster at {address} needs its token, and was given none or another. Put it in RAY_AUTH_TOKEN "
            "or ~/.ray/auth_token; `ray get-auth-token` on the head prints it."
        ) from None
    except (ConnectionError, RuntimeError) as error:
        raise MenteeError(f"Cannot join the Ray cluster at {address}. Check --address. ({error})") from None


def _check_that_it_answers(address: str) -> None:
    host, _, port = address.rpartition(":")
    remedy = "--address or RAY_ADDRESS should be `auto` or the head's HOST:6379"
    if "://" in address or not host or not port.isdecimal() or int(port) > 65_535:
        raise MenteeError(f"{remedy}, not {address}. {_SUBMIT_HINT}")
    try:
        with socket.create_connection((host.strip("[]"), int(port)), _ANSWER_SECONDS) as connection:
            if os.environ.get("RAY_USE_TLS", "0").lower() in ("1", "true"):
                return
            connection.sendall(_GREETING)
            answer = connection.recv(4)
    except OSError as error:
        raise MenteeError(f"No Ray cluster answers at {address} ({error.strerror or error}). {remedy}.") from None
    if answer[3:] != _SETTINGS_FRAME:
        raise MenteeError(f"What answers at {address} is not Ray's head; it may be the dashboard, or Redis. {remedy}.")
