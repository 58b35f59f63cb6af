"""The Square attack (Andriushchenko et al. 2020): random search, which masking cannot mislead."""

from bisect import bisect_left
from dataclasses import dataclass

import torch
from torch import Tensor

from unswayed.attacks.lp.base import LpAttack, LpBatch
from unswayed.attacks.module_attack import BestSoFar
from unswayed.models.logits import margins
from unswayed.perturbations.lp_ball import normalize_rows, row_norms

_FIRST_AREA = 0.8
# The published schedule: the square's area halves at these ten-thousandths of the queries.
_HALVINGS = (10, 50, 200, 500, 1000, 2000, 4000, 6000, 8000)

_Window = tuple[slice, slice, slice, slice]


@dataclass(frozen=True)
class Square(LpAttack):
    """Under l2 its squares are flat, where the published ones are peaked."""

    queries: int = 5000
    seed: int = 0

    def explore(self, batch: LpBatch) -> Tensor:
        region, shape = batch.region, _as_images(batch.start.shape)
        stripes = _signs(batch, *shape[:2], 1, shape[3]).expand(shape).reshape(batch.start.shape)
        points = region.project(region.centre + region.radius * region.direction(stripes))
        best = BestSoFar(points, margins(batch.classifier.query(points), batch.labels))
        rows, rest = torch.arange(len(points), device=points.device), batch
        for query in range(1, self.queries):
            if not (is_open := best.scores[rows] >= 0).all():
                rows, rest = rows[is_open], rest[is_open]
            if not len(rows) or batch.timed_out():
                break
            area = _FIRST_AREA / 2 ** bisect_left(_HALVINGS, 10_000 * query // self.queries)
            proposal = (_restamped if region.norm == "linf" else _shifted)(
                rest, best.rows[rows], area
            )
            best.offer(proposal, margins(batch.classifier.query(proposal), rest.labels), rows)
        return best.rows


def _restamped(batch: LpBatch, points: Tensor, area: float) -> Tensor:
    """In each channel a square goes to the box's top or bottom; to the other, if it is there."""
    shape = _as_images(points.shape)
    window, images = _window(batch, shape, area), points.reshape(shape)
    low, high = (edge.reshape(shape)[window] for edge in (batch.region.low, batch.region.high))
    rises = _signs(batch, *shape[:2], 1, 1) > 0
    is_same = (torch.where(rises, high, low) == images[window]).flatten(1).all(dim=1)
    images[window] = torch.where(rises ^ is_same[:, None, None, None], high, low)
    return images.reshape(points.shape)


def _shifted(batch: LpBatch, points: Tensor, area: float) -> Tensor:
    """One square gives up some of the distance, and another takes all that is to spare."""
    region, shape = batch.region, _as_images(points.shape)
    offset, window = (points - region.centre).reshape(shape), _window(batch, shape, area)
    stamp = _signs(batch, *shape[:2], 1, 1).expand_as(offset[window])
    stamp = normalize_rows(normalize_rows(stamp, 2) + 0.9 * normalize_rows(offset[window], 2), 2)
    offset[_window(batch, shape, area)] *= batch.random(len(points), 1, 1, 1)
    offset[window] = 0
    offset[window] = stamp * (region.radius**2 - row_norms(offset, 2) ** 2).clamp(min=0).sqrt()
    return region.project(region.centre + offset.reshape(points.shape))


def _as_images(shape: torch.Size) -> tuple[int, int, int, int]:
    """Rows, channels, height and width. A plain vector is an image one pixel high."""
    *channels, height, width = 1, 1, *shape[1:]
    return shape[0], torch.Size(channels).numel(), height, width


def _window(batch: LpBatch, shape: tuple[int, int, int, int], area: float) -> _Window:
    *_, height, width = shape
    tall = min(height, max(1, round((area * height * width) ** 0.5)))
    wide = min(width, max(1, round(area * height * width / tall)))
    top, left = (
        int(torch.randint(room + 1, (), generator=batch.generator))
        for room in (height - tall, width - wide)
    )
    return slice(None), slice(None), slice(top, top + tall), slice(left, left + wide)


def _signs(batch: LpBatch, *shape: int) -> Tensor:
    return torch.where(batch.random(*shape) < 0.5, -1, 1).to(batch.region.centre)
