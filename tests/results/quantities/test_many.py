"""Many classes and many levels, against the delta method done by numerical differences."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import special
from statsmodels.tools.numdiff import approx_fprime

import probreg as pr


def simulated(classes, levels, rows=1_200):
    rng = np.random.default_rng(classes + levels)
    frame = pd.DataFrame(rng.normal(size=(rows, 2)), columns=["x", "u"])
    frame["f"] = pd.Categorical(np.arange(rows) % levels)
    latent = pd.Series(frame.x + rng.logistic(size=rows))
    return frame.assign(y=pd.qcut(latent, classes, labels=False), w=rng.integers(1, 4, rows))


def softmax(beta, frame):
    """(rows, K), for y ~ x + u + f."""
    dummies = np.eye(len(frame.f.cat.categories))[frame.f.cat.codes, 1:]
    x = np.column_stack([np.ones(len(frame)), frame.x, frame.u, dummies])
    logits = x @ beta.reshape(-1, x.shape[1]).T
    return special.softmax(np.column_stack([np.zeros(len(x)), logits]), axis=1)


def delta_method(function, fit):
    beta = fit.coefficients().estimate.to_numpy()
    jacobian = approx_fprime(beta, lambda b: function(b).ravel(), 1e-4, centered=True)
    variances = ((jacobian @ fit.covariance().to_numpy()) * jacobian).sum(axis=1)
    return function(beta).ravel(), np.sqrt(variances)


def at_level(frame, level):
    return frame.assign(f=pd.Categorical([level] * len(frame), frame.f.cat.categories))


@pytest.mark.parametrize(("classes", "levels"), [(14, 2), (10, 4), (2, 70)])
def test_effects_match_numerical_differences(classes, levels):
    frame = simulated(classes, levels)
    fit = pr.Model("y ~ x + u + f", frame, weights="w").mle()
    moved = [frame.assign(**{v: frame[v] + h}) for v in "xu" for h in (1e-4, -1e-4)]
    moved += [at_level(frame, level) for level in sorted({0, 1, levels - 1})]

    def effects(beta):
        risks = np.array([np.average(softmax(beta, each), 0, frame.w) for each in moved])
        slopes = (risks[0:4:2] - risks[1:4:2]) / 2e-4
        return np.vstack([slopes, risks[5:] - risks[4]])[:, int(classes == 2) :]

    table = fit.effects()
    table = table[table.contrast.isin(["slope", "1 vs 0", f"{levels - 1} vs 0"])]
    assert_allclose([table.estimate, table.std_error], delta_method(effects, fit), 1e-4, 1e-8)


def test_intervals_of_many_classes_match_numerical_differences():
    frame = simulated(14, 2)
    fit, rows = pr.Model("y ~ x + u + f", frame).mle(), frame[:5]
    log_odds, errors = delta_method(lambda beta: special.logit(softmax(beta, rows)), fit)
    limits = special.expit(log_odds + np.outer(special.ndtri([0.025, 0.975]), errors))
    assert_allclose(fit.predict_interval(rows)[["lower", "upper"]].T, limits, rtol=1e-6)


@pytest.mark.parametrize("classes", [2, 3])
def test_risks_at_separated_levels_are_the_mean_predictions(classes):
    frame = simulated(classes, 70)
    frame.loc[frame.f.isin([3, 69]), "y"] = 0
    with pytest.warns(pr.SeparationWarning):
        fit = pr.Model("y ~ x + u + f", frame).mle()
    with pytest.warns(pr.SeparationWarning):
        table = fit.risks("f")
    means = np.array([fit.predict_proba(at_level(frame, level)).mean() for level in range(70)])
    assert_allclose(table.probability, means[:, int(classes == 2) :].ravel(), atol=1e-12)
    assert (means[[3, 69], 1:] == 0).all()
