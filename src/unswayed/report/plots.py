"""Plots and pictures, to stand inside a page. No name from the data appears in them."""

import io
from base64 import b64encode
from collections.abc import Mapping, Sequence

import matplotlib
import numpy as np
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.image import imsave
from matplotlib.ticker import LogLocator, MaxNLocator, PercentFormatter

from unswayed.results.audit import Step
from unswayed.results.ball_audit import BallWitness
from unswayed.results.comparison import Column, MeanStd
from unswayed.results.roc import RocReport, SizeBand
from unswayed.util.text import format_percent

_GREY, _BLUE, _RED = "#8a919b", "#2166ac", "#b2182b"
_BUDGET_LINES = (_BLUE, "-"), ("#1b7837", "--"), ("#e08214", "-."), (_RED, "-"), ("#762a83", ":")
_ATTACK_COLOURS = {
    "none": _GREY,
    "rfgsm_k": "#a6cee3",
    "Meta": "#5a9fd0",
    "GreedyByGroup": _BLUE,
    "audit": _RED,
}


def comparison_plot(table: Mapping[str, Column], titles: Mapping[str, str]) -> Markup:
    figure = Figure((7, 1.3 + 0.75 * len(table)), layout="constrained")
    axes = figure.subplots()
    for place, (attack, colour) in enumerate(_ATTACK_COLOURS.items()):
        shown = {i: c.fnr for i, c in enumerate(table.values()) if attack in c.fnr}
        if not shown:
            continue
        at = np.array(list(shown)) + 0.16 * (place - 2)
        means = [fnr[attack].mean for fnr in shown.values()]
        errors = [fnr[attack].sd or 0 for fnr in shown.values()]
        line = {"linewidth": 0.8}
        axes.barh(at, means, 0.15, xerr=errors, color=colour, label=titles[attack], error_kw=line)
        if attack == "audit":
            upper = [fnr["audit_upper"].mean for fnr in shown.values()]
            axes.barh(
                at, upper, 0.15, color=_RED, alpha=0.25, label=titles["audit_upper"], zorder=0
            )
    axes.set_yticks(range(len(table)), list(table))
    axes.invert_yaxis()
    axes.set(xlim=(0, 1), xlabel="Malware missed (FNR)")
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    return _svg(figure, axes)


def changes_plot(steps: Sequence[Step], upper: float) -> Markup:
    figure = changes_figure(steps, upper)
    return _svg(figure, *figure.axes)


def changes_figure(steps: Sequence[Step], upper: float) -> Figure:
    """Draw the bounds up to the longest witness. Proofs say nothing of changes past a budget."""
    figure = Figure((5.6, 3.2), layout="constrained")
    axes = figure.subplots()
    changes, lower = [step.changes for step in steps], [step.robust_fnr for step in steps]
    # Without a change, the rate is known exactly.
    band = [0, 1, *changes[1:]], [lower[0], *lower], [lower[0], *[upper] * len(lower)]
    axes.fill_between(*band, step="post", color=_RED, alpha=0.12, linewidth=0)
    axes.vlines(changes[-1], lower[-1], upper, _RED, alpha=0.12, linewidth=12, clip_on=False)
    axes.step(changes, lower, where="post", color=_RED, label="at least (witnesses)", clip_on=False)
    axes.plot(changes, lower, "o", color=_RED, markersize=3, clip_on=False)
    axes.plot(
        [1, changes[-1]], [upper] * 2, "v--", color=_BLUE, label="at most (proofs)", clip_on=False
    )
    axes.set(xlim=(0, changes[-1]), ylim=(0, 1))
    axes.set(xlabel="Changes that the threat allows", ylabel="Malware missed (robust FNR)")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    return figure


def sweep_plot(table: Mapping[str, Mapping[str, MeanStd]]) -> Markup:
    figure = Figure((6.4, 3.4), layout="constrained")
    panels, betas = figure.subplots(1, 2), list(map(float, table))
    curves = ("no attack", "natural accuracy", _BLUE), ("PGD", "robust accuracy (PGD)", _RED)
    for axes, (column, label, colour) in zip(panels, curves, strict=True):
        spreads = [row[column] for row in table.values()]
        means, errors = [s.mean for s in spreads], [s.sd or 0 for s in spreads]
        axes.errorbar(betas, means, errors, color=colour, marker="o", label=label)
        axes.set(xlabel="1/λ")
        axes.yaxis.set_major_formatter(PercentFormatter(1))
    return _svg(figure, *panels)


