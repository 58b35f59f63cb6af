"""The recipe for adding a naming rule, followed with a toy rule that ignores letter case.

A built-in rule is one new file in src/unswayed/threats/naming/ that holds such a class and the call
to `register`. The tests check each audit status by enumerating every spelling of a few words.
"""

import random
from itertools import chain, combinations

import pandas as pd
import pytest
from sklearn.tree import DecisionTreeClassifier

import unswayed
from unswayed import Detector, Threat, UnswayedError
from unswayed.threats.naming import NAMING_RULES, NamingRule, is_exempt_name
from unswayed.threats.patterns import matches


class IgnoreCase(NamingRule):
    """Names that differ only in letter case are spellings of one feature."""

    name = "ignore-case"

    def stem(self, name):
        return name if is_exempt_name(name) else name.lower()

    # The rest is optional. This makes "ignore-case" a preset, which also allows any addition.
    preset = {"add": {}}  # noqa: RUF012

    def matches_some_spelling(self, entry, stem):
        """Make patterns precise. By default, each would match every name without an `@`."""
        if is_exempt_name(entry) or is_exempt_name(stem):
            return matches(entry, stem)
        return matches(entry.lower(), stem)

    def unseen_spellings(self, stem):
        """Suggest spellings with which an attack can hide a word from a model."""
        return [] if is_exempt_name(stem) else [stem.capitalize()]


@pytest.fixture
def registered():
    NAMING_RULES.register(IgnoreCase())
    yield
    NAMING_RULES.unregister(IgnoreCase.name)


SPELLINGS = {
    "rm": ["rm", "RM", "Rm", "rM"],
    "sh": ["sh", "SH", "Sh", "sH"],
    "ls": ["ls", "LS", "Ls", "lS"],
    "@Signed": ["@Signed"],
}
NAMES = list(chain(*SPELLINGS.values()))
TRAINING_NAMES = ["rm", "RM", "sh", "ls", "LS", "@Signed"]
# Each threat is paired with the words that it lets an attacker add.
THREATS = {
    "preset": ("ignore-case", set(SPELLINGS)),
    "swaps only": ({"naming": "ignore-case"}, set()),
    "name": ({"naming": "ignore-case", "add": {"features": ["Ls"]}}, {"ls"}),
    "pattern": ({"naming": "ignore-case", "add": {"features": ["S*"]}}, {"sh"}),
}
every_threat = pytest.mark.parametrize(("threat", "addable"), THREATS.values(), ids=THREATS)


def subsets(names):
    return [frozenset(s) for size in range(len(names) + 1) for s in combinations(names, size)]


def words_in(sample):
    return frozenset(word for word, names in SPELLINGS.items() if sample.intersection(names))


def training_data():
    """Malware uses rm or sh, and is suspect even without them unless it has ls or a signature."""
    samples = random.Random(0).choices(subsets(TRAINING_NAMES), k=400)
    weights = {"rm": 2, "sh": 2, "ls": -2, "@Signed": -1}
    labels = [int(sum(weights[word] for word in words_in(sample)) >= 0) for sample in samples]
    return samples, labels


def true_statuses(predict, samples, addable):
    """Return the status of each malicious sample, from predictions on every set of spellings."""
    every_sample = subsets(NAMES)
    is_flagged = dict(zip(every_sample, predict(every_sample), strict=True))
    evading_words = {words_in(sample) for sample in every_sample if not is_flagged[sample]}

    def status(sample):
        if not is_flagged[sample]:
            return "missed"
        words = words_in(sample)
        can_evade = any(words <= evading <= words | addable for evading in evading_words)
        return "evaded" if can_evade else "proved"

    return list(map(status, samples))


def check_witnesses(report, samples, predict, addable):
    for sample, row in zip(samples, report.rows, strict=True):
        if row.status == "evaded":
            after = frozenset(row.witness.applied_to(sample))
            assert words_in(sample) <= words_in(after) <= words_in(sample) | addable
            assert not predict([after])[0]


@pytest.mark.usefixtures("registered")
def test_the_rule_is_a_value_of_naming_and_a_preset():
    threat = Threat.load("ignore-case")
    assert threat == Threat.load({"naming": "ignore-case", "add": {}})
    assert threat.normal_form("RM") == "rm"
    assert threat.describe() == (
        "An attacker may add any feature, and swap a name for another spelling (ignore-case)."
    )


@pytest.mark.usefixtures("registered", "few_trees")
@every_threat
def test_a_detector_is_certified_under_the_rule(threat, addable, tmp_path):
    samples, labels = training_data()
    trained = Detector(threat, fpr=0.3).fit(samples, labels, validation=(samples, labels))
    trained.save(tmp_path / "model.unswayed")
    detector = unswayed.load(tmp_path / "model.unswayed")

    malicious = subsets(["Rm", "sh", "SH", "lS", "@Signed"])
    expected = true_statuses(detector.predict, malicious, addable)
    report = unswayed.audit(detector, malicious, [1] * len(malicious))
    assert [row.status for row in report.rows] == expected
    check_witnesses(report, malicious, detector.predict, addable)
    floors = detector.floor(malicious)
    assert floors.tolist() == trained.floor(malicious).tolist()
    certified = {status for status, floor in zip(expected, floors, strict=True) if floor > 0}
    assert certified == {"proved"}


@pytest.mark.usefixtures("registered")
@every_threat
def test_an_ordinary_model_is_audited_under_the_rule(threat, addable):
    def as_frame(samples):
        rows = [[int(name in sample) for name in TRAINING_NAMES] for sample in samples]
        return pd.DataFrame(rows, columns=TRAINING_NAMES)

    def predict(samples):
        return model.predict(as_frame(samples))

    samples, labels = training_data()
    model = DecisionTreeClassifier(random_state=0).fit(as_frame(samples), labels)

    malicious = subsets(TRAINING_NAMES)
    expected = true_statuses(predict, malicious, addable)
    report = unswayed.audit(model, as_frame(malicious), [1] * len(malicious), threat)
    assert [row.status for row in report.rows] == expected
    check_witnesses(report, malicious, predict, addable)
    assert "evaded" in expected
    assert ("proved" in expected) == ("ls" not in addable)


@pytest.mark.usefixtures("few_trees")
def test_a_model_is_refused_where_its_rule_is_not_registered(tmp_path):
    samples, labels = training_data()
    NAMING_RULES.register(IgnoreCase())
    try:
        detector = Detector("ignore-case").fit(samples, labels, validation=(samples, labels))
        detector.save(tmp_path / "model.unswayed")
    finally:
        NAMING_RULES.unregister(IgnoreCase.name)
    with pytest.raises(UnswayedError, match="refused: Invalid enum value 'ignore-case'"):
        unswayed.load(tmp_path / "model.unswayed")
