"""Inference for all of a node's actors at once, on the learner's device.

Each group of environments shares a block of memory and a socket with the server. The client writes the policy's inputs
into the block and sends one byte as its request. The server writes the outputs there and sends one byte back.
"""

import math
import mmap
import os
import selectors
import socket
import tempfile
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from mentee.actors.inference.base import InferenceClient, PolicyOutput
from mentee.core.graphs.cuda import EAGER_CALLS, CudaGraph
from mentee.core.graphs.graphed import graphed
from mentee.core.messages import Weights
from mentee.core.nn.policy import Policy, PolicySpec
from mentee.core.spaces import Arrays
from mentee.core.system.devices import wait_for_device
from mentee.core.system.files import socket_folder
from mentee.core.system.processes import Reaper

_READY = b"."
_NOISE = "noise"
_CLOSING_SECONDS = 0.2  # how long an idle server may take to notice that it is being closed
_ALIGNMENT = 64  # bytes, for each array in a block


def _empty_inputs(policy_spec: PolicySpec, rows: int) -> Arrays:
    """Return arrays shaped like the policy's inputs: stacks of observations, and exploration noise."""
    spaces = policy_spec.spaces
    noise = spaces.actions.noise(np.random.default_rng(), rows)
    return spaces.empty_observations(rows, spaces.stack) | {_NOISE: noise}


class _Block:
    """The shared memory of one group of environments, which holds the policy's `inputs` and `outputs`.

    Each row of `outputs` is a log-probability, a value, any recurrent state, and the action.
    """

    def __init__(self, policy_spec: PolicySpec, rows: int, descriptor: int) -> None:
        self.rows = rows
        spaces = policy_spec.spaces
        outputs = np.zeros((rows, 2 + spaces.memory + spaces.actions.empty(1).size), np.float32)
        layout = {"outputs": outputs} | _empty_inputs(policy_spec, rows)
        sizes = [math.ceil(array.nbytes / _ALIGNMENT) * _ALIGNMENT for array in layout.values()]
        *starts, total = np.cumsum([0, *sizes]).tolist()
        os.ftruncate(descriptor, total)
        memory = mmap.mmap(descriptor, total)
        self.inputs: Arrays = {
            name: np.ndarray(array.shape, array.dtype, memory, start)
            for (name, array), start in zip(layout.items(), starts, strict=True)
        }
        self.outputs = self.inputs.pop("outputs")


class _Group(NamedTuple):
    """A group of environments, as the server knows it."""

    connection: socket.socket
    block: _Block


