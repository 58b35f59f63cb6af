"""CatBoost's models are converted exactly, and nothing is proved that its statistics could undo."""

import json
from pathlib import Path

import catboost
import numpy as np
import pandas as pd
import pytest
from scipy.sparse import csr_matrix

from unswayed import UnswayedError
from unswayed.adapters.libraries.catboost import CatBoostAdapter
from unswayed.adapters.libraries.catboost.dump import CatBoostDump
from unswayed.adapters.model_files import load_foreign_model

ADAPTER = CatBoostAdapter()
RNG = np.random.default_rng(0)
PACKERS = ["none", "upx", "aspack", "themida", "mpress", "fsg"]
FRAME = pd.DataFrame(
    {
        "packer": RNG.choice(PACKERS, 400),
        "size": RNG.choice([-1, 0, 0.1, 0.7, 2, 3.3, np.nan], 400),
        "machine": RNG.choice([0, 3, 7], 400),
        "count": RNG.integers(5, size=400),
    }
)
NUMBERS = FRAME[["size", "count"]].to_numpy()
Y = (
    FRAME["size"].fillna(1.5)
    - 0.5 * FRAME["count"]
    + 2 * FRAME["packer"].isin(["none", "themida", "mpress"])
    + (FRAME["machine"] == 3) * np.where(FRAME["count"] > 1, 2, -1)
    > RNG.normal(0.8, 0.5, 400)
).to_numpy(int)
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
        preprocessor = ADAPTER.convert_component(model, sample, 1).preprocessor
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


def cut_short(content):
    return content[: len(content) // 2]


def with_a_split_out_of_range(content):
    document = json.loads(content)
    document["oblivious_trees"][0]["splits"][0]["split_index"] = 2**30
    return json.dumps(document).encode()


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
