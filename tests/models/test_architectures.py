"""Tests that the built-in image networks have the sizes of the published ones."""

import pytest
import torch

import unswayed


@pytest.mark.parametrize(
    ("name", "shape", "n_parameters"),
    [
        ("cnn", (1, 28, 28), 312_202),
        ("resnet18", (3, 32, 32), 11_173_962),
        ("wrn-34-10", (3, 32, 32), 46_160_474),
    ],
)
def test_the_networks_have_their_published_sizes(name, shape, n_parameters):
    with torch.device("meta"):
        module = unswayed.make_network(name, shape, 10)
        assert module(torch.empty(2, *shape)).shape == (2, 10)
    assert sum(parameter.numel() for parameter in module.parameters()) == n_parameters
