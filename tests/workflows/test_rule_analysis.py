"""Tests of `unswayed rules`: the cost of each rule, and the suggested swap groups.

Exposure, merging and reversibility are checked against brute force on small random threats.
"""

import json
import random
import tomllib
from collections import Counter
from pathlib import Path

import pytest
from support.oracle import NAMES, ROWS, Oracle, random_mixed_threat, random_threat
from support.paths import EXAMPLES

import unswayed
from unswayed import Threat
from unswayed.data.rows import Row
from unswayed.data.table import Table, table_from_rows
from unswayed.report.rules import suggestions_toml
from unswayed.results.rules import MergedCounts
from unswayed.theory.reversibility import Reversibility
from unswayed.workflows.rule_analysis import costs
from unswayed.workflows.rule_analysis.exposure import Exposure
from unswayed.workflows.rule_analysis.merging import NormalizedTable
from unswayed.workflows.rule_analysis.suggestions import suggest_swap_groups


def small_table(rng, count=40):
    """Draw samples, and return them both as (names, label) pairs and as a table."""
    rows = [(row, i % 2) for i, row in enumerate(rng.choices(ROWS, k=count))]
    return rows, table_from_rows(
        (Row(str(i), y, features=list(x)) for i, (x, y) in enumerate(rows)), NAMES
    )


def any_threat(rng):
    return rng.choice([random_threat, random_mixed_threat])(rng)


def ambiguous(rows, form):
    """Return the indices of the samples whose `form` also occurs in the other class."""
    forms_by_label = [{form(x) for x, y in rows if y == label} for label in (0, 1)]
    return {i for i, (x, y) in enumerate(rows) if form(x) in forms_by_label[1 - y]}


def count_by_class(rows, chosen):
    labels = Counter(rows[i][1] for i in chosen)
    return MergedCounts(malicious=labels[1], benign=labels[0])


@pytest.mark.parametrize("seed", range(60))
@pytest.mark.slow
def test_exposed_samples_are_those_that_enumeration_finds(seed, monkeypatch):
    monkeypatch.setattr("unswayed.workflows.rule_analysis.exposure.MAX_REWRITE_STATES", 1024)
    rng = random.Random(seed)
    keys = any_threat(rng)
    rows, table = small_table(rng)
    oracle = Oracle(keys)
    exposure = Exposure(NormalizedTable(table, Threat.load(keys)))
    reached = {
        str(i): [str(j) for j, (z, y) in enumerate(rows) if not y and z in oracle.reachable(x)]
        for i, (x, label) in enumerate(rows)
        if label
    }
    expected = {row: (ids[0], len(ids)) for row, ids in reached.items() if ids}
    assert exposure.is_complete
    assert {
        row.id: (row.reaches, row.benign_rows) for row in exposure.exposed_samples()
    } == expected
    assert exposure.n_exposed == len(expected)
    uncovered = set(expected)
    for cause in exposure.causes():
        assert cause.reached_by == sum(cause.id in ids for ids in reached.values())
        assert cause.more == max(Counter(i for row in uncovered for i in reached[row]).values())
        uncovered -= {row for row in uncovered if cause.id in reached[row]}


@pytest.mark.parametrize("seed", range(30))
def test_merged_samples_are_those_with_equal_normal_forms(seed):
    rng = random.Random(seed)
    threat = Threat.load(random_mixed_threat(rng))
    rows, table = small_table(rng, 60)
    normalized = NormalizedTable(table, threat)

    def form(row):
        return frozenset(map(threat.normal_form, row))

    base = ambiguous(rows, form)
    assert normalized.merged_beyond(NormalizedTable(table, Threat())) == count_by_class(
        rows, base - ambiguous(rows, frozenset)
    )
    for source, target in threat.rewritten_groups:
        after = ambiguous(
            rows, lambda x, s=source, t=target: form(x) - s | t if s <= form(x) else form(x)
        )
        assert normalized.merged_by_rewrite(source, target) == count_by_class(rows, after - base)
        ignoring = ambiguous(rows, lambda x, s=source: form(x) - s)
        assert normalized.merged_by_ignoring(source) == count_by_class(rows, ignoring - base)
    for group, names in threat.by_group(NAMES).items():
        kept_apart = ambiguous(rows, lambda x, names=names: (form(x), x & names))
        assert normalized.merged_by_group().get(group, MergedCounts()) == count_by_class(
            rows, base - kept_apart
        )


