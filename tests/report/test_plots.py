"""Test the plot on an audit's page."""

from support.zoo import X, Y, zoo_model

from unswayed import Threat, audit
from unswayed.report.plots import changes_figure


def test_the_plot_of_changes_ends_within_the_budget():
    for budget in 1, 2:
        report = audit(zoo_model("logistic").model, X, Y, Threat.load({"add": {"budget": budget}}))
        [axes] = changes_figure(report.by_changes, report.robust_fnr.upper).axes
        assert axes.get_xlim() == (0, budget)
        assert max(max(line.get_xdata()) for line in axes.lines) == budget
