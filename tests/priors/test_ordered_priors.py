"""The priors of ordered outcomes and of sets, and the modes that they give."""

import numpy as np
import ordered
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from ordered import design_of, flat, graded
from scipy import optimize, sparse, special

import probreg as pr


def default_log_prior(frame, shared, own, beta):
    slopes, by_cut = beta[: len(shared)], beta[len(shared) :].reshape(-1, 1 + len(own))
    mean, sd = frame[shared + own].mean(), frame[shared + own].std(ddof=0)
    centred = by_cut @ np.r_[1, mean[own]] + slopes @ mean[shared]
    contrasts = np.r_[slopes * sd[shared], (by_cut[:, 1:] * sd[own].to_numpy()).ravel()]
    return -(centred @ centred) / 50 - (contrasts @ contrasts) / 12.5


def mode(design, y, log_prior):
    """With every row's logits in order."""
    gaps = -np.diff(design, axis=1).reshape(-1, design.shape[2])
    return optimize.minimize(
        lambda beta: -(ordered.row_logliks(design, y, beta).sum() + log_prior(beta)) / len(y),
        ordered.start(design),
        method="SLSQP",
        jac="3-point",
        constraints=optimize.LinearConstraint(gaps, 0),
        options={"ftol": 1e-14, "maxiter": 500},
    ).x


@pytest.mark.parametrize(
    ("own", "spread", "seed", "touches"),
    [([], 0, 0, False), (["dose"], 0, 1, False), (["dose"], 0.9, 0, True)]
    + [(["age", "dose"], 0.9, seed, True) for seed in range(3)],
)
def test_the_mode_under_the_default_prior_equals_brute_force(own, spread, seed, touches, tmp_path):
    frame = graded(150, 4, seed, spread).assign(age=lambda frame: frame.age / 50)
    shared = [name for name in ("age", "dose") if name not in own]
    formula = "y ~ " + " + ".join(shared + [f"each_cut({name})" for name in own])
    fit, design = pr.Model(formula, frame, ordinal=True).map(), design_of(frame, shared, own)
    expected = mode(design, frame.y, lambda beta: default_log_prior(frame, shared, own, beta))
    assert_allclose(flat(fit), expected, atol=2e-4)
    assert (ordered.probabilities(design, expected).min() < 1e-6) == touches
    assert_allclose(fit.loglik, ordered.row_logliks(design, frame.y, flat(fit)).sum(), 1e-9)
    assert (fit.predict_proba() >= 0).all(axis=None)
    fit.save(tmp_path / "fit")
    for each in fit, pr.load(tmp_path / "fit"):
        words = " ".join(str(each).split())
        assert ("The mode lies on a boundary" in words) == touches
        assert "Normal(0, sd 5) on each cutpoint at the predictors' means" in words


def test_a_level_with_no_rows_in_a_middle_class_has_its_mode_on_the_boundary():
    frame = pd.DataFrame({"x": np.repeat([0, 1], [30, 20]), "y": [0, 1, 2] * 10 + [0, 0, 0, 2] * 5})
    fit = pr.Model("y ~ each_cut(x)", frame, ordinal=True).map(pr.ScaledNormal(1e3))
    expected = [[1 / 3, 1 / 3, 1 / 3], [0.75, 0, 0.25]]
    assert_allclose(fit.predict_proba(pd.DataFrame({"x": [0, 1]})), expected, atol=3e-3)


