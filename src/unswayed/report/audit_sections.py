"""The sections of an audit's report that depend on the kind of threat.

`report.audit` lays out every report in the same way, and asks an `AuditSections` for the wording
and the findings that differ. To show a new kind of report, subclass `AuditSections`, add it to
`_SECTIONS`, and give its findings a block in `templates/audit.html`.
"""

from abc import ABC, abstractmethod
from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from textwrap import wrap
from typing import Any, ClassVar

from unswayed.results.audit import AuditReport, AuditReportBase, Bounds, Edit, Move, Status
from unswayed.results.ball_audit import AttackStats, BallReport, BallRow
from unswayed.util.text import format_count, printable, quoted

_TEXT_WIDTH = 100
_MAX_FEATURES_IN_TEXT = 5
_MAX_WITNESS_IMAGES = 8

# What it says about a model that witnesses often make this kind of change, and what to do.
_ADVICE: dict[Move, str] = {
    "add": "What is added passes for a sign of innocence. Dropping those features tends to move "
    "the attack to the next ones; a certified verdict withstands all that the threat allows. "
    "If one cannot be forged, make it an exception in the threat.",
    "remove": "Verdicts rest on what is removed, though an attacker can do without it. Add "
    "features that the malware needs, and train a certified detector under this threat.",
    "swap": "The model tells twins apart. Put unswayed.Normalizer in front of it and fit it again, "
    "or train a certified detector.",
    "rewrite": "Verdicts rest on what a rewrite clears, and not on what it leaves behind. A "
    "certified detector under this threat counts either.",
}
_PAST_TENSE: dict[Move, str] = {
    "add": "added",
    "remove": "removed",
    "swap": "swapped",
    "rewrite": "rewritten",
}


@dataclass(frozen=True)
class PageRate:
    """One row of the page's table of rates."""

    title: str
    measured: Bounds
    confidence_interval: Bounds


class AuditSections(ABC):
    """The wording and the findings of one kind of report.

    Attributes
    ----------
    kind : str
        The report's `kind`, which selects the block of findings in the template.
    attacked_noun : str
        What to call one of the samples that the attacker may change.
    status_meanings : dict
        An explanation of each status that such a sample can have, in the order to show them.
    n_attacked : int
        The number of such samples.
    robust_confidence_interval : Bounds
        The 95% confidence interval of the rate under attack.
    """

    kind: ClassVar[str]
    attacked_noun: ClassVar[str]
    status_meanings: ClassVar[dict[Status, str]]
    n_attacked: int
    robust_confidence_interval: Bounds

    @abstractmethod
    def summary(self) -> str:
        """Return the result in one sentence, which heads the report."""

    def warnings(self) -> list[str]:
        """Return the warnings that come before the report's own notes."""
        return []

    @abstractmethod
    def caveats(self) -> list[str]:
        """Return the small print that ends the report."""

    @abstractmethod
    def finding_lines(self) -> list[str]:
        """Return the lines of text that say how the model was evaded."""

    @abstractmethod
    def page_rates(self) -> list[PageRate]:
        """Return the rows of the page's table of rates."""

    @abstractmethod
    def page_findings(self) -> dict[str, Any]:
        """Return the values for the template's block on how the model was evaded."""

    @abstractmethod
    def sample_table(self) -> dict[str, Any]:
        """Return the data of the page's table of samples, in the form that `rows.js` describes."""


