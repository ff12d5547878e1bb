"""Builds a traced graph into a shared library, in another process, and keeps it in the user's cache."""

import hashlib
import os
import pickle
import shutil
import signal
import subprocess
import sys
import tempfile
import weakref
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import torch
from torch import Tensor

from mentee.core.graphs.trace import Trace
from mentee.core.system.processes import Reaper

_PROGRAM = Path(__file__).with_name("inductor.py")
_LIBRARIES_KEPT = 200  # each is about 2 MB


def has_compiler() -> bool:
    """Whether there is a C++ compiler where Inductor looks for one."""
    return shutil.which(os.environ.get("CXX", "g++")) is not None


class Library:
    """A graph's compiled code. Unless it is cached, making this starts the compiler, and dropping this ends it."""

    def __init__(self, trace: Trace, threads: int) -> None:
        # A home folder may be shared by machines whose CPUs differ.
        facts = trace.graph.code, trace.inputs, threads, torch.__version__, torch.cpu.get_capabilities()
        self._path = _cache() / f"{hashlib.sha256(repr(facts).encode() + _PROGRAM.read_bytes()).hexdigest()}.pt2"
        self._compiler: subprocess.Popen[bytes] | None = None
        if self._path.exists():
            self._path.touch()
            return
        self._scratch = Path(tempfile.mkdtemp(prefix="building-", dir=_cache()))
        (self._scratch / "job").write_bytes(pickle.dumps((trace.graph, trace.inputs, threads)))
        with (self._scratch / "log").open("wb") as log:
            self._compiler = subprocess.Popen(
                [sys.executable, "-P", _PROGRAM, self._scratch, self._path],
                env=os.environ | {"TORCHINDUCTOR_CACHE_DIR": str(self._scratch), "TMPDIR": str(self._scratch)},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,  # so that Ctrl-C spares it, and it can be ended together with its children
            )
        reaper = Reaper(-self._compiler.pid, [self._scratch])
        self._clean_up = weakref.finalize(self, _end, self._compiler, reaper)

    def load(self) -> Callable[[list[Tensor]], list[Tensor]]:
        """Wait for the compiler, and return the graph as a function of its inputs."""
        if self._compiler:
            failed = self._compiler.wait()
            log = (self._scratch / "log").read_text(errors="replace")
            self._clean_up()
            if failed:
                raise RuntimeError(f"the compiler failed: {log[-500:]}")
            for old in sorted(_cache().glob("*.pt2"), key=os.path.getmtime)[:-_LIBRARIES_KEPT]:
                old.unlink(missing_ok=True)
        # `aoti_load_package` would probe the compiler again, and go through the arguments at every call.
        return torch._C._aoti.AOTIModelPackageLoader(str(self._path), "model", False, 1, -1).run


def _cache() -> Path:
    folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "mentee", "compiled")
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    return folder


def _end(compiler: subprocess.Popen[bytes], reaper: Reaper) -> None:
    if compiler.poll() is None:
        with suppress(ProcessLookupError):
            os.killpg(compiler.pid, signal.SIGKILL)
        compiler.wait()
    reaper.dismiss()
