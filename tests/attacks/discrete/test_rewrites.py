"""Tests that the greedy attacks chain rewrites with each other, with additions and with swaps."""

import pytest
import torch
from torch import nn

from unswayed.attacks import GreedyByGrad, GreedyByGroup, Meta


def linear(*weights):
    module = nn.Linear(len(weights), 1)
    module.weight.data[0] = torch.tensor(weights)
    module.bias.data[0] = 0
    return module


@pytest.mark.parametrize("attack", [GreedyByGrad(), GreedyByGroup(), Meta()], ids=repr)
@pytest.mark.parametrize(
    ("threat", "expected"),
    [
        ({}, "c"),
        ({"add": {"features": ["d"]}}, "e"),
        ({"add": {"features": ["d"], "budget": 1}}, "e"),
        ({"add": {"features": ["d"], "budget": 0}}, "c"),
        ({"swap": [["c", "f"]]}, "f"),
    ],
    ids=str,
)
def test_an_attack_chains_rewrites_with_other_changes(attack, threat, expected):
    """The sample starts with only "a", and should end with only the feature `expected`."""
    rules = [
        {"from": ["a"], "to": ["b"]},
        {"from": ["b"], "to": ["c"]},
        {"from": ["c", "d"], "to": ["e"]},
    ]
    module = linear(5.0, 4, 3, 1, 1, 2)
    row = torch.eye(6)[:1]
    result = attack(module, row, torch.ones(1), threat | {"rewrite": rules}, list("abcdef"))
    assert result.inputs.equal(torch.eye(6)[None, "abcdef".index(expected)])
