"""CatBoost's models are converted exactly, and nothing is proved that its statistics could undo."""

import io
import json
import re
from pathlib import Path

import catboost
import numpy as np
import pandas as pd
import pytest
from scipy.sparse import csr_matrix
from sklearn.compose import make_column_transformer
from sklearn.model_selection import FixedThresholdClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from support import booster_tables as tables
from support import conversions, zoo
from support.booster_tables import (
    FRAME,
    MOVE_MACHINE,
    MOVE_NUMBERS,
    MOVE_PACKER,
    ONE_ADDITION,
    PACKERS,
    Y,
    audit_files,
    checked_audit,
    is_decided,
    statuses,
)
from support.conversions import ALL_MALICIOUS, ROWS, true_statuses

from unswayed import UnswayedError, audit
from unswayed.adapters.libraries.catboost import CatBoostAdapter
from unswayed.adapters.libraries.catboost.convert import to_member
from unswayed.adapters.libraries.catboost.dump import CatBoostDump
from unswayed.adapters.model_files import load_foreign_model
from unswayed.data.arrays import as_table

ADAPTER = CatBoostAdapter()
NUMBERS = tables.NUMBERS.to_numpy()
CATEGORICAL = ["packer", "machine"]
POLICIES = ["SymmetricTree", "Depthwise", "Lossguide"]
OPTIONS = {
    "iterations": 8,
    "depth": 3,
    "learning_rate": 0.5,
    "thread_count": 1,
    "verbose": False,
    "allow_writing_files": False,
}


def classifier(**options):
    return catboost.CatBoostClassifier(**OPTIONS | options)


def assert_same_scores(model, batch, sign=1):
    member = ADAPTER.convert_component(model, batch, sign)
    scores = member.predictor.score(member.preprocessor.transform(batch))
    expected = model.predict_proba(batch)[:, 1 if sign > 0 else 0]
    assert np.ptp(expected) > 0.1
    np.testing.assert_allclose(member.link(scores), expected, atol=1e-9)
    return member


def edge_cases(model):
    """Return samples on both sides of where rounding to float32 takes a number over a border."""
    borders = np.float32(CatBoostDump(model).borders)
    borders = borders[np.abs(borders) < 1e30]
    ties = (borders + np.float64(np.nextafter(borders, np.float32(np.inf)))) / 2
    cells = [*borders, *ties, *np.nextafter(ties, -np.inf), *np.nextafter(ties, np.inf)]
    return np.random.default_rng(1).choice([*cells, np.nan, 0, -1e300, 1e300], (2000, 2))


@pytest.mark.filterwarnings("ignore:overflow encountered in cast")
@pytest.mark.parametrize("policy", POLICIES)
@pytest.mark.parametrize(
    "options", [{"nan_mode": "Min"}, {"nan_mode": "Max"}, {"loss_function": "MultiClass"}], ids=str
)
def test_numeric_splits_are_exact_at_every_border(policy, options):
    model = classifier(grow_policy=policy, **options).fit(NUMBERS, Y)
    model.set_scale_and_bias(0.7, [0.1, 0.4] if "loss_function" in options else 0.3)
    for form, sign in (np.asarray, 1), (csr_matrix, 1), (pd.DataFrame, -1):
        assert_same_scores(model, form(edge_cases(model)), sign)


@pytest.mark.parametrize("policy", POLICIES)
@pytest.mark.parametrize("one_hot_max_size", [2, 3, 10])
def test_an_output_depends_on_its_sources_alone(policy, one_hot_max_size):
    options = {"grow_policy": policy, "one_hot_max_size": one_hot_max_size, "iterations": 25}
    model = classifier(cat_features=CATEGORICAL, **options).fit(FRAME, Y)
    samples = FRAME.assign(packer=FRAME["packer"].where(FRAME.index % 9 > 0, "new"))
    preprocessor = assert_same_scores(model, samples).preprocessor
    outputs = preprocessor.transform(samples)
    for column, name in enumerate(samples):
        shuffled = preprocessor.transform(samples.assign(**{name: np.roll(samples[name], 1)}))
        has_changed = ~np.isclose(shuffled, outputs, equal_nan=True).all(axis=0)
        assert has_changed.any()
        assert preprocessor.sources[has_changed].toarray()[:, column].all()


