"""A model that merges names which the threat keeps apart, seen as a black box on those names.

To clear one of its features may take several removals, which no Space on its features can say.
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


def unfolded(subject: TargetModel, threat: Threat, names: Sequence[str]) -> TargetModel | None:
    """None if the model merges nothing more than the threat does."""
    sight, view = subject.encoder, subject.encoder.canonicalizer
    if not any(spans_groups(feature, view, threat) for feature in sight.features):
        return None
    listed = (name for name in (threat.add.features if threat.add else ()) if "*" not in name)
    spelt = chain(sight.vocabulary, names, *view.swap, *threat.swap, listed)
    columns = {n: column for n in spelt if (column := sight.column_of(n)) is not None}
    targets = np.array(list(columns.values()), np.int32)

    def fold(X: csr_matrix) -> csr_matrix:
        return binary_csr(targets[X.indices], X.indptr, len(sight.features))

    # A naming rule has spellings without end. Those here must do all that the others can.
    addable = {column for name, column in columns.items() if threat.can_add(name)}
    rises = AllowedDirections.from_encoder_names(
        Threat(add=threat.add), view, sight.features, columns
    ).can_increase
    is_whole = not view.naming or (not threat.naming and addable.issuperset(np.flatnonzero(rises)))
    return replace(
        subject,
        encoder=FeatureEncoder(Threat(), sight.vocabulary, list(columns)),
        predict=lambda X: subject.predict(fold(X)),
        score=lambda X: subject.score(fold(X)),
        submodels=(),
        gradient=None,
        is_verifiable=subject.is_verifiable and is_whole,
    )
