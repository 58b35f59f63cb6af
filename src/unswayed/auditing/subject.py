"""The model under audit, whoever made it, and the check that our reading of it is true."""

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.sparse import csr_matrix, vstack
from scipy.special import expit, logit

from unswayed.attacks.guides import Guide, Queries, Structure
from unswayed.errors import UnswayedError, listed
from unswayed.models.foreign import UnreadError
from unswayed.models.network import Network
from unswayed.models.rows import Bits, Floats, dense, sparse
from unswayed.models.scorer import Part, Scorer, Sight, read_features
from unswayed.models.trees import Trees
from unswayed.results.history import Fingerprints, History
from unswayed.threats import Threat

# Both are shares of the largest score. The first allows for sums in float32.
_LARGEST_GAP = 1e-4
_LEAST_MARGIN = 1e-6
_GAPS_IN_MARGIN = 10
_FLOAT32_STEP = 2.0**-23
_PROBES = 64
_STILL_SEARCHED = "Each witness was still confirmed by the model, on the rows as it was given them."
_FREE_PART = "The evaded rows were caught by the free part alone, which promises nothing."
_LEANS = "The evaded rows were flagged without a certificate: their floors are under the cut-off."


@dataclass(frozen=True)
class Subject:
    title: str
    sight: Sight
    flags: Callable[[csr_matrix], Bits]
    """The model's own verdicts: True for malicious."""
    score: Callable[[csr_matrix], Floats]
    """Its own scores, less its cut."""
    parts: Sequence[Part] = ()
    """Our reading, if there is a true one. A row is malicious where any part is above its cut."""
    margin: float = 0.0
    """Within this of a cut, the reading does not tell the verdict."""
    gradient: Callable[[Floats], Floats] | None = None
    is_trusted: bool = True
    """If not, nothing is proved, not even by enumeration."""
    notes: tuple[str, ...] = ()
    threat: Threat | None = None
    notes_if_evaded: tuple[str, ...] = ()
    """Why a certified model can give way under its own threat."""
    alternatives: tuple["Subject", ...] = ()
    """The model as it is if a guess about its input was wrong. A proof must hold for each."""
    seen: tuple[Fingerprints, Fingerprints] | None = None
    """Of the benign and the malicious rows that it was fitted on, if it keeps them."""
    certified: Callable[[csr_matrix], Bits] | None = None
    """The rows that an exported graph claims to be certified under `threat`."""

    @classmethod
    def of(
        cls, scorer: Scorer, threshold: float | None = None, history: History | None = None
    ) -> "Subject":
        """One of our own models is its own reading."""
        parts = [replace(part, cut=part.cut + (threshold or 0)) for part in scorer.parts]

        def score(X: csr_matrix) -> Floats:
            scores: Floats = np.max([part.margin(X) for part in parts], axis=0)
            return scores

        title = titled(f"Unswayed's {scorer.method} detector", threshold)
        subject = cls(title, scorer.sight, lambda X: score(X) > 0, score, parts)
        why = (_LEANS,) if scorer.leaning else (_FREE_PART,) * (len(parts) > 1)
        seen = history.seen if history else None
        return replace(subject, threat=scorer.threat, notes_if_evaded=why, seen=seen)

    def read_features(self) -> Bits:
        return read_features(self.parts, len(self.sight.features))

    def guide(self, seed: int) -> Guide:
        return Structure(self.parts) if self.parts else Queries(self.score, self.gradient, seed)


@dataclass(frozen=True)
class Adapter:
    """Somebody else's model. Its functions take rows in its own columns; higher is malicious."""

    output: Callable[[csr_matrix], Floats]
    cut: float
    """On `output`."""
    read: Callable[[], Trees | Network | list[Part]]
    """The raw score, or the parts whose greatest margin it is, up to a constant.

    Raises UnreadError.
    """
    predict: Callable[[csr_matrix], Bits] | None = None
    """Without it, a row is malicious above the cut."""
    raw: Callable[[csr_matrix], Floats] | None = None
    """Where `output` is a probability: the sigmoid of `steepness` times this."""
    steepness: float = 1.0
    saturation: float = np.inf
    """Raw scores beyond this cannot be told apart."""
    gradient: Callable[[Floats], Floats] | None = None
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

    def flags(self, X: csr_matrix) -> Bits:
        return self.predict(X) if self.predict else self.output(X) > self.cut

    def score(self, X: csr_matrix) -> Floats:
        """Less the cut."""
        return self.raw(X) - self.raw_cut if self.raw else self.output(X) - self.cut

    @property
    def raw_cut(self) -> float:
        return float(logit(self.cut)) / self.steepness if self.raw else self.cut


