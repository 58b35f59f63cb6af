"""The theory of TRADES agrees with closed forms, and with its definitions on small spaces."""

import math

import numpy as np
import pytest
import torch
from scipy.special import xlogy
from support.seeds import slow_after

from unswayed import UnswayedError
from unswayed.theory import SURROGATES, Calibration, Scores, tight_example, toy_example, upper_bound

GRID = np.concatenate([np.linspace(0, 1, 41), [1e-3, 0.123456, 0.9999]])
# H(η) and ψ(θ), from Bartlett, Jordan and McAuliffe (2006). H⁻ is 1 for all five.
CLOSED_FORMS = {
    "hinge": (2 * np.minimum(GRID, 1 - GRID), GRID),
    "sigmoid": (2 * np.minimum(GRID, 1 - GRID), GRID),
    "squared": (4 * GRID * (1 - GRID), GRID**2),
    "exponential": (2 * np.sqrt(GRID * (1 - GRID)), 1 - np.sqrt(1 - GRID**2)),
    "logistic": (
        -(xlogy(GRID, GRID) + xlogy(1 - GRID, 1 - GRID)) / np.log(2),
        (xlogy(1 + GRID, 1 + GRID) + xlogy(1 - GRID, 1 - GRID)) / np.log(4),
    ),
}


@pytest.mark.parametrize("name", SURROGATES)
def test_the_transform_equals_its_closed_form(name):
    loss = Calibration(name)
    H, psi = CLOSED_FORMS[name]
    assert loss.is_calibrated
    np.testing.assert_allclose(loss.H(GRID), H, atol=1e-9)
    np.testing.assert_allclose(loss.H_minus(GRID), 1, atol=1e-9)
    np.testing.assert_allclose(loss.psi(GRID), psi, atol=1e-5)
    np.testing.assert_allclose(loss.psi_inverse(psi), GRID, atol=1e-6)
    assert (loss.psi_inverse(7), loss.psi(0), np.shape(loss.H(0.3))) == (1, 0, ())
    np.testing.assert_allclose(SURROGATES[name](torch.tensor(4 * GRID - 2)), loss.phi(4 * GRID - 2))


def test_psi_is_the_convex_envelope_where_the_gap_is_not_convex():
    def bent(margin):
        return np.interp(margin, [-1, 0, 1], [3, 2, 0])

    loss = Calibration(bent)
    etas = (1 + GRID) / 2
    gaps = loss.H_minus(etas) - loss.H(etas)
    np.testing.assert_allclose(gaps, np.minimum(3 * GRID, (1 + 3 * GRID) / 2), atol=1e-9)
    np.testing.assert_allclose(loss.psi(GRID), 2 * GRID, atol=1e-9)
    example = tight_example(0.3, bent)
    assert upper_bound(example.scores, bent, example.lam).value == pytest.approx(0.3, abs=1e-3)


@pytest.mark.parametrize(
    "phi", [lambda a: np.maximum(0, -a), lambda a: 1 + a**2, lambda a: 1.0, lambda a: (1 + a) ** 2]
)
@pytest.mark.slow
def test_an_uncalibrated_surrogate_is_detected(phi):
    assert not Calibration(phi).is_calibrated
    assert Calibration(phi).psi_inverse(0) == pytest.approx(1)
    with pytest.raises(UnswayedError, match="calibrated"):
        tight_example(0.5, phi)


def test_a_surrogate_may_be_written_for_one_number():
    assert Calibration(lambda a: max(0, 1 - a)).H(0.2) == pytest.approx(0.4)
    assert Calibration(lambda a: math.exp(-a)).H(0.2) == pytest.approx(0.8)


def random_case(seed):
    """Return scores on 12 random points, and a matrix of which points are in each other's ball."""
    rng = np.random.default_rng(seed)
    points = rng.integers(6, size=(12, 2)) / 10
    values = rng.integers(-3, 4, 12) * rng.random()
    eta = rng.choice([0, 0.3, 0.5, 0.9, 1], 12)
    mass = rng.dirichlet(np.ones(12))
    norm = rng.choice(["linf", "l2"])
    radius = rng.choice([0, 0.1, 0.3])
    offsets = np.round(10 * (points[:, None] - points))
    near = np.linalg.norm(offsets, np.inf if norm == "linf" else 2, axis=2) <= round(10 * radius)
    return Scores.on_points(lambda _: values, points, eta, f"{norm}:{radius}", mass), near