@pytest.mark.parametrize("seed", range(40))
def test_a_rule_is_free_where_enumeration_can_undo_its_every_step(seed):
    rng = random.Random(seed)
    names = NAMES[-4:]
    keys = {"swap": [names[:2]] if seed % 3 == 0 else [], "rewrite": []}
    for key in "add", "remove":
        keys[key] = {"features": rng.sample(names, rng.randint(0, 4)), "except": []}
    for _ in range(2):
        one = rng.sample(names, rng.randint(1, 2))
        other = rng.sample(names, rng.randint(1, 2))
        keys["rewrite"] += [{"from": one, "to": other}, {"from": other, "to": one}]
    threat = Threat.load(keys)
    oracle = Oracle(keys)
    reversibility = Reversibility(threat)
    rows = [row for row in ROWS if row <= set(names)]

    def can_be_undone(**rule):
        alone = Oracle({"swap": keys["swap"], **rule})
        return all(x in oracle.reachable(z) for x in rows for z in alone.reachable(x))

    for number, rewrite in enumerate(keys["rewrite"]):
        assert reversibility.can_undo_rewrite(number) == can_be_undone(rewrite=[rewrite])
    for key, answer in (
        ("add", reversibility.can_undo_addition),
        ("remove", reversibility.can_undo_removal),
    ):
        for name in keys[key]["features"]:
            rule = {key: {"features": [name], "except": []}}
            assert answer(threat.normal_form(name)) == can_be_undone(**rule)


def test_a_cycle_is_free_only_where_what_it_loses_can_be_added():
    cycle = {"rewrite": [{"from": ["a"], "to": ["b"]}, {"from": ["b"], "to": ["a"]}]}
    assert Reversibility(Threat.load(cycle)).can_undo_rewrite(0) is False
    assert Reversibility(Threat.load(cycle | {"add": {}})).can_undo_rewrite(0) is True


def test_a_long_cycle_is_unknown_and_a_budget_is_never_free():
    cycle = [{"from": [f"f{i}"], "to": [f"f{(i + 1) % 11}"]} for i in range(11)]
    assert Reversibility(Threat.load({"rewrite": cycle})).can_undo_rewrite(0) is None
    assert Reversibility(Threat.load({"rewrite": cycle[1:]})).can_undo_rewrite(0) is False
    assert Reversibility(Threat.load({"add": {}, "remove": {}})).can_undo_addition("a") is True
    limited = Reversibility(Threat.load({"add": {"budget": 3}, "remove": {}}))
    assert (limited.can_undo_addition("a"), limited.can_undo_removal("a")) == (False, False)


@pytest.mark.slow
def test_the_command_reports_the_cost_of_each_rule(run, rows_file):
    Path("t.toml").write_text(
        'naming = "windows-api"\nswap = [["WinExec", "CreateService"]]\n[add]\n'
        '[remove]\nfeatures = ["Crypt*"]\n[[rewrite]]\nfrom = ["OpenProcess"]\nto = ["Sleep"]\n'
    )
    result = run("rules", rows_file, "--threat", "t.toml", "--json", "r.json")
    report = json.loads(Path("r.json").read_text())
    rules = {rule["kind"]: rule for rule in report["rules"]}
    assert result.status == 0
    assert {kind: rule["treatment"] for kind, rule in rules.items()} == {
        "naming": "free", "swap": "free", "add": "monotone", "remove": "free", "rewrite": "monotone"
    }  # fmt: skip
    assert rules["remove"]["features"] == ["CryptAcquireContext", "CryptEncrypt", "CryptGenKey"]
    assert rules["add"]["free_features"] == 3
    assert rules["add"]["certified_fnr_change"] < -0.05
    assert f"{100 * rules['add']['certified_fnr_change']:+.1f} points" in result.out
    assert "except in 3 features" in result.out
    assert "Give --threat" in run("rules", rows_file).err
    assert "Lp-ball threat" in run("rules", rows_file, "--threat", "linf:0.1").err


