"""Newton's method on Louis's derivatives, against the search that needs only gradients."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import special

import probreg as pr
from probreg.inference.marginal import search


def study(groups, size, sd, classes=2, trials=1, seed=0):
    rng = np.random.default_rng(seed)
    g = np.arange(groups).repeat(size)
    x = rng.normal(size=len(g))
    logits = (0.8 + rng.normal(0, 0.5, groups)[g]) * x - 0.5 + rng.normal(0, sd, groups)[g]
    if classes == 2:
        y = rng.binomial(trials, special.expit(logits))
    else:
        y = np.digitize(logits + rng.logistic(size=len(g)), np.linspace(-1, 1, classes - 1))
    return pd.DataFrame({"y": y, "x": x, "g": g, "n": trials})


CASES = {
    "pairs": ("(1 | g)", study(300, 2, 2), {}),
    "a large sd": ("(1 | g)", study(100, 8, 4), {}),
    "an sd of 0": ("(1 | g)", study(30, 10, 0, seed=3), {}),
    "large groups": ("(1 | g)", study(6, 1_000, 1), {}),
    "trials": ("(1 | g)", study(20, 3, 1, trials=200), {"trials": "n"}),
    "correlated": ("(1 + x | g)", study(40, 15, 1), {}),
    "ordinal": ("(1 | g)", study(40, 8, 1.5, classes=4), {"ordinal": True}),
    "softmax": ("(1 | g)", study(30, 15, 1, classes=3), {}),
}


def watched(monkeypatch):
    """What Newton's method returns, call by call."""
    peaks, newton = [], search.newton
    monkeypatch.setattr(search, "newton", lambda *given: peaks.append(newton(*given)) or peaks[-1])
    return peaks


@pytest.mark.filterwarnings("ignore:The fit is on the boundary")
@pytest.mark.parametrize("method", ["mle", "map"])
@pytest.mark.parametrize("case", CASES)
def test_both_searches_end_at_one_peak(case, method, monkeypatch):
    term, frame, options = CASES[case]

    def fitted():
        fit = getattr(pr.Model(f"y ~ x + {term}", frame, **options), method)()
        both = fit._groups.uncertainty
        return fit.loglik, both.theta, np.sqrt(both.covariance.diagonal())

    peaks = watched(monkeypatch)
    loglik, vector, errors = fitted()
    assert peaks[-1] is not None
    monkeypatch.setattr(search, "newton", lambda *_: None)
    other_loglik, other_vector, other_errors = fitted()
    assert loglik == pytest.approx(other_loglik, abs=3e-4)
    assert (np.abs(vector - other_vector) <= 2e-3 * errors).all()
    assert_allclose(errors, other_errors, rtol=2e-3)


def test_a_model_gives_the_same_fit_whatever_it_was_asked_before():
    model = pr.Model("y ~ x + (1 | g)", study(40, 8, 1))
    first = model.mle()
    first.group_sds(), model.map()
    assert_allclose(model.mle().coefficients().estimate, first.coefficients().estimate, rtol=1e-13)


def test_huge_counts_are_left_to_the_search_by_gradients(monkeypatch):
    """The information is then a difference of two numbers a million times its size."""
    peaks = watched(monkeypatch)
    frame = study(25, 1, 1, trials=10**7)
    fit = pr.Model("y ~ 1 + (1 | g)", frame, trials="n").mle()
    assert peaks == [None]
    # Each group's logit is known, so they are a Normal sample.
    logits = special.logit(frame.y / frame.n)
    found = fit.coefficients()[["estimate", "std_error"]].iloc[0]
    assert_allclose(found, [logits.mean(), logits.std(ddof=0) / 5], rtol=1e-3)


@pytest.mark.parametrize("by_newton", [True, False])
def test_a_tiny_sd_among_large_counts_has_the_curvature_of_its_maximum(by_newton, monkeypatch):
    """The likelihood then bends within a thousandth of a logit."""
    if not by_newton:
        monkeypatch.setattr(search, "newton", lambda *_: None)
    rng = np.random.default_rng(1)
    y = rng.binomial(60_000, special.expit(rng.normal(0, 0.006, 30)))
    frame = pd.DataFrame({"y": y, "n": 60_000, "g": range(30)})
    fit = pr.Model("y ~ 1 + (1 | g)", frame, trials="n").mle()
    # The groups' logits are a Normal sample, whose variance is sd² + 4 / n.
    variance = special.logit(y / 60_000).var()
    sd = np.sqrt(variance - 4 / 60_000)
    both = fit._groups.uncertainty
    assert both.theta[1] == pytest.approx(sd, rel=2e-3)
    assert both.covariance[1, 1] == pytest.approx(variance**2 / (2 * 30 * sd**2), rel=1e-2)
