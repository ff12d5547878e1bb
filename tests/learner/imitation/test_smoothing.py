import pytest
import torch

from tests.support.algorithms import build, random_rollout, vector_spaces


def test_the_smoothed_expert_term_is_the_cross_entropy_with_smoothed_labels():
    spaces = vector_spaces()
    sections = {"expert.smoothing": 0.2, "expert.weight": 0.5, "expert.advantage": "simple"}
    algorithm = build("bc", spaces, sections, expert=random_rollout(spaces, 0))
    torch.nn.init.normal_(algorithm.policy.head.weight)  # A uniform policy would hide the smoothing.
    examples = algorithm.draw_examples()
    log_probs = algorithm.policy(algorithm.policy.normalise(examples.states))[0].log_probs
    expected = 0.5 * torch.nn.functional.cross_entropy(log_probs, examples.actions, label_smoothing=0.2)
    assert algorithm.with_expert_term(torch.zeros(()), examples, {}).item() == pytest.approx(expected.item())
