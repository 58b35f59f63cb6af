"""How the names of a table reach the columns of somebody's model."""

from collections.abc import Sequence
from itertools import chain

from unswayed.adapters.feature_names import are_generated, column_names, lightgbm_spellings
from unswayed.adapters.onnx_model import OnnxModel
from unswayed.adapters.wrappers import Estimator
from unswayed.data.table import Table, headers_of
from unswayed.errors import UnswayedError
from unswayed.models.encoder import FeatureEncoder
from unswayed.threats import Threat
from unswayed.threats.naming import naming_rule
from unswayed.util.text import format_list

_SPELLING_IS_OPEN = (
    "LightGBM stores spaces as underscores, and the threat's patterns tell them apart in names "
    "that no row has. Witnesses use the likeliest spelling, and a row is proved only if that holds "
    "for every one. To settle it, give the model's names with --feature-names."
)


def real_names(estimator: Estimator) -> list[str] | None:
    """Return the names of the model's columns, unless its library made them up."""
    if estimator.normalizer:
        return list(estimator.normalizer.feature_names_in_)
    own = estimator.names
    return None if own is None or are_generated(own) else own


def possible_sights(
    estimator: Estimator | None,
    table: Table,
    threat: Threat,
    names: Sequence[str] | None,
    may_go_by_position: bool,
) -> tuple[list[FeatureEncoder], tuple[str, ...]]:
    """Return the possible names of the model's columns, the likeliest first, and any note."""
    is_open = False
    if estimator and isinstance(estimator.inner, OnnxModel) and estimator.inner.sight:
        sights = [estimator.inner.sight]
    elif estimator and (normalizer := estimator.normalizer):
        fitted = real_names(estimator) or []
        sights = [FeatureEncoder(normalizer.threat_, fitted, list(normalizer.vocabulary_))]
    else:
        own, width = (estimator.names, estimator.width) if estimator else (None, None)
        rules = [(*r.features, *r.exceptions) for r in (threat.add, threat.remove) if r]
        given = names or ()
        spellings = given, table.names, [*threat.listed_names, *chain(*rules)]
        fallback = table.names if may_go_by_position else None
        choices = [column_names(own, width, names, spellings, fallback)]
        if estimator and estimator.boosters("lightgbm") and real_names(estimator):
            choices, is_open = lightgbm_spellings(choices[0], set(given), table.names, threat)
        sights = [FeatureEncoder(Threat(), features, features) for features in choices]
    if table.names and not sights[0].knows_any(table.names):
        raise UnswayedError(
            f"The rows ({format_list(table.names, 3)}) share no feature with the model "
            f"({format_list(sights[0].vocabulary, 3)}). Give its columns' names as the rows "
            "spell them."
        )
    return sights, (_SPELLING_IS_OPEN,) if is_open else ()


def sight_of_all_names(estimator: Estimator, table: Table, threat: Threat) -> FeatureEncoder:
    """Give a column to every name that a row or a witness can hold, so that none is dropped."""
    readers = estimator.name_readers
    known = list(dict.fromkeys(chain.from_iterable(r.feature_names_in_ for r in readers)))
    addable = [name for name in (threat.add.features if threat.add else ()) if "*" not in name]
    listed_names = chain.from_iterable(
        t.listed_names for t in (threat, *(r.threat_ for r in readers))
    )
    names = [*known, *table.names, *listed_names, *addable]
    stems = (stem for name in names for stem in threat.stems(name))
    unseen = list(chain.from_iterable(map(naming_rule(threat.naming).unseen_spellings, stems)))
    return FeatureEncoder(Threat(), known, list(dict.fromkeys(names + unseen)))


def converted_columns(sight: FeatureEncoder, table: Table) -> set[str]:
    """Return the columns whose values an option changed, or that a file or DataFrame lacks."""
    converted = set(table.provenance.converted if table.provenance else ())
    for header in headers_of(table):
        converted |= set(sight.vocabulary).difference(header.columns)
    return converted
