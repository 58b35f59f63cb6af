"""The report's figures, and its page in Chromium."""

import shutil
from collections import Counter

import numpy as np
import pytest
from playwright.sync_api import expect, sync_playwright
from scipy.sparse import csr_matrix
from scipy.stats import binomtest
from sklearn.linear_model import LogisticRegression
from support.zoo import NAMES, SWAPS, X, Y, specimen

from unswayed import Table, audit
from unswayed.report.audit import audit_page, audit_text
from unswayed.results.audit import AuditedRow, AuditReport, Witness
from unswayed.results.ball_audit import AttackStats, BallReport, BallRow, BallWitness

HOSTILE = [
    "</script><script>window.pwned = 1</script>",
    '"><img src=x onerror="window.pwned = 1">',
    "<!--<script>",
    "{{ 7 * 7 }}${7 * 7}",
    "\x1b[2J\u202egnp.exe\u2028",
    "W" * 400,
    "&lt;b&gt;",
    "'; window.pwned = 1; '",
    "<svg onload=window.pwned=1>",
    "$\\frac{$",
]


def report_of(*statuses):
    rows = [AuditedRow("", int(status != "passed"), status) for status in statuses]
    return AuditReport.from_rows("m", "t", rows, Counter(), 0.0, None, [])


@pytest.mark.parametrize(
    ("statuses", "sentence"),
    [
        (["passed"], "No row is labelled malicious, so only false alarms were measured."),
        (["missed"], "The model catches none of the 1 malicious row."),
        (
            ["proved", "proved", "missed"],
            "catches 2 of 3 malicious rows; all 2 provably stay caught.",
        ),
        (["evaded"] * 2, "an attacker gets all 2 of those past it, and none provably stay caught."),
        (["evaded", "proved", "unknown"], "1 provably stays caught, and for 1 it is unknown."),
    ],
)
def test_the_verdict_is_one_sentence(statuses, sentence):
    assert audit_text(report_of(*statuses)).splitlines()[0].endswith(sentence)
    assert sentence in audit_page(report_of(*statuses))


def test_sampling_error_stands_apart_from_what_is_unknown():
    report = report_of(*["missed"] * 2, *["evaded"] * 3, *["unknown"] * 4, *["proved"] * 11)
    assert (report.robust_fnr.lower, report.robust_fnr.upper) == (0.25, 0.45)
    errors = report.sampling_error
    assert errors.robust_fnr.lower == pytest.approx(binomtest(5, 20).proportion_ci().low)
    assert errors.robust_fnr.upper == pytest.approx(binomtest(9, 20).proportion_ci().high)
    assert errors.fpr.upper is None


def test_the_curve_of_a_linear_model_is_its_robust_fnr_at_each_budget():
    model = specimen("logistic").model
    steps = audit(model, X, Y, "add").by_changes
    assert len(steps) > 2
    for step in steps:
        exact = audit(model, X, Y, {"add": {"budget": step.changes}}).robust_fnr
        assert step.robust_fnr == exact.lower == exact.upper


def test_features_are_counted_by_what_witnesses_do_to_them():
    model = LogisticRegression().fit(np.eye(10), [0, 1] * 5)
    model.coef_, model.intercept_ = np.array([[3, 0, 0, 0, 0, 3, -2, 0, 0, 0]]), np.array([-1.5])
    threat = {"swap": SWAPS, "add": {"features": ["g"]}, "remove": {"features": ["f"]}}
    report = audit(
        model, [["a", "f"]] * 2 + [["a", "f", "g"]], [1] * 3, threat, feature_names=NAMES
    )
    for row in report.rows:
        assert row.changes == len({*row.witness.add, *row.witness.remove} - {"b"})
    uses = {(use.name, use.move): use.rows for use in report.features}
    assert set(uses) <= {("a", "swap"), ("f", "remove"), ("g", "add")}
    assert sum(uses.values()) == sum(row.changes for row in report.rows) == 5


