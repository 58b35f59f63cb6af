"""Labelled images in NumPy's .npz files."""

import zipfile
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from unswayed.errors import UnswayedError
from unswayed.results.ball_audit import Class
from unswayed.threats.ball import Ball
from unswayed.util.files import read_error
from unswayed.util.text import format_list

Role = Literal["train", "validation", "test"]
MAX_ARRAY_BYTES = 16 << 30
_SUFFIXES = {
    "train": ["_train"],
    "validation": ["_val", "_valid", "_validation"],
    "test": ["_test"],
}
_PLAIN = [("x", "y"), ("images", "labels")]
_MOST_CHANNELS = 4
_SPLIT: tuple[Role, Role] = "train", "test"


@dataclass(frozen=True)
class Images:
    x: NDArray[Any]
    """Channels first. 8-bit images stay so until a batch is drawn, and then run from 0 to 1."""
    y: NDArray[Any]
    """Whole numbers, or names."""
    is_undivided: bool = False
    """Whether a file gave them as x and y, for any role."""

    def __len__(self) -> int:
        return len(self.y)

    def __getitem__(self, rows: Any) -> "Images":
        return Images(self.x[rows], self.y[rows])

    def values(self, rows: Any = slice(None)) -> NDArray[np.float32]:
        scale = 255 if self.x.dtype == np.uint8 else 1
        values: NDArray[np.float32] = self.x[rows].astype(np.float32, order="C") / scale
        return values

    def numbers(self, classes: Sequence[Class]) -> NDArray[np.int64]:
        """Each label's place among `classes`."""
        present, inverse = np.unique(self.y, return_inverse=True)
        places = {name: place for place, name in enumerate(classes)}
        if strange := [name for name in present.tolist() if name not in places]:
            raise UnswayedError(
                f"The labels {format_list(strange)} are not among the model's: "
                f"{format_list(classes, 10)}."
            )
        return np.array([places[name] for name in present.tolist()], np.int64)[inverse]

    def sample(self, count: int | None, seed: int) -> NDArray[np.int64]:
        """The places of so many images, drawn at random; of all, without a count."""
        return np.sort(np.random.default_rng(seed % 2**64).permutation(len(self))[:count])


def read_images(paths: Sequence[Path], role: Role, ball: Ball) -> Images:
    """From each file the arrays for this role, such as x_train and y_train, or else x and y."""
    parts = [_read(path, role, ball) for path in paths]
    first = parts[0]
    for path, part in zip(paths, parts, strict=True):
        kinds = [(i.x.shape[1:], i.x.dtype == np.uint8, i.y.dtype.kind) for i in (first, part)]
        if kinds[0] != kinds[1]:
            raise UnswayedError(
                f"{path}: its images or labels differ in shape or type from those of {paths[0]}."
            )
    if len(parts) == 1:
        return first
    x, y = np.concatenate([p.x for p in parts]), np.concatenate([p.y for p in parts])
    return Images(x, y, any(part.is_undivided for part in parts))


