"""What proofs require of every naming rule, and audits that mix two different rules."""

import random
from collections import Counter
from itertools import combinations

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.oracle import random_rows
from support.seeds import noting_seed

from unswayed import Detector, Threat, UnswayedError, audit
from unswayed.perturbations.directions import columns_of_rewritten_groups
from unswayed.threats.naming import NAMING_RULES, NamingRule, is_exempt_name, naming_rule
from unswayed.threats.patterns import matches

FRAGMENTS = ["A", "W", "Ex", "_s", "_", "Zw", "@", "@4", ":", "#23", "WS2_32.dll:", "fopen", "x"]
names = st.lists(st.sampled_from(FRAGMENTS), max_size=5).map("".join)
patterns = st.lists(st.sampled_from([*FRAGMENTS, "*", "*", "*"]), max_size=3).map("".join)
every_built_in_rule = pytest.mark.parametrize(
    "rule", [naming_rule(None), *NAMING_RULES], ids=lambda rule: rule.name or "none"
)


@every_built_in_rule
@given(name=names)
def test_stems_meet_the_obligations(rule, name):
    stem = rule.stem(name)
    assert rule.stem(stem) == stem
    assert is_exempt_name(stem) == is_exempt_name(name)
    assert rule.stem("@" + name) == "@" + name
    for coarser in map(naming_rule, rule.coarser_rules):
        assert coarser.stem(stem) == coarser.stem(name)
    assert all(rule.stem(spelling) == stem for spelling in rule.unseen_spellings(stem))


@every_built_in_rule
@given(name=names, pattern=patterns)
def test_entries_meet_the_obligations(rule, name, pattern):
    assert rule.matches_some_spelling(name, rule.stem(name))
    for entry, stem in (pattern, "@" + name), ("@" + pattern, rule.stem(name)):
        assert rule.matches_some_spelling(entry, stem) == matches(entry, stem)
        assert rule.matches_every_spelling(entry, stem) == matches(entry, stem)


class ToyRule(NamingRule):
    """A rule that declares as little as possible."""

    def __init__(self, name, reduce, coarser_rules=(), reaches_unseen_names=True):
        self.name = name
        self.reduce = reduce
        self.coarser_rules = coarser_rules
        self.reaches_unseen_names = reaches_unseen_names

    def stem(self, name):
        return name if is_exempt_name(name) else self.reduce(name)


def sorted_letters(name):
    return "".join(sorted(name))


# Neither of "case" and "order" refines the other, and each of them refines "both".
TOY_RULES = [
    ToyRule("case", str.lower, ("both",)),
    ToyRule("order", sorted_letters),
    ToyRule("confined-case", str.lower, ("both",), reaches_unseen_names=False),
    ToyRule("confined-order", sorted_letters, reaches_unseen_names=False),
    ToyRule("both", lambda name: sorted_letters(name.lower())),
]
NAMES = ["ab", "AB", "ba", "BA", "cd", "CD", "dc", "@s"]
SAMPLES = [frozenset(s) for size in range(len(NAMES) + 1) for s in combinations(NAMES, size)]


@pytest.fixture
def toy_rules():
    for rule in TOY_RULES:
        NAMING_RULES.register(rule)
    yield
    for rule in TOY_RULES:
        NAMING_RULES.unregister(rule.name)


@pytest.mark.usefixtures("toy_rules")
def test_a_rule_that_declares_nothing_gets_the_strongest_attacker():
    def can_add(rule, name):
        return Threat.load({"naming": "order", "add": rule}).can_add(name)

    assert can_add({"features": ["ba"]}, "ab")
    assert not can_add({"features": ["ba"]}, "cd")
    assert can_add({"features": ["b*"]}, "ab")
    assert not can_add({"features": ["b*"]}, "@s")
    assert not can_add({"features": ["@*"]}, "ab")
    assert can_add({"except": ["ab", "a*"]}, "ab")
    assert not can_add({"except": ["*"]}, "ab")
    assert not can_add({"except": ["@*"]}, "@s")

    rule = naming_rule("order")
    assert rule.can_hide_from(naming_rule(None))
    assert rule.can_hide_from(naming_rule("both"))
    assert not rule.can_hide_from(rule)
    with pytest.raises(UnswayedError, match="cannot be exported"):
        rule.as_data()
    with pytest.raises(UnswayedError, match="neither a file nor a preset"):
        Threat.load("order")


@pytest.mark.usefixtures("toy_rules")
def test_a_rewritten_group_may_set_any_feature_of_an_unrelated_rule():
    threat = Threat.load({"naming": "order", "rewrite": [{"from": ["@s"], "to": ["ab"]}]})
    columns = columns_of_rewritten_groups(threat, Threat(naming="case"), ["ba", "@s"])
    assert columns == {"ab": {0}, "@s": {1}}


@pytest.mark.usefixtures("toy_rules", "few_trees")
@pytest.mark.parametrize("threat_rule", ["order", "confined-order"])
def test_an_added_name_may_set_any_feature_of_an_unrelated_rule(threat_rule):
    """Adding "AB" allows "BA", which sets the feature "ba". No stem of either rule shows that."""
    samples = [{"@s"}, {"@s", "BA"}] * 20
    labels = [1, 0] * 20
    detector = Detector({"naming": "case"}, method="normalized")
    detector.fit(samples, labels, validation=(samples, labels))
    threat = {"naming": threat_rule, "add": {"features": ["AB"]}}
    [row] = audit(detector, [{"@s"}], [1], threat).rows
    assert (row.status, row.witness and row.witness.add) == ("evaded", ["BA"])


def random_threat(rng, naming):
    document = {"naming": naming}
    for key in "add", "remove":
        if rng.random() < 0.6:
            document[key] = {"features": rng.sample(NAMES, 2), "budget": rng.choice([None, 1])}
    if rng.random() < 0.3:
        document["rewrite"] = [{"from": [rng.choice(NAMES)], "to": [rng.choice(NAMES)]}]
    return Threat.load(document)


@pytest.mark.usefixtures("toy_rules", "few_trees")
@pytest.mark.parametrize(
    ("model_rule", "threat_rule"),
    [
        ("case", "order"),
        ("case", "confined-order"),
        ("order", "confined-case"),
        ("case", "both"),
        ("both", "case"),
        ("both", "confined-case"),
    ],
)
@pytest.mark.slow
def test_nothing_false_is_proved_under_another_rule_than_the_models(model_rule, threat_rule):
    statuses = Counter()
    for seed in range(8):
        with noting_seed(seed):
            rng = random.Random(seed)
            known = [*rng.sample(NAMES[:-1], 4), "@s"]
            samples, labels = random_rows(rng, known)
            labels = [int(y or "@s" in x) for x, y in zip(samples, labels, strict=True)]
            detector = Detector({"naming": model_rule}, method="normalized", fpr=0.3)
            detector.fit(samples, labels, validation=(samples, labels))
            flags = detector.predict(SAMPLES)
            evading = [sample for sample, flag in zip(SAMPLES, flags, strict=True) if not flag]

            threat = random_threat(rng, threat_rule)
            malicious = rng.sample(samples, 20)
            report = audit(detector, malicious, [1] * len(malicious), threat)
            for sample, row in zip(malicious, report.rows, strict=True):
                statuses[row.status] += 1
                if row.status == "proved":
                    assert not any(threat.allows(sample, after, known) for after in evading)
    assert statuses["proved"] > 0
    assert statuses["evaded"] > 0
