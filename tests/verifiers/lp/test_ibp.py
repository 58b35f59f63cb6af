"""Tests of interval bound propagation (IBP), against a grid of points in each Lp ball."""

import pytest
import torch
from support.ball_networks import COVERED, X, module_and_labels
from support.balls import (
    grid_min_margins,
    inputs,
    margins,
    predicted,
    seeded,
)
from support.seeds import noting_seed

from unswayed import make_network
from unswayed.perturbations.lp_ball import LpBall
from unswayed.verifiers.lp import ibp


@pytest.mark.parametrize("norm", ["linf", "l2"])
@pytest.mark.parametrize("kind", COVERED)
def test_no_point_of_a_ball_scores_under_its_bound(kind, norm):
    for seed in range(3):
        with noting_seed(seed):
            module, y = module_and_labels(COVERED[kind], seed)
            y[::3] = 0  # The bounds must also hold for wrong labels.
            for radius in 0, 0.05, 0.4:
                bounds = ibp.score_lower_bounds(module, LpBall.around(X, norm, radius, (0, 1)), y)
                min_margin = (
                    grid_min_margins(module, X, y, norm, radius)
                    if radius
                    else margins(module(X), y)
                )
                assert (bounds <= min_margin + 1e-5).all()
                if not radius or (kind, norm) == ("linear", "linf"):
                    torch.testing.assert_close(bounds.float(), min_margin)


@pytest.mark.parametrize("name", ["cnn", "mlp", "resnet18"])
def test_no_corner_scores_under_the_bound_of_a_built_in_network(name):
    module = seeded(lambda: make_network(name, (1, 4, 4), 3)).eval().double()
    x, can_change = inputs(1, 1, 4, 4).double(), torch.arange(16).view(1, 1, 4, 4) % 5 == 0
    y, radii = predicted(module, x), 0.1 * can_change.double()
    ball = LpBall("linf", 0.1, x, x - radii, x + radii, x.dtype)
    points = x.repeat(81, 1, 1, 1)
    points[:, can_change[0]] += 0.1 * torch.cartesian_prod(*[torch.arange(-1, 2)] * 4).double()
    min_margin = margins(module(points), y.repeat(81)).min()
    assert ibp.score_lower_bounds(module, ball, y) <= min_margin < margins(module(x), y)


def test_bounds_on_a_residual_network_give_its_logits():
    module, x = seeded(lambda: make_network("resnet18", (1, 4, 4), 3)).eval(), inputs(2, 1, 4, 4)
    y = predicted(module, x)
    bounds = ibp.score_lower_bounds(module, LpBall.around(x, "linf", 0, None), y)
    torch.testing.assert_close(bounds.float(), margins(module(x), y))
