"""The model file: a zip of a JSON document and any weights, checked whenever it is opened."""

import lzma
import zipfile
import zlib
from dataclasses import dataclass
from typing import Literal

import msgspec
import numpy as np
import safetensors.numpy
from msgspec import Struct
from numpy.typing import NDArray

from unswayed.errors import UnswayedError
from unswayed.files import StrPath, read_error, writing
from unswayed.models.network import Network
from unswayed.models.scorer import Part, Scorer
from unswayed.models.trees import Tree, Trees
from unswayed.proofs.monotone import check_certificate
from unswayed.results.detection import Validation
from unswayed.threats import Threat
from unswayed.threats.naming import NAMING_VERSION
from unswayed.training.settings import Settings

# Format 2 adds networks to format 1, and changes nothing in it.
FORMAT_VERSION = 2
_DOCUMENT, _WEIGHTS = "model.json", "weights.safetensors"
_LARGEST_MEMBER = 1 << 30
# The check at load compares every two leaves of a tree.
_MOST_LEAVES = 1024

Label = int | float | bool | str


@dataclass(frozen=True)
class StoredModel:
    scorer: Scorer
    settings: Settings
    validation: Validation
    classes: tuple[Label, Label] = (0, 1)


class _Envelope(Struct):
    format: Literal["unswayed-model"]
    version: int
    naming_version: int


class _TreesPart(Struct, forbid_unknown_fields=True, tag_field="kind", tag="trees"):
    cut: float
    trees: list[Tree]


class _NetworkPart(Struct, forbid_unknown_fields=True, tag_field="kind", tag="mlp"):
    """Its tensors are named like `core.0.weight`."""

    cut: float
    layers: int


_Part = _TreesPart | _NetworkPart
_Tensors = dict[str, NDArray[np.float32]]


class _Document(_Envelope, forbid_unknown_fields=True):
    threat: Threat
    settings: Settings
    validation: Validation
    classes: tuple[Label, Label]
    vocabulary: list[str]
    features: list[str]
    core: _Part | None
    free: _Part | None


def write_model(model: StoredModel, path: StrPath) -> None:
    scorer = model.scorer
    tensors: _Tensors = {}
    document = _Document(
        format="unswayed-model",
        version=FORMAT_VERSION,
        naming_version=NAMING_VERSION,
        threat=scorer.threat,
        settings=model.settings,
        validation=model.validation,
        classes=model.classes,
        vocabulary=scorer.vocabulary,
        features=scorer.features,
        core=_stored(scorer.core, "core", tensors),
        free=_stored(scorer.free, "free", tensors),
    )
    members = {_DOCUMENT: msgspec.json.encode(document)}
    if tensors:
        members[_WEIGHTS] = safetensors.numpy.save(tensors)
    with writing(path) as stream, zipfile.ZipFile(stream, "w") as archive:
        for name, content in members.items():
            member = zipfile.ZipInfo(name)  # undated, so that equal models are equal files
            member.external_attr = 0o644 << 16
            archive.writestr(member, content, zipfile.ZIP_DEFLATED, 1 if name == _WEIGHTS else None)


def read_model(path: StrPath) -> StoredModel:
    text, weights = _unpack(path)
    try:
        envelope = msgspec.json.decode(text, type=_Envelope)
        if not 1 <= envelope.version <= FORMAT_VERSION or envelope.naming_version != NAMING_VERSION:
            raise UnswayedError(
                f"it has format {envelope.version} and naming rule {envelope.naming_version}, and "
                f"this release reads format 1 to {FORMAT_VERSION} and rule {NAMING_VERSION}"
            )
        document = msgspec.json.decode(text, type=_Document)
        scorer = _checked_scorer(document, _tensors(weights))
        return StoredModel(scorer, document.settings, document.validation, document.classes)
    except (msgspec.MsgspecError, safetensors.SafetensorError, ValueError, RecursionError) as error:
        raise UnswayedError(
            f"{path}: the model is refused: {error}. Restore it, upgrade, or train again."
        ) from error


def _stored(part: Part | None, name: str, tensors: _Tensors) -> _Part | None:
    if part is None:
        return None
    if isinstance(part.model, Trees):
        return _TreesPart(part.cut, part.model.trees)
    for depth, layer in enumerate(part.model.layers):
        for key, values in layer._asdict().items():
            tensors[f"{name}.{depth}.{key}"] = values.astype(np.float32)  # as they were trained
    return _NetworkPart(part.cut, len(part.model.layers))


def _restored(part: _Part | None, name: str, tensors: _Tensors, width: int) -> Part | None:
    if part is None:
        return None
    if isinstance(part, _TreesPart):
        if any(len(tree.nodes) > 2 * _MOST_LEAVES for tree in part.trees):
            raise UnswayedError(f"a tree has over {_MOST_LEAVES} leaves")
        return Part(Trees(part.trees, width), part.cut)
    try:
        keys = (f"{name}.{depth}" for depth in range(part.layers))
        network = Network([(tensors[f"{key}.weight"], tensors[f"{key}.bias"]) for key in keys])
    except KeyError as error:
        raise UnswayedError(f"it lacks the tensor {error}") from error
    if network.width != width:
        raise UnswayedError("its network does not fit its features")
    return Part(network, part.cut)


def _tensors(weights: bytes | None) -> _Tensors:
    views = dict(safetensors.deserialize(weights)) if weights is not None else {}
    if any(view["dtype"] != "F32" for view in views.values()):
        raise UnswayedError("its weights are not float32")
    return {name: np.frombuffer(v["data"], "<f4").reshape(v["shape"]) for name, v in views.items()}


def _unpack(path: StrPath) -> tuple[bytes, bytes | None]:
    def read(name: str) -> bytes:
        if archive.getinfo(name).file_size > _LARGEST_MEMBER:
            raise UnswayedError(f"{path}: the model unpacks to over 1 GiB, and is refused.")
        with archive.open(name) as member:
            return member.read(_LARGEST_MEMBER)

    try:
        with zipfile.ZipFile(path) as archive:
            return read(_DOCUMENT), read(_WEIGHTS) if _WEIGHTS in archive.namelist() else None
    except OSError as error:
        raise read_error(path, error) from error
    except (zipfile.BadZipFile, KeyError, RuntimeError, EOFError, zlib.error, lzma.LZMAError) as e:
        raise UnswayedError(
            f"{path}: this is not a model file, or it is damaged. `unswayed train` writes one."
        ) from e


def _checked_scorer(document: _Document, tensors: _Tensors) -> Scorer:
    method, features = document.settings.method, document.features
    core = _restored(document.core, "core", tensors, len(features))
    free = _restored(document.free, "free", tensors, len(features))
    if (core is not None) != (method == "certified") or not (core or free):
        raise UnswayedError(f"its parts are not those of the method {method}")
    scorer = Scorer(method, document.threat, document.vocabulary, features, core, free)
    if (
        len(set(features)) < len(features)
        or list(map(scorer.sight.view.normal_form, features)) != features
    ):
        raise UnswayedError("its features are not distinct normal forms of its threat")
    check_certificate(scorer)
    return scorer
