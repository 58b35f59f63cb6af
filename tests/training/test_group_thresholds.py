"""Tests of the thresholds that treat groups as the independent draws, mostly by simulation."""

from itertools import product

import numpy as np
import pytest
from scipy.special import ndtr
from scipy.stats import binom, multinomial

from unswayed import UnswayedError, UnswayedWarning
from unswayed.training.group_thresholds import (
    choose_group_thresholds,
    gaffke_p_value,
    group_rates,
)
from unswayed.training.thresholds import choose_thresholds, false_positives_by_submodel

N_RUNS = 500
# A bound that fails with a probability of 5% fails more often than this in one test of 1,000.
MAX_FAILURES = binom.ppf(0.999, N_RUNS, 0.05)


@pytest.mark.parametrize("seed", range(5))
def test_the_p_value_agrees_with_sampling_its_definition(seed):
    rng = np.random.default_rng(seed)
    rates = rng.choice([0, 0, 0, 0.05, 0.1, 0.2, 0.25, 0.7, 1], 20)
    averages = rng.dirichlet(np.ones(21), 100_000) @ [*rates, 1]
    for mean in 0.2, 0.3, 0.5:
        assert gaffke_p_value(rates, mean) == pytest.approx(np.mean(averages > mean), abs=0.006)


@pytest.mark.parametrize(
    "values", [(0, 0.5, 1), (0, 0.1, 0.6), (0.1, 0.2, 1), (0.15, 0.28, 0.45), (0, 0.29, 0.31)]
)
def test_the_p_value_is_valid_on_every_sample_from_three_values(values):
    """The probabilities are exact, so there is no allowance for chance."""
    n, mean = 12, 0.3
    counts = np.array([c for c in product(range(n + 1), repeat=3) if sum(c) == n])
    p_values = np.array([gaffke_p_value(np.repeat(values, c), mean) for c in counts])
    low, middle, high = values
    most_on_middle = min((high - mean) / (high - middle), (mean - low) / (middle - low))
    for on_middle in np.linspace(0, 0.99 * most_on_middle, 8):
        on_high = (mean - low - on_middle * (middle - low)) / (high - low)
        chances = multinomial.pmf(counts, n, [1 - on_middle - on_high, on_middle, on_high])
        assert all(chances[p_values <= level].sum() <= level + 1e-9 for level in p_values)


@pytest.mark.parametrize("confidence", [None, 0.95])
@pytest.mark.parametrize(("fpr", "n"), [(0.05, 60), (0.05, 400), (0.01, 3000), (0.29, 100)])
def test_groups_of_one_sample_give_the_threshold_of_ungrouped_samples(fpr, n, confidence):
    for decimals in 2, 15:  # The first gives many ties.
        scores = {"core": np.random.default_rng(n).random(n).round(decimals)}
        ungrouped = choose_thresholds(scores, false_positives_by_submodel(fpr, 0, n, confidence))
        assert choose_group_thresholds(scores, np.arange(n), fpr, 0, confidence) == ungrouped


def draw_scores(rng, n_groups, correlation):
    """Draw two independent submodels' scores, each uniform, for groups of very unequal size."""
    groups = np.repeat(np.arange(n_groups), rng.choice([1, 5, 40], n_groups))
    shared = rng.normal(size=(2, n_groups))[:, groups]
    own = rng.normal(size=shared.shape)
    core, free = ndtr(correlation**0.5 * shared + (1 - correlation) ** 0.5 * own)
    return {"core": core, "free": free}, groups


@pytest.mark.parametrize(
    ("correlation", "n_groups", "fpr", "free_share"),
    [(1, 59, 0.05, 0), (1, 200, 0.05, 0), (0.9, 100, 0.1, 0), (1, 100, 0.2, 0.4), (1, 30, 0.2, 1)],
)
def test_the_confidence_holds_on_dependent_groups_where_the_ungrouped_one_fails(
    correlation, n_groups, fpr, free_share
):
    """With a correlation of 1, either all of a group's samples are flagged or none is."""
    rng = np.random.default_rng(0)
    grouped, ungrouped = [], []
    for _ in range(N_RUNS):
        scores, groups = draw_scores(rng, n_groups, correlation)
        allowed = false_positives_by_submodel(fpr, free_share, len(groups), 0.95)
        for rates, thresholds in (
            (grouped, choose_group_thresholds(scores, groups, fpr, free_share, 0.95)),
            (ungrouped, choose_thresholds(scores, allowed)),
        ):
            assert thresholds.keys() == allowed.keys()
            rates.append(1 - np.prod(list(thresholds.values())))
    assert np.sum(np.array(grouped) > fpr) <= MAX_FAILURES
    assert np.mean(np.array(ungrouped) > fpr) > 0.25
    assert np.mean(grouped) > 0.3 * fpr


def test_each_group_counts_equally_whatever_its_size():
    groups = np.repeat(np.arange(10), [1000] + [1] * 9)
    scores = np.where(groups == 0, 5.0, groups / 10)
    assert choose_group_thresholds({"core": scores}, groups, 0.3, 0, None) == {"core": 0.7}
    assert group_rates(scores > 0.7, groups).mean() == pytest.approx(0.3)


def test_the_order_of_samples_and_groups_does_not_matter():
    rng = np.random.default_rng(0)
    scores, groups = draw_scores(rng, 150, 0.5)
    expected = choose_group_thresholds(scores, groups, 0.2, 0.3, 0.95)
    order = rng.permutation(len(groups))
    shuffled = {name: values[order] for name, values in scores.items()}
    renumbered = rng.permutation(150)[groups[order]]
    assert choose_group_thresholds(shuffled, renumbered, 0.2, 0.3, 0.95) == expected


def test_too_few_groups_are_refused_with_remedies_that_work():
    scores, groups = draw_scores(np.random.default_rng(0), 58, 0.5)
    with pytest.raises(UnswayedError, match=r"takes 59 groups, .* form 58\..* is 0\.0504\."):
        choose_group_thresholds(scores, groups, 0.05, 0, 0.95)
    highest = {"core": scores["core"].max()}
    assert choose_group_thresholds(scores, groups, 0.0504, 0, 0.95) == highest
    with pytest.warns(UnswayedWarning, match="58 groups, too few .* takes 60"):
        choose_group_thresholds(scores, groups, 0.05, 0, None)


def test_the_core_gets_the_whole_rate_if_the_groups_cannot_support_the_free_part():
    scores, groups = draw_scores(np.random.default_rng(0), 100, 0.5)
    with pytest.warns(UnswayedWarning, match="free part.* takes 1,058 groups"):
        thresholds = choose_group_thresholds(scores, groups, 0.05, 0.1, 0.95)
    assert thresholds == choose_group_thresholds(scores, groups, 0.05, 0, 0.95)
