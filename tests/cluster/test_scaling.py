"""Slots, nodes and the count of losses: the arithmetic behind scaling and recovery."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mentee import MenteeError
from mentee.cluster.progress import Progress, Report
from mentee.cluster.ray.placement import Node, Nodes
from mentee.cluster.sampler import rebalance_slots
from mentee.cluster.supervisor import Lost, Supervisor


@settings(derandomize=True, deadline=None, database=None)
@given(st.integers(1, 20), st.lists(st.integers(1, 24), min_size=1, max_size=5))
def test_every_deal_is_even_and_moves_the_fewest_slots(width, crews):
    hands = []
    for size in crews:
        held, count = (hands + [[]] * size)[:size], max(width, size)
        hands = rebalance_slots(count, held)
        assert sorted(slot for hand in hands for slot in hand) == list(range(count))
        assert max(map(len, hands)) - min(map(len, hands)) <= 1
        for hand, before in zip(hands, held, strict=True):
            assert len(set(hand) & set(before)) == min(len(hand), sum(slot < count for slot in before))


def test_the_first_assignment_keeps_slots_in_order():
    assert rebalance_slots(7, [[], [], []]) == [[0, 1, 2], [3, 4], [5, 6]]


def test_nothing_spans_two_nodes():
    nodes = Nodes([Node(3, 0), Node(3, 0), Node(2, 1)])
    assert nodes.capacity(2) == 3
    assert nodes.capacity(0.1) == 80
    assert nodes.capacity_beside(Node(4, 0), cpus=1) == -1
    assert nodes.capacity_beside(Node(3, 1), cpus=1) == -1
    assert nodes.capacity_beside(Node(1, 1), cpus=2) == 2


class Scripted(Supervisor):
    """Each stretch of training reaches the next number of episodes in the script, or is lost at a None."""

    def __init__(self, script):
        super().__init__(patience=60)
        self._script = iter(script)

    def _repair(self):
        return None

    def _run_loop(self, seconds):
        if (episodes := next(self._script)) is None:
            raise Lost("It fell.")
        return Report(Progress(steps=10 * episodes, episodes=episodes), None, {})

    def _handle_loss(self, loss):
        self._count_loss("learner", loss)


def play(*script):
    team = Scripted(script)
    return [team.train(0.5) for _ in script]


def test_losses_without_end_are_borne_while_training_gets_on():
    assert play(1, None, 2, None, 3, None, 4, None, None, 5)[-1].measures["restarts"] == 5


def test_a_learner_that_always_falls_at_the_same_place_ends_the_run():
    with pytest.raises(MenteeError, match=r"Lost learner 3 times in a row.* It fell"):
        play(1, 2, None, 1, 2, None, 1, 2, None)
