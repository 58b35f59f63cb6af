"""Detectors by attacks, over several splits."""

from collections.abc import Iterable
from statistics import fmean, stdev
from typing import Literal, get_args

from msgspec import Struct

Cut = Literal["logit_0", "equal_fpr"]


class Rates(Struct, frozen=True):
    """One detector on one split at one cut. `fnr` and `stuck` go by attack."""

    fpr: float
    fnr: dict[str, float]
    stuck: dict[str, int]


class Run(Struct, frozen=True):
    seconds: float
    """Training time for 100 rows: one epoch of a network, or the whole fit of trees."""
    rates: dict[Cut, Rates]


class MeanStd(Struct, frozen=True):
    """A figure on each split, with their mean and sample standard deviation."""

    mean: float
    sd: float | None
    values: list[float]

    @classmethod
    def from_values(cls, figures: Iterable[float]) -> "MeanStd":
        values = list(figures)
        return cls(fmean(values), stdev(values) if len(values) > 1 else None, values)


class Column(Struct, frozen=True):
    fpr: MeanStd
    fnr: dict[str, MeanStd]
    stuck: dict[str, int]
    """By attack, the rows of all splits that it could not move for want of a gradient."""

    @classmethod
    def from_runs(cls, splits: list[Rates]) -> "Column":
        return cls(
            MeanStd.from_values(rates.fpr for rates in splits),
            {
                name: MeanStd.from_values(rates.fnr[name] for rates in splits)
                for name in splits[0].fnr
            },
            {name: sum(rates.stuck[name] for rates in splits) for name in splits[0].stuck},
        )


class Comparison(Struct, frozen=True):
    threat: str
    rows: int
    split: str
    splits: int
    target_fpr: float
    tables: dict[Cut, dict[str, Column]]
    seconds_per_100_rows: dict[str, MeanStd]

    @classmethod
    def from_runs(
        cls, threat: str, rows: int, split: str, fpr: float, runs: dict[str, list[Run]]
    ) -> "Comparison":
        tables = {
            cut: {
                name: Column.from_runs([run.rates[cut] for run in own])
                for name, own in runs.items()
            }
            for cut in get_args(Cut)
        }
        seconds = {
            name: MeanStd.from_values(run.seconds for run in own) for name, own in runs.items()
        }
        return cls(threat, rows, split, max(map(len, runs.values())), fpr, tables, seconds)
