"""The compiler's process: `python inductor.py FOLDER LIBRARY` builds the job that `library.py` put in that folder."""

import os
import pickle
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import torch._inductor.compile_fx
from torch import Tensor
from torch.fx.experimental.proxy_tensor import make_fx

aten = torch.ops.aten
# A matrix product with a side this short is quicker as a loop, which fuses with its neighbours, than as a library call.
_THIN = 8


def _product(left: Tensor, right: Tensor) -> Tensor:
    if min(*left.shape[-2:], right.shape[-1]) > _THIN:
        return NotImplemented
    if right.shape[-1] <= _THIN:
        # Loops are vectorised along the last axis, which should be a long one.
        return (left.unsqueeze(-2).float() * right.mT.unsqueeze(-3).float()).sum(-1).to(left.dtype)
    return (left.unsqueeze(-1).float() * right.unsqueeze(-3).float()).sum(-2).to(left.dtype)


def _product_with_bias(bias: Tensor, left: Tensor, right: Tensor) -> Tensor:
    """Add the bias apart from the product. It then fuses with the activation, where the library would first copy it."""
    product = _product(left, right)
    if product is NotImplemented:
        product = left @ right
    return product + bias


def _norms(tensors: list[Tensor], order: float = 2, dtype: torch.dtype | None = None) -> list[Tensor]:
    """The compiled code would otherwise call back into PyTorch to clip its gradients."""
    return [torch.linalg.vector_norm(tensor, order, dtype=dtype) for tensor in tensors]


_DECOMPOSITIONS: dict[Any, Callable[..., Any]] = {
    aten._foreach_norm.Scalar: _norms,
    aten.mm.default: _product,
    aten.bmm.default: _product,
    aten.addmm.default: _product_with_bias,
    aten.baddbmm.default: _product_with_bias,
}


def main(folder: Path, library: Path) -> None:
    graph, layouts, threads = pickle.loads((folder / "job").read_bytes())
    inputs = tuple(torch.empty_strided(shape, strides, dtype=dtype).zero_() for shape, strides, dtype in layouts)
    options = {
        "aot_inductor.precompile_headers": False,  # they would be used only once
        "pattern_matcher": False,  # it would put the biases back into the products
        "compile_threads": 1,
        "cpp.threads": threads,
        "cpp.dynamic_threads": threads > 1,  # the learner gives up threads when the machine is busy
    }
    built = folder / "graph.pt2"
    with torch.no_grad():
        exported = torch.export.export(make_fx(graph, _DECOMPOSITIONS)(*inputs), inputs)
        torch._inductor.aoti_compile_and_package(exported, package_path=str(built), inductor_configs=options)
        # Code that fails should do so here, and not in the middle of an update.
        torch._inductor.aoti_load_package(str(built))(*map(torch.zeros_like, inputs))
    # Were a power cut to leave half a library in the cache, every later run would fail to load it.
    with built.open("rb") as file:
        os.fsync(file.fileno())
    built.replace(library)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