class DiscreteSections(AuditSections):
    """The sections for a discrete threat, under which only malicious samples are attacked."""

    kind = "relation"
    attacked_noun = "malicious row"
    status_meanings: ClassVar[dict[Status, str]] = {
        "proved": "no allowed change gets them past the model",
        "evaded": "a checked change gets them past it",
        "missed": "called benign as they stand",
        "unknown": "neither proved nor evaded",
    }

    def __init__(self, report: AuditReport) -> None:
        self._report = report
        self.n_attacked = sum(row.label == 1 for row in report.rows)
        self.robust_confidence_interval = report.sampling_error.robust_fnr

    def summary(self) -> str:
        if not self.n_attacked:
            return "No row is labelled malicious, so only false alarms were measured."
        counts = self._report.counts
        samples = format_count(self.n_attacked, self.attacked_noun)
        n_flagged = self.n_attacked - counts["missed"]
        if not n_flagged:
            return f"The model catches none of the {samples}."
        outcomes = _describe_outcomes(counts, n_flagged, "gets {} of those past it", "caught")
        return f"The model catches {n_flagged:,} of {samples}; {outcomes}."

    def caveats(self) -> list[str]:
        caveats = []
        n_skipped = self._report.counts["skipped"]
        if n_skipped:
            caveats.append(f"Skipped {format_count(n_skipped, 'unlabelled or unreadable row')}.")
        if self._report.margin:
            caveats.append(
                f"Bounds and the solver keep a margin of at least {self._report.margin:.1e} to "
                "the cut-off."
            )
        caveats.append("A proof says nothing of changes outside the threat, such as packing.")
        return caveats

    def finding_lines(self) -> list[str]:
        uses = self._report.features[:_MAX_FEATURES_IN_TEXT]
        if not uses:
            return []
        lines = ["Witnesses most often:"]
        lines += [f"  {use.rows:>7,} {use.move:<8} {quoted(use.name)}" for use in uses]
        for move in dict.fromkeys(use.move for use in uses):
            lines += wrap(_ADVICE[move], _TEXT_WIDTH)
        return lines

    def page_rates(self) -> list[PageRate]:
        report = self._report
        intervals = report.sampling_error
        return [
            PageRate("Malware missed as it stands (FNR)", _exactly(report.fnr), intervals.fnr),
            PageRate(
                "Malware missed under attack (robust FNR)", report.robust_fnr, intervals.robust_fnr
            ),
            PageRate("False alarms (FPR)", _exactly(report.fpr), intervals.fpr),
        ]

    def page_findings(self) -> dict[str, Any]:
        from unswayed.report.plots import changes_plot

        report = self._report
        features_by_move = defaultdict(list)
        for use in report.features:
            features_by_move[use.move].append((printable(use.name), use.rows))
        plot = None
        if report.features:
            plot = changes_plot(report.by_changes, report.robust_fnr.upper or 0)
        return {
            "plot": plot,
            "features_by_move": features_by_move,
            "advice": _ADVICE,
            "past_tense": _PAST_TENSE,
        }

    def sample_table(self) -> dict[str, Any]:
        """Return the table with each name written once, which keeps a page of many rows small."""
        index_of: dict[str, int] = {}

        def indices(texts: list[str]) -> list[int]:
            return [index_of.setdefault(text, len(index_of)) for text in texts]

        table = []
        for row in self._report.rows:
            entry: list[Any] = [printable(row.id), row.status]
            if row.witness:
                entry += [indices(row.witness.add), indices(row.witness.remove)]
                if row.witness.steps:
                    entry.append(indices([_describe_edit(step) for step in row.witness.steps]))
            if row.proof:
                entry.append(row.proof)
            table.append(entry)
        return {"names": [printable(text) for text in index_of], "rows": table}