def test_a_one_hot_split_is_a_lookup_only_if_its_category_is_listed():
    model = classifier(cat_features=CATEGORICAL, one_hot_max_size=10).fit(FRAME, Y)

    def count_lookups(packers):
        sample = FRAME[: len(packers)].assign(packer=packers)
        preprocessor = to_member(CatBoostDump(model), sample, 1, is_listed=True).preprocessor
        on_packer = preprocessor.single_sources() == 0
        return preprocessor.is_lookup[on_packer].sum(), on_packer.sum()

    n_lookups, n_splits = count_lookups([*PACKERS, "new"])
    assert n_lookups == n_splits > 1
    assert count_lookups(["new"])[0] == 0
    # A category that the model tests for cannot stand for the unseen ones.
    assert [count_lookups([packer])[0] for packer in PACKERS] == [0] * len(PACKERS)
    assert sum(count_lookups([packer, "new"])[0] for packer in PACKERS) == n_splits


def with_text(frame):
    words = np.where(Y[: len(frame)] ^ (frame.index % 5 == 0), "free prize now", "see you soon")
    return frame.assign(subject=words)


@pytest.mark.parametrize("policy", POLICIES[:2])
def test_text_and_embeddings_are_computed_by_catboost(policy):
    vectors = np.random.default_rng(0).normal(Y[:, None], 1, (400, 2))
    samples = with_text(FRAME).assign(vector=list(vectors))
    kinds = {"text_features": ["subject"], "embedding_features": ["vector"]}
    model = classifier(cat_features=CATEGORICAL, grow_policy=policy, **kinds).fit(samples, Y)
    assert assert_same_scores(model, samples).preprocessor.sources[:, 4:].nnz


def test_only_numbers_are_evidence_of_numbers():
    gaps = np.where(np.isnan(NUMBERS[:, 0]), np.nan, NUMBERS[:, 0] > 0.5)
    model = classifier(iterations=20).fit(np.c_[gaps, NUMBERS[:, 1] > 1, NUMBERS[:, 1]], Y)
    assert ADAPTER.column_kinds(model, 3, None).numeric == {2}


WITH_UNSEEN = {"packer": [*PACKERS, "new"], "machine": [0, 3, 7, 8, 100]}


def checked(model, frame, threat, **options):
    def is_malicious(rows):
        return model.predict(rows, prediction_type="Class").ravel() == 1

    return checked_audit(model, frame, threat, is_malicious, WITH_UNSEEN, **options)


@pytest.mark.parametrize("policy", POLICIES[:2])
@pytest.mark.parametrize("threat", [MOVE_NUMBERS, MOVE_PACKER, MOVE_MACHINE, ONE_ADDITION], ids=str)
def test_numbers_and_one_hot_categories_are_audited_exactly(policy, threat):
    model = classifier(cat_features=CATEGORICAL, one_hot_max_size=10, grow_policy=policy)
    assert is_decided(checked(model.fit(FRAME, Y), FRAME, threat))


def test_statistics_are_no_obstacle_until_their_columns_move():
    model = classifier(cat_features=CATEGORICAL, max_ctr_complexity=1).fit(FRAME, Y)
    report = checked(model, FRAME, MOVE_NUMBERS)
    assert is_decided(report)
    assert any("target statistics" in note and "'packer'" in note for note in report.notes)


