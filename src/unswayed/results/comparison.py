"""The results of `compare` and `experiment`.

Under a discrete threat, every detector is trained and tested on several splits of the data. A `Run`
holds the figures for one detector on one split, and a `Comparison` summarises all the runs. An
experiment on images gives a `ResultTable`.
"""

from collections.abc import Iterable
from statistics import fmean, stdev
from typing import Literal, get_args

from msgspec import Struct

ThresholdChoice = Literal["logit_0", "equal_fpr"]
"""Where a detector's threshold is put: at logit 0, or at the same validation FPR as the others."""


class MeanStd(Struct, frozen=True):
    """A figure that was measured in several runs."""

    mean: float
    sd: float | None
    """The sample standard deviation, or None if there was only one run."""
    values: list[float]

    @classmethod
    def from_values(cls, measurements: Iterable[float]) -> "MeanStd":
        values = list(measurements)
        return cls(mean=fmean(values), sd=stdev(values) if len(values) > 1 else None, values=values)


class SplitRates(Struct, frozen=True):
    """The test rates of one detector, on one split and at one threshold."""

    fpr: float
    fnr: dict[str, float]
    """The FNR under each attack. "none" is the FNR without an attack, and "audit" and
    "audit_upper" are the lower and the upper bound on the robust FNR."""
    stuck: dict[str, int]
    """For each attack, the number of samples that it could not change for lack of a gradient."""


class Run(Struct, frozen=True):
    """One detector on one split. This is also the record that the run cache stores."""

    seconds: float
    """The training time for 100 samples: of one epoch of a network, or the whole fit of trees."""
    rates: dict[ThresholdChoice, SplitRates]
    """Empty if the detector has been trained but not yet tested."""


class DetectorRates(Struct, frozen=True):
    """The `SplitRates` of one detector at one threshold, summarised over all the splits."""

    fpr: MeanStd
    fnr: dict[str, MeanStd]
    stuck: dict[str, int]
    """For each attack, the total over all the splits."""

    @classmethod
    def from_splits(cls, splits: list[SplitRates]) -> "DetectorRates":
        return cls(
            fpr=MeanStd.from_values(split.fpr for split in splits),
            fnr={
                attack: MeanStd.from_values(split.fnr[attack] for split in splits)
                for attack in splits[0].fnr
            },
            stuck={
                attack: sum(split.stuck[attack] for split in splits) for attack in splits[0].stuck
            },
        )


class Comparison(Struct, frozen=True):
    """The rates and the training times of all the compared detectors."""

    threat: str
    rows: int
    """The number of labelled samples, before splitting."""
    split: str
    """How the samples were split: "normal_form", "balanced" or "time"."""
    splits: int
    """The number of splits."""
    target_fpr: float
    """The validation FPR that sets the thresholds of the table "equal_fpr"."""
    tables: dict[ThresholdChoice, dict[str, DetectorRates]]
    """For each choice of threshold, the rates of each detector."""
    seconds_per_100_rows: dict[str, MeanStd]
    """The training time of each detector, as in `Run.seconds`."""

    @classmethod
    def from_runs(
        cls,
        threat: str,
        rows: int,
        split: str,
        target_fpr: float,
        runs_by_detector: dict[str, list[Run]],
    ) -> "Comparison":
        """Summarise the runs, of which each detector has one for every split."""
        tables = {
            choice: {
                detector: DetectorRates.from_splits([run.rates[choice] for run in runs])
                for detector, runs in runs_by_detector.items()
            }
            for choice in get_args(ThresholdChoice)
        }
        seconds = {
            detector: MeanStd.from_values(run.seconds for run in runs)
            for detector, runs in runs_by_detector.items()
        }
        return cls(
            threat=threat,
            rows=rows,
            split=split,
            splits=max(map(len, runs_by_detector.values())),
            target_fpr=target_fpr,
            tables=tables,
            seconds_per_100_rows=seconds,
        )


ExperimentKind = Literal["comparison", "sweep", "tightness", "masking"]


class ResultTable(Struct, frozen=True):
    """The figures of one experiment under an Lp-ball threat."""

    kind: ExperimentKind
    threat: str
    method: str
    """What was trained, and on how many images it was trained and tested, in words."""
    table: dict[str, dict[str, MeanStd]]
    """The figures by row, and then by column. Accuracies are fractions."""
    notes: list[str]
