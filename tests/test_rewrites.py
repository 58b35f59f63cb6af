"""Rewrites in the audit, the attacks and training. test_guarantee.py has them under naming too."""

import json
import random
import zipfile
from collections import Counter
from functools import partialmethod
from itertools import combinations

import numpy as np
import pytest
import torch
from support.zoo import NAMES, SPACE, SWAPS, specimen
from torch import nn

import unswayed
from unswayed import Detector, Threat, UnswayedError, audit
from unswayed.attacks import GreedyByGrad, GreedyByGroup, Meta
from unswayed.auditing import portfolio
from unswayed.threats.moves import Freedom
from unswayed.threats.rewriting import Rewriter
from unswayed.threats.unions import one_way_unions

COPY = {"rewrite": [{"from": ["CopyFile"], "to": ["ReadFile", "WriteFile"]}]}
ROWS = [frozenset(np.array(NAMES)[row > 0].tolist()) for row in SPACE]
NUMBERS = {row: number for number, row in enumerate(ROWS)}


def mixed_threat(rng):
    threat = {"swap": rng.choice([[], SWAPS[:1]])}
    for key in "add", "remove":
        if rng.random() < 0.6:
            threat[key] = {"features": rng.sample(NAMES, rng.choice([1, 3]))}
            threat[key] |= rng.choice([{}, {"budget": 1}, {"budget": 2}])
    sizes = [(rng.choice([1, 1, 2]), rng.choice([0, 1, 1, 2])) for _ in range(rng.randint(1, 5))]
    rules = [{"from": rng.sample(NAMES, a), "to": rng.sample(NAMES, b)} for a, b in sizes]
    return threat | {"rewrite": rules}


def reachable(start, threat):
    """One literal step at a time, without the package."""
    swaps = list(map(frozenset, threat["swap"]))

    def group(name):
        return next((g for g in swaps if name in g), frozenset([name]))

    def movable(key):
        return {n for name in threat.get(key, {}).get("features", ()) for n in group(name)}

    def steps(row, adds, removes):
        for name in movable("add") if adds else ():
            yield row | {name}, adds - (adds < 9), removes
        for name in movable("remove") if removes else ():
            yield row - {name}, adds, removes - (removes < 9)
        for both in filter(row.intersection, swaps):
            yield from ((row - both | set(some), adds, removes) for some in (*both, both))
        for rule in threat["rewrite"]:
            if all(row & group(name) for name in rule["from"]):
                yield row.difference(rule["from"]).union(rule["to"]), adds, removes

    budgets = (threat.get(key, {}).get("budget", 9) for key in ("add", "remove"))  # 9 is none
    seen, pending = set(), [(start, *budgets)]
    while pending:
        if (state := pending.pop()) not in seen:
            seen.add(state)
            pending += steps(*state)
    return {NUMBERS[row] for row, _, _ in seen}


def outcomes(kind, seeds):
    """Each flagged row's status beside the truth. Witnesses are checked on the way."""
    case = specimen(kind)
    for seed in seeds:
        rng = random.Random(f"{kind} {seed}")
        threat, starts = mixed_threat(rng), rng.sample(np.flatnonzero(case.flags).tolist(), 20)
        rows, labels = case.form(SPACE[starts]), np.ones(len(starts), int)
        report = audit(case.model, rows, labels, threat, feature_names=NAMES, **case.options)
        for start, result in zip(starts, report.rows, strict=True):
            passes = {end for end in reachable(ROWS[start], threat) if not case.flags[end]}
            if witness := result.witness:
                after = Threat.load(threat).replay(ROWS[start], witness.steps)
                assert after == witness.applied_to(ROWS[start])
                assert NUMBERS[frozenset(after)] in passes
            yield result.status, "evaded" if passes else "proved"


@pytest.mark.parametrize("kind", ["logistic", "lightgbm", "forest", "one logit"])
@pytest.mark.parametrize("enumerates", [True, False])
def test_every_status_equals_enumeration(kind, enumerates, monkeypatch):
    if not enumerates:
        monkeypatch.setattr(portfolio, "reachable_rows", lambda *_: None)
    assert set(outcomes(kind, range(8))) == {("evaded", "evaded"), ("proved", "proved")}


def test_past_the_limit_rows_are_searched_and_no_proof_is_false(monkeypatch):
    monkeypatch.setattr(Rewriter, "bases", partialmethod(Rewriter.bases, most=1))
    pairs = Counter(outcomes("lightgbm", range(25)))
    assert pairs["proved", "evaded"] == 0
    assert min(pairs["unknown", "proved"], pairs["proved", "proved"]) > 0
    assert pairs["evaded", "evaded"] > 9 * pairs["unknown", "evaded"]