@pytest.mark.parametrize("one_hot_max_size", [2, 10])
@pytest.mark.parametrize("threat", [MOVE_NUMBERS, MOVE_PACKER], ids=str)
def test_no_proof_overlooks_a_category_that_the_samples_lack(one_hot_max_size, threat):
    options = {"one_hot_max_size": one_hot_max_size, "iterations": 25}
    model = classifier(cat_features=CATEGORICAL, **options).fit(FRAME, Y)
    checked(model, FRAME.assign(packer="themida"), threat)


def test_rows_with_the_missing_categories_settle_unknown_rows_as_the_note_says():
    model = classifier(cat_features=["packer"], one_hot_max_size=10)
    model.fit(FRAME, FRAME["packer"] != "fsg")
    lacking = FRAME[FRAME["packer"] != "fsg"]
    report = checked(model, lacking, MOVE_PACKER)
    assert report.counts["unknown"]
    assert any("Add a row with each missing category" in note for note in report.notes)
    completed = pd.concat([FRAME.drop_duplicates("packer"), lacking], ignore_index=True)
    assert not checked(model, completed, MOVE_PACKER).counts["unknown"]


def test_a_category_whose_statistic_alone_evades_is_never_proved():
    packers = np.random.default_rng(0).choice(PACKERS, 400, p=[0.19] * 5 + [0.05])
    model = classifier(cat_features=["packer"]).fit(FRAME.assign(packer=packers), packers != "fsg")
    samples = FRAME.assign(packer="upx")
    for packer, is_malicious in ("upx", True), ("unseen", True), ("fsg", False):
        assert (model.predict(samples.assign(packer=packer)) == is_malicious).all()
    assert not checked(model, samples, MOVE_PACKER).counts["proved"]


def test_text_that_does_not_move_is_no_obstacle():
    samples = with_text(FRAME[["size", "count"]])
    model = classifier(text_features=["subject"]).fit(samples, Y)
    assert is_decided(checked(model, samples, MOVE_NUMBERS))
    assert not audit(model, samples[:20], Y[:20], ONE_ADDITION).counts["proved"]


@pytest.mark.parametrize("labels", [("benign", "malware"), ("spam", "ham")])
def test_class_names_and_a_stored_threshold_are_honoured(labels):
    is_reversed = labels[0] == "spam"
    names = np.take(labels, Y ^ is_reversed)
    model = classifier(class_names=labels).fit(tables.NUMBERS, names)
    found = []
    for threshold in 0.5, 0.7:
        model.set_probability_threshold(threshold)
        report = checked_audit(
            model,
            tables.NUMBERS,
            MOVE_NUMBERS,
            lambda rows: np.isin(model.predict(rows), ["malware", "spam"]),
        )
        assert is_decided(report)
        found.append(statuses(report))
    assert found[0] != found[1]


@pytest.mark.parametrize("loss", ["Logloss", "CrossEntropy", "MultiClass"])
def test_a_plain_catboost_goes_by_its_classes(loss):
    model = catboost.CatBoost(OPTIONS | {"loss_function": loss}).fit(tables.NUMBERS, Y)
    assert is_decided(checked(model, tables.NUMBERS, MOVE_NUMBERS))


def test_a_regressor_needs_a_threshold():
    model = catboost.CatBoostRegressor(**OPTIONS).fit(tables.NUMBERS, Y)
    arguments = model, tables.NUMBERS, MOVE_NUMBERS, lambda rows: model.predict(rows) > 0.6
    with pytest.raises(UnswayedError, match="Give a threshold"):
        checked_audit(*arguments)
    assert is_decided(checked_audit(*arguments, threshold=0.6))


def test_wrappers_and_pipelines_are_audited_exactly():
    encoder = make_column_transformer(
        (OneHotEncoder(handle_unknown="ignore"), CATEGORICAL), (StandardScaler(), ["size", "count"])
    )
    inner = classifier(cat_features=tuple(CATEGORICAL), one_hot_max_size=10)
    for model in (
        make_pipeline(encoder, classifier()),
        FixedThresholdClassifier(inner, threshold=0.6),
    ):
        model.fit(FRAME, Y)
        for threat in MOVE_NUMBERS, MOVE_PACKER:
            assert is_decided(checked_audit(model, FRAME, threat, model.predict, WITH_UNSEEN))