def test_many_rules_of_one_kind_need_only_one_more_fit(table, monkeypatch):
    fits = []
    fit = costs.fit_model
    monkeypatch.setattr(costs, "fit_model", lambda *call: fits.append(call) or fit(*call))
    monkeypatch.setattr(costs, "MAX_SAMPLES_PER_CLASS", 50)
    pairs = [table.names[i : i + 2] for i in range(0, 40, 2)]
    keys = {"swap": pairs[:10], "rewrite": [{"from": [a], "to": [b]} for a, b in pairs[10:]]}
    report = costs.measure_rule_costs(table, Threat.load(keys), 0.1, 0)
    assert len(fits) == 3
    assert [rule.left_out for rule in report.rules] == ["rule"] + ["kind"] * 10
    assert len(report.rules[0].groups) == 10
    assert report.notes == ["Exposure was checked in a random subset of 100 samples."]


def suggested_groups(table, names):
    """Get suggestions with the columns renamed to `names`, and return them by their real names."""
    groups = suggest_swap_groups(Table(table.X, table.y, names, table.ids), Threat(), 0).groups
    real = dict(zip(names, table.names, strict=True))
    return {frozenset(map(real.get, group.names)) for group in groups}


def test_suggestions_find_planted_aliases_by_name_and_by_samples_alone(table):
    aliases = {frozenset(g) for g in Threat.load("windows-api").by_group(table.names).values()}
    aliases = {group for group in aliases if len(group) > 1}
    assert suggested_groups(table, table.names) == aliases

    rng = random.Random(0)
    families = [rng.sample(range(60), 20) for _ in range(80)]
    rows = [
        Row(
            "",
            1,
            features=[f"{n}-{rng.choice('ab') if n < 6 else ''}" for n in f if rng.random() < 0.95],
        )
        for f in rng.choices(families, k=1500)
    ]
    planted = table_from_rows(rows)
    hidden = [str(i) for i in range(len(planted.names))]
    assert suggested_groups(planted, hidden) == {frozenset([f"{n}-a", f"{n}-b"]) for n in range(6)}


def test_suggestions_are_toml_whatever_the_names_and_apply_nothing(run, rows_file):
    stems = ['a"]\n[add]\n#x', "b\\\x1b[2Jx", "\U0001f600\u2028\x7fx"]
    table = table_from_rows(
        Row("", i % 2, features=[stem + "AW"[i % 2] for stem in stems]) for i in range(4)
    )
    text = suggestions_toml(suggest_swap_groups(table, Threat(), 0))
    assert tomllib.loads(text) == {"swap": [[stem + "A", stem + "W"] for stem in stems]}
    assert all(line.isprintable() for line in text.split("\n"))

    Path("t.toml").write_text(run("rules", rows_file, "--suggest").out)
    before = Path("t.toml").read_text()
    assert len(Threat.load("t.toml").swap) > 15
    assert tomllib.loads(run("rules", rows_file, "--suggest", "--threat", "t.toml").out) == {
        "swap": []
    }
    assert Path("t.toml").read_text() == before


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "threat", "max_fnr"), [("sms", "spam.toml", 0.1), ("drebin215", "android.toml", 0.7)]
)
def test_the_worked_examples(shared, name, threat, max_fnr, monkeypatch):
    monkeypatch.setattr("unswayed.training.trees.boosting.MAX_TREES", 100)
    table = unswayed.read_table(shared / f"tables/{name}.jsonl.xz")
    threat = EXAMPLES / threat
    report = costs.measure_rule_costs(table, Threat.load(threat), 0.05, 0)
    assert report.with_all.certified_fnr.value < max_fnr

    train, _, test = costs.by_normal_form(table, Threat.load(threat), 0)
    certified, natural = (
        unswayed.Detector(threat, method=method, free_share=0).fit(train)
        for method in ("certified", "natural")
    )
    certified_report = unswayed.audit(certified, test)
    natural_report = unswayed.audit(natural, test[test.y == 1][:60], row_time_limit=1)
    assert (
        certified_report.robust_fnr.upper
        == certified_report.fnr
        < max_fnr
        < natural_report.robust_fnr.lower
    )
