"""Wrapper modules that let gradient attacks work on a model with masked gradients.

A step that is not differentiable, or is random, can defeat a gradient attack without making the
model robust. Athalye, Carlini and Wagner (2018) give a remedy for each. Because these are modules,
they work with any attack or audit.
"""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from unswayed.errors import UnswayedError
from unswayed.util.checks import check_count


class BPDA(nn.Module):
    """Backward pass differentiable approximation, for a step that has no useful gradient.

    The module computes `transform` exactly in the forward pass, and uses the gradient of
    `approximation` in the backward pass [1]_. Put it in the model in place of `transform`.

    Parameters
    ----------
    transform : callable
        A function or module from tensor to tensor, such as quantisation or JPEG compression.
    approximation : callable, optional
        A differentiable function that is close to `transform` and gives the same shape. The default
        is the identity.

    References
    ----------
    .. [1] Athalye, Carlini and Wagner, "Obfuscated Gradients Give a False Sense of Security:
       Circumventing Defenses to Adversarial Examples", 2018.

    Examples
    --------
    The gradient of rounding is 0 everywhere, but that of the wrapper is 1.

    >>> import torch
    >>> from unswayed.attacks import BPDA
    >>> x = torch.tensor([0.25, 0.75], requires_grad=True)
    >>> rounded = BPDA(torch.round)(x)
    >>> rounded.tolist()
    [0.0, 1.0]
    >>> rounded.sum().backward()
    >>> x.grad.tolist()
    [1.0, 1.0]
    """

    def __init__(
        self,
        transform: Callable[[Tensor], Tensor],
        approximation: Callable[[Tensor], Tensor] | None = None,
    ) -> None:
        super().__init__()
        self.transform = transform
        self.approximation = approximation or nn.Identity()

    def forward(self, x: Tensor) -> Tensor:
        """Apply the transform.

        Parameters
        ----------
        x : torch.Tensor
            The input. It is not modified, even if the transform works in place.

        Returns
        -------
        torch.Tensor
            The values of `transform(x)`, with the gradient of `approximation(x)`.

        Raises
        ------
        UnswayedError
            If a gradient is needed and the two functions give different shapes.
        """
        with torch.no_grad():
            exact = self.transform(x.detach().clone())
        if not (torch.is_grad_enabled() and x.requires_grad):
            return exact
        approximate = self.approximation(x)
        if approximate.shape != exact.shape:
            raise UnswayedError(
                f"The transform gives the shape {tuple(exact.shape)}, but its approximation gives "
                f"{tuple(approximate.shape)}. Give BPDA an approximation of the transform's shape."
            )
        # The term in brackets is 0, but it carries the gradient.
        return exact + (approximate - approximate.detach())


class EOT(nn.Module):
    """Expectation over transformation, for a module whose output is random.

    The wrapper averages the module's output, and therefore its gradient, over several runs [1]_.

    Parameters
    ----------
    module : torch.nn.Module
        The randomised module.
    samples : int, default=10
        The number of runs to average.

    References
    ----------
    .. [1] Athalye, Carlini and Wagner, "Obfuscated Gradients Give a False Sense of Security:
       Circumventing Defenses to Adversarial Examples", 2018.

    Examples
    --------
    >>> import torch
    >>> from unswayed.attacks import EOT, FGSM
    >>> class Noisy(torch.nn.Module):
    ...     def forward(self, x):
    ...         return x + 0.1 * torch.randn_like(x)
    >>> x = torch.tensor([[0.6, 0.4]])
    >>> result = FGSM()(EOT(Noisy(), samples=50), x, y=[0], threat="linf:0.3")
    >>> (result.scores <= 0).tolist()
    [True]
    """

    def __init__(self, module: nn.Module, samples: int = 10) -> None:
        super().__init__()
        check_count("samples", samples)
        self.module = module
        self.samples = samples

    def forward(self, x: Tensor) -> Tensor:
        """Run the module several times.

        Parameters
        ----------
        x : torch.Tensor
            The input. Each run gets its own copy.

        Returns
        -------
        torch.Tensor
            The mean of the outputs.
        """
        return torch.stack([self.module(x.clone()) for _ in range(self.samples)]).mean(dim=0)
