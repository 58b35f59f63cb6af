"""The measured rates of a trained model, and a scan's verdict on one input."""

from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

ValidationSource = Literal["given", "held out", "later", "training"]
"""Where the validation samples came from. `Validation` explains each value."""


class Rate(Struct, frozen=True):
    """A measured rate, kept as two counts so that its uncertainty can be computed.

    Attributes
    ----------
    count : int
        The number of samples that the rate counts, such as the false positives.
    total : int
        The number of samples that were tested, such as all the benign ones.
    value : float
        The rate as a fraction.
    interval : tuple of float
        The lower and upper end of its 95% confidence interval.

    Examples
    --------
    >>> rate = Rate(count=5, total=100)
    >>> f"{rate.value:.0%}, between {rate.interval[0]:.1%} and {rate.interval[1]:.1%}"
    '5%, between 1.6% and 11.3%'
    """

    count: int
    total: Annotated[int, Meta(ge=1)]

    @classmethod
    def from_flags(cls, flags: Any) -> "Rate":
        """Return the share of true values in a Boolean array."""
        return cls(count=int(flags.sum()), total=len(flags))

    @property
    def value(self) -> float:
        """The rate as a fraction."""
        return self.count / self.total

    @property
    def interval(self) -> tuple[float, float]:
        """The exact 95% confidence interval (Clopper and Pearson, 1934).

        It assumes that the samples are independent.
        """
        from scipy.special import betaincinv

        others = self.total - self.count
        lower = betaincinv(self.count, others + 1, 0.025) if self.count > 0 else 0
        upper = betaincinv(self.count + 1, others, 0.975) if others > 0 else 1
        return float(lower), float(upper)


class Validation(Struct, frozen=True):
    """A detector's rates on the validation samples, which also set its thresholds in training.

    Attributes
    ----------
    source : {"given", "held out", "later", "training"}
        Where the validation samples came from: the user gave them, they were held out at random,
        they were the latest in time, or they were the training samples themselves.
    training_rows : int
        The number of training samples.
    fpr, fnr : Rate
        The false-positive and false-negative rates without an attack.
    certified_fnr : Rate or None
        The share of malicious samples that are not certified, which is an upper bound on the FNR
        under attack. It is None if the training method certifies nothing.
    """

    source: ValidationSource
    training_rows: int
    fpr: Rate
    fnr: Rate
    certified_fnr: Rate | None


class Fit(Struct, frozen=True):
    """The result of `unswayed.train`: how a network did on its validation samples.

    The same samples chose the epoch that was kept, so the rates are slightly optimistic.

    Attributes
    ----------
    training_rows : int
        The number of training samples.
    epoch : int
        The epoch whose weights were kept.
    error : Rate
        The share of samples that are misclassified without an attack.
    robust_error : Rate
        An estimate of the share that an attacker can get misclassified under the Lp-ball threat.
    judge : str
        How `robust_error` was estimated. This is either the name of an attack, which understates
        the robust error, or "bounds" for interval bound propagation, which overstates it.

    Examples
    --------
    >>> import torch
    >>> from unswayed import train
    >>> batches = [(torch.eye(2), torch.tensor([0, 1]))]
    >>> fit = train(torch.nn.Linear(2, 2), batches, "linf:0.1", validation=batches, epochs=1)
    >>> fit.training_rows, fit.error.total, fit.judge
    (2, 2, 'PGD-...')
    """

    training_rows: int
    epoch: int
    error: Rate
    robust_error: Rate
    judge: str


class Verdict(Struct, omit_defaults=True):
    """What a scan says about one input.

    Attributes
    ----------
    id : str
        The input's id, such as its path.
    verdict : {"malicious", "benign", "unreadable"}
        The prediction, or "unreadable" if there is none.
    score : float or None
        The detector's score, which is above 0 for a malicious verdict. It is None if the input is
        unreadable. A program from a trusted signer keeps its score, and has no floor.
    floor : float or None
        The certified lower bound on every score that the attacker can reach, if there is one.
    certified : bool
        Whether `floor` is above 0, so that the verdict stays malicious under every allowed change.
    radius : int, "unlimited" or None
        For a malicious verdict, how many additions and removals it is proved to withstand.
    reason : str or None
        Why the input is unreadable, or why it is benign whatever its score: its signer is trusted.
    note : str or None
        A caveat, for example that the file has very few imports.
    explanation : list of str or None
        If it was asked for, a subset of a certified sample's features that would be certified by
        itself. For a detector on numbers and categories, entries such as "Subsystem = 2", which
        keep the sample flagged under attack whatever its other features hold.
    sha256 : str or None
        The digest of the input's bytes, if they were read or its row gives one.
    """

    id: str
    verdict: Literal["malicious", "benign", "unreadable"]
    score: float | None
    floor: float | None
    certified: bool
    radius: int | Literal["unlimited"] | None = None
    reason: str | None = None
    note: str | None = None
    explanation: list[str] | None = None
    sha256: str | None = None
