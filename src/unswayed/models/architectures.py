"""The image networks by name. Importing this does not load PyTorch."""

from collections.abc import Sequence
from math import prod
from typing import TYPE_CHECKING, Literal, get_args

from unswayed.errors import UnswayedError
from unswayed.util.checks import check_count
from unswayed.util.extras import require_torch
from unswayed.util.text import format_list, quoted

if TYPE_CHECKING:
    from torch import nn

Architecture = Literal["cnn", "resnet18", "wrn-34-10", "mlp"]
_MOST_VALUES = 1 << 24


def make_network(name: str, shape: Sequence[int], classes: int) -> "nn.Sequential":
    """A new "cnn", "resnet18", "wrn-34-10" or "mlp" for inputs of (channels, height, width)."""
    if name not in (known := get_args(Architecture)):
        raise UnswayedError(f"The network {quoted(name)} is not one of {format_list(known)}.")
    check_count("classes", classes)
    for size in shape:
        check_count("Each size of an input", size)
    if prod(shape) > _MOST_VALUES:
        raise UnswayedError(f"An input may hold up to {_MOST_VALUES:,} values.")
    if name != "mlp" and (len(shape) != 3 or min(shape[1:]) < 4):
        raise UnswayedError(
            f"The network {name} takes images of at least 4 by 4, as (channels, height, width), "
            f"not inputs of shape {tuple(shape)}. Use the model mlp."
        )
    require_torch()
    from unswayed.models.vision import build

    return build(name, shape, classes)
