"""Fast forward and backward products of a module's first linear layer, for iterated FGSM.

With thousands of features, these two matrix products are nearly all the work of a step. The classes
here are three ways to compute them, and `ModuleGradients.fast_gradient` chooses one.

Samples are columns here: inputs have the shape (n_features, n_samples), outputs (n_units,
n_samples), and the weight (n_features, n_units). In float32 the tensors are stored in that order
too, which suits BLAS and makes it cheap to select features. The bfloat16 kernels are twice as fast
on tensors that are stored transposed.
"""

import torch
from torch import Tensor

# With fewer features than this, the bookkeeping of the subclasses costs more time than it saves.
WIDE_LAYER_FEATURES = 2048
# If a larger share of the units is active, leaving out the others is not worth a copy.
_MAX_ACTIVE_SHARE = 0.75


class FirstLayerMatmul:
    """The plain products of a linear layer, without its bias."""

    def __init__(self, weight: Tensor) -> None:
        self._weight = weight

    def forward(self, inputs: Tensor) -> Tensor:
        """Return the layer's output."""
        return self._weight.T @ inputs

    def backward(self, output_gradient: Tensor) -> Tensor:
        """Return the gradient with respect to the layer's input."""
        return self._weight @ output_gradient


class _ActiveUnitMatmul(FirstLayerMatmul):
    """A base for products that leave inactive units out of the backward pass.

    Many ReLUs are off for every sample in a batch, so their gradient is zero.
    """

    def __init__(self, weight: Tensor) -> None:
        super().__init__(weight)
        # The units that have been active in any step. The set only grows, so that their weights
        # seldom have to be copied again.
        self._active = weight.new_zeros(weight.shape[1], dtype=torch.bool)
        self._active_weight = weight[:, :0]

    def _drop_inactive_units(self, output_gradient: Tensor) -> tuple[Tensor, Tensor]:
        """Return a weight and a gradient that have the same product as the full ones."""
        active = output_gradient.any(dim=1)
        if active.float().mean() > _MAX_ACTIVE_SHARE:
            return self._weight, output_gradient
        if (active & ~self._active).any():
            self._active |= active
            self._active_weight = self._weight_of_units(self._active.nonzero()[:, 0])
        return self._active_weight, output_gradient[self._active]

    def _weight_of_units(self, units: Tensor) -> Tensor:
        return self._weight.index_select(1, units)


class IncrementalMatmul(_ActiveUnitMatmul):
    """Products that compute the layer's output incrementally from one step to the next.

    Most features move the same way in consecutive steps. So the last step's change in the output is
    reused, and only the features whose step differed are multiplied. If half or more of them
    differ, the full product is computed.
    """

    def __init__(self, weight: Tensor, n_samples: int) -> None:
        super().__init__(weight)
        n_features, n_units = weight.shape
        self._last_inputs = weight.new_zeros(n_features, n_samples)
        # What the next inputs will be if every feature repeats its last step.
        self._predicted_inputs = weight.new_zeros(n_features, n_samples)
        self._output = weight.new_zeros(n_units, n_samples)
        self._output_change = weight.new_zeros(n_units, n_samples)

    def forward(self, inputs: Tensor) -> Tensor:
        # The two large buffers are reused in place and exchange roles, so nothing is allocated.
        deviation = torch.sub(inputs, self._predicted_inputs, out=self._predicted_inputs)
        # This is 0 exactly for the features whose deviation is 0 in every sample.
        magnitude = deviation.amax(dim=1) - deviation.amin(dim=1) + deviation[:, 0].abs()
        deviating = magnitude.nonzero()[:, 0]
        if len(deviating) < len(inputs) / 2:
            self._output_change += self._weight[deviating].T @ deviation[deviating]
        else:
            self._output_change = super().forward(inputs) - self._output
        self._output = self._output + self._output_change
        self._predicted_inputs = self._last_inputs.lerp_(inputs, 2)  # 2 * inputs - last inputs
        self._last_inputs = deviation.copy_(inputs)
        return self._output

    def backward(self, output_gradient: Tensor) -> Tensor:
        weight, output_gradient = self._drop_inactive_units(output_gradient)
        return torch.mm(weight, output_gradient)


class Bf16Matmul(_ActiveUnitMatmul):
    """Products in bfloat16, which is too imprecise for the running sums of `IncrementalMatmul`."""

    def backward(self, output_gradient: Tensor) -> Tensor:
        weight, output_gradient = self._drop_inactive_units(output_gradient)
        return (output_gradient.T.contiguous() @ weight.T).T

    def _weight_of_units(self, units: Tensor) -> Tensor:
        return self._weight.T.index_select(0, units).T