class BallSections(AuditSections):
    """The sections for an Lp-ball threat, under which every sample is attacked."""

    kind = "ball"
    attacked_noun = "row"
    status_meanings: ClassVar[dict[Status, str]] = {
        "proved": "nothing in their ball changes the class",
        "evaded": "a checked point in their ball gets another class",
        "missed": "wrong as they stand",
        "unknown": "neither proved nor evaded",
    }

    def __init__(self, report: BallReport) -> None:
        self._report = report
        self.n_attacked = len(report.rows)
        self.robust_confidence_interval = report.sampling_error.robust_error

    def summary(self) -> str:
        counts = self._report.counts
        samples = format_count(self.n_attacked, self.attacked_noun)
        n_correct = self.n_attacked - counts["missed"]
        if not n_correct:
            return f"The model gets none of the {samples} right."
        outcomes = _describe_outcomes(counts, n_correct, "turns {} of those", "right")
        return f"The model gets {n_correct:,} of {samples} right; {outcomes}."

    def warnings(self) -> list[str]:
        if not self._report.masking:
            return []
        return [
            f"Signs of masked gradients: {'; '.join(self._report.masking)}. The true robust error "
            "may be far above what attacks found. Wrap what has no gradient in "
            "unswayed.attacks.BPDA, and audit again."
        ]

    def caveats(self) -> list[str]:
        if not self._report.margin:
            return []
        return [f"Bounds keep the true class ahead by more than {self._report.margin:.1e}."]

    def finding_lines(self) -> list[str]:
        attacks = self._attacks_that_ran()
        if not attacks:
            return []
        return [
            "Evaded by each attack, of the rows still open:",
            *(f"  {stats.evaded:>7,} of {stats.tried:<7,} {stats.attack}" for stats in attacks),
        ]

    def page_rates(self) -> list[PageRate]:
        report = self._report
        intervals = report.sampling_error
        return [
            PageRate("Wrong as they stand (error)", _exactly(report.error), intervals.error),
            PageRate(
                "Wrong under attack (robust error)", report.robust_error, intervals.robust_error
            ),
        ]

    def page_findings(self) -> dict[str, Any]:
        from unswayed.report.plots import witness_image

        evaded = [(row.label, row.witness) for row in self._report.rows if row.witness]
        images = [
            (printable(str(label)), printable(str(witness.predicted)), witness_image(witness))
            for label, witness in evaded[:_MAX_WITNESS_IMAGES]
            if witness.input.ndim == 3  # Only (channels, height, width) can be drawn.
        ]
        return {"attacks": self._attacks_that_ran(), "images": images}

    def sample_table(self) -> dict[str, Any]:
        table = [
            [row.id, row.status, printable(_describe_evidence(row))] for row in self._report.rows
        ]
        return {"names": [], "rows": table}

    def _attacks_that_ran(self) -> list[AttackStats]:
        return [stats for stats in self._report.attacks if stats.tried]


_SECTIONS: dict[type[AuditReportBase], Callable[[Any], AuditSections]] = {
    AuditReport: DiscreteSections,
    BallReport: BallSections,
}


def sections_for(report: AuditReportBase) -> AuditSections:
    """Return the sections for this kind of report."""
    return _SECTIONS[type(report)](report)


def _describe_outcomes(counts: Counter[Status], n_correct: int, attack: str, state: str) -> str:
    """Say what an attacker can do to the samples that the model gets right without an attack.

    `attack` says what happens to the evaded samples, with {} for their number. `state` says what
    the proved samples remain.
    """

    def how_many(status: Status) -> str:
        if not counts[status]:
            return "none"
        if counts[status] == n_correct:
            return f"all {counts[status]:,}"
        return f"{counts[status]:,}"

    clauses = []
    if counts["evaded"]:
        clauses.append(f"an attacker {attack.format(how_many('evaded'))}")
    verb = "stays" if counts["proved"] == 1 else "stay"
    clauses.append(f"{how_many('proved')} provably {verb} {state}")
    if counts["unknown"]:
        clauses.append(f"for {how_many('unknown')} it is unknown")
    if len(clauses) > 1:
        clauses[-1] = f"and {clauses[-1]}"
    return ", ".join(clauses)


def _describe_edit(edit: Edit) -> str:
    """Describe one step of a witness, as in "add a" or "rewrite 2: a → b, c"."""
    added = ", ".join(edit.add)
    removed = ", ".join(edit.remove)
    if edit.move in ("add", "remove"):
        return f"{edit.move} {added}{removed}"
    title = f"{edit.move} {edit.rewrite}" if edit.rewrite else edit.move
    return f"{title}: {removed or 'nothing'} → {added or 'nothing'}"


def _describe_evidence(row: BallRow) -> str:
    """Give a sample's class, followed by its witness or its proof if it has one."""
    witness = row.witness
    if witness:
        return (
            f"class {row.label} becomes {witness.predicted} at {witness.distance:.4g} "
            f"({witness.attack})"
        )
    if row.proof:
        return f"class {row.label}, by a bound"
    return f"class {row.label}"


def _exactly(rate: float | None) -> Bounds:
    return Bounds(lower=rate, upper=rate)
