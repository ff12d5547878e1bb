"""Inference for all of a node's actors at once, on the learner's device.

Each group of environments shares a block of memory with the server, and a socket on which one byte says "ready".
"""

import mmap
import os
import selectors
import socket
import tempfile
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from mentee.actors.inference.base import InferenceClient, PolicyOutput
from mentee.core.batches import Inputs
from mentee.core.messages import Weights
from mentee.core.nn.policy import Policy, PolicySpec
from mentee.core.spaces import Arrays
from mentee.core.system.devices import finish_work, upload
from mentee.core.system.files import socket_folder
from mentee.core.system.graphs import EAGER_CALLS, graphed
from mentee.core.system.processes import Reaper

_READY = b"."
_NOISE = "noise"
_CLOSING_SECONDS = 0.2


def _empty_questions(policy_spec: PolicySpec, rows: int) -> Arrays:
    spaces = policy_spec.spaces
    return spaces.empty_observations(rows, spaces.stack) | {_NOISE: spaces.actions.noise(np.random.default_rng(), rows)}


class _Block:
    """A group's shared memory. Each row of `answers` is a log-probability, a value, any memory, and the action."""

    def __init__(self, policy_spec: PolicySpec, rows: int, descriptor: int) -> None:
        self.rows = rows
        answers = np.zeros((rows, 2 + policy_spec.spaces.memory + policy_spec.spaces.actions.empty(1).size), np.float32)
        layout = {"answers": answers} | _empty_questions(policy_spec, rows)
        starts = np.cumsum([0, *(-(-array.nbytes // 64) * 64 for array in layout.values())]).tolist()
        os.ftruncate(descriptor, starts[-1])
        memory = mmap.mmap(descriptor, starts[-1])
        self.questions: Arrays = {
            name: np.ndarray(array.shape, array.dtype, memory, start)
            for (name, array), start in zip(layout.items(), starts, strict=False)
        }
        self.answers = self.questions.pop("answers")


class BatchedInference:
    """An actor's side. Two groups take turns, so that one emulates while the other's question is answered."""

    def __init__(self, policy_spec: PolicySpec, address: str) -> None:
        self._policy_spec, self._address = policy_spec, address

    def clients(self, environments: int) -> list[InferenceClient]:
        halves = (environments - environments // 2, environments // 2)
        return [_SharedMemoryClient(self._policy_spec, rows, self._address) for rows in halves if rows]

    def load(self, weights: Weights) -> None:
        """The server has these weights already, or newer ones."""


class _SharedMemoryClient:
    def __init__(self, policy_spec: PolicySpec, rows: int, address: str) -> None:
        self._policy_spec, self._like_actions = policy_spec, policy_spec.spaces.actions.empty(rows)
        self._socket = socket.socket(socket.AF_UNIX)
        self._socket.connect(address)
        with tempfile.TemporaryFile(dir="/dev/shm" if Path("/dev/shm").is_dir() else None) as memory:
            self._block = _Block(policy_spec, rows, memory.fileno())
            socket.send_fds(self._socket, [rows.to_bytes(4)], [memory.fileno()])
        self.states = {name: array for name, array in self._block.questions.items() if name != _NOISE}

    def submit(self, noise: np.ndarray) -> None:
        self._block.questions[_NOISE][:] = noise
        self._socket.send(_READY)

    def result(self) -> PolicyOutput:
        if not self._socket.recv(1):
            raise ConnectionError("The learner's inference server has gone.")
        answers, like, width = self._block.answers, self._like_actions, self._policy_spec.spaces.memory
        actions = answers[:, 2 + width :].astype(like.dtype).reshape(like.shape)
        values = answers[:, 1] if self._policy_spec.value_head else None
        return PolicyOutput(actions, answers[:, 0], values, answers[:, 2 : 2 + width] if width else None)


class InferenceServer:
    """A thread of the learner's process: two processes would take turns on the GPU, and actors would wait."""

    def __init__(self, policy_spec: PolicySpec, device: torch.device, rows: int) -> None:
        self._policy_spec, self._device, self._rows = policy_spec, device, rows
        self._policy = Policy.for_acting(policy_spec, device)
        self._state = self._policy.state_dict()
        self._newest: list[Tensor] | None = None
        on_gpu = device.type == "cuda"
        self._stream = torch.cuda.Stream(priority=-1) if on_gpu else None
        empty = {name: torch.from_numpy(array) for name, array in _empty_questions(policy_spec, rows).items()}
        self._staged = {name: tensor.pin_memory() if on_gpu else tensor for name, tensor in empty.items()}
        self._questions = {name: tensor.to(device, copy=True) for name, tensor in empty.items()}
        self._decide = graphed(self._answers, device, fixed=not policy_spec.network.has_user_encoder)
        # Captured now, since two threads cannot capture at once.
        for _ in range(EAGER_CALLS + 1):
            self._decide(self._questions)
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

    def load(self, weights: Weights) -> None:
        newest = [upload(weights.arrays[name], self._device) for name in self._state]
        finish_work(self._device)
        self._newest = newest

    def _serve(self, listener: socket.socket) -> None:
        selector = selectors.DefaultSelector()
        selector.register(listener, selectors.EVENT_READ)
        loaded = None
        try:
            with torch.no_grad(), torch.cuda.stream(self._stream):
                while waiting := self._await_questions(selector, listener):
                    if (newest := self._newest) is not loaded and newest:
                        torch._foreach_copy_(list(self._state.values()), loaded := newest)
                    self._answer(waiting)
        finally:
            # Actors must fail at once, not wait for ever.
            for key in selector.get_map().values():
                key.fileobj.close()  # type: ignore[union-attr]

    def _await_questions(
        self, selector: selectors.BaseSelector, listener: socket.socket
    ) -> list[tuple[socket.socket, _Block]]:
        waiting: list[tuple[socket.socket, _Block]] = []
        while not waiting and not self._closing:
            room = self._rows
            for key, _ in selector.select(_CLOSING_SECONDS):
                if key.fileobj is listener:
                    self._admit(selector, listener.accept()[0])
                elif key.data[1].rows <= room:
                    connection, block = key.data
                    if _exchange(connection.recv, 1):
                        waiting.append(key.data)
                        room -= block.rows
                    else:
                        selector.unregister(connection)
                        connection.close()
        return waiting

    def _admit(self, selector: selectors.BaseSelector, connection: socket.socket) -> None:
        rows, descriptors, *_ = socket.recv_fds(connection, 4, 1)
        for descriptor in descriptors:
            block = _Block(self._policy_spec, int.from_bytes(rows), descriptor)
            os.close(descriptor)
            selector.register(connection, selectors.EVENT_READ, (connection, block))

    def _answer(self, waiting: list[tuple[socket.socket, _Block]]) -> None:
        used = sum(block.rows for _, block in waiting)
        for name, staged in self._staged.items():
            np.concatenate([block.questions[name] for _, block in waiting], out=staged.numpy()[:used])
            self._questions[name][:used].copy_(staged[:used], non_blocking=True)
        decided = self._decide(self._questions).to("cpu", non_blocking=True)
        finish_work(self._device)
        answers, start = decided.numpy(), 0
        for connection, block in waiting:
            block.answers[:] = answers[start : start + block.rows]
            start += block.rows
            _exchange(connection.send, _READY)

    def _answers(self, questions: Inputs) -> Tensor:
        states = {name: tensor for name, tensor in questions.items() if name != _NOISE}
        actions, log_probs, values, memory = self._policy.decide(states, questions[_NOISE])
        columns = [log_probs, log_probs if values is None else values, memory, actions.float()]
        return torch.column_stack([column for column in columns if column is not None])


def _exchange(operation: Callable[[Any], object], argument: object) -> object:
    """An actor that has died is not the server's concern."""
    try:
        return operation(argument)
    except ConnectionError:
        return None