@pytest.mark.parametrize("seed", range(40))
def test_errors_follow_their_definitions_and_add_up(seed):
    scores, near = random_case(seed)
    expected = np.zeros(3)
    for f, ball, eta, mass in zip(scores.own, near, scores.eta, scores.mass, strict=True):
        around = scores.own[ball]
        for y, chance in (1, eta), (-1, 1 - eta):
            events = f * y <= 0, f * y > 0 and any(f * around <= 0), any(around * y <= 0)
            expected += mass * chance * np.array(events)
    errors = scores.errors()
    assert errors == pytest.approx(tuple(expected))
    assert errors.robust == pytest.approx(errors.natural + errors.boundary)


@pytest.mark.parametrize("epsilon", [0.5, 0.1, 0.05, 0.001])
def test_the_toy_example_gives_the_slides_table(epsilon):
    table = toy_example(epsilon)
    assert table["Bayes optimal"] == pytest.approx((0, 1, 1))
    assert table["all-one"] == pytest.approx((0.5, 0, 0.5))


def test_the_toy_example_is_computed_and_not_copied_from_the_table():
    assert toy_example(0.2)["all-one"] == pytest.approx((0.6, 0, 0.6))


@pytest.mark.parametrize("name", SURROGATES)
@pytest.mark.parametrize("seed", slow_after(1, range(3)))
def test_the_upper_bound_holds(seed, name):
    bounds = [upper_bound(random_case(seed)[0], name, lam) for lam in (1e-3, 2)]
    assert all(bound.gap >= 0 for bound in bounds)


def test_the_bound_equals_a_calculation_by_hand():
    values = np.array([2.0, 0.5, -0.25, -3])
    scores = Scores.on_points(lambda _: values, [0, 1, 2, 3], [1, 1, 1, -1], "linf:1")
    bound = upper_bound(scores, "hinge", lam=2)
    assert bound.excess_robust_error == 0.5
    assert bound.natural_term == pytest.approx((0.5 + 1.25) / 4)
    assert bound.boundary_term == pytest.approx((0.5 + 1.0625 + 1.0625 + 0.625) / 4)


@pytest.mark.parametrize("phi", slow_after(1, ["hinge", "logistic", "exponential", "sigmoid"]))
@pytest.mark.parametrize("theta", [0, 0.37, 1])
def test_the_bound_is_tight_on_its_example(phi, theta):
    example = tight_example(theta, phi, slack=1e-4)
    loss = Calibration(phi)
    bound = upper_bound(example.scores, phi, example.lam)
    assert bound.excess_robust_error == pytest.approx(theta)
    least = loss.psi(max(theta - bound.boundary_term, 0))
    assert least - 1e-12 <= bound.excess_surrogate_risk <= least + 1e-4


def test_a_modules_scores_equal_those_on_an_enumerated_line():
    module = torch.nn.Linear(1, 1)
    module.weight.data.fill_(4)
    module.bias.data.fill_(-2.01)
    points = np.arange(65) / 64
    y = np.where(points > 0.4, 1, -1)
    found = Scores.of_module(module, torch.tensor(points[:, None]).float(), y, "linf:0.125")
    exact = Scores.on_points(lambda x: 4 * x - 2.01, points, y, "linf:0.125")
    np.testing.assert_allclose(*(list(vars(s).values()) for s in (found, exact)), atol=1e-5)
    assert found.errors() == exact.errors()


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: Calibration("cubic"), "must be a function"),
        (lambda: Calibration(lambda a: -a), "at least 0"),
        (lambda: Calibration("hinge").H(1.5), "from 0 to 1"),
        (lambda: tight_example(0.5, "squared"), "tends to 0"),
        (lambda: upper_bound(random_case(0)[0], lambda a: np.logaddexp(0, -a)), "φ ≥ 1"),
        (lambda: upper_bound(random_case(0)[0], lam=0), "above 0"),
        (lambda: Scores.on_points(np.sign, [0, 1], [0, 2], "l2:1"), "A label must be"),
        (lambda: Scores.on_points(np.sign, [0, 1], [0], "l2:1"), "needs one score"),
        (
            lambda: Scores.of_module(torch.nn.Linear(1, 9), np.ones((9, 1)), [1] * 9, "l2:1"),
            "two classes",
        ),
    ],
)
def test_a_wrong_call_is_refused(call, cause):
    with pytest.raises(UnswayedError, match=cause):
        call()