def test_stated_priors_name_terms_cuts_and_the_intercept():
    frame = graded(100, 3).assign(age=lambda frame: frame.age / 50)
    prior = {
        "Intercept": pr.Normal(0.5, 0.7),
        ("above 1", "Intercept"): pr.Normal(-2, 0.4),
        ("higher", "age"): pr.Normal(1, 0.3),
        "dose": pr.Normal(0.2, 0.1),
        ("above 0", "dose"): pr.Normal(0.4, 0.2),
    }
    mean, sd = np.array([[1, 0.5, 0.4, -2, 0.2], [0.3, 0.7, 0.2, 0.4, 0.1]])
    model = pr.Model("y ~ age + each_cut(dose)", frame, ordinal=True)
    design = design_of(frame, ["age"], ["dose"])
    expected = mode(design, frame.y, lambda beta: -np.sum(((beta - mean) / sd) ** 2) / 2)
    assert_allclose(flat(model.map(prior)), expected, atol=1e-5)
    assert "the intercept, which is minus each cutpoint" in " ".join(str(model.map(prior)).split())
    with pytest.raises(pr.DataError, match="all cuts share the slope of 'age'"):
        model.map({("above 0", "age"): pr.Normal(0, 1)})
    with pytest.raises(pr.DataError, match="'higher', 'above 0'"):
        model.map({(2, "dose"): pr.Normal(0, 1)})


@pytest.mark.parametrize(
    "prior", [pr.Normal(0.3, 0.2), {"Intercept": pr.Normal(1, 0.5), "region": pr.ScaledNormal(0.3)}]
)
@pytest.mark.parametrize("last", ["dose", "each_cut(dose)"])
def test_two_ordered_classes_have_the_prior_of_logistic_regression(prior, last):
    frame = graded(60, 2)
    fit = pr.Model(f"y ~ region + {last} + I(dose**2)", frame, ordinal=True).map(prior)
    plain = pr.Model("y ~ region + dose + I(dose**2)", frame).map(prior)
    assert_allclose(fit.predict_proba(), plain.predict_proba(), 1e-6)


@pytest.mark.parametrize("classes", [2, 5, 30])
def test_a_wide_mode_has_no_gradient(classes):
    rng = np.random.default_rng(classes)
    x = sparse.random_array((1_500, 1_100), density=0.01, rng=rng, format="csr")
    latent = x @ rng.normal(0, 2, 1_100) + rng.logistic(size=1_500)
    y = np.digitize(latent, np.quantile(latent, np.linspace(0, 1, classes + 1)[1:-1] ** 2))
    fit = pr.Model.from_arrays(x, y, ordinal=True).map(
        {"Intercept": pr.Normal(0, 5)} | {f"x{j}": pr.Normal(0, 1) for j in range(1_100)}
    )
    slopes, cutpoints = fit.coefficients().estimate, fit.cutpoints().estimate.to_numpy()
    ends = np.r_[-np.inf, cutpoints, np.inf]
    low, high = (special.expit(ends[y + side] - x @ slopes) for side in (0, 1))
    assert_allclose(x.T @ (low + high - 1), slopes, atol=1e-4)
    by_low, by_high = (each * (1 - each) / (high - low) for each in (low, high))
    scores = np.bincount(y, by_high)[:-1] - np.bincount(y, by_low)[1:]
    assert_allclose(scores, cutpoints / 25, atol=1e-3)


@pytest.mark.parametrize("from_arrays", [False, True])
def test_with_sets_a_contrast_is_one_sd_within_them(from_arrays):
    rng = np.random.default_rng(0)
    pairs = np.repeat(np.arange(15), 2)
    x = pd.DataFrame({"x": rng.normal(size=30) + 100 * pairs, "flag": rng.integers(0, 2, 30)})
    x["matched"], y = np.sqrt(pairs), np.tile([1, 0], 15)
    if from_arrays:
        model = pr.Model.from_arrays(x, y, sets=pairs)
    else:
        model = pr.Model("y ~ x + flag + matched", x.assign(y=y, pair=pairs), sets="pair")
    differences = x.to_numpy()[::2, :2] - x.to_numpy()[1::2, :2]
    sd = 2.5 / np.array([np.sqrt(np.mean(differences[:, 0] ** 2) / 4), 1])
    expected = optimize.minimize(
        lambda beta: np.logaddexp(0, -differences @ beta).sum() + np.sum((beta / sd) ** 2) / 2,
        np.zeros(2),
    ).x
    table = model.map().coefficients()
    assert_allclose(table.estimate, [*expected, 0], atol=1e-5)
    assert_allclose(table.std_error[2], 2.5 / x.matched.std(ddof=0))
