"""Small modules and synthetic inputs for the tests of balls, and the ball's own enumeration."""

import numpy as np
import torch
from torch import nn


def seeded(make, seed=0):
    with torch.random.fork_rng():
        torch.manual_seed(seed)
        return make()


def small_cnn(classes=5, seed=0):
    def make():
        features = nn.Conv2d(2, 6, 3), nn.ReLU(), nn.Conv2d(6, 6, 3), nn.MaxPool2d(2), nn.ReLU()
        return nn.Sequential(*features, nn.Flatten(), nn.Linear(24, classes))

    module = seeded(make, seed).eval()
    with torch.no_grad():
        module[-1].weight *= 20
        module[-1].bias -= module(inputs(64, 2, 8, 8)).mean(dim=0)  # so that every class occurs
    return module


def inputs(*shape, seed=0):
    return torch.rand(shape, generator=torch.Generator().manual_seed(seed))


def predicted(module, x):
    with torch.no_grad():
        return module(x).argmax(dim=1)


def margins(logits, y):
    if logits.ndim == 1 or logits.shape[1] == 1:
        return logits.flatten() * (2 * y - 1)
    own = logits[torch.arange(len(y)), y]
    return own - logits.masked_fill(torch.eye(logits.shape[1])[y] > 0, -torch.inf).amax(dim=1)


def distances(a, b, norm):
    return (
        (a.double() - b.double()).reshape(len(a), -1).norm(2 if "2" in norm else torch.inf, dim=1)
    )


def grid_around(point, norm, radius, levels=7):
    """Every point of a grid over the ball, within 0 to 1. For l2, the outer ones are pulled in."""
    axes = [torch.linspace(-1, 1, levels, dtype=torch.float64)] * point.numel()
    offsets = torch.cartesian_prod(*axes).reshape(-1, point.numel())
    if norm == "l2":
        offsets /= offsets.norm(dim=1, keepdim=True).clamp(min=1)
    return (point + radius * offsets.reshape(-1, *point.shape)).clamp(0, 1).to(point.dtype)


def least_margins(module, x, y, norm, radius):
    with torch.no_grad():
        grids = (grid_around(point, norm, radius) for point in x)
        found = [
            margins(module(g), label.repeat(len(g))).min()
            for g, label in zip(grids, y, strict=True)
        ]
    return torch.stack(found)


def bars(count, seed=0, classes=3):
    """Synthetic 8-bit images of 8 by 8. A bright bar gives the class, and so does a faint one."""
    rng = np.random.default_rng(seed)
    y = rng.integers(classes, size=count)
    x = rng.integers(0, 12, (count, 8, 8))
    x[np.arange(count), y] += 230
    x[np.arange(count), 4 + y] += 25
    return x.astype(np.uint8), y


def state_of(module):
    return (
        {name: value.tolist() for name, value in module.state_dict().items()},
        [part.training for part in module.modules()],
        [
            (p.requires_grad, None if p.grad is None else p.grad.tolist())
            for p in module.parameters()
        ],
    )
