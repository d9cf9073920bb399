"""The posterior's mode."""

import numpy as np
import pandas as pd
import pytest
from cases import beside, reference_model, simulated
from numpy.testing import assert_allclose
from scipy import special
from sklearn.linear_model import LogisticRegression

import probreg as pr

FORMULA = "y ~ age + I(age**2) + region * smoker"


@pytest.mark.parametrize("name", ["birthwt", "endometrial", "housing"])
def test_mode_matches_the_reference(name):
    model, answers = reference_model(name)
    fit = model.map(dict.fromkeys(model.terms, pr.Normal(0, 2.5)))
    expected = {key: answers["posterior"][key] for key in ("outcome", "term", "mode", "sd")}
    table = beside(fit.coefficients(), expected)
    assert np.abs((table.estimate - table.mode_r) / table.sd_r).max() < 1e-5


def test_matches_ridge_regression_and_its_curvature():
    frame = simulated(80)
    x = frame[["dose", "smoker"]].to_numpy()
    fit = pr.Model.from_arrays(x, frame.y, intercept=False).map(pr.Normal(0, 0.5))
    ridge = LogisticRegression(alpha=4, fit_intercept=False, solver="newton-cholesky", tol=1e-12)
    beta = ridge.fit(x, frame.y).coef_[0]
    p = special.expit(x @ beta)
    errors = np.sqrt(np.linalg.inv(x.T * p * (1 - p) @ x + 4 * np.eye(2)).diagonal())
    assert_allclose(fit.coefficients()[["estimate", "std_error"]].T, [beta, errors], rtol=1e-6)
    assert_allclose(fit.loglik, np.log(np.where(frame.y, p, 1 - p)).sum())


@pytest.mark.parametrize("classes", [2, 4])
@pytest.mark.parametrize("change", ["units", "origin", "baseline", "reference", "storage"])
def test_the_default_prior_gives_the_same_probabilities(classes, change):
    frame = simulated(60, classes)
    changed = {
        "units": frame.assign(age=frame.age * 365, smoker=frame.smoker * 7),
        "origin": frame.assign(age=frame.age + 1950, smoker=1 - frame.smoker),
        "baseline": frame.assign(region=pd.Categorical(frame.region, ["south", "north", "east"])),
        "storage": frame.assign(smoker=np.where(frame.smoker, "yes", "no")),
    }.get(change, frame)
    fit = pr.Model(FORMULA, changed, reference=int(change == "reference")).map()
    ours, expected = (
        each.predict_interval().sort_values(["row", "outcome"])
        for each in (fit, pr.Model(FORMULA, frame).map())
    )
    assert_allclose(ours, expected, atol=1e-6)


@pytest.mark.parametrize("classes", [2, 3])
def test_duplicated_and_constant_columns_fit(classes):
    frame = simulated(100, classes).assign(twin=lambda f: f.age, one=1.0)
    fit = pr.Model("y ~ age + twin + one", frame).map()
    table = fit.coefficients().set_index("term")
    assert np.isfinite(table.std_error).all()
    assert_allclose(table.estimate["age"], table.estimate["twin"])
    assert fit.predict_proba({"age": 30, "twin": 60, "one": 2}).notna().all(axis=None)


def test_more_terms_than_rows_meet_the_optimality_condition():
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(20, 50)), rng.integers(0, 2, 20)
    fit = pr.Model.from_arrays(x, y, intercept=False).map(pr.Normal(0, 1))
    beta = fit.coefficients().estimate.to_numpy()
    assert_allclose(x.T @ (y - special.expit(x @ beta)), beta, atol=1e-8)


@pytest.mark.parametrize("method", ["map", "posterior", "compare", "to_pymc"])
def test_a_prior_refuses_sampling_weights(method):
    model = pr.Model("y ~ age", simulated(), sampling_weights="dose")
    with pytest.raises(pr.DataError, match="sampling_weights"):
        getattr(model, method)()