def read_split(paths: Sequence[Path], ball: Ball, seed: int) -> tuple[Images, Images]:
    """Training and test images. Where the files keep none apart, a fifth is set aside."""
    train, test = (read_images(paths, role, ball) for role in _SPLIT)
    if not (train.is_undivided or test.is_undivided):
        return train, test
    if not np.array_equal(train.x, test.x):
        raise UnswayedError("Some of the files have test images of their own, and some have not.")
    tested = np.isin(np.arange(len(test)), test.sample(max(1, len(test) // 5), seed + 1))
    return train[~tested], test[tested]


def _read(path: Path, role: Role, ball: Ball) -> Images:
    try:
        with zipfile.ZipFile(path) as archive:
            members = {m.filename.lower().removesuffix(".npy"): m for m in archive.infolist()}
            pairs = [(f"x{suffix}", f"y{suffix}") for suffix in _SUFFIXES[role]] + _PLAIN
            keys = next((pair for pair in pairs if set(pair) <= members.keys()), None)
            if keys is None:
                raise UnswayedError(
                    f"it needs the arrays {' and '.join(pairs[0])}, or x and y, and holds "
                    f"{format_list(members) or 'none'}"
                )
            x, y = (_array(archive, members[key]) for key in keys)
        images = replace(_checked(x, y, *keys), is_undivided=keys in _PLAIN)
        _check_bounds(images.x, keys[0], ball)
        return images
    except UnswayedError as error:
        raise UnswayedError(f"{path}: {error}.") from error
    except OSError as error:
        raise read_error(path, error) from error
    except (zipfile.BadZipFile, zlib.error, ValueError, EOFError, RuntimeError, MemoryError) as e:
        raise UnswayedError(
            f"{path}: this is not an .npz file of plain arrays, or it is damaged. A ball moves "
            "images: save them with numpy.savez. Tables need a logical threat."
        ) from e


def _array(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> NDArray[Any]:
    if member.file_size > MAX_ARRAY_BYTES:
        raise UnswayedError(f"an array unpacks to over {MAX_ARRAY_BYTES >> 30} GiB. Split the file")
    with archive.open(member) as stream:
        return np.lib.format.read_array(stream, allow_pickle=False)


def _checked(x: NDArray[Any], y: NDArray[Any], x_key: str, y_key: str) -> Images:
    if x.ndim not in (2, 3, 4) or not x.size or x.dtype.kind not in "buif":
        raise UnswayedError(
            f"{x_key} is {x.dtype} of shape {x.shape}. It must hold numbers, as (images, height, "
            "width), with or without channels, or as a row for each image"
        )
    if x.dtype.kind in "ui":
        if x.min() < 0 or x.max() > 255:
            raise UnswayedError(f"{x_key} holds whole numbers beyond 0 to 255. Scale it to floats")
        if x.max() == 1:
            raise UnswayedError(
                f"{x_key} holds only 0 and 1 as whole numbers, which are read as 255ths. "
                "Save it as floats"
            )
        x = x.astype(np.uint8, copy=False)
    elif not (finite := np.isfinite(x).reshape(len(x), -1).all(axis=1)).all():
        raise UnswayedError(f"{x_key}[{finite.argmin()}] holds NaN or infinity")
    y = _labels(y, y_key)
    if len(y) != len(x):
        raise UnswayedError(f"{x_key} has {len(x):,} images, and {y_key} has {len(y):,} labels")
    return Images(_channels_first(x, x_key), y)


def _check_bounds(x: NDArray[Any], key: str, ball: Ball) -> None:
    low, high = Images(np.array([x.min(), x.max()]), x).values()
    if ball.bounds and not (ball.bounds[0] <= low and high <= ball.bounds[1]):
        raise UnswayedError(
            f"{key} runs from {low:g} to {high:g}, outside the threat's bounds {ball.bounds}. "
            "Save it as uint8 or scale it, or give [ball] bounds in a threat file"
        )


def _channels_first(x: NDArray[Any], key: str) -> NDArray[Any]:
    if x.ndim < 4:
        return x[:, None] if x.ndim == 3 else x
    first, last = x.shape[1], x.shape[3]
    if first == last or min(first, last) > _MOST_CHANNELS:
        raise UnswayedError(
            f"{key} has shape {x.shape}, where the channels cannot be told from the sides. "
            f"An image has up to {_MOST_CHANNELS} channels, first or last"
        )
    return x if first < last else x.transpose(0, 3, 1, 2)


def _labels(y: NDArray[Any], key: str) -> NDArray[Any]:
    if y.ndim == 2 and y.shape[1] == 1:
        y = y[:, 0]
    elif y.ndim == 2 and np.isin(y, (0, 1)).all() and (y.sum(axis=1) == 1).all():
        y = y.argmax(axis=1)
    if y.ndim == 1 and y.dtype.kind in "US":
        return y.astype(str)
    if y.ndim == 1 and y.dtype.kind in "buif" and np.isfinite(y).all() and (y % 1 == 0).all():
        return y.astype(np.int64)
    raise UnswayedError(f"{key} must hold a whole number, a name or a one-hot row for each image")
