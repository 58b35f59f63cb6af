"""The points that a batch of inputs may move to: a ball around each, cut off at the bounds."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from unswayed.errors import UnswayedError
from unswayed.threats.ball import Ball, Norm

# Inputs and bounds that were scaled apart differ in their last digits.
_SLACK = 1e-6


@dataclass(frozen=True)
class LpBall:
    norm: Norm
    radius: float
    centre: Tensor
    """The inputs, in at least float32."""
    low: Tensor
    high: Tensor
    """The smallest box that holds the region."""
    dtype: torch.dtype
    """That of the inputs as they were given."""

    @classmethod
    def from_threat(cls, ball: Ball, x: Tensor) -> "LpBall":
        return cls.around(x, ball.norm, ball.radius, ball.bounds)

    @classmethod
    def around(cls, x: Tensor, norm: Norm, radius: float, bounds: Any) -> "LpBall":
        """`bounds` is None, or a pair of numbers or of tensors that broadcast to `x`."""
        check_inputs(x, bounds)
        centre = x.detach().to(torch.promote_types(x.dtype, torch.float32))
        low, high = centre - radius, centre + radius
        if bounds is not None:
            least, most = _edges(centre, bounds)
            low, high = low.maximum(least).minimum(centre), high.minimum(most).maximum(centre)
        return cls(norm, radius, centre, low, high, x.dtype)

    def __getitem__(self, rows: Tensor) -> "LpBall":
        box = (values[rows] for values in (self.centre, self.low, self.high))
        return LpBall(self.norm, self.radius, next(box), next(box), next(box), self.dtype)

    def project(self, points: Tensor) -> Tensor:
        """Into the region, but for rounding."""
        if self.norm == "l2":
            points = self.centre + _shortened(points - self.centre, self.radius)
        return points.clamp(self.low, self.high)

    def inside(self, points: Tensor) -> Tensor:
        """Into the region exactly, in the inputs' own type: what is rounded, is rounded inwards."""
        centre = self._exact_centre
        offset = self.project(points.nan_to_num()).to(centre) - centre
        radius = self.radius * (1 - 1e3 * torch.finfo(centre.dtype).eps)
        offset = _shortened(offset, radius) if self.norm == "l2" else offset.clamp(-radius, radius)
        rounded = (centre + offset).to(self.dtype)
        too_far = (rounded.to(centre) - centre).abs() > offset.abs()
        return torch.where(too_far, rounded.nextafter(centre.to(self.dtype)), rounded)

    def holds(self, points: Tensor) -> bool:
        in_box = ((self.low <= points) & (points <= self.high)).all()
        return bool(in_box and (self.distances(points) <= self.radius).all())

    def distances(self, points: Tensor) -> Tensor:
        offset = points.to(self._exact_centre) - self._exact_centre
        return row_norms(offset, 2 if self.norm == "l2" else torch.inf).flatten()

    def direction(self, gradient: Tensor) -> Tensor:
        """The step of length 1 that gains most. It is 0 where the gradient is."""
        return gradient.sign() if self.norm == "linf" else normalize_rows(gradient, 2)

    def is_free(self, move: Tensor, points: Tensor) -> Tensor:
        """Where the box leaves `points` room to go that way."""
        return torch.where(move > 0, points < self.high, points > self.low)

    def random(self, generator: torch.Generator | None = None) -> Tensor:
        """Uniform in each ball. Drawn on the CPU, so that a seed means the same on every device."""
        shape = self.centre.shape
        if self.norm == "linf":
            offset = 2 * torch.rand(shape, generator=generator) - 1
        else:
            offset = normalize_rows(torch.randn(shape, generator=generator), 2)
            reach = torch.rand(len(offset), generator=generator) ** (1 / shape[1:].numel())
            offset *= broadcast_rows(reach, offset)
        return self.project(self.centre + self.radius * offset.to(self.centre))

    @cached_property
    def _exact_centre(self) -> Tensor:
        return self.centre if self.centre.is_mps else self.centre.double()


def check_inputs(x: Any, bounds: Any) -> None:
    if not (isinstance(x, Tensor) and x.is_floating_point() and x.ndim and x.numel()):
        found = f"{x.dtype} of shape {tuple(x.shape)}" if isinstance(x, Tensor) else type(x)
        raise UnswayedError(
            f"The inputs must be a batch of floating-point numbers, not {found}. "
            "Divide 8-bit images by 255."
        )
    if not x.isfinite().all():
        raise UnswayedError("The inputs hold NaN or infinity.")
    if bounds is None:
        return
    x = x.detach()
    least, most = _edges(x, bounds)
    if ((x < least - _SLACK * least.abs()) | (x > most + _SLACK * most.abs())).any():
        raise UnswayedError(
            f"The inputs run from {x.min():.6g} to {x.max():.6g}, outside the bounds "
            f"({least.min():.6g} to {most.max():.6g}). Give the bounds that they really have, "
            "or scale them to these and normalise inside the model."
        )


def broadcast_rows(values: Tensor, like: Tensor) -> Tensor:
    """A value for each row, shaped to meet `like`."""
    return values.reshape(-1, *[1] * (like.ndim - 1))


def row_norms(rows: Tensor, order: float) -> Tensor:
    return broadcast_rows(torch.linalg.vector_norm(rows.reshape(len(rows), -1), order, dim=1), rows)


def normalize_rows(rows: Tensor, order: float) -> Tensor:
    """Scaled by the largest entry first, because the squares of a small gradient underflow."""
    rows = rows / row_norms(rows, torch.inf).clamp(min=torch.finfo(rows.dtype).tiny)
    return rows / row_norms(rows, order).clamp(min=torch.finfo(rows.dtype).tiny)


def _shortened(offsets: Tensor, radius: float) -> Tensor:
    length = row_norms(offsets, 2)
    return offsets * torch.where(length > radius, radius / length, 1)


def _edges(x: Tensor, bounds: Any) -> tuple[Tensor, Tensor]:
    try:
        least, most = (torch.as_tensor(edge, dtype=x.dtype, device=x.device) for edge in bounds)
        # One bound for each channel would silently line up with an image's columns.
        is_ambiguous = x.ndim > 2 and any(e.ndim == 1 and len(e) > 1 for e in (least, most))
        if not is_ambiguous and (least.expand_as(x) < most.expand_as(x)).all():
            return least, most
    except (TypeError, ValueError, RuntimeError):
        pass
    raise UnswayedError(
        "bounds must be None or a rising pair (low, high): numbers, or tensors that broadcast to "
        "the inputs, such as shape (3, 1, 1) for a bound on each channel."
    )
