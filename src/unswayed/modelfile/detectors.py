"""A detector's file, whose certificate is checked whenever it is opened."""

from dataclasses import replace

import numpy as np
import safetensors.numpy
from msgspec import Struct
from numpy.typing import NDArray

from unswayed.errors import UnswayedError
from unswayed.files import StrPath
from unswayed.modelfile.archive import (
    Envelope,
    envelope,
    holds_image_classifier,
    opened,
    write_archive,
)
from unswayed.models.network import Network
from unswayed.models.scorer import Part, Scorer
from unswayed.models.trees import MOST_LEAVES_COMPARED, Tree, Trees
from unswayed.models.unions import Unions
from unswayed.proofs.monotone import check_certificate
from unswayed.results.detection import Validation
from unswayed.results.history import Calibration, History, KeptScores
from unswayed.threats import Threat
from unswayed.training.model import Label, StoredModel
from unswayed.training.settings import Settings


class _TreesPart(Struct, forbid_unknown_fields=True, tag_field="kind", tag="trees"):
    cut: float
    trees: list[Tree]


class _NetworkPart(Struct, forbid_unknown_fields=True, tag_field="kind", tag="mlp"):
    """Its tensors are named like `core.0.weight`."""

    cut: float
    layers: int


_Part = _TreesPart | _NetworkPart
_Tensors = dict[str, NDArray[np.float32]]


class _Document(Envelope, forbid_unknown_fields=True):
    threat: Threat
    settings: Settings
    validation: Validation
    classes: tuple[Label, Label]
    vocabulary: list[str]
    features: list[str]
    core: _Part | None
    free: _Part | None
    unions: tuple[list[int], ...] = ()
    """Of features. The core reads a column for each, after the features' own."""
    history: History | None = None
    calibration: Calibration | None = None


def write_model(model: StoredModel, path: StrPath) -> None:
    scorer = model.scorer
    tensors: _Tensors = {}
    document = _Document(
        *envelope(),
        threat=scorer.threat,
        settings=model.settings,
        validation=model.validation,
        classes=model.classes,
        vocabulary=scorer.vocabulary,
        features=scorer.features,
        core=_stored(scorer.core, "core", tensors),
        free=_stored(scorer.free, "free", tensors),
        unions=tuple(scorer.core.unions.members) if scorer.core and scorer.core.unions else (),
        history=model.history,
        calibration=model.calibration,
    )
    write_archive(path, document, safetensors.numpy.save(tensors) if tensors else None)


def read_model(path: StrPath) -> StoredModel:
    try:
        with opened(path, _Document) as (document, weights):
            scorer = _checked_scorer(document, _tensors(weights))
    except UnswayedError:
        if holds_image_classifier(path):
            raise UnswayedError(
                f"{path}: this model classifies images. Use it with `audit`, or `unswayed.load`."
            ) from None
        raise
    return StoredModel(
        scorer,
        document.settings,
        document.validation,
        document.classes,
        document.history,
        document.calibration,
    )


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
        if any(len(tree.nodes) > 2 * MOST_LEAVES_COMPARED for tree in part.trees):
            raise UnswayedError(f"a tree has over {MOST_LEAVES_COMPARED} leaves")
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


def _checked_scorer(document: _Document, tensors: _Tensors) -> Scorer:
    method, features = document.settings.method, document.features
    core = _restored(document.core, "core", tensors, len(features) + len(document.unions))
    if core and document.unions:
        core = replace(core, unions=Unions(document.unions, len(features)))
    free = _restored(document.free, "free", tensors, len(features))
    if (core is not None) != (method == "certified") or not (core or free):
        raise UnswayedError(f"its parts are not those of the method {method}")
    scorer = Scorer(
        method, document.threat.as_relation(), document.vocabulary, features, core, free
    )
    if (
        len(set(features)) < len(features)
        or list(map(scorer.sight.view.normal_form, features)) != features
    ):
        raise UnswayedError("its features are not distinct normal forms of its threat")
    check_certificate(scorer)
    if document.history:
        _check_kept_scores(document.history.malware, scorer)
    return scorer


def _check_kept_scores(kept: KeptScores, scorer: Scorer) -> None:
    lists = [kept.parts.get(name, []) for name in scorer.named_parts]
    lengths = set(map(len, lists + [kept.floors or []] * bool(scorer.core)))
    if len(lengths) > 1 or 0 in lengths or (kept.floors and not scorer.core):
        raise UnswayedError("its validation scores do not fit its parts")
