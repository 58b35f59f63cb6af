"""The Square attack (Andriushchenko et al. 2020), a random search that uses no gradients.

Masked gradients cannot mislead it, so an audit runs it where gradient attacks have failed.
"""

from bisect import bisect_left
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from unswayed.attacks.lp.base import LpAttack, LpBatch
from unswayed.attacks.module_attack import BestSoFar
from unswayed.perturbations.lp_ball import normalize_rows, row_norms

# The share of the image that the first squares cover.
_INITIAL_AREA = 0.8
# The published schedule halves the area after these queries out of 10,000. It is scaled to fit any
# other number of queries.
_SCHEDULE_QUERIES = 10_000
_HALVING_QUERIES = (10, 50, 200, 500, 1000, 2000, 4000, 6000, 8000)
# Under "l2", the weight of a square's old perturbation against the new random one.
_OLD_PATTERN_WEIGHT = 0.9

_Window = tuple[slice, slice, slice, slice]
"""An index that selects the same square from every image and channel."""


class _ImageShape(NamedTuple):
    n_samples: int
    channels: int
    height: int
    width: int


@dataclass(frozen=True)
class Square(LpAttack):
    """The Square attack, a random search for an Lp-ball threat.

    The attack [1]_ needs only the model's logits. Each query changes the perturbation inside one
    random square of the image, and keeps the change if it lowers the score. The squares shrink as
    the search goes on. Under "l2" the change is uniform across a square, whereas the published one
    peaks in the middle. An input that is a plain vector is treated as an image one pixel high.

    Parameters
    ----------
    queries : int, default=5000
        The greatest number of points to try for each sample. A sample drops out once it is
        misclassified.
    seed : int, default=0
        The seed for the search.

    References
    ----------
    .. [1] Andriushchenko, Croce, Flammarion and Hein, "Square Attack: A Query-Efficient Black-Box
       Adversarial Attack via Random Search", 2020.

    Examples
    --------
    This model's logits are its two inputs. Only the first sample is within reach of the boundary.

    >>> import torch
    >>> from unswayed.attacks import Square
    >>> x = torch.tensor([[0.6, 0.4], [0.9, 0.1]])
    >>> result = Square(queries=50)(torch.nn.Identity(), x, y=[0, 0], threat="linf:0.2")
    >>> (result.scores <= 0).tolist()
    [True, False]
    """

    queries: int = 5000
    seed: int = 0

    def explore(self, batch: LpBatch) -> Tensor:
        """Return the lowest-scoring point that the random search finds for each sample."""
        propose = _propose_linf if batch.region.norm == "linf" else _propose_l2
        points = _vertical_stripes(batch)
        best = BestSoFar(points, batch.score(points))
        indices = torch.arange(len(points), device=points.device)
        remaining = batch
        for query in range(1, self.queries):
            is_unsolved = best.scores[indices] >= 0
            if not is_unsolved.all():
                indices = indices[is_unsolved]
                remaining = remaining[is_unsolved]
            if not len(indices) or batch.timed_out():
                break
            halvings = bisect_left(_HALVING_QUERIES, _SCHEDULE_QUERIES * query // self.queries)
            proposal = propose(remaining, best.rows[indices], _INITIAL_AREA / 2**halvings)
            best.offer(proposal, remaining.score(proposal), indices)
        return best.rows


def _vertical_stripes(batch: LpBatch) -> Tensor:
    """Return the starting points, in which each column of pixels is raised or lowered at random."""
    region = batch.region
    shape = _image_shape(batch.start.shape)
    signs = _random_signs(batch, shape.n_samples, shape.channels, 1, shape.width)
    stripes = signs.expand(shape).reshape(batch.start.shape)
    return region.project(region.centre + region.radius * region.direction(stripes))


def _propose_linf(batch: LpBatch, points: Tensor, area: float) -> Tensor:
    """Set a random square to its upper or its lower bound, chosen at random for each channel.

    If that would change nothing in a sample, the opposite bounds are used. `points` may be
    modified.
    """
    shape = _image_shape(points.shape)
    window = _random_window(batch, shape, area)
    images = points.reshape(shape)
    low = batch.region.low.reshape(shape)[window]
    high = batch.region.high.reshape(shape)[window]
    to_high = _random_signs(batch, shape.n_samples, shape.channels, 1, 1) > 0
    is_unchanged = (torch.where(to_high, high, low) == images[window]).flatten(1).all(dim=1)
    images[window] = torch.where(to_high ^ is_unchanged[:, None, None, None], high, low)
    return images.reshape(points.shape)


def _propose_l2(batch: LpBatch, points: Tensor, area: float) -> Tensor:
    """Shrink the perturbation in one random square, and give all the spare distance to another."""
    region = batch.region
    shape = _image_shape(points.shape)
    offsets = (points - region.centre).reshape(shape)

    window = _random_window(batch, shape, area)
    signs = _random_signs(batch, shape.n_samples, shape.channels, 1, 1).expand_as(offsets[window])
    pattern = normalize_rows(signs, 2) + _OLD_PATTERN_WEIGHT * normalize_rows(offsets[window], 2)
    pattern = normalize_rows(pattern, 2)

    shrinking_window = _random_window(batch, shape, area)
    offsets[shrinking_window] *= batch.random(shape.n_samples, 1, 1, 1)
    offsets[window] = 0
    spare_distance = (region.radius**2 - row_norms(offsets, 2) ** 2).clamp(min=0).sqrt()
    offsets[window] = pattern * spare_distance
    return region.project(region.centre + offsets.reshape(points.shape))


def _image_shape(shape: torch.Size) -> _ImageShape:
    """Interpret a batch of any shape as images. All axes before the last two count as channels."""
    *channel_axes, height, width = 1, 1, *shape[1:]
    channels = torch.Size(channel_axes).numel()
    return _ImageShape(n_samples=shape[0], channels=channels, height=height, width=width)


def _random_window(batch: LpBatch, shape: _ImageShape, area: float) -> _Window:
    """Draw a window that covers about the share `area` of an image, and is as square as fits."""
    n_pixels = area * shape.height * shape.width
    height = min(shape.height, max(1, round(n_pixels**0.5)))
    width = min(shape.width, max(1, round(n_pixels / height)))
    top = int(torch.randint(shape.height - height + 1, (), generator=batch.generator))
    left = int(torch.randint(shape.width - width + 1, (), generator=batch.generator))
    return slice(None), slice(None), slice(top, top + height), slice(left, left + width)


def _random_signs(batch: LpBatch, *shape: int) -> Tensor:
    return torch.where(batch.random(*shape) < 0.5, -1, 1).to(batch.region.centre)
