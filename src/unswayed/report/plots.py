"""Draw the plots and pictures that go inside HTML pages.

A plot is returned as SVG that the page includes without escaping, so no name from the user's data
may appear in one. The same results always give the same bytes.
"""

import io
from base64 import b64encode
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import matplotlib
import numpy as np
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.image import imsave
from matplotlib.ticker import LogLocator, MaxNLocator, PercentFormatter

from unswayed.results.audit import Step
from unswayed.results.ball_audit import BallWitness
from unswayed.results.comparison import DetectorRates, MeanStd
from unswayed.results.detection import Rate
from unswayed.results.roc import RocReport, SizeBand
from unswayed.util.text import format_percent

_GREY = "#8a919b"
_BLUE = "#2166ac"
_RED = "#b2182b"

# The colour and the line style of each budget's curve.
_CURVE_STYLES = [(_BLUE, "-"), ("#1b7837", "--"), ("#e08214", "-."), (_RED, "-"), ("#762a83", ":")]
_ATTACK_COLOURS = {
    "none": _GREY,
    "rfgsm_k": "#a6cee3",
    "Meta": "#5a9fd0",
    "GreedyByGroup": _BLUE,
    "audit": _RED,
}
# The bars of one detector, in units of the distance between detectors.
_BAR_SPACING = 0.16
_BAR_THICKNESS = 0.15
_ERROR_BAR_WIDTH = 0.8


def comparison_plot(table: Mapping[str, DetectorRates], labels: Mapping[str, str]) -> Markup:
    """Plot each detector's FNR under each attack as bars. `labels` names the attacks."""
    figure = Figure((7, 1.3 + 0.75 * len(table)), layout="constrained")
    axes = figure.subplots()
    middle = len(_ATTACK_COLOURS) // 2
    for index, (attack, colour) in enumerate(_ATTACK_COLOURS.items()):
        # Trees have no figures for the attacks that need gradients.
        fnrs = {row: rates.fnr for row, rates in enumerate(table.values()) if attack in rates.fnr}
        if not fnrs:
            continue
        positions = np.array(list(fnrs)) + _BAR_SPACING * (index - middle)
        axes.barh(
            positions,
            [fnr[attack].mean for fnr in fnrs.values()],
            _BAR_THICKNESS,
            xerr=[fnr[attack].sd or 0 for fnr in fnrs.values()],
            color=colour,
            label=labels[attack],
            error_kw={"linewidth": _ERROR_BAR_WIDTH},
        )
        if attack == "audit":
            # The audit's upper bound is a paler bar behind its lower bound.
            axes.barh(
                positions,
                [fnr["audit_upper"].mean for fnr in fnrs.values()],
                _BAR_THICKNESS,
                color=colour,
                alpha=0.25,
                label=labels["audit_upper"],
                zorder=0,
            )
    axes.set_yticks(range(len(table)), list(table))
    axes.invert_yaxis()
    axes.set(xlim=(0, 1), xlabel="Malicious samples missed (FNR)")
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    return _to_svg(figure)


def changes_plot(steps: Sequence[Step], upper: float) -> Markup:
    """Return `changes_figure` as SVG."""
    return _to_svg(changes_figure(steps, upper))


def changes_figure(steps: Sequence[Step], upper: float) -> Figure:
    """Plot the bounds on the robust FNR against the number of changes.

    The lower bound comes from `steps`, and the upper bound is `upper`. The plot ends at the longest
    witness, because proofs say nothing about more changes than a budget allows.
    """
    figure = Figure((5.6, 3.2), layout="constrained")
    axes = figure.subplots()
    changes = [step.changes for step in steps]
    lower = [step.robust_fnr for step in steps]
    longest = changes[-1]
    # Without any change the rate is known exactly, so the band opens only at one change.
    band_changes = [0, 1, *changes[1:]]
    band_lower = [lower[0], *lower]
    band_upper = [lower[0]] + [upper] * len(lower)
    axes.fill_between(
        band_changes, band_lower, band_upper, step="post", color=_RED, alpha=0.12, linewidth=0
    )
    # The band's last step has no width, so a thick line stands for it.
    axes.vlines(longest, lower[-1], upper, _RED, alpha=0.12, linewidth=12, clip_on=False)
    axes.step(changes, lower, where="post", color=_RED, label="at least (witnesses)", clip_on=False)
    axes.plot(changes, lower, "o", color=_RED, markersize=3, clip_on=False)
    axes.plot(
        [1, longest], [upper, upper], "v--", color=_BLUE, label="at most (proofs)", clip_on=False
    )
    axes.set(xlim=(0, longest), ylim=(0, 1))
    axes.set(
        xlabel="Number of allowed changes made", ylabel="Malicious samples missed (robust FNR)"
    )
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    return figure


def sweep_plot(table: Mapping[str, Mapping[str, MeanStd]]) -> Markup:
    """Plot the accuracy without an attack and under PGD. The table's keys are the values of 1/λ."""
    figure = Figure((6.4, 3.4), layout="constrained")
    betas = [float(beta) for beta in table]
    curves = [
        ("no attack", "accuracy without an attack", _BLUE),
        ("PGD", "accuracy under PGD", _RED),
    ]
    for axes, (column, label, colour) in zip(figure.subplots(1, 2), curves, strict=True):
        means = [row[column].mean for row in table.values()]
        deviations = [row[column].sd or 0 for row in table.values()]
        axes.errorbar(betas, means, deviations, color=colour, marker="o", label=label)
        axes.set(xlabel="1/λ")
        axes.yaxis.set_major_formatter(PercentFormatter(1))
    return _to_svg(figure)


