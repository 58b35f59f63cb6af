"""The networks of the TRADES experiments, for images of any size and any number of classes."""

from collections.abc import Sequence
from itertools import pairwise
from math import prod

from torch import Tensor, nn

from unswayed.models import mlp

# The published network has no padding, which leaves nothing of a smaller image.
_SMALLEST_UNPADDED = 16


def build(name: str, shape: Sequence[int], classes: int) -> nn.Sequential:
    builders = {"cnn": _small_cnn, "resnet18": _resnet18, "wrn-34-10": _wide_resnet, "mlp": _mlp}
    return nn.Sequential(*builders[name](shape, classes))


def _mlp(shape: Sequence[int], classes: int) -> list[nn.Module]:
    widths = [prod(shape), *mlp.HIDDEN]
    hidden = [layer for m, n in pairwise(widths) for layer in (nn.Linear(m, n), nn.ReLU())]
    return [nn.Flatten(), *hidden, nn.Linear(widths[-1], classes)]


def _small_cnn(shape: Sequence[int], classes: int) -> list[nn.Module]:
    """Pooling comes before the ReLU: the function is the same, for a quarter of the ReLU's work.

    PyTorch's small initial weights stay. From He's, the network turns robust much more slowly.
    """
    channels, *sides = shape
    padding = int(min(sides) < _SMALLEST_UNPADDED)
    layers: list[nn.Module] = []
    for before, width in (channels, 32), (32, 64):
        layers += [nn.Conv2d(before, width, 3, 1, padding), nn.ReLU(inplace=True)]
        layers += [nn.Conv2d(width, width, 3, 1, padding), nn.MaxPool2d(2), nn.ReLU()]
        sides = [(side - 4 + 4 * padding) // 2 for side in sides]
    layers += [nn.Flatten(), nn.Linear(64 * prod(sides), 200), nn.ReLU(), nn.Dropout(0.5)]
    layers += [nn.Linear(200, 200), nn.ReLU(), nn.Linear(200, classes)]
    return layers


def _resnet18(shape: Sequence[int], classes: int) -> list[nn.Module]:
    """He et al. 2016, with the 3 by 3 stem that is usual for small images."""
    widths = [64, 64, 64, 128, 128, 256, 256, 512, 512]
    blocks = [_Block(m, n, 1 if m == n else 2) for m, n in pairwise(widths)]
    return [_conv(shape[0], 64), nn.BatchNorm2d(64), nn.ReLU(), *blocks, *_top(512, classes)]


def _wide_resnet(shape: Sequence[int], classes: int) -> list[nn.Module]:
    """Zagoruyko and Komodakis 2016: 34 layers, ten times as wide."""
    widths = [16, *[160] * 5, *[320] * 5, *[640] * 5]
    blocks = [_WideBlock(m, n, 2 if n == 2 * m else 1) for m, n in pairwise(widths)]
    return [_conv(shape[0], 16), *blocks, nn.BatchNorm2d(640), nn.ReLU(), *_top(640, classes)]


class _Block(nn.Module):
    def __init__(self, before: int, width: int, stride: int) -> None:
        super().__init__()
        first = _conv(before, width, 3, stride), nn.BatchNorm2d(width), nn.ReLU()
        self.path = nn.Sequential(*first, _conv(width, width), nn.BatchNorm2d(width))
        self.shortcut = nn.Sequential()
        if before != width:
            self.shortcut.extend([_conv(before, width, 1, stride), nn.BatchNorm2d(width)])

    def forward(self, x: Tensor) -> Tensor:
        total: Tensor = self.path(x) + self.shortcut(x)
        return total.relu()


class _WideBlock(nn.Module):
    def __init__(self, before: int, width: int, stride: int) -> None:
        super().__init__()
        self.entry = nn.Sequential(nn.BatchNorm2d(before), nn.ReLU())
        first = _conv(before, width, 3, stride), nn.BatchNorm2d(width), nn.ReLU()
        self.path = nn.Sequential(*first, _conv(width, width))
        self.shortcut = None if before == width else _conv(before, width, 1, stride)

    def forward(self, x: Tensor) -> Tensor:
        entered = self.entry(x)
        total: Tensor = self.path(entered) + (self.shortcut(entered) if self.shortcut else x)
        return total


def _conv(before: int, width: int, size: int = 3, stride: int = 1) -> nn.Conv2d:
    layer = nn.Conv2d(before, width, size, stride, size // 2, bias=False)
    nn.init.kaiming_normal_(layer.weight, mode="fan_out")
    return layer


def _top(width: int, classes: int) -> list[nn.Module]:
    return [nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(width, classes)]
