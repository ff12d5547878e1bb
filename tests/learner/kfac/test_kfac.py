"""K-FAC against exact Fishers that are built from Jacobians, in float64."""

from dataclasses import replace

import pytest
import torch
from torch import nn
from torch.nn.utils import parameters_to_vector
from torch.testing import assert_close

from mentee.learner.kfac.optimiser import KFAC
from mentee.learner.optimisers import minimise
from tests.support.algorithms import build, either_actions, random_rollout, vector_spaces
from tests.support.probes import scramble

RATE, DAMPING, KL_CLIP = 0.25, 0.01, 0.001


@pytest.fixture
def float64():
    torch.set_default_dtype(torch.float64)
    yield
    torch.set_default_dtype(torch.float32)


def kfac_for(*networks, cold_updates=1, refresh=1000):
    return KFAC(list(networks), RATE, DAMPING, KL_CLIP, cold_updates, cold_rate=0.1, refresh=refresh)


def kronecker(block):
    return torch.kron(block.outputs.moment, block.inputs.moment)


def as_vector(parts):
    """A layer's weights row by row, with the bias as the last column."""
    return torch.cat([part.reshape(len(part), -1) for part in parts], dim=1).flatten()


def jacobian(outputs, weights):
    rows = [torch.autograd.grad(output, weights, retain_graph=True, materialize_grads=True) for output in outputs]
    return torch.stack(list(map(as_vector, rows)))


def whitened_likelihood(outputs):
    """Stands for draws whose covariance is exactly I: sample n of D has the noise √D at output n, and 0 elsewhere."""
    return len(outputs) ** 0.5 * outputs.flatten(1).trace()


def exact_fisher(acktr, state, weights):
    distribution, value = acktr.evaluate({"vector": state})
    if acktr.spaces.discrete:
        outputs, chances = distribution.log_probs[0], distribution.log_probs[0].exp().detach()
        policy_part = chances.diag() - chances.outer(chances)
    else:
        outputs = torch.cat(distribution, dim=1)[0]
        policy_part = torch.cat([(-2 * distribution.log_std[0]).exp().detach(), torch.full((2,), 2.0)]).diag()
    rows = jacobian(torch.cat([outputs, value]), weights)
    return rows.T @ torch.block_diag(policy_part, torch.tensor([[4.0]])) @ rows


def test_for_one_input_each_linear_block_is_exact(float64):
    network, state = nn.Sequential(nn.Linear(3, 4), nn.Tanh(), nn.Linear(4, 2, bias=False)), torch.randn(1, 3)
    root, kfac = torch.randn(2, 2), kfac_for(network)
    kfac.prepare()
    kfac.observe(lambda: whitened_likelihood(network(state.expand(2, 3)) @ root), 2)
    for block in kfac.blocks:
        rows = jacobian(network(state)[0], block.weights)
        assert_close(kronecker(block), rows.T @ root @ root.T @ rows)


@either_actions
@pytest.mark.parametrize("shared", [False, True])
def test_acktrs_sampled_fisher_converges_to_the_exact_one(float64, shared, continuous):
    acktr = scramble(build("acktr", vector_spaces(continuous), {"network.shared": shared, "network.hidden": [4]}))
    state, kfac, count = torch.randn(1, 1, 3), acktr.optimiser, 100_000
    states = {"vector": state.expand(count, 1, 3)}
    kfac.prepare()
    kfac.observe(lambda: acktr.sampled_log_likelihood(states, acktr.noise(count).double(), torch.randn(count)), count)
    assert {weight for block in kfac.blocks for weight in block.weights} == set(acktr.weights)
    for block in kfac.blocks:
        exact = exact_fisher(acktr, state, block.weights)
        assert (kronecker(block) - exact).norm() < 0.03 * exact.norm()


@pytest.mark.parametrize(
    ("kernel", "stride", "padding", "bias"), [(3, 1, 0, True), (4, 2, 1, False), ((2, 3), (3, 1), (0, 2), True)]
)
def test_a_convolutions_block_is_exact_for_gaussian_outputs(float64, kernel, stride, padding, bias):
    layer = nn.Conv2d(2, 3, kernel, stride, padding, bias=bias).to(memory_format=torch.channels_last)
    images, kfac = torch.randn(3, 2, 6, 5), kfac_for(layer)
    outputs, (block,) = layer(images), kfac.blocks
    size, positions = outputs[0].numel(), outputs[0, 0].numel()
    kfac.prepare()
    kfac.observe(lambda: sum(map(whitened_likelihood, layer(images.repeat_interleave(size, 0)).split(size))), 3 * size)
    assert_close(block.outputs.moment, positions * torch.eye(3))
    rows = jacobian(outputs.flatten(), block.weights)
    assert_close(kronecker(block), rows.T @ rows / len(images))