class BatchedInference:
    """An actor's access to the `InferenceServer`.

    The actor's environments form two groups, so that one can step while the other's request is served.
    """

    def __init__(self, policy_spec: PolicySpec, address: str) -> None:
        self._policy_spec = policy_spec
        self._address = address

    def clients(self, environments: int, as_one: bool = False) -> list[InferenceClient]:
        halves = (environments,) if as_one else (environments - environments // 2, environments // 2)
        return [_SharedMemoryClient(self._policy_spec, rows, self._address) for rows in halves if rows]

    def load(self, weights: Weights) -> None:
        """Do nothing: the server has these weights already, or newer ones."""


class _SharedMemoryClient:
    """An `InferenceClient` that sends its requests to the server."""

    def __init__(self, policy_spec: PolicySpec, rows: int, address: str) -> None:
        self._policy_spec = policy_spec
        self._action_template = policy_spec.spaces.actions.empty(rows)
        self._socket = socket.socket(socket.AF_UNIX)
        self._socket.connect(address)
        with tempfile.TemporaryFile(dir="/dev/shm" if Path("/dev/shm").is_dir() else None) as memory:
            self._block = _Block(policy_spec, rows, memory.fileno())
            socket.send_fds(self._socket, [rows.to_bytes(4)], [memory.fileno()])
        self.states = {name: array for name, array in self._block.inputs.items() if name != _NOISE}

    def submit(self, noise: np.ndarray) -> None:
        self._block.inputs[_NOISE][:] = noise
        self._socket.send(_READY)

    def result(self) -> PolicyOutput:
        if not self._socket.recv(1):
            raise ConnectionError("The learner's inference server has gone.")
        outputs = self._block.outputs
        template = self._action_template
        memory_width = self._policy_spec.spaces.memory
        actions = outputs[:, 2 + memory_width :].astype(template.dtype).reshape(template.shape)
        log_probs = outputs[:, 0]
        values = outputs[:, 1] if self._policy_spec.value_head else None
        memory = outputs[:, 2 : 2 + memory_width] if memory_width else None
        return PolicyOutput(actions, log_probs, values, memory)


class InferenceServer:
    """Serves the actors' requests in batches of up to `rows` environments, on a thread of the learner's process.

    It is not a process of its own, since two processes would take turns on the GPU, and actors would wait.
    """

    def __init__(self, policy_spec: PolicySpec, device: torch.device, rows: int) -> None:
        self._policy_spec = policy_spec
        self._device = device
        self._rows = rows
        self._policy = Policy.for_acting(policy_spec, device)
        self._state = self._policy.state_dict()
        self._newest_weights: dict[str, Tensor] | None = None
        on_gpu = device.type == "cuda"
        self._stream = torch.cuda.Stream(priority=-1) if on_gpu else None
        empty = {name: torch.from_numpy(array) for name, array in _empty_inputs(policy_spec, rows).items()}
        self._staged = {name: tensor.pin_memory() if on_gpu else tensor for name, tensor in empty.items()}
        self._inputs = {name: tensor.to(device, copy=True) for name, tensor in empty.items()}
        capturable = on_gpu and not policy_spec.network.has_user_encoder
        self._decide = graphed(self._packed_outputs, CudaGraph) if capturable else self._packed_outputs
        # Capture the CUDA graph before the thread starts, since two threads cannot capture at once.
        wait_for_device(device)
        with torch.cuda.stream(self._stream):
            for _ in range(EAGER_CALLS + 1):
                self._decide()
        folder = socket_folder("mentee-inference-")
        self._reaper = Reaper(None, [folder])
        self.address = f"{folder}/socket"
        listener = socket.create_server(self.address, family=socket.AF_UNIX)
        self._closing = False
        self._thread = threading.Thread(target=self._serve, args=[listener], name="inference", daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._closing = True
        self._thread.join()
        self._reaper.dismiss()

    def load(self, weights: dict[str, Tensor]) -> None:
        """Switch to these weights before the next batch. They are on the server's device, and must never change."""
        # The caller's CUDA stream may still be writing them.
        wait_for_device(self._device)
        self._newest_weights = weights

    def _serve(self, listener: socket.socket) -> None:
        selector = selectors.DefaultSelector()
        selector.register(listener, selectors.EVENT_READ)
        loaded = None
        try:
            with torch.no_grad(), torch.cuda.stream(self._stream):
                while requests := self._await_requests(selector, listener):
                    newest = self._newest_weights
                    if newest and newest is not loaded:
                        for name, tensor in self._state.items():
                            tensor.copy_(newest[name])
                        loaded = newest
                    self._serve_batch(requests)
        finally:
            # Close every socket, so that actors fail at once rather than wait for ever.
            for key in selector.get_map().values():
                key.fileobj.close()  # type: ignore[union-attr]

    def _await_requests(self, selector: selectors.BaseSelector, listener: socket.socket) -> list[_Group]:
        """Wait for requests, and return as many of their groups as fit one batch. Return none when closing."""
        requests: list[_Group] = []
        while not requests and not self._closing:
            free_rows = self._rows
            for key, _ in selector.select(_CLOSING_SECONDS):
                group = key.data
                if key.fileobj is listener:
                    self._register(selector, listener.accept()[0])
                elif group.block.rows <= free_rows:
                    if _unless_disconnected(group.connection.recv, 1):
                        requests.append(group)
                        free_rows -= group.block.rows
                    else:
                        selector.unregister(group.connection)
                        group.connection.close()
        return requests

    def _register(self, selector: selectors.BaseSelector, connection: socket.socket) -> None:
        """Map a new client's shared memory, and listen for its requests."""
        rows, descriptors, *_ = socket.recv_fds(connection, 4, 1)
        for descriptor in descriptors:
            block = _Block(self._policy_spec, int.from_bytes(rows), descriptor)
            os.close(descriptor)
            selector.register(connection, selectors.EVENT_READ, _Group(connection, block))

    def _serve_batch(self, requests: list[_Group]) -> None:
        """Run the policy once for all these groups, and give each its outputs."""
        used = sum(block.rows for _, block in requests)
        for name, staged in self._staged.items():
            np.concatenate([block.inputs[name] for _, block in requests], out=staged.numpy()[:used])
            self._inputs[name][:used].copy_(staged[:used], non_blocking=True)
        on_cpu = self._decide().to("cpu", non_blocking=True)
        wait_for_device(self._device)
        outputs = on_cpu.numpy()
        start = 0
        for connection, block in requests:
            block.outputs[:] = outputs[start : start + block.rows]
            start += block.rows
            _unless_disconnected(connection.send, _READY)

    def _packed_outputs(self) -> Tensor:
        """Run the policy on the inputs, and return one tensor with the columns of `_Block.outputs`."""
        states = {name: tensor for name, tensor in self._inputs.items() if name != _NOISE}
        actions, log_probs, values, memory = self._policy.decide(states, self._inputs[_NOISE])
        if values is None:
            values = log_probs  # only fills the column, which clients then ignore
        columns = [log_probs, values, memory, actions.float()]
        return torch.column_stack([column for column in columns if column is not None])


def _unless_disconnected(operation: Callable[[Any], object], argument: object) -> object:
    """Call a socket's method, and return None if its actor has died, which must not stop the server."""
    try:
        return operation(argument)
    except ConnectionError:
        return None
