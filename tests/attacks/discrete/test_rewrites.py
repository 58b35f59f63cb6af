"""Attacks chain rewrites with the other moves."""

import pytest
import torch
from torch import nn

from unswayed.attacks import GreedyByGrad, GreedyByGroup, Meta


def linear(*weights):
    module = nn.Linear(len(weights), 1)
    module.weight.data[0], module.bias.data[0] = torch.tensor(weights), 0
    return module


@pytest.mark.parametrize("attack", [GreedyByGrad(), GreedyByGroup(), Meta()], ids=repr)
@pytest.mark.parametrize(
    ("threat", "after"),
    [
        ({}, "c"),
        ({"add": {"features": ["d"]}}, "e"),
        ({"add": {"features": ["d"], "budget": 1}}, "e"),
        ({"add": {"features": ["d"], "budget": 0}}, "c"),
        ({"swap": [["c", "f"]]}, "f"),
    ],
    ids=str,
)
def test_an_attack_chains_rewrites_with_the_other_moves(attack, threat, after):
    rules = [{"from": list(a), "to": [b]} for a, b in (("a", "b"), ("b", "c"), ("cd", "e"))]
    module, row = linear(5.0, 4, 3, 1, 1, 2), torch.eye(6)[:1]
    result = attack(module, row, torch.ones(1), threat | {"rewrite": rules}, list("abcdef"))
    assert result.inputs.equal(torch.eye(6)[None, "abcdef".index(after)])