def detection_plot(operating: RocReport) -> Markup:
    rates, saved = operating.rates, operating.validation
    kinds = {"Certified: flagged after any allowed change": ("certified", saved.certified_fnr)}
    kinds = (kinds if saved.certified_fnr else {}) | {
        "Clean: flagged as it is": ("clean", saved.fnr)
    }
    figure = Figure((4.8 * len(kinds), 4.2), layout="constrained")
    panels = figure.subplots(1, len(kinds), squeeze=False)[0]
    span = min(rates[0], 0.01, saved.fpr.value or 1), max(rates[-1], saved.fpr.value)
    for axes, (title, (field, missed)) in zip(panels, kinds.items(), strict=True):
        assert missed
        prefix = "" if axes is panels[0] else "_"  # which keeps a label out of the legend
        for curve, (colour, dashes) in zip(operating.curves, _BUDGET_LINES, strict=False):
            style = {"color": colour, "ls": dashes, "lw": 2.6 if curve.is_own else 1.4}
            axes.plot(rates, getattr(curve, field), label=prefix + curve.title, **style)
        at = max(saved.fpr.value, span[0]), 1 - missed.value
        axes.plot(*at, "ko", label=f"{prefix}as saved", clip_on=False)
        axes.axvspan(span[0] / 2, operating.least_supported_rate, color=_GREY, alpha=0.15, lw=0)
        axes.set(title=title, xscale="log", xlim=span, ylim=(0, 1))
        axes.set(xlabel="False alarms (FPR)", ylabel="Share of malware")
        axes.xaxis.set_major_locator(LogLocator(subs=(1, 3)))
        axes.xaxis.set_major_formatter(lambda rate, _: format_percent(rate))
        axes.xaxis.set_minor_formatter("")
        axes.yaxis.set_major_formatter(PercentFormatter(1))
        axes.grid(alpha=0.3)
    return _svg(figure, *panels)


def size_plot(bands: Sequence[SizeBand]) -> Markup:
    figure = Figure((6.4, 3), layout="constrained")
    axes = figure.subplots()
    titles = [f"{b.fewest:,}" + f" to {b.most:,}" * (b.most > b.fewest) for b in bands]
    rates = np.array([band.false_alarms.value for band in bands])
    errors = np.abs(np.transpose([band.false_alarms.interval for band in bands]) - rates)
    label = "the saved detector, with 95% intervals"
    axes.bar(titles, rates, yerr=errors, color=_BLUE, label=label, error_kw={"linewidth": 0.8})
    axes.set(xlabel="Features in a benign row", ylabel="False alarms (FPR)")
    axes.tick_params(axis="x", labelsize=8)
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    return _svg(figure, axes)


def witness_image(witness: BallWitness) -> str:
    """The row and its witness side by side, as the address of a PNG."""
    pair = np.concatenate([witness.original, witness.input], axis=2)
    pair = (pair - pair.min()) / (np.ptp(pair) or 1)
    colours = pair[:3] if len(pair) >= 3 else pair[:1].repeat(3, axis=0)
    content = io.BytesIO()
    imsave(content, colours.transpose(1, 2, 0).copy(), format="png", metadata={"Software": ""})
    return f"data:image/png;base64,{b64encode(content.getvalue()).decode()}"


def _svg(figure: Figure, *panels: Axes) -> Markup:
    for axes in panels:
        axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside upper center", ncols=3, frameon=False)
    text = io.StringIO()
    nothing = dict.fromkeys(["Creator", "Date", "Format", "Type"])
    with matplotlib.rc_context({"svg.hashsalt": "unswayed"}):  # equal results give equal pages
        figure.savefig(text, format="svg", metadata=nothing)
    return Markup(text.getvalue()[text.getvalue().index("<svg") :])
