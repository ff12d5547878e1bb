"""Watch what an algorithm draws, and what it asks its optimisers to do."""

import torch

from mentee.learner.optimisers import Optimiser


@torch.no_grad()
def scramble(algorithm):
    """Fresh policies are nearly uniform, and targets equal their leaders, which would hide mistakes."""
    for weight in algorithm.parameters():
        weight += 0.2 * torch.randn_like(weight)
    return algorithm


def watch(owner, method):
    """A list that gathers the method's results."""
    results, original = [], getattr(owner, method)

    def watched(*arguments):
        results.append(original(*arguments))
        return results[-1]

    setattr(owner, method, watched)
    return results


def intercept_gradients(algorithm):
    """A dictionary from each weight to its latest gradient. The optimisers no longer step."""
    found = {}
    for optimiser in algorithm.children():
        if isinstance(optimiser, Optimiser):
            optimiser.step = lambda gradients, weights=optimiser.weights: found.update(
                zip(weights, gradients, strict=True)
            )
    return found


def assert_gradients(found, loss, weights):
    weights = list(weights)
    expected = torch.autograd.grad(loss, weights, retain_graph=True, materialize_grads=True)
    assert any(gradient.abs().max() > 1e-3 for gradient in expected)
    torch.testing.assert_close([found[weight] for weight in weights], list(expected), rtol=1e-3, atol=2e-5)