def titled(name: str, threshold: float | None) -> str:
    return f"{name}, " + ("at its own cut-off" if threshold is None else f"cut at {threshold:g}")


def probe_rows(X: csr_matrix) -> csr_matrix:
    """The empty row, the full one, and rows of the data with ever more cells flipped."""
    random = np.random.default_rng(0)
    rows = dense(X[random.integers(X.shape[0], size=_PROBES)])
    rows ^= random.random(rows.shape) < np.geomspace(0.002, 0.5, _PROBES)[:, None]
    rows[0], rows[-1] = False, True
    return sparse(rows)


def checked(
    title: str, sight: Sight, adapter: Adapter, X: csr_matrix, converted: Collection[str]
) -> Subject:
    """Read a model into trees or a network, and test that the two agree.

    Scores are compared on X and on probes, since an attacker's rows can lie far from the data.
    `converted` are the columns in which X does not hold the values that the user has.
    """
    subject = Subject(
        title, sight, adapter.flags, adapter.score, gradient=adapter.gradient, notes=adapter.notes
    )

    def unread(reason: object) -> Subject:
        note = (
            f"The model is a black box to the audit, because {reason}. A row is proved only where "
            "everything that it can reach was tried."
        )
        return replace(subject, notes=(note, *adapter.notes))

    def doubted(reason: str, rest: str = _STILL_SEARCHED) -> Subject:
        note = f"Nothing is proved, because {reason}. {rest}"
        return replace(subject, is_trusted=False, notes=(note, *adapter.notes))

    # Reading comes first: it refuses a malformed tree, which a library would follow blindly.
    try:
        reading: Trees | Network | list[Part] | UnreadError = adapter.read()
    except UnreadError as error:
        reading = error
    rows = vstack([probe_rows(X), X], format="csr")
    own = adapter.score(rows)
    scale = 1 + np.abs(np.clip(own + adapter.raw_cut, -1e30, 1e30)).max()
    if adapter.doubt:
        return doubted(adapter.doubt)
    numeric = {sight.features[column] for column in adapter.numeric_columns()} if converted else ()
    if changed := sorted(set(converted).intersection(numeric)):
        return doubted(
            f"the model reads other values than 0 and 1 in {listed(changed)}, and was not given "
            "the rows' own values there",
            "The rates and witnesses are those of the changed rows, and may not be those of yours.",
        )
    again = adapter.score(rows[_PROBES::-2])
    if _gaps(adapter, again, own[_PROBES::-2]).max() > _LARGEST_GAP * scale:
        return doubted("the model scored the same rows differently when it was asked again")
    if isinstance(reading, UnreadError):
        return unread(reading)
    if adapter.raw and not np.allclose(
        expit(adapter.steepness * (own + adapter.raw_cut)), adapter.output(rows), atol=1e-5
    ):
        # The cut-off cannot be converted to a raw score, so the search goes by the probabilities,
        # which an adapter without `raw` gives as its score.
        black_box = unread("its probabilities are no sigmoid of its raw scores")
        return replace(black_box, score=replace(adapter, raw=None).score)

    parts = reading if isinstance(reading, list) else [Part(reading, 0.0)]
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
    parts = [replace(part, cut=part.cut + cut) for part in parts]
    return replace(subject, parts=parts, margin=float(margin))


def _gaps(adapter: Adapter, first: Floats, second: Floats) -> Floats:
    limit = min(adapter.saturation, 1e30)
    a, b = (np.clip(scores + adapter.raw_cut, -limit, limit) for scores in (first, second))
    gaps: Floats = np.abs(a - b)
    return gaps
