"""How often each 0/1 feature occurs in each class, and what that says about the feature."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from unswayed.data.table import LabelledMatrix
from unswayed.util.arrays import BoolArray, FloatArray, IndexArray
from unswayed.util.shards import Shards

# A feature's counts are smoothed as if it occurred in this many further samples of either class.
_PRIOR_SAMPLES = 2
# This keeps a feature of three or four samples from ranking as high as one that was seen often.
_PRIOR_VARIANCE = 20


@dataclass(frozen=True)
class FeatureCounts:
    """The numbers of samples that have each feature. Index 0 is benign, and index 1 malicious."""

    by_class: NDArray[np.int64]
    """An array of shape (2, n_features)."""
    class_sizes: NDArray[np.int64]

    @classmethod
    def from_rows(cls, rows: LabelledMatrix) -> "FeatureCounts":
        X, y = rows
        in_all = np.bincount(X.indices, minlength=X.shape[1])
        in_malicious = np.bincount(X[y == 1].indices, minlength=X.shape[1])
        return cls(np.array([in_all - in_malicious, in_malicious]), np.bincount(y, minlength=2))

    @classmethod
    def from_shards(cls, shards: Shards[LabelledMatrix]) -> "FeatureCounts":
        parts = shards.map(cls.from_rows)
        return cls(
            by_class=np.sum([part.by_class for part in parts], axis=0),
            class_sizes=np.sum([part.class_sizes for part in parts], axis=0),
        )

    def select(self, columns: IndexArray) -> "FeatureCounts":
        return FeatureCounts(self.by_class[:, columns], self.class_sizes)

    @property
    def totals(self) -> NDArray[np.int64]:
        totals: NDArray[np.int64] = self.by_class.sum(axis=0)
        return totals

    @property
    def n_samples(self) -> int:
        return int(self.class_sizes.sum())

    @property
    def malicious_share(self) -> float:
        return int(self.class_sizes[1]) / self.n_samples

    def varies_in(self, n_samples: int) -> BoolArray:
        """Mark the features that at least this many samples have, and this many lack."""
        varies: BoolArray = np.minimum(self.totals, self.n_samples - self.totals) >= n_samples
        return varies

    def log_ratios(self) -> FloatArray:
        """Return the log of how much more often malware has each feature than benign samples do."""
        class_shares = self.class_sizes[:, None] / self.n_samples
        benign, malicious = self.by_class / class_shares + _PRIOR_SAMPLES
        ratios: FloatArray = np.log(malicious / benign)
        return ratios

    def associations(self) -> FloatArray:
        """Return a multiple of each feature's z-score, which is positive if malware has it more."""
        totals = self.totals
        excess = self.by_class[1] - self.malicious_share * totals
        scores: FloatArray = excess / np.sqrt(
            totals * (1 - totals / self.n_samples) + _PRIOR_VARIANCE
        )
        return scores
