"""Small modules, synthetic inputs and brute-force references for the tests of Lp-ball threats."""

import numpy as np
import torch
from torch import nn


def seeded(make, seed=0):
    """Call `make` with PyTorch's global generator seeded, and restore the generator afterwards."""
    with torch.random.fork_rng():
        torch.manual_seed(seed)
        return make()


def small_cnn(classes=5, seed=0):
    """Create a random CNN, in eval mode, for inputs of shape (2, 8, 8)."""

    def make():
        features = nn.Conv2d(2, 6, 3), nn.ReLU(), nn.Conv2d(6, 6, 3), nn.MaxPool2d(2), nn.ReLU()
        return nn.Sequential(*features, nn.Flatten(), nn.Linear(24, classes))

    module = seeded(make, seed).eval()
    with torch.no_grad():
        module[-1].weight *= 20
        module[-1].bias -= module(inputs(64, 2, 8, 8)).mean(dim=0)  # Every class should occur.
    return module


def inputs(*shape, seed=0):
    """Return reproducible random numbers between 0 and 1."""
    return torch.rand(shape, generator=torch.Generator().manual_seed(seed))


def predicted(module, x):
    with torch.no_grad():
        return module(x).argmax(dim=1)


def margins(logits, y):
    """Return the true class's logit minus the highest other, independently of the product."""
    if logits.ndim == 1 or logits.shape[1] == 1:
        return logits.flatten() * (2 * y - 1)
    true_logits = logits[torch.arange(len(y)), y]
    other_logits = logits.masked_fill(torch.eye(logits.shape[1])[y] > 0, -torch.inf)
    return true_logits - other_logits.amax(dim=1)


def distances(a, b, norm):
    """Return the distance between each pair of samples, computed in float64."""
    differences = (a.double() - b.double()).reshape(len(a), -1)
    return differences.norm(2 if "2" in norm else torch.inf, dim=1)


def grid_around(point, norm, radius, levels=7):
    """Return the points of a regular grid over the ball, clipped to the range 0 to 1.

    For "l2", the grid points that lie outside the ball are projected onto it.
    """
    axes = [torch.linspace(-1, 1, levels, dtype=torch.float64)] * point.numel()
    offsets = torch.cartesian_prod(*axes).reshape(-1, point.numel())
    if norm == "l2":
        offsets /= offsets.norm(dim=1, keepdim=True).clamp(min=1)
    return (point + radius * offsets.reshape(-1, *point.shape)).clamp(0, 1).to(point.dtype)


def grid_min_margins(module, x, y, norm, radius):
    """Return the lowest margin of each sample on a grid over its ball."""
    with torch.no_grad():
        grids = (grid_around(point, norm, radius) for point in x)
        found = [
            margins(module(grid), label.repeat(len(grid))).min()
            for grid, label in zip(grids, y, strict=True)
        ]
    return torch.stack(found)


def bar_images(count, seed=0, classes=3):
    """Return 8-bit images of 8 by 8 and labels. A bright and a faint bar each show the class."""
    rng = np.random.default_rng(seed)
    y = rng.integers(classes, size=count)
    x = rng.integers(0, 12, (count, 8, 8))
    x[np.arange(count), y] += 230
    x[np.arange(count), 4 + y] += 25
    return x.astype(np.uint8), y


def state_of(module):
    """Return a module's tensors, modes and gradients as plain values that can be compared."""
    return (
        {name: value.tolist() for name, value in module.state_dict().items()},
        [layer.training for layer in module.modules()],
        [
            (p.requires_grad, None if p.grad is None else p.grad.tolist())
            for p in module.parameters()
        ],
    )
