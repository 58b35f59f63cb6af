"""What the converters of several libraries need to know about trees."""

from typing import Any

import numpy as np

from unswayed.errors import UnswayedError
from unswayed.util.arrays import BoolArray

# LightGBM writes a split "just above 0" as 1e-35.
_NEARLY_ZERO = 1e-30


def is_binary_threshold(thresholds: Any) -> BoolArray:
    """Mark the thresholds that a library can choose for a column that holds only 0 and 1.

    scikit-learn splits such a column at 0.5, LightGBM just above 0, and XGBoost at 0.5 or at 1.
    """
    is_just_above_zero = (thresholds >= 0) & (thresholds < _NEARLY_ZERO)
    is_binary: BoolArray = np.isin(thresholds, (0.5, 1)) | is_just_above_zero
    return is_binary


def output_signs(n_outputs: int, sign: int) -> list[int]:
    """Return the factor of each output of a booster. Of two, the score is their difference."""
    if n_outputs > 2:
        raise UnswayedError(f"Only two classes can be audited, and the model has {n_outputs}.")
    return [sign] if n_outputs == 1 else [-sign, sign]