@pytest.mark.parametrize("cat_features", [[], [1, 2, 5]])
def test_features_that_are_0_or_1_stay_so(cat_features, without_enumeration):
    model = classifier(cat_features=cat_features).fit(zoo.X.astype(int), zoo.Y)
    expected = true_statuses(model.predict(zoo.SPACE.astype(int)) == 1)
    threat, names = conversions.ONE_ADDITION, zoo.NAMES
    report = audit(model, ROWS.astype(int), ALL_MALICIOUS, threat, feature_names=names)
    assert statuses(report) == expected


def test_an_unfitted_model_and_one_of_three_classes_are_refused():
    with pytest.raises(UnswayedError, match="not fitted"):
        audit(classifier(), NUMBERS, Y, "add")
    with pytest.raises(UnswayedError, match="two classes"):
        audit(classifier().fit(NUMBERS, FRAME["machine"]), NUMBERS, Y, "add")


@pytest.mark.parametrize(
    ("file_format", "threat"), [("cbm", MOVE_MACHINE), ("json", MOVE_PACKER)], ids=["cbm", "json"]
)
@pytest.mark.slow
def test_a_file_is_audited_as_its_model_is(file_format, threat, run):
    model = classifier(cat_features=CATEGORICAL, one_hot_max_size=10).fit(FRAME, Y)
    model.set_probability_threshold(0.6)
    model.save_model("m", format=file_format)
    found = [row["status"] for row in audit_files(run, "m", FRAME, threat)["rows"]]
    assert found == statuses(checked(model, FRAME, threat))


def test_numbers_that_the_model_spells_differently_prove_nothing():
    samples = FRAME.assign(machine=FRAME["machine"].map("{:02}".format))
    model = classifier(cat_features=CATEGORICAL, one_hot_max_size=10).fit(samples, Y)
    report = audit(
        model, as_table(FRAME[:20], None, "the model", keep_values=True), Y[:20], MOVE_NUMBERS
    )
    assert not report.counts["proved"]
    assert "none of the numbers in 'machine'" in report.notes[0]


def cut_short(content):
    return content[: len(content) // 2]


def with_a_split_out_of_range(content):
    document = json.loads(content)
    document["oblivious_trees"][0]["splits"][0]["split_index"] = 2**30
    return json.dumps(document).encode()


def test_a_statistic_that_points_outside_its_table_is_found():
    model = classifier(cat_features=CATEGORICAL).fit(FRAME, Y)
    CatBoostDump(model).check_statistics()
    content = bytearray(model._serialize_model())
    # A bucket is a hash and the index of an entry. An empty one has a hash of only ones.
    used = re.search(rb"\xff{8}.{4}(?!\xff{8}).{8}(.{4})", content, re.DOTALL)
    content[used.start(1) : used.end(1)] = b"\xff\xff\xff\x0f"
    damaged = catboost.CatBoost().load_model(stream=io.BytesIO(content))
    with pytest.raises(ValueError, match="malformed"):
        CatBoostDump(damaged).check_statistics()


@pytest.mark.parametrize(
    ("file_format", "damage"), [("cbm", cut_short), ("json", with_a_split_out_of_range)]
)
@pytest.mark.slow
def test_a_damaged_file_is_an_error_and_leaves_nothing_behind(
    file_format, damage, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    classifier().fit(NUMBERS, Y).save_model("m", format=file_format)
    Path("m").write_bytes(damage(Path("m").read_bytes()))
    with pytest.raises(UnswayedError, match="CatBoost cannot open this as a model"):
        load_foreign_model(Path("m"))
    assert [path.name for path in tmp_path.iterdir()] == ["m"]