class _DetectionPanel(NamedTuple):
    title: str
    curves: list[list[float]]
    """The detection rates of each of the report's curves."""
    saved_fnr: Rate
    """The share that the saved detector does not detect in this sense."""


def detection_plot(report: RocReport) -> Markup:
    """Plot the certified and the flagged share of malicious samples by FPR, for each budget."""
    saved = report.validation
    panels = []
    if saved.certified_fnr:
        certified = [curve.certified or [] for curve in report.curves]
        title = "Certified: flagged after any allowed change"
        panels.append(_DetectionPanel(title, certified, saved.certified_fnr))
    flagged = [curve.flagged for curve in report.curves]
    panels.append(_DetectionPanel("Flagged without an attack", flagged, saved.fnr))

    figure = Figure((4.8 * len(panels), 4.2), layout="constrained")
    all_axes = figure.subplots(1, len(panels), squeeze=False)[0]
    for axes, panel in zip(all_axes, panels, strict=True):
        _draw_detection_panel(axes, report, panel, in_legend=panel is panels[0])
    return _to_svg(figure)


def _draw_detection_panel(
    axes: Axes, report: RocReport, panel: _DetectionPanel, in_legend: bool
) -> None:
    """Plot one detection rate against the false-positive rate, with a curve for each budget."""
    saved_fpr = report.validation.fpr.value
    # The axis reaches down to 1% at least. It is logarithmic, so an FPR of 0 is drawn at its end.
    min_fpr = min(report.rates[0], 0.01, saved_fpr or 1)
    max_fpr = max(report.rates[-1], saved_fpr)
    # Matplotlib leaves a label out of the legend if it starts with an underscore.
    prefix = "" if in_legend else "_"
    for curve, shares, (colour, line_style) in zip(
        report.curves, panel.curves, _CURVE_STYLES, strict=False
    ):
        axes.plot(
            report.rates,
            shares,
            label=prefix + curve.title,
            color=colour,
            linestyle=line_style,
            linewidth=2.6 if curve.is_saved else 1.4,
        )
    saved_share = 1 - panel.saved_fnr.value
    axes.plot(
        max(saved_fpr, min_fpr), saved_share, "ko", label=f"{prefix}saved detector", clip_on=False
    )
    axes.axvspan(min_fpr / 2, report.least_supported_rate, color=_GREY, alpha=0.15, linewidth=0)
    axes.set(title=panel.title, xscale="log", xlim=(min_fpr, max_fpr), ylim=(0, 1))
    axes.set(xlabel="False-positive rate (FPR)", ylabel="Share of malicious samples")
    axes.xaxis.set_major_locator(LogLocator(subs=(1, 3)))
    axes.xaxis.set_major_formatter(lambda fpr, _: format_percent(fpr))
    axes.xaxis.set_minor_formatter("")
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.grid(alpha=0.3)


def size_plot(bands: Sequence[SizeBand]) -> Markup:
    """Plot the FPR against the number of features in a benign sample, as bars."""
    figure = Figure((6.4, 3), layout="constrained")
    axes = figure.subplots()
    fprs = np.array([band.fpr.value for band in bands])
    intervals = np.transpose([band.fpr.interval for band in bands])
    axes.bar(
        [_band_title(band) for band in bands],
        fprs,
        yerr=np.abs(intervals - fprs),
        color=_BLUE,
        label="the saved detector, with 95% confidence intervals",
        error_kw={"linewidth": _ERROR_BAR_WIDTH},
    )
    axes.set(xlabel="Features in a benign sample", ylabel="False-positive rate (FPR)")
    axes.tick_params(axis="x", labelsize=8)
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    return _to_svg(figure)


def _band_title(band: SizeBand) -> str:
    if band.max_features > band.min_features:
        return f"{band.min_features:,} to {band.max_features:,}"
    return f"{band.min_features:,}"


def witness_image(witness: BallWitness) -> str:
    """Return the original image and its adversarial example side by side, as a PNG data URL.

    Both have the shape (channels, height, width). They are scaled together to run from 0 to 1.
    """
    pair = np.concatenate([witness.original, witness.input], axis=2)
    pair = (pair - pair.min()) / (np.ptp(pair) or 1)
    rgb = pair[:3] if len(pair) >= 3 else pair[:1].repeat(3, axis=0)
    png = io.BytesIO()
    imsave(png, rgb.transpose(1, 2, 0).copy(), format="png", metadata={"Software": ""})
    return f"data:image/png;base64,{b64encode(png.getvalue()).decode()}"


def _to_svg(figure: Figure) -> Markup:
    """Add the legend to a figure, and return it as an <svg> element."""
    for axes in figure.axes:
        axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside upper center", ncols=3, frameon=False)
    buffer = io.StringIO()
    # Without a date, and with a fixed salt for the elements' ids, equal results give equal pages.
    no_metadata = dict.fromkeys(["Creator", "Date", "Format", "Type"])
    with matplotlib.rc_context({"svg.hashsalt": "unswayed"}):
        figure.savefig(buffer, format="svg", metadata=no_metadata)
    document = buffer.getvalue()
    return Markup(document[document.index("<svg") :])
