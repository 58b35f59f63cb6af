"""What all model files share: the zip, its versions, and how one is refused."""

import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Literal, TypeVar

import msgspec
from msgspec import Struct
from safetensors import SafetensorError

from unswayed.errors import UnswayedError
from unswayed.threats.naming import NAMING_VERSION
from unswayed.util.files import StrPath, atomic_write, read_error, zip_members
from unswayed.util.limits import MAX_MODEL_BYTES, check_size

# Each format only adds to the one before it: 2 networks, 3 TRADES and images, 4 rewrites,
# 5 cores that lean within a budget, and the record of training and calibration, 6 min_count,
# 7 the fingerprints of the training rows.
FORMAT_VERSION = 7
_DOCUMENT, _WEIGHTS = "model.json", "weights.safetensors"
_LARGEST_MEMBER = 1 << 30


class Envelope(Struct):
    format: Literal["unswayed-model"]
    version: int
    naming_version: int


class _Glance(Envelope):
    recipe: msgspec.Raw = msgspec.Raw()


Document = TypeVar("Document", bound=Envelope)


def envelope() -> tuple[Literal["unswayed-model"], int, int]:
    return "unswayed-model", FORMAT_VERSION, NAMING_VERSION


def write_archive(path: StrPath, document: Envelope, weights: bytes | None) -> None:
    members = {_DOCUMENT: msgspec.json.encode(document)} | ({_WEIGHTS: weights} if weights else {})
    with atomic_write(path) as stream, zipfile.ZipFile(stream, "w") as archive:
        for name, content in members.items():
            member = zipfile.ZipInfo(name)  # undated, so that equal models are equal files
            member.external_attr = 0o644 << 16
            archive.writestr(member, content, zipfile.ZIP_DEFLATED, 1 if name == _WEIGHTS else None)


def holds_image_classifier(path: StrPath) -> bool:
    with opened(path, _Glance, with_weights=False) as (glance, _):
        return bool(len(glance.recipe))


@contextmanager
def opened(
    path: StrPath, kind: type[Document], with_weights: bool = True
) -> Iterator[tuple[Document, bytes | None]]:
    """A ValueError within the block refuses the file."""
    text, weights = _unpack(path, with_weights)
    try:
        found = msgspec.json.decode(text, type=Envelope)
        if not 1 <= found.version <= FORMAT_VERSION or found.naming_version != NAMING_VERSION:
            raise UnswayedError(
                f"it has format {found.version} and naming rule {found.naming_version}, and "
                f"this release reads format 1 to {FORMAT_VERSION} and rule {NAMING_VERSION}"
            )
        yield msgspec.json.decode(text, type=kind), weights
    except (msgspec.MsgspecError, SafetensorError, ValueError, RuntimeError) as error:
        cause = str(error).partition("\n")[0].rstrip(".")
        raise UnswayedError(
            f"{path}: the model is refused: {cause}. Restore it, upgrade, or train again."
        ) from error


def _unpack(path: StrPath, with_weights: bool) -> tuple[bytes, bytes | None]:
    def read(name: str) -> bytes:
        if archive.getinfo(name).file_size > _LARGEST_MEMBER:
            raise UnswayedError(f"{path}: the model unpacks to over 1 GiB, and is refused.")
        with archive.open(name) as member:
            return member.read(_LARGEST_MEMBER)

    try:
        check_size(Path(path), MAX_MODEL_BYTES, "a model")
        has_weights = _WEIGHTS in zip_members(Path(path)) and with_weights
        with zipfile.ZipFile(path) as archive:
            return read(_DOCUMENT), read(_WEIGHTS) if has_weights else None
    except OSError as error:
        raise read_error(path, error) from error
    except UnswayedError:
        raise
    except Exception as error:  # zipfile and each of its codecs have their own ways to object
        raise UnswayedError(
            f"{path}: this is not a model file, or it is damaged. `unswayed train` writes one."
        ) from error