def test_too_many_rewrites_give_unknown_and_say_so():
    """Each of 12 features has a twin, which the model likes as little. 4,096 rows are in reach."""
    old, new = ([f"{prefix}{i}" for i in range(12)] for prefix in "ab")
    threat = {"rewrite": [{"from": [a], "to": [b]} for a, b in zip(old, new, strict=True)]}
    row = np.repeat([[1, 0]], 12, axis=1)
    report = audit(lambda X: X.sum(axis=1) - 11.5, row, [1], threat, feature_names=old + new)
    assert report.rows[0].status == "unknown"
    assert any("over 1,024 others" in note for note in report.notes)
    with pytest.raises(UnswayedError, match="too many to try"):
        Threat.load(threat).allows(old, ["c"])


def test_a_cycle_of_rewrites_is_no_swap():
    threat = Threat.load({"rewrite": [{"from": ["a"], "to": ["b"]}, {"from": ["b"], "to": ["a"]}]})
    assert threat.allows("a", "b")
    assert threat.allows("ab", "a")
    assert not threat.allows("a", "ab")


def step(move, add="", remove="", rewrite=None):
    return {"move": move, "add": list(add), "remove": list(remove), "rewrite": rewrite}


STRICT = {
    "swap": [["s", "t"]],
    "add": {"features": ["b", "x"], "budget": 1},
    "remove": {"features": ["c"]},
    "rewrite": [{"from": ["a", "b"], "to": ["c", "d"]}],
}


def test_the_checker_replays_steps_in_order():
    steps = [step("add", "b"), step("rewrite", "cd", "ab", 1), step("remove", remove="c")]
    assert Threat.load(STRICT).replay("as", [*steps, step("swap", "t", "s")]) == ["d", "t"]


@pytest.mark.parametrize(
    "steps",
    [
        [step("rewrite", "cd", "a", 1)],
        [step("add", "b"), step("rewrite", "cd", "a", 1)],
        [step("add", "b"), step("rewrite", "c", "ab", 1)],
        [step("add", "b"), step("rewrite", "cdx", "ab", 1)],
        [step("add", "b"), step("rewrite", "cd", "abs", 1)],
        [step("add", "b"), step("rewrite", "cd", "ab", 2)],
        [step("add", "b"), step("rewrite", "cd", "ab", 1), step("add", "b")],
        [step("add", "bx")],
        [step("add", "d")],
        [step("add", "b", "a")],
        [step("remove", remove="a")],
        [step("remove", remove="c")],
        [step("swap", "b")],
        [step("swap", remove="s")],
        [{"move": "teleport"}],
    ],
)
def test_the_checker_refuses_a_step_that_the_threat_does_not_allow(steps):
    with pytest.raises(UnswayedError, match="step"):
        Threat.load(STRICT).replay("as", steps)


@pytest.mark.parametrize("seed", range(30))
def test_no_reachable_row_moves_a_union_against_its_way(seed):
    rng = random.Random(seed)
    document = mixed_threat(rng)
    threat = Threat.load(document)
    forms = sorted(set(map(threat.normal_form, NAMES)))
    chosen = [[forms.index(group) for group in union] for union in one_way_unions(threat, forms)]
    unions = [*chosen, *combinations(range(len(forms)), 2)]
    freedom = Freedom.own(threat, forms, unions)
    rises, falls = (np.array(way[len(forms) :]) for way in (freedom.rises, freedom.falls))
    assert not (rises & falls)[: len(chosen)].any()
    members = [[forms.index(threat.normal_form(n)) in union for union in unions] for n in NAMES]
    is_set = SPACE @ np.array(members) > 0
    for start in rng.sample(range(len(ROWS)), 25):
        ends = is_set[list(reachable(ROWS[start], document))]
        assert not (ends & ~is_set[start] & ~rises).any()
        assert not (~ends & is_set[start] & ~falls).any()


def copiers():
    rows = [{"CopyFile", "Sleep"}, {"CopyFile"}, {"Sleep"}, {"Beep"}] * 30
    return rows, [1, 1, 0, 0] * 30


def fit(rows, labels, threat, **options):
    detector = Detector(threat, **{"free_share": 0} | options)
    return detector.fit(rows, labels, validation=(rows, labels))


@pytest.mark.parametrize("options", [{}, {"model": "mlp", "epochs": 40}], ids=["trees", "mlp"])
def test_certified_proves_rows_that_a_blind_detector_cannot(options, small_networks):
    (rows, labels), threat = copiers(), COPY | {"add": {}}
    seeing = fit(rows, labels, threat, **options)
    blind = fit([row - {"CopyFile"} for row in rows], labels, threat, **options)
    assert audit(blind, rows, labels).robust_fnr.lower == 1
    report = audit(seeing, rows, labels)
    assert (report.robust_fnr.upper, report.fpr) == (0, 0)
    assert (seeing.floor([{"CopyFile"}, {"ReadFile", "WriteFile"}]) > 0).all()


