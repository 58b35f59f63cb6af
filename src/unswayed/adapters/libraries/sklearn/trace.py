"""What is known about the outputs of a transformer, and how that carries along a pipeline."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import csr_matrix, vstack

from unswayed.errors import UnsupportedModelError
from unswayed.models.values.preprocessor import NO_SOURCE, Preprocessor
from unswayed.util.arrays import BoolArray, IndexArray

# Beyond this many pairs of an input and an output that may depend on it, the table is too large.
_MAX_DEPENDENCIES = 10**7


@dataclass(frozen=True, kw_only=True, eq=False)
class Trace:
    """Facts about each output of a transformer. All but `sources` concern an output's one source.

    Each fact is a promise where it is true, and says nothing where it is false.
    """

    sources: csr_matrix
    """Of shape (n_outputs, n_inputs). It marks every input that an output may depend on."""
    source: IndexArray
    """The one input that the output depends on, or `NO_SOURCE` if there may be several."""
    is_monotone: BoolArray
    """The output never falls as its source runs over the numbers."""
    is_monotone_where_defined: BoolArray
    """The same, except that it may be NaN for all numbers below some limit, as a logarithm is."""
    is_lookup: BoolArray
    """The output is the same for all categories that the model does not list."""
    is_copy: BoolArray
    """The output equals its source, unless an imputer takes that to be missing."""
    keeps_missing: BoolArray
    """The output is NaN if its source is."""
    keeps_bits: BoolArray
    """The output is 0, 1 or missing if its source is."""

    @classmethod
    def of_columns(cls, source: ArrayLike, n_inputs: int, **facts: ArrayLike) -> "Trace":
        """Describe outputs that each depend on one input. A fact that is not given is false."""
        source = np.asarray(source, np.intp)
        n_outputs = len(source)
        marks = np.ones(n_outputs, bool), source, np.arange(n_outputs + 1)
        return cls._from_facts(csr_matrix(marks, (n_outputs, n_inputs)), source, facts)

    @classmethod
    def of_selection(cls, columns: ArrayLike, n_inputs: int) -> "Trace":
        """Describe outputs that are some of the inputs, unchanged."""
        return cls.of_columns(
            columns, n_inputs, is_monotone=True, is_copy=True, keeps_missing=True, keeps_bits=True
        )

    @classmethod
    def of_identity(cls, n_inputs: int) -> "Trace":
        return cls.of_selection(np.arange(n_inputs), n_inputs)

    @classmethod
    def of_unknown(cls, n_outputs: int, n_inputs: int) -> "Trace":
        """Describe outputs that may depend on all the inputs, in any way."""
        if n_outputs * n_inputs > _MAX_DEPENDENCIES:
            raise UnsupportedModelError("it has an unknown transformer on too many columns")
        sources = csr_matrix(np.ones((n_outputs, n_inputs), bool))
        return cls._from_facts(sources, np.full(n_outputs, NO_SOURCE), {})

    @classmethod
    def of_preprocessor(cls, preprocessor: Preprocessor) -> "Trace":
        facts = {"is_monotone": preprocessor.is_monotone, "is_lookup": preprocessor.is_lookup}
        return cls._from_facts(preprocessor.sources, preprocessor.single_sources(), facts)

    @classmethod
    def side_by_side(cls, traces: Sequence["Trace"]) -> "Trace":
        """Join the outputs of one or more transformers that have the same inputs."""
        arrays = {
            field.name: np.concatenate([getattr(trace, field.name) for trace in traces])
            for field in fields(cls)
            if field.name != "sources"
        }
        return cls(sources=vstack([trace.sources for trace in traces], "csr"), **arrays)

    @classmethod
    def _from_facts(
        cls, sources: csr_matrix, source: IndexArray, facts: Mapping[str, ArrayLike]
    ) -> "Trace":
        names = [field.name for field in fields(cls) if field.name not in ("sources", "source")]
        masks = {**dict.fromkeys(names, False), **facts}
        arrays = {name: (source != NO_SOURCE) & mask for name, mask in masks.items()}
        arrays["is_monotone_where_defined"] |= arrays["is_monotone"]
        return cls(sources=sources, source=source, **arrays)

    @property
    def n_outputs(self) -> int:
        return len(self.source)

    def then(self, later: "Trace") -> "Trace":
        """Return the trace of this transformer followed by another."""

        def before(mask: BoolArray) -> BoolArray:
            """Look up a fact about the source of each of the later outputs."""
            return np.append(mask, False)[later.source]

        rises_so_far = before(self.is_monotone) | (
            before(self.is_monotone_where_defined) & later.keeps_missing
        )
        return Trace(
            sources=(later.sources @ self.sources).tocsr(),
            source=np.append(self.source, NO_SOURCE)[later.source],
            is_monotone=before(self.is_monotone) & later.is_monotone,
            is_monotone_where_defined=rises_so_far & later.is_monotone_where_defined,
            is_lookup=before(self.is_lookup) | (before(self.is_copy) & later.is_lookup),
            is_copy=before(self.is_copy) & later.is_copy,
            keeps_missing=before(self.keeps_missing) & later.keeps_missing,
            keeps_bits=before(self.keeps_bits) & later.keeps_bits,
        )