@pytest.mark.parametrize("size", [1e-6, 1, 1e8])
def test_the_step_is_a_dense_solve_within_the_trust_region(float64, size):
    network = nn.Sequential(nn.Conv2d(1, 2, 2), nn.Flatten(), nn.Tanh(), nn.Linear(8, 3))
    images, kfac = torch.randn(5, 1, 3, 3), kfac_for(network)
    kfac.prepare()
    kfac.observe(lambda: (network(images) * torch.randn(5, 3)).sum(), 5)
    kfac.prepare()
    velocity = 0
    for _ in range(2):
        gradients = [size * torch.randn_like(weight) for weight in kfac.weights]
        solved, product = [], 0
        for block, parts in zip(kfac.blocks, (gradients[:2], gradients[2:]), strict=True):
            damped = kronecker(block) + DAMPING * torch.eye(len(kronecker(block)))
            solved.append(torch.linalg.solve(damped, as_vector(parts)))
            product += solved[-1] @ as_vector(parts)
        directions, scale = kfac.natural_gradients(gradients), min(1, (KL_CLIP / (RATE**2 * product)) ** 0.5)
        natural = torch.cat([as_vector(directions[:2]), as_vector(directions[2:])])
        assert_close(natural, scale * torch.cat(solved), rtol=1e-7, atol=0)

        before = torch.cat([as_vector(block.weights) for block in kfac.blocks])
        with torch.no_grad():
            kfac.step(gradients)
        velocity = 0.9 * velocity + scale * torch.cat(solved)
        taken = torch.cat([as_vector(block.weights) for block in kfac.blocks]) - before
        assert_close(taken, -0.1 * RATE * velocity, rtol=1e-6, atol=0)


def test_a_critic_with_large_errors_takes_no_room_from_the_policy(float64):
    policy, critic, states = nn.Linear(3, 2), nn.Linear(3, 1), torch.randn(8, 3)
    kfac = kfac_for(policy, critic)
    kfac.prepare()
    kfac.observe(lambda: (torch.cat([policy(states), critic(states)], dim=1) * torch.randn(8, 3)).sum(), 8)
    kfac.prepare()
    gradients = [torch.randn_like(weight) for weight in kfac.weights]
    inflated = [*gradients[:2], *(1000 * gradient for gradient in gradients[2:])]
    assert_close(kfac.natural_gradients(inflated)[:2], kfac.natural_gradients(gradients)[:2])


def test_duplicating_the_batch_leaves_the_factors_unchanged(float64):
    network = nn.Sequential(nn.Conv2d(1, 2, 2), nn.ReLU(inplace=True), nn.Flatten(), nn.Linear(8, 3))
    images, noise, once, twice = torch.randn(5, 1, 3, 3), torch.randn(5, 3), kfac_for(network), kfac_for(network)
    once.observe(lambda: (network(images) * noise).sum(), 5)
    twice.observe(lambda: (network(torch.cat([images, images])) * torch.cat([noise, noise])).sum(), 10)
    assert_close(once.state_dict(), twice.state_dict())


def test_neither_demonstrations_nor_rewards_enter_the_factors():
    spaces = vector_spaces()
    rollout = random_rollout(spaces)
    first, second = (build("acktr", spaces, expert=random_rollout(spaces, seed)) for seed in (1, 2))
    first.learn([rollout], rollout.steps)
    second.learn([replace(rollout, rewards=-rollout.rewards)], rollout.steps)
    assert_close(first.optimiser.blocks.state_dict(), second.optimiser.blocks.state_dict(), rtol=0, atol=0)
    assert not torch.equal(first.policy.head.weight, second.policy.head.weight)


