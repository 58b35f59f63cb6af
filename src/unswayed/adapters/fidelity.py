"""The model under audit, whoever made it, and the check that our reading of it is true."""

from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, replace

import numpy as np
from scipy.sparse import csr_matrix, vstack
from scipy.special import expit, logit

from unswayed.errors import UnsupportedModelError, UnswayedError
from unswayed.models.detector_model import Submodel
from unswayed.models.encoder import FeatureEncoder
from unswayed.models.relu_network import ReLUNetwork
from unswayed.models.target import TargetModel
from unswayed.models.tree_ensemble import TreeEnsemble
from unswayed.util.arrays import BoolArray, FloatArray, to_dense, to_sparse
from unswayed.util.text import format_list

# Both are shares of the largest score. The first allows for sums in float32.
_LARGEST_GAP = 1e-4
_LEAST_MARGIN = 1e-6
_GAPS_IN_MARGIN = 10
_FLOAT32_STEP = 2.0**-23
_PROBES = 64
_STILL_SEARCHED = "Each witness was still confirmed by the model, on the rows as it was given them."


@dataclass(frozen=True)
class Adapter:
    """Somebody else's model. Its functions take rows in its own columns; higher is malicious."""

    output: Callable[[csr_matrix], FloatArray]
    cut: float
    """On `output`."""
    read: Callable[[], TreeEnsemble | ReLUNetwork | list[Submodel]]
    """The raw score, or the parts whose greatest margin it is, up to a constant.

    Raises UnreadError.
    """
    predict: Callable[[csr_matrix], BoolArray] | None = None
    """Without it, a row is malicious above the cut."""
    raw: Callable[[csr_matrix], FloatArray] | None = None
    """Where `output` is a probability: the sigmoid of `steepness` times this."""
    steepness: float = 1.0
    saturation: float = np.inf
    """Raw scores beyond this cannot be told apart."""
    gradient: Callable[[FloatArray], FloatArray] | None = None
    doubt: str | None = None
    """Why the model may not be what its kind suggests."""
    notes: tuple[str, ...] = ()
    numeric_columns: Callable[[], Iterable[int]] = tuple
    """Yields the columns in which the model shows that it reads other values than 0 and 1."""

    def __post_init__(self) -> None:
        if self.raw and not 0 < self.cut < 1:
            raise UnswayedError(
                f"This model gives probabilities, so the threshold must lie between 0 and 1, "
                f"and is {self.cut:g}."
            )

    def flags(self, X: csr_matrix) -> BoolArray:
        return self.predict(X) if self.predict else self.output(X) > self.cut

    def score(self, X: csr_matrix) -> FloatArray:
        """Less the cut."""
        return self.raw(X) - self.raw_cut if self.raw else self.output(X) - self.cut

    @property
    def raw_cut(self) -> float:
        return float(logit(self.cut)) / self.steepness if self.raw else self.cut


def probe_rows(X: csr_matrix) -> csr_matrix:
    """The empty row, the full one, and rows of the data with ever more cells flipped."""
    random = np.random.default_rng(0)
    rows = to_dense(X[random.integers(X.shape[0], size=_PROBES)])
    rows ^= random.random(rows.shape) < np.geomspace(0.002, 0.5, _PROBES)[:, None]
    rows[0], rows[-1] = False, True
    return to_sparse(rows)


def validate_conversion(
    title: str, sight: FeatureEncoder, adapter: Adapter, X: csr_matrix, converted: Collection[str]
) -> TargetModel:
    """Read a model into trees or a network, and test that the two agree.

    Scores are compared on X and on probes, since an attacker's rows can lie far from the data.
    `converted` are the columns in which X does not hold the values that the user has.
    """
    subject = TargetModel(
        title, sight, adapter.flags, adapter.score, gradient=adapter.gradient, notes=adapter.notes
    )

    def unread(reason: object) -> TargetModel:
        note = (
            f"The model is a black box to the audit, because {reason}. A row is proved only where "
            "everything that it can reach was tried."
        )
        return replace(subject, notes=(note, *adapter.notes))

    def doubted(reason: str, rest: str = _STILL_SEARCHED) -> TargetModel:
        note = f"Nothing is proved, because {reason}. {rest}"
        return replace(subject, is_verifiable=False, notes=(note, *adapter.notes))

    # Reading comes first: it refuses a malformed tree, which a library would follow blindly.
    try:
        reading: TreeEnsemble | ReLUNetwork | list[Submodel] | UnsupportedModelError = (
            adapter.read()
        )
    except UnsupportedModelError as error:
        reading = error
    rows = vstack([probe_rows(X), X], format="csr")
    own = adapter.score(rows)
    scale = 1 + np.abs(np.clip(own + adapter.raw_cut, -1e30, 1e30)).max()
    if adapter.doubt:
        return doubted(adapter.doubt)
    numeric = {sight.features[column] for column in adapter.numeric_columns()} if converted else ()
    if changed := sorted(set(converted).intersection(numeric)):
        return doubted(
            f"the model reads other values than 0 and 1 in {format_list(changed)}, and was not "
            "given "
            "the rows' own values there",
            "The rates and witnesses are those of the changed rows, and may not be those of yours.",
        )
    again = adapter.score(rows[_PROBES::-2])
    if _gaps(adapter, again, own[_PROBES::-2]).max() > _LARGEST_GAP * scale:
        return doubted("the model scored the same rows differently when it was asked again")
    if isinstance(reading, UnsupportedModelError):
        return unread(reading)
    if adapter.raw and not np.allclose(
        expit(adapter.steepness * (own + adapter.raw_cut)), adapter.output(rows), atol=1e-5
    ):
        # The cut-off cannot be converted to a raw score, so the search goes by the probabilities,
        # which an adapter without `raw` gives as its score.
        black_box = unread("its probabilities are no sigmoid of its raw scores")
        return replace(black_box, score=replace(adapter, raw=None).score)

    parts = reading if isinstance(reading, list) else [Submodel(reading, 0.0)]
    ours = np.max([part.margin(rows) for part in parts], axis=0)
    telling = np.abs(own + adapter.raw_cut) < adapter.saturation
    cut = float(np.median((ours - own)[telling])) if telling.any() else adapter.raw_cut
    gap = _gaps(adapter, ours - cut, own).max()
    if not gap <= _LARGEST_GAP * scale:
        return doubted(f"our reading of the model is up to {gap:.3g} away from its own scores")
    margin = _LEAST_MARGIN * scale + _GAPS_IN_MARGIN * gap
    if adapter.raw:
        margin += _FLOAT32_STEP / (adapter.cut * (1 - adapter.cut) * adapter.steepness)
    if np.any((adapter.flags(rows) != (ours > cut)) & (np.abs(ours - cut) > margin)):
        return doubted("the model's verdicts do not follow from its scores and its cut-off")
    parts = [replace(part, threshold=part.threshold + cut) for part in parts]
    return replace(subject, submodels=parts, margin=float(margin))


def _gaps(adapter: Adapter, first: FloatArray, second: FloatArray) -> FloatArray:
    limit = min(adapter.saturation, 1e30)
    a, b = (np.clip(scores + adapter.raw_cut, -limit, limit) for scores in (first, second))
    gaps: FloatArray = np.abs(a - b)
    return gaps
