import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy import interpolate, special

import probreg as pr

# Narrower than the training rows and off their centre, so that a relearned transform would show.
NEW = pd.DataFrame({"x": [0.1, 0.4, 0.5, 1.7]})
CUBICS = ["poly(x, 3)", "poly(x, 3, raw=True)", "x + I(x**2) + I(x**3)", "bs(x, df=3)"]


def curved(classes):
    rng = np.random.default_rng(0)
    x = rng.uniform(-2, 2, 400)
    logits = np.column_stack([0 * x, x**3 / 2 - x, np.cos(2 * x)])[:, :classes]
    return pd.DataFrame({"x": x, "y": (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)})


def powers(x):
    return np.vander(x, 4, increasing=True)


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("terms", CUBICS)
@pytest.mark.parametrize("method", ["mle", "gradient_descent"])
def test_every_way_to_write_a_cubic_is_one_model(classes, terms, method):
    frame = curved(classes)
    expected = sm.MNLogit(frame.y, powers(frame.x)).fit(disp=0).predict(powers(NEW.x))
    fit = getattr(pr.Model(f"y ~ {terms}", frame), method)()
    np.testing.assert_allclose(fit.predict_proba(NEW), expected, atol=1e-7)
    np.testing.assert_allclose(fit.predict_proba(NEW[-1:]), expected[-1:], atol=1e-7)


@pytest.mark.parametrize("classes", [2, 3])
def test_a_spline_keeps_its_training_knots(classes):
    frame = curved(classes)
    knots = np.quantile(frame.x, [0] * 4 + [0.25, 0.5, 0.75] + [1] * 4)

    def basis(x):
        return interpolate.BSpline.design_matrix(x, knots, 3).toarray()

    expected = sm.MNLogit(frame.y, basis(frame.x)).fit(disp=0).predict(basis(NEW.x))
    fit = pr.Model("y ~ bs(x, df=6)", frame).mle()
    np.testing.assert_allclose(fit.predict_proba(NEW), expected, atol=1e-7)


@pytest.mark.parametrize("terms", CUBICS)
def test_bands_on_new_rows_are_the_wald_limits_of_the_logit(terms):
    frame, z = curved(2), powers(NEW.x)
    result = sm.Logit(frame.y, powers(frame.x)).fit(disp=0)
    margin = special.ndtri(0.975) * np.sqrt((z @ result.cov_params().to_numpy() * z).sum(axis=1))
    expected = special.expit([z @ result.params - margin, z @ result.params + margin]).T
    bands = pr.Model(f"y ~ {terms}", frame).mle().predict_interval(NEW).query("outcome == 1")
    np.testing.assert_allclose(bands[["lower", "upper"]], expected, atol=1e-6)


@pytest.mark.parametrize("terms", ["poly(x, 3)", "bs(x, df=6)", "I(x**3)"])
def test_a_subset_of_the_training_rows_gets_the_same_predictions(terms):
    frame = curved(3)
    fit, chosen = pr.Model(f"y ~ {terms}", frame).map(), frame.x > 1
    pd.testing.assert_frame_equal(fit.predict_proba(frame[chosen]), fit.predict_proba()[chosen])