def test_factors_are_a_mean_then_decay_and_take_effect_at_fixed_updates(float64):
    layer = nn.Linear(1, 1, bias=False)
    kfac, moments, in_force = kfac_for(layer, cold_updates=3, refresh=2), [], []
    for value in range(1, 11):
        kfac.prepare()
        in_force.append(kfac.blocks[0].inputs.values.item())
        kfac.observe(lambda value=value: layer(torch.tensor([[value**0.5]])).sum(), 1)
        moments.append(kfac.blocks[0].inputs.moment.item())
    assert moments[:4] == pytest.approx([1, 1.5, 2, 0.99 * 2 + 0.01 * 4])
    assert in_force == pytest.approx([0] * 3 + [moments[2]] * 4 + [moments[4]] * 2 + [moments[6]])


def test_cold_steps_are_clipped_sgd_with_momentum():
    ours, theirs = nn.Linear(3, 2), nn.Linear(3, 2)
    theirs.load_state_dict(ours.state_dict())
    kfac, sgd = kfac_for(ours, cold_updates=5), torch.optim.SGD(theirs.parameters(), lr=0.1, momentum=0.9)
    for inputs in torch.randn(5, 4, 3):
        kfac.prepare()
        minimise(ours(inputs).square().sum(), kfac)
        sgd.zero_grad()
        theirs(inputs).square().sum().backward()
        nn.utils.clip_grad_norm_(theirs.parameters(), 0.5)
        sgd.step()
    assert_close(parameters_to_vector(ours.parameters()), parameters_to_vector(theirs.parameters()))


def test_other_layers_get_a_diagonal_above_their_fisher_and_share_the_trust_region(float64):
    torch.manual_seed(0)
    network, states = nn.Sequential(nn.LayerNorm(3), nn.Linear(3, 2)), torch.randn(4, 3)
    kfac = kfac_for(network, cold_updates=3000)
    for _ in range(3000):
        kfac.prepare()
        kfac.observe(lambda: (network(states) * torch.randn(4, 2)).sum(), 4)
    dense, *diagonals = kfac.blocks
    for block in diagonals:
        exact = jacobian(network(states).flatten(), block.weights).square().sum(0) / 4
        assert_close(block.squares, exact, rtol=0.1, atol=0)
    kfac.prepare()
    gradients = [1000 * torch.randn_like(weight) for weight in kfac.weights]
    steps = [RATE * direction for direction in kfac.natural_gradients(gradients)]
    length = as_vector(steps[:2]) @ (kronecker(dense) + DAMPING * torch.eye(8)) @ as_vector(steps[:2])
    for block, step in zip(diagonals, steps[2:], strict=True):
        bound = (block.squares.outer(block.squares).sqrt().sum(1) + DAMPING).diag()
        rows = jacobian(network(states).flatten(), block.weights)
        assert torch.linalg.eigvalsh(bound - rows.T @ rows / 4).min() > 0
        length += step @ bound @ step
    assert length.item() == pytest.approx(KL_CLIP)


def test_a_layer_used_on_tokens_or_twice_is_treated_as_a_convolution(float64):
    dense, convolution, tokens, noise = nn.Linear(3, 2), nn.Conv2d(3, 2, 1), torch.randn(5, 4, 3), torch.randn(5, 4, 2)
    on_tokens, twice, convolving = kfac_for(dense), kfac_for(dense), kfac_for(convolution)
    on_tokens.observe(lambda: (dense(tokens) * noise).sum(), 5)
    twice.observe(lambda: (torch.cat([dense(half) for half in tokens.chunk(2, 1)], 1) * noise).sum(), 5)
    convolving.observe(lambda: (convolution(tokens.mT[..., None]) * noise.mT[..., None]).sum(), 5)
    for kfac in (on_tokens, twice):
        assert_close(kronecker(kfac.blocks[0]), kronecker(convolving.blocks[0]))


def test_every_weight_that_trains_is_in_one_block():
    tied = nn.Linear(4, 4)
    layers = [nn.Conv2d(4, 4, 3, groups=2), nn.Conv2d(4, 4, 3, padding="same"), nn.MultiheadAttention(4, 2), tied]
    network = nn.ModuleList([*layers, nn.Linear(4, 4), nn.Embedding(4, 4), nn.Linear(4, 4).requires_grad_(False)])
    network[5].weight = tied.weight
    kfac = kfac_for(network)
    assert sorted(map(id, kfac.weights)) == sorted(
        id(weight) for weight in network.parameters() if weight.requires_grad
    )
    assert [hasattr(block, "inputs") for block in kfac.blocks].count(True) == 1
