"""Athalye, Carlini and Wagner's (2018) remedies for masked gradients. Any attack can take them."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from unswayed.errors import UnswayedError
from unswayed.util.checks import check_count


class BPDA(nn.Module):
    """Computes `transform`, with the gradient of `approximation`: by default, of the identity."""

    def __init__(
        self,
        transform: Callable[[Tensor], Tensor],
        approximation: Callable[[Tensor], Tensor] | None = None,
    ) -> None:
        super().__init__()
        self.transform, self.approximation = transform, approximation or nn.Identity()

    def forward(self, x: Tensor) -> Tensor:
        with torch.no_grad():
            exact = self.transform(x.detach().clone())
        if not (torch.is_grad_enabled() and x.requires_grad):
            return exact
        smooth = self.approximation(x)
        if smooth.shape != exact.shape:
            raise UnswayedError(
                f"The transform gives shape {tuple(exact.shape)}, and its approximation "
                f"{tuple(smooth.shape)}. Give BPDA an approximation of the transform's shape."
            )
        return exact + (smooth - smooth.detach())


class EOT(nn.Module):
    """The mean of a random module's output over several draws, and so of its gradient."""

    def __init__(self, module: nn.Module, samples: int = 10) -> None:
        super().__init__()
        check_count("samples", samples)
        self.module, self.samples = module, samples

    def forward(self, x: Tensor) -> Tensor:
        return torch.stack([self.module(x.clone()) for _ in range(self.samples)]).mean(dim=0)
