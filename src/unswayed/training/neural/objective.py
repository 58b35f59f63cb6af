"""The interface between a training method and the training loop.

A method, such as TRADES, is an `Objective`: a function from one training step to the loss that the
loop minimises. Discrete threats and Lp-ball threats share this interface but not the arithmetic,
because sparse bits and dense tensors need different attacks. Each kind of threat has its own kind
of step, and a table `OBJECTIVES` of its methods, in `discrete.objectives` and `lp.objectives`.

To add a method, write such a function, enter it in the table, and add its name to the methods that
the configuration accepts (`Method` or `LpMethod`).
"""

from typing import Protocol, TypeVar

from torch import Tensor


class TrainingStep(Protocol):
    """The input of an objective: the module, one batch, and what is needed to attack that batch.

    The loop only passes it on, and reads its size.
    """

    @property
    def n_samples(self) -> int:
        """The size of the whole batch. In distributed training, a step holds one shard of it."""


StepT_contra = TypeVar("StepT_contra", bound=TrainingStep, contravariant=True)


class Objective(Protocol[StepT_contra]):
    """A training method."""

    def __call__(self, step: StepT_contra, /) -> Tensor:
        """Return the mean loss over the step's samples, as a differentiable scalar.

        An objective may run an attack, and may call the module many times. It must leave the
        weights, their gradients and the module's mode as they were. It must draw random numbers
        only from the step's generator or from PyTorch's global one. The loop seeds both, so that a
        resumed run repeats an uninterrupted one.
        """
