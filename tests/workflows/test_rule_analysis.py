"""What each rule of a threat costs, and suggestions of further rules."""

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
from unswayed.data.table import Table, table_of
from unswayed.report.rules import suggestions_toml
from unswayed.results.rules import Merged
from unswayed.theory.reversibility import Reversibility
from unswayed.workflows.rule_analysis import costs
from unswayed.workflows.rule_analysis.exposure import Reach
from unswayed.workflows.rule_analysis.merging import Forms
from unswayed.workflows.rule_analysis.suggestions import suggest


def small_table(rng, count=40):
    rows = [(row, i % 2) for i, row in enumerate(rng.choices(ROWS, k=count))]
    return rows, table_of(
        (Row(str(i), y, features=list(x)) for i, (x, y) in enumerate(rows)), NAMES
    )


def any_threat(rng):
    return rng.choice([random_threat, random_mixed_threat])(rng)


def mixed(rows, form):
    labels = [{form(x) for x, y in rows if y == label} for label in (0, 1)]
    return {i for i, (x, y) in enumerate(rows) if form(x) in labels[1 - y]}


def counts(rows, chosen):
    labels = Counter(rows[i][1] for i in chosen)
    return Merged(labels[1], labels[0])


@pytest.mark.parametrize("seed", range(60))
def test_exposed_rows_are_those_that_enumeration_finds(seed, monkeypatch):
    monkeypatch.setattr("unswayed.workflows.rule_analysis.exposure.MAX_REWRITE_STATES", 1024)
    rng = random.Random(seed)
    keys, (rows, table) = any_threat(rng), small_table(rng)
    oracle, reach = Oracle(keys), Reach(Forms(table, Threat.load(keys)))
    reached = {
        str(i): [str(j) for j, (z, y) in enumerate(rows) if not y and z in oracle.reachable(x)]
        for i, (x, label) in enumerate(rows)
        if label
    }
    expected = {row: (ends[0], len(ends)) for row, ends in reached.items() if ends}
    assert reach.is_complete
    assert {row.id: (row.reaches, row.benign_rows) for row in reach.exposed()} == expected
    assert reach.count == len(expected)
    left = set(expected)
    for cause in reach.causes():
        assert cause.reached_by == sum(cause.id in ends for ends in reached.values())
        assert cause.more == max(Counter(end for row in left for end in reached[row]).values())
        left -= {row for row in left if cause.id in reached[row]}


@pytest.mark.parametrize("seed", range(30))
def test_merged_rows_are_those_with_equal_normal_forms(seed):
    rng = random.Random(seed)
    threat, (rows, table) = Threat.load(random_mixed_threat(rng)), small_table(rng, 60)
    forms = Forms(table, threat)

    def form(row):
        return frozenset(map(threat.normal_form, row))

    base = mixed(rows, form)
    assert forms.merged_beyond(Forms(table, Threat())) == counts(
        rows, base - mixed(rows, frozenset)
    )
    for source, target in threat.rewritten_groups:
        after = mixed(
            rows, lambda x, s=source, t=target: form(x) - s | t if s <= form(x) else form(x)
        )
        assert forms.merged_by_rewrite(source, target) == counts(rows, after - base)
        blind = mixed(rows, lambda x, s=source: form(x) - s)
        assert forms.merged_by_ignoring(source) == counts(rows, blind - base)
    for group, names in threat.by_group(NAMES).items():
        spelt = mixed(rows, lambda x, names=names: (form(x), x & names))
        assert forms.merged_by_group().get(group, Merged()) == counts(rows, base - spelt)


@pytest.mark.parametrize("seed", range(40))
def test_a_rule_is_free_where_enumeration_can_undo_its_every_step(seed):
    rng = random.Random(seed)
    names = NAMES[-4:]
    keys = {"swap": [names[:2]] * (seed % 3 == 0), "rewrite": []}
    for key in "add", "remove":
        keys[key] = {"features": rng.sample(names, rng.randint(0, 4)), "except": []}
    for _ in range(2):
        one, other = rng.sample(names, rng.randint(1, 2)), rng.sample(names, rng.randint(1, 2))
        keys["rewrite"] += [{"from": one, "to": other}, {"from": other, "to": one}]
    threat, oracle = Threat.load(keys), Oracle(keys)
    answers, rows = Reversibility(threat), [row for row in ROWS if row <= set(names)]

    def can_be_undone(**rule):
        alone = Oracle({"swap": keys["swap"], **rule})
        return all(x in oracle.reachable(z) for x in rows for z in alone.reachable(x))

    for number, rewrite in enumerate(keys["rewrite"]):
        assert answers.of_rewrite(number) == can_be_undone(rewrite=[rewrite])
    for key, answer in ("add", answers.of_addition), ("remove", answers.of_removal):
        for name in keys[key]["features"]:
            rule = {key: {"features": [name], "except": []}}
            assert answer(threat.normal_form(name)) == can_be_undone(**rule)


