"""The model file: a zip archive with one JSON document, checked whenever it is opened."""

import lzma
import zipfile
import zlib
from dataclasses import dataclass
from typing import Literal

import msgspec
from msgspec import Struct

from unswayed.errors import UnswayedError
from unswayed.files import StrPath, writing
from unswayed.models.scorer import Part, Scorer
from unswayed.models.trees import Tree, Trees
from unswayed.proofs.monotone import check_certificate
from unswayed.results import Validation
from unswayed.threats import Threat
from unswayed.threats.naming import NAMING_VERSION
from unswayed.training.settings import Settings

FORMAT_VERSION = 1
_MEMBER = "model.json"
_LARGEST_DOCUMENT = 1 << 30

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


class _Part(Struct, forbid_unknown_fields=True):
    kind: Literal["trees"]
    cut: float
    trees: list[Tree]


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
    core, free = (
        _Part("trees", p.cut, p.trees.trees) if p else None for p in (scorer.core, scorer.free)
    )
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
        core=core,
        free=free,
    )
    with writing(path) as stream, zipfile.ZipFile(stream, "w") as archive:
        member = zipfile.ZipInfo(_MEMBER)  # undated, so that equal models are equal files
        member.external_attr = 0o644 << 16
        archive.writestr(member, msgspec.json.encode(document), zipfile.ZIP_DEFLATED)


def read_model(path: StrPath) -> StoredModel:
    text = _unpack(path)
    try:
        envelope = msgspec.json.decode(text, type=_Envelope)
        if (envelope.version, envelope.naming_version) != (FORMAT_VERSION, NAMING_VERSION):
            raise UnswayedError(
                f"it has format {envelope.version} and naming rule {envelope.naming_version}, and "
                f"this release reads format {FORMAT_VERSION} and rule {NAMING_VERSION}"
            )
        document = msgspec.json.decode(text, type=_Document)
        scorer = _checked_scorer(document)
        return StoredModel(scorer, document.settings, document.validation, document.classes)
    except (msgspec.MsgspecError, ValueError, RecursionError) as error:
        raise UnswayedError(
            f"{path}: the model is refused: {error}. Restore it, upgrade, or train again."
        ) from error


def _unpack(path: StrPath) -> bytes:
    try:
        with zipfile.ZipFile(path) as archive, archive.open(_MEMBER) as member:
            if archive.getinfo(_MEMBER).file_size > _LARGEST_DOCUMENT:
                raise UnswayedError(f"{path}: the model unpacks to over 1 GiB, and is refused.")
            return member.read(_LARGEST_DOCUMENT)
    except OSError as error:
        raise UnswayedError(f"{path}: cannot be read: {error.strerror or error}.") from error
    except (zipfile.BadZipFile, KeyError, RuntimeError, EOFError, zlib.error, lzma.LZMAError) as e:
        raise UnswayedError(
            f"{path}: this is not a model file, or it is damaged. `unswayed train` writes one."
        ) from e


def _checked_scorer(document: _Document) -> Scorer:
    method, features = document.settings.method, document.features
    core, free = (
        Part(Trees(part.trees, len(features)), part.cut) if part else None
        for part in (document.core, document.free)
    )
    if (core is not None) != (method == "certified") or not (core or free):
        raise UnswayedError(f"its parts are not those of the method {method}")
    scorer = Scorer(method, document.threat, document.vocabulary, features, core, free)
    if (
        len(set(features)) < len(features)
        or list(map(scorer.view.normal_form, features)) != features
    ):
        raise UnswayedError("its features are not distinct normal forms of its threat")
    check_certificate(scorer)
    return scorer