@pytest.fixture(scope="module")
def hostile_report():
    table = Table(csr_matrix(X), Y, HOSTILE, [f"{HOSTILE[i % 10]}{i}" for i in range(len(X))])
    threat = {"add": {"features": HOSTILE, "budget": 1}, "remove": {"budget": 1}}
    return audit(specimen("lightgbm").model, table, threat=threat)


def test_names_cannot_steer_a_terminal(hostile_report):
    assert audit_text(hostile_report).replace("\n", "").isprintable()


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if chromium is None:
        pytest.skip("there is no chromium on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def show(browser, tmp_path):
    """Opens a report's page, which must log no error and ask for nothing else."""
    faults = []

    def show(report, width=1100):
        path = tmp_path / "audit.html"
        path.write_bytes(audit_page(report).encode())
        page = browser.new_page(viewport={"width": width, "height": 800})
        page.on("pageerror", lambda error: faults.append(error))
        page.on("console", lambda message: faults.append(message.text))
        page.on("request", lambda r: r.url == path.as_uri() or faults.append(r.url))
        page.goto(path.as_uri())
        return page

    yield show
    assert not faults


@pytest.mark.parametrize("width", [320, 1100])
def test_hostile_names_stay_text_and_within_the_window(show, hostile_report, width):
    page = show(hostile_report, width)
    expect(page.locator("#rows tbody tr")).to_have_count(50)
    text = page.inner_text("main")
    assert all(name in text for name in HOSTILE if name.isprintable())
    assert "\\x1b[2J\\u202egnp.exe" in text
    assert page.evaluate("window.pwned") is None
    assert [page.locator(tag).count() for tag in ("img", "svg", "script")] == [0, 1, 2]
    assert page.evaluate("document.documentElement.scrollWidth") <= width


def test_the_page_of_a_ball_shows_witnesses_and_keeps_class_names_text(show):
    image = np.eye(4, dtype=np.float32)[None]
    rows = [
        BallRow(
            str(i), name, "evaded", BallWitness.from_inputs("PGD", "seven", 0.25, image / 2, image)
        )
        for i, name in enumerate(HOSTILE)
    ]
    rows.append(BallRow("10", 3, "proved", proof="bound"))
    report = BallReport.from_rows(
        "m", "t", rows, [AttackStats("PGD", 10, 10)], ["flat"], 1e-5, None, []
    )
    page = show(report, 320)
    assert page.evaluate("[...document.images].map(image => image.naturalWidth)") == [8] * 8
    assert HOSTILE[0] in page.inner_text("#rows")
    assert page.evaluate("window.pwned") is None
    assert page.evaluate("document.documentElement.scrollWidth") <= 320
    page.fill("#search", "bound")
    expect(page.locator("#rows tbody tr")).to_have_text(["10provedclass 3, by a bound"])


@pytest.mark.slow
def test_a_hundred_thousand_rows_can_be_filtered_and_paged(show):
    rows = [
        AuditedRow(f"file-{i}", 1, "evaded", Witness([f"Api{i % 1000}x"], []), 1)
        if i % 2
        else AuditedRow(f"file-{i}", 1, "proved", proof="bound")
        for i in range(100_000)
    ]
    page = show(AuditReport.from_rows("m", "t", rows, Counter(), 0.0, None, []))
    place, lines = page.locator("#place"), page.locator("#rows tbody tr")
    expect(place).to_have_text("1 to 50 of 100,000")
    page.select_option("#status", "proved")
    page.click("#next")
    expect(place).to_have_text("51 to 100 of 50,000")
    expect(lines.first).to_have_text("file-100provedby a bound")
    page.fill("#search", "api777X")
    expect(place).to_have_text("No row matches.")
    page.select_option("#status", "")
    expect(place).to_have_text("1 to 50 of 100")
    page.fill("#search", "file-99999")
    expect(lines).to_have_text(["file-99999evadedadd Api999x"])
    expect(page.locator("#next")).to_be_disabled()
