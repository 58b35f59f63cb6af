"""A detector's file, whose certificate is checked whenever it is opened."""

from dataclasses import replace

import numpy as np
import safetensors.numpy
from msgspec import Struct
from numpy.typing import NDArray

from unswayed.errors import UnswayedError
from unswayed.modelfile.archive import (
    Envelope,
    envelope,
    holds_image_classifier,
    opened,
    write_archive,
)
from unswayed.models.bundle import Label, ModelBundle
from unswayed.models.config import DetectorConfig
from unswayed.models.detector_model import DetectorModel, Submodel
from unswayed.models.or_features import OrFeatures
from unswayed.models.relu_network import ReLUNetwork
from unswayed.models.tree_ensemble import MAX_LEAVES_COMPARED, Tree, TreeEnsemble
from unswayed.results.detection import Validation
from unswayed.results.training_history import Calibration, History, ValidationScores
from unswayed.threats import Threat
from unswayed.util.files import StrPath
from unswayed.verifiers.monotone import check_certificate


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
    settings: DetectorConfig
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


def write_model(model: ModelBundle, path: StrPath) -> None:
    scorer = model.model
    tensors: _Tensors = {}
    document = _Document(
        *envelope(),
        threat=scorer.threat,
        settings=model.config,
        validation=model.validation,
        classes=model.classes,
        vocabulary=scorer.vocabulary,
        features=scorer.features,
        core=_stored(scorer.core, "core", tensors),
        free=_stored(scorer.free, "free", tensors),
        unions=tuple(scorer.core.or_features.members)
        if scorer.core and scorer.core.or_features
        else (),
        history=model.history,
        calibration=model.calibration,
    )
    write_archive(path, document, safetensors.numpy.save(tensors) if tensors else None)


def read_model(path: StrPath) -> ModelBundle:
    try:
        with opened(path, _Document) as (document, weights):
            scorer = _checked_scorer(document, _tensors(weights))
    except UnswayedError:
        if holds_image_classifier(path):
            raise UnswayedError(
                f"{path}: this model classifies images. Use it with `audit`, or `unswayed.load`."
            ) from None
        raise
    return ModelBundle(
        scorer,
        document.settings,
        document.validation,
        document.classes,
        document.history,
        document.calibration,
    )


def _stored(part: Submodel | None, name: str, tensors: _Tensors) -> _Part | None:
    if part is None:
        return None
    if isinstance(part.model, TreeEnsemble):
        return _TreesPart(part.threshold, part.model.trees)
    for depth, layer in enumerate(part.model.layers):
        for key, values in layer._asdict().items():
            tensors[f"{name}.{depth}.{key}"] = values.astype(np.float32)  # as they were trained
    return _NetworkPart(part.threshold, len(part.model.layers))


def _restored(part: _Part | None, name: str, tensors: _Tensors, width: int) -> Submodel | None:
    if part is None:
        return None
    if isinstance(part, _TreesPart):
        if any(len(tree.nodes) > 2 * MAX_LEAVES_COMPARED for tree in part.trees):
            raise UnswayedError(f"a tree has over {MAX_LEAVES_COMPARED} leaves")
        return Submodel(TreeEnsemble(part.trees, width), part.cut)
    try:
        keys = (f"{name}.{depth}" for depth in range(part.layers))
        network = ReLUNetwork([(tensors[f"{key}.weight"], tensors[f"{key}.bias"]) for key in keys])
    except KeyError as error:
        raise UnswayedError(f"it lacks the tensor {error}") from error
    if network.n_features != width:
        raise UnswayedError("its network does not fit its features")
    return Submodel(network, part.cut)


def _tensors(weights: bytes | None) -> _Tensors:
    views = dict(safetensors.deserialize(weights)) if weights is not None else {}
    if any(view["dtype"] != "F32" for view in views.values()):
        raise UnswayedError("its weights are not float32")
    return {name: np.frombuffer(v["data"], "<f4").reshape(v["shape"]) for name, v in views.items()}


def _checked_scorer(document: _Document, tensors: _Tensors) -> DetectorModel:
    method, features = document.settings.method, document.features
    core = _restored(document.core, "core", tensors, len(features) + len(document.unions))
    if core and document.unions:
        core = replace(core, or_features=OrFeatures(document.unions, len(features)))
    free = _restored(document.free, "free", tensors, len(features))
    if (core is not None) != (method == "certified") or not (core or free):
        raise UnswayedError(f"its parts are not those of the method {method}")
    scorer = DetectorModel(
        method, document.threat.as_relation(), document.vocabulary, features, core, free
    )
    if (
        len(set(features)) < len(features)
        or list(map(scorer.encoder.canonicalizer.normal_form, features)) != features
    ):
        raise UnswayedError("its features are not distinct normal forms of its threat")
    check_certificate(scorer)
    if document.history:
        _check_kept_scores(document.history.malware, scorer)
    return scorer


def _check_kept_scores(kept: ValidationScores, scorer: DetectorModel) -> None:
    lists = [kept.parts.get(name, []) for name in scorer.named_submodels]
    lengths = set(map(len, lists + [kept.floors or []] * bool(scorer.core)))
    if len(lengths) > 1 or 0 in lengths or (kept.floors and not scorer.core):
        raise UnswayedError("its validation scores do not fit its parts")
