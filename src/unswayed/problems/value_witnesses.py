"""The check of a witness that may set numbers and categories, and its reduction to a minimal one.

As in `witnesses.py`, the threat must allow the changes, and the user's own model must call the
result benign.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray
from scipy.sparse import csr_matrix, vstack

from unswayed.models.encoder import FeatureEncoder
from unswayed.models.target import TargetModel
from unswayed.problems.witnesses import shorter_versions
from unswayed.results.audit import Witness
from unswayed.threats import Threat
from unswayed.threats.value_witnesses import allows_values
from unswayed.util.arrays import FloatArray

_MAX_CELLS_PER_BATCH = 1 << 22


class ValueClaim(NamedTuple):
    """Changes to one sample that may be a witness."""

    names: list[str]
    """The sample's 0/1 features."""
    row: int
    """The sample's row in the matrix of values."""
    bits: Witness
    """The changes to its 0/1 features."""
    cells: dict[int, float]
    """The new cell in each column of a number or a category that changes."""


class ValueWitnessValidator:
    """Checks claims against a threat without rewrites, and against the model itself.

    `bit_encoder` maps names to the model's 0/1 columns.
    """

    def __init__(self, model: TargetModel, bit_encoder: FeatureEncoder, threat: Threat) -> None:
        self._model = model
        self._bit_encoder = bit_encoder
        self._threat = threat
        self._known_names = set(bit_encoder.vocabulary)

    def validate(self, claims: Mapping[int, ValueClaim], values: csr_matrix) -> dict[int, Witness]:
        """Return the valid claims, each shortened until no change can be left out of it."""
        rows = [claim.row for claim in claims.values()]
        originals = dict(zip(rows, values[rows].toarray(), strict=True))
        to_try = {key: [claim] for key, claim in claims.items()}
        valid: dict[int, ValueClaim] = {}
        while to_try:
            inputs = self._encode([claim for some in to_try.values() for claim in some], originals)
            is_flagged = iter(call_or_default(self._model.predict, inputs, True).tolist())
            improved = {}
            for key, some in to_try.items():
                evading = [claim for claim in some if not next(is_flagged)]
                allowed = (
                    claim for claim in evading if self._is_allowed(claim, originals[claim.row])
                )
                if (claim := next(allowed, None)) is not None:
                    improved[key] = claim
            valid |= improved
            shorter = {key: list(self._shorter_versions(claim)) for key, claim in improved.items()}
            to_try = {key: some for key, some in shorter.items() if some}
        return {key: self._to_witness(claim) for key, claim in valid.items()}

    def _encode(
        self, claims: Sequence[ValueClaim], originals: Mapping[int, FloatArray]
    ) -> csr_matrix:
        """Return the model's input for each claim, given the dense values of each claim's row."""
        size = max(1, _MAX_CELLS_PER_BATCH // len(self._bit_encoder.features))
        batches = []
        for start in range(0, len(claims), size):
            batch = claims[start : start + size]
            inputs = np.array([originals[claim.row] for claim in batch], np.float64)
            for cells, claim in zip(inputs, batch, strict=True):
                columns = map(self._bit_encoder.column_of, claim.bits.applied_to(claim.names))
                cells[[column for column in columns if column is not None]] = 1
                cells[list(claim.cells)] = list(claim.cells.values())
            batches.append(csr_matrix(inputs))
        return vstack(batches, format="csr")

    def _is_allowed(self, claim: ValueClaim, original: FloatArray) -> bool:
        threat = self._threat
        n_added = n_removed = 0
        if claim.bits.add or claim.bits.remove:
            after = claim.bits.applied_to(claim.names)
            if any(name in self._model.encoder.domains for name in claim.bits.add):
                return False
            if not threat.allows(claim.names, after, self._known_names):
                return False
            old_groups, new_groups = (set(threat.by_group(names)) for names in (claim.names, after))
            n_added, n_removed = len(new_groups - old_groups), len(old_groups - new_groups)
        old_values = self._values({column: original[column] for column in claim.cells})
        changes = {name: (old_values[name], new) for name, new in self._values(claim.cells).items()}
        return allows_values(threat, self._model.encoder.domains, changes, n_added, n_removed)

    def _shorter_versions(self, claim: ValueClaim) -> Iterator[ValueClaim]:
        """Yield the claim without each of its changes. It is known to need at least one."""
        has_names = bool(claim.bits.add or claim.bits.remove)
        if has_names and claim.cells:
            yield claim._replace(bits=Witness(add=[], remove=[]))
        for bits in shorter_versions(self._threat, claim.bits):
            yield claim._replace(bits=bits)
        if has_names or len(claim.cells) > 1:
            for dropped in claim.cells:
                yield claim._replace(cells={c: v for c, v in claim.cells.items() if c != dropped})

    def _to_witness(self, claim: ValueClaim) -> Witness:
        return replace(claim.bits, set=dict(sorted(self._values(claim.cells).items())))

    def _values(self, cells: Mapping[int, float]) -> dict[str, Any]:
        """Return what some cells stand for, by the names of their columns."""
        encoder = self._model.encoder
        names = (encoder.features[column] for column in cells)
        pairs = zip(names, cells.values(), strict=True)
        return {name: encoder.domains[name].value_of(cell) for name, cell in pairs}


def call_or_default(
    function: Callable[[csr_matrix], NDArray[Any]], inputs: csr_matrix, default: Any
) -> NDArray[Any]:
    """Call the user's model, and return `default` for each input that makes it raise an error.

    A threat can allow values that a model refuses, such as a negative count or one beyond the
    range of float32. An error is not the verdict "benign".
    """
    try:
        with np.errstate(all="ignore"):
            return function(inputs)
    except Exception:  # the user's model may raise anything
        half = inputs.shape[0] // 2
        if not half:
            return np.full(inputs.shape[0], default)
    halves = inputs[:half], inputs[half:]
    return np.concatenate([call_or_default(function, part, default) for part in halves])