def test_a_cycle_is_free_only_where_what_it_loses_can_be_added():
    cycle = {"rewrite": [{"from": ["a"], "to": ["b"]}, {"from": ["b"], "to": ["a"]}]}
    assert Reversibility(Threat.load(cycle)).of_rewrite(0) is False
    assert Reversibility(Threat.load(cycle | {"add": {}})).of_rewrite(0) is True


def test_a_long_cycle_is_unknown_and_a_budget_is_never_free():
    cycle = [{"from": [f"f{i}"], "to": [f"f{(i + 1) % 11}"]} for i in range(11)]
    assert Reversibility(Threat.load({"rewrite": cycle})).of_rewrite(0) is None
    assert Reversibility(Threat.load({"rewrite": cycle[1:]})).of_rewrite(0) is False
    assert Reversibility(Threat.load({"add": {}, "remove": {}})).of_addition("a") is True
    limited = Reversibility(Threat.load({"add": {"budget": 3}, "remove": {}}))
    assert (limited.of_addition("a"), limited.of_removal("a")) == (False, False)


def test_the_command_prices_each_rule(run, rows_file):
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
    assert "A ball" in run("rules", rows_file, "--threat", "linf:0.1").err


def test_fits_go_by_kind_of_rule(table, monkeypatch):
    fits, fit = [], costs.fit_model
    monkeypatch.setattr(costs, "fit_model", lambda *call: fits.append(call) or fit(*call))
    monkeypatch.setattr(costs, "MAX_ROWS_PER_CLASS", 50)
    pairs = [table.names[i : i + 2] for i in range(0, 40, 2)]
    keys = {"swap": pairs[:10], "rewrite": [{"from": [a], "to": [b]} for a, b in pairs[10:]]}
    report = costs.price_rules(table, Threat.load(keys), 0.1, 0)
    assert len(fits) == 3
    assert [rule.left_out for rule in report.rules] == ["rule"] + ["kind"] * 10
    assert len(report.rules[0].groups) == 10
    assert report.notes == ["Reach was tried within a random sample of 100 rows."]


def found_pairs(table, names):
    groups = suggest(Table(table.X, table.y, names, table.ids), Threat(), 0).groups
    real = dict(zip(names, table.names, strict=True))
    return {frozenset(map(real.get, group.names)) for group in groups}


def test_suggestions_find_planted_twins_by_name_and_by_rows_alone(table):
    twins = {frozenset(g) for g in Threat.load("windows-api").by_group(table.names).values()}
    twins = {group for group in twins if len(group) > 1}
    assert found_pairs(table, table.names) == twins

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
    planted = table_of(rows)
    hidden = [str(i) for i in range(len(planted.names))]
    assert found_pairs(planted, hidden) == {frozenset([f"{n}-a", f"{n}-b"]) for n in range(6)}


def test_suggestions_are_toml_whatever_the_names_and_apply_nothing(run, rows_file):
    stems = ['a"]\n[add]\n#x', "b\\\x1b[2Jx", "\U0001f600\u2028\x7fx"]
    table = table_of(
        Row("", i % 2, features=[stem + "AW"[i % 2] for stem in stems]) for i in range(4)
    )
    text = suggestions_toml(suggest(table, Threat(), 0))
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
    ("name", "threat", "most"), [("sms", "spam.toml", 0.1), ("drebin215", "android.toml", 0.7)]
)
def test_the_worked_examples(shared, name, threat, most, monkeypatch):
    monkeypatch.setattr("unswayed.training.boosting.MAX_TREES", 100)
    table, threat = unswayed.read_table(shared / f"tables/{name}.jsonl.xz"), EXAMPLES / threat
    report = costs.price_rules(table, Threat.load(threat), 0.05, 0)
    assert report.with_all.certified_fnr.value < most

    train, _, test = costs.by_normal_form(table, Threat.load(threat), 0)
    certified, natural = (
        unswayed.Detector(threat, method=method, free_share=0).fit(train)
        for method in ("certified", "natural")
    )
    ours = unswayed.audit(certified, test)
    theirs = unswayed.audit(natural, test[test.y == 1][:60], row_time_limit=1)
    assert ours.robust_fnr.upper == ours.fnr < most < theirs.robust_fnr.lower
