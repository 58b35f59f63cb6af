"""A view of a model as a black box over raw names, for a model that merges too many of them.

Suppose that a model treats `CreateFileA` and `CreateFileW` as one feature, while the threat lets
them be removed but not swapped. Clearing that feature may then take two removals, which no
perturbation set over the model's features can express. Over the raw names it is easy to express.
"""

from collections.abc import Sequence
from dataclasses import replace
from itertools import chain

import numpy as np
from scipy.sparse import csr_matrix

from unswayed.models.encoder import FeatureEncoder
from unswayed.models.target import TargetModel
from unswayed.perturbations.directions import AllowedDirections, spans_groups
from unswayed.threats import Threat
from unswayed.util.arrays import binary_csr


def over_raw_names(model: TargetModel, threat: Threat, names: Sequence[str]) -> TargetModel | None:
    """Return the model as a black box with one feature for each raw name that it reads.

    The raw names are those of the model, of the table (`names`) and of the threat. Returns None if
    the model merges no names that the threat keeps apart.
    """
    encoder = model.encoder
    canonicalizer = encoder.canonicalizer
    if not any(spans_groups(feature, canonicalizer, threat) for feature in encoder.features):
        return None
    add_entries = threat.add.features if threat.add else ()
    listed_additions = (entry for entry in add_entries if "*" not in entry)
    all_names = chain(
        encoder.vocabulary, names, *canonicalizer.swap, *threat.swap, listed_additions
    )
    columns = {
        name: column for name in all_names if (column := encoder.column_of(name)) is not None
    }
    model_columns = np.array(list(columns.values()), np.int32)

    def to_model_features(X: csr_matrix) -> csr_matrix:
        return binary_csr(model_columns[X.indices], X.indptr, len(encoder.features))

    # A naming rule knows endlessly many names, and only some are listed here. Enumerating those is
    # a proof only if no unlisted name can do something that the listed ones cannot.
    addable_columns = {column for name, column in columns.items() if threat.can_add(name)}
    additions = AllowedDirections.from_canonicalizer(
        Threat(add=threat.add), canonicalizer, encoder.features, columns
    )
    covers_all_additions = addable_columns.issuperset(np.flatnonzero(additions.can_increase))
    is_complete = not canonicalizer.naming or (not threat.naming and covers_all_additions)
    return replace(
        model,
        encoder=FeatureEncoder(Threat(), encoder.vocabulary, list(columns)),
        predict=lambda X: model.predict(to_model_features(X)),
        score=lambda X: model.score(to_model_features(X)),
        submodels=(),
        gradient=None,
        is_verifiable=model.is_verifiable and is_complete,
    )