def test_a_model_fitted_without_the_rewrite_is_evaded_by_it():
    rows, labels = copiers()
    [row] = audit(fit(rows, labels, "add"), rows[:1], [1], COPY | {"add": {}}).rows
    assert [(s.move, s.rewrite) for s in row.witness.steps] == [("rewrite", 1)]
    assert (row.witness.add, row.witness.remove) == (["ReadFile", "WriteFile"], ["CopyFile"])


def test_the_commands_keep_unions_and_steps(run, tmp_path):
    rows = [{"label": y, "features": sorted(row)} for row, y in zip(*copiers(), strict=True)]
    (tmp_path / "r.jsonl").write_text("\n".join(map(json.dumps, rows)))
    rule = '[add]\n[[rewrite]]\nfrom = ["CopyFile"]\nto = ["ReadFile", "WriteFile"]'
    (tmp_path / "t.toml").write_text(rule)
    for method in "certified", "natural":
        train = "train", "r.jsonl", "--validation", "r.jsonl", "--threat", "t.toml"
        assert run(*train, "--method", method, "-o", method).status == 0
    assert run("scan", "certified", "r.jsonl", "--json").lines[0]["certified"]
    assert "CopyFile" in run("scan", "certified", "r.jsonl", "--explain").out
    shown = run("audit", "natural", "r.jsonl", "--json", "a.json", "--html", "a.html")
    assert "rewrite" in shown.out
    witness = json.loads((tmp_path / "a.json").read_text())["rows"][1]["witness"]
    after = Threat.load("t.toml").replay(["CopyFile"], witness["steps"])
    assert after == ["ReadFile", "WriteFile"]


@pytest.mark.parametrize(("unions", "cause"), [([0], "can lower the core"), ([99], "lacks")])
def test_a_file_whose_unions_were_changed_is_refused(unions, cause, tmp_path):
    fit(*copiers(), COPY | {"add": {}}).save(tmp_path / "m")
    assert unswayed.load(tmp_path / "m").floor([{"CopyFile"}])[0] > 0
    document = json.loads(zipfile.Path(tmp_path / "m", "model.json").read_text("utf-8"))
    document["unions"] = [unions] * len(document["unions"])
    with zipfile.ZipFile(tmp_path / "m", "w") as archive:
        archive.writestr("model.json", json.dumps(document))
    with pytest.raises(UnswayedError, match=cause):
        unswayed.load(tmp_path / "m")


def linear(*weights):
    module = nn.Linear(len(weights), 1)
    module.weight.data[0], module.bias.data[0] = torch.tensor(weights), 0
    return module


@pytest.mark.parametrize("attack", [GreedyByGrad(), GreedyByGroup(), Meta()], ids=repr)
@pytest.mark.parametrize(
    ("threat", "after"),
    [
        ({}, "c"),
        ({"add": {"features": ["d"]}}, "e"),
        ({"add": {"features": ["d"], "budget": 1}}, "e"),
        ({"add": {"features": ["d"], "budget": 0}}, "c"),
        ({"swap": [["c", "f"]]}, "f"),
    ],
    ids=str,
)
def test_an_attack_chains_rewrites_with_the_other_moves(attack, threat, after):
    rules = [{"from": list(a), "to": [b]} for a, b in (("a", "b"), ("b", "c"), ("cd", "e"))]
    module, row = linear(5.0, 4, 3, 1, 1, 2), torch.eye(6)[:1]
    result = attack(module, row, torch.ones(1), threat | {"rewrite": rules}, list("abcdef"))
    assert result.inputs.equal(torch.eye(6)[None, "abcdef".index(after)])


@pytest.mark.parametrize("method", ["adversarial", "unified", "trades"])
def test_adversarial_training_learns_where_a_rewrite_leads(method, small_networks):
    """Benign rows write files, so a model that never met the rewrite takes that for a good sign."""
    rows = [{"CopyFile"}, {"ReadFile", "Beep"}, {"WriteFile", "Beep"}, {"WriteFile"}] * 4
    labels, options = [1, 0, 0, 0] * 4, {"method": method, "epochs": 20}
    reports = [audit(fit(rows, labels, t, **options), rows, labels, COPY) for t in ({}, COPY)]
    assert [(r.fnr, r.robust_fnr.upper) for r in reports] == [(0, 1), (0, 0)]
