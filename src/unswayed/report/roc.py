"""The page from which a user picks a rate and a budget."""

from unswayed.report.page import render
from unswayed.report.plots import detection_plot, size_plot
from unswayed.report.text import SOURCES
from unswayed.results.roc import RocReport
from unswayed.util.text import format_percent

_TABLED_RATES = 0.0001, 0.001, 0.005, 0.01, 0.05, 0.1, 0.5
_MOST_COLUMNS = 5


def roc_page(operating: RocReport) -> str:
    tabled = [(place, rate) for place, rate in enumerate(operating.rates) if rate in _TABLED_RATES]
    tabled = tabled[:_MOST_COLUMNS]
    return render(
        "operating.html",
        operating=operating,
        validation=operating.validation,
        source=SOURCES[operating.validation.source],
        tabled=[(p, format_percent(r), r < operating.least_supported_rate) for p, r in tabled],
        detection_plot=detection_plot(operating),
        size_plot=size_plot(operating.sizes),
    )
