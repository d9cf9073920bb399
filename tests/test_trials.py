"""Events of trials give the answers of one row a trial."""

import dask.dataframe as dd
import jax
import numpy as np
import pandas as pd
import pytest
from cases import beside, design_case, simulated
from pandas.testing import assert_frame_equal
from scipy import sparse, special

import probreg as pr

FORMULA = "y ~ bs(age, df=4) + center(dose) * smoker + region"
# Dask cannot learn knots.
BY_PARTITION = "y ~ poly(age, 2) + scale(dose) * smoker + region"
POINT_FITS = ["mle", "map", "firth", "gradient_descent"]
OPTIONS = [{}, {"weights": "count", "offset": "shift"}]


def grouped():
    """With rows of no trials, of one outcome only, and with missing values."""
    frame, rng = simulated(80), np.random.default_rng(1)
    n = rng.integers(0, 9, 80) * (1 + 3 * frame.smoker)
    frame = frame.assign(n=1.0 * n, y=1.0 * rng.binomial(n, special.expit(frame.dose - 1.5)))
    frame.loc[[0, 1, 2], ["n", "y"]] = 4, 1
    frame.loc[0, "n"] = frame.loc[1, "y"] = frame.loc[2, "age"] = np.nan
    return frame


def by_trial(frame):
    frame = frame.dropna()
    rows = frame.loc[frame.index.repeat(frame.n.astype(int))]
    return rows.assign(y=1 * (rows.groupby(level=0).cumcount() < rows.y)).reset_index(drop=True)


def assert_same_fit(fit, expected):
    assert fit.nobs == expected.nobs
    assert fit.loglik == pytest.approx(expected.loglik)
    assert_frame_equal(fit.coefficients(), expected.coefficients(), rtol=1e-5, atol=1e-6)


def test_menarche_matches_glm():
    frame, answers = design_case("menarche")
    fit = pr.Model(answers["formula"], frame, **answers["options"]).mle()
    table = beside(fit.coefficients(), answers["coefficients"])
    for name in ("estimate", "std_error"):
        assert table[name].to_numpy() == pytest.approx(table[f"{name}_r"].to_numpy(), rel=1e-6)
    assert fit.loglik == pytest.approx(answers["loglik"], rel=1e-9)


@pytest.mark.parametrize("options", OPTIONS)
@pytest.mark.parametrize("method", POINT_FITS)
def test_point_fits_equal_those_of_repeated_rows(method, options):
    frame = grouped()
    fit = getattr(pr.Model(FORMULA, frame, trials="n", **options), method)()
    expected = getattr(pr.Model(FORMULA, by_trial(frame), **options), method)()
    assert_same_fit(fit, expected)
    assert fit.n_dropped == 3
    new = frame[frame.age.between(30, 70)].drop(columns=["y", "n"])
    assert_frame_equal(fit.predict_proba(new), expected.predict_proba(new), atol=1e-6)
    for scale in ("difference", "ratio"):
        assert_frame_equal(fit.effects(scale=scale), expected.effects(scale=scale), atol=1e-6)


@pytest.mark.parametrize("options", OPTIONS)
def test_criteria_tests_and_scores_equal_those_of_repeated_rows(options):
    frame = grouped()
    fit = pr.Model(FORMULA, frame, trials="n", **options).mle()
    expected = pr.Model(FORMULA, by_trial(frame), **options).mle()
    assert (fit.aic, fit.bic) == pytest.approx((expected.aic, expected.bic))
    assert_frame_equal(fit.test_terms(), expected.test_terms())
    assert_frame_equal(*(each.coefficients(interval="profile") for each in (fit, expected)))
    theirs = expected.evaluate()
    for scores in (fit.evaluate(), fit.evaluate(frame)):
        assert (scores.n_rows, scores.n_dropped) == ((frame.dropna().n > 0).sum(), 3)
        assert_frame_equal(scores.confusion, theirs.confusion)
        for name in ("log_loss", "brier", "auc", "accuracy"):
            assert getattr(scores, name) == pytest.approx(getattr(theirs, name))


def test_sampling_weights_equal_repeated_rows_clustered_by_row():
    frame = grouped().reset_index(names="row")
    model = pr.Model(FORMULA, frame, trials="n", sampling_weights="dose")
    expected = pr.Model(FORMULA, by_trial(frame), sampling_weights="dose").mle(cluster="row")
    assert_same_fit(model.mle(cluster="row"), expected)


def test_the_posterior_equals_that_of_repeated_rows():
    frame, formula = grouped(), "y ~ center(dose) + smoker"
    fit = pr.Model(formula, frame, trials="n", **OPTIONS[1]).posterior(seed=1)
    ours = fit.coefficients()
    theirs = pr.Model(formula, by_trial(frame), **OPTIONS[1]).posterior(seed=2).coefficients()
    error = theirs.std_error * np.sqrt(1 / ours.ess_bulk + 1 / theirs.ess_bulk)
    assert (abs(ours.estimate - theirs.estimate) < 4 * error).all()
    assert ours.std_error.to_numpy() == pytest.approx(theirs.std_error.to_numpy(), rel=0.1)


@pytest.mark.parametrize("store", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("method", POINT_FITS)
def test_arrays_equal_repeated_rows(method, store):
    def fit(rows, **keywords):
        x = store(rows[["age", "dose", "smoker"]].to_numpy())
        keywords |= {key: rows[name].to_numpy() for key, name in OPTIONS[1].items()}
        return getattr(pr.Model.from_arrays(x, rows.y.to_numpy(), **keywords), method)()

    frame = grouped()
    assert_same_fit(fit(frame, trials=frame.n.to_numpy()), fit(by_trial(frame)))


@pytest.mark.parametrize("backend", ["dask", "jax"])
def test_other_back_ends_equal_repeated_rows(backend):
    frame = grouped()
    data = dd.from_pandas(frame, 3) if backend == "dask" else frame
    device = jax.devices()[0] if backend == "jax" else "cpu"
    model = pr.Model(BY_PARTITION, data, trials="n", device=device, **OPTIONS[1])
    expected = pr.Model(BY_PARTITION, by_trial(frame), **OPTIONS[1])
    assert_same_fit(model.map(), expected.map())
    fit, expected = model.mle(), expected.mle()
    assert_same_fit(fit, expected)
    assert_frame_equal(fit.effects("smoker"), expected.effects("smoker"))
    scores = fit.evaluate()
    assert scores.log_loss == pytest.approx(expected.evaluate().log_loss)
    assert scores.n_rows == (frame.dropna().n > 0).sum()


@pytest.mark.parametrize("as_array", [False, True])
def test_a_saved_fit_keeps_its_trials(as_array, tmp_path):
    frame, path = grouped(), tmp_path / "fit.probreg"
    keywords = {"trials": frame.n.to_numpy()} if as_array else {}
    fit = pr.Model(FORMULA, frame, **{"trials": "n"} | keywords, **OPTIONS[1]).mle()
    expected = pr.Model(FORMULA, by_trial(frame), **OPTIONS[1]).mle()
    fit.save(path)
    loaded = pr.load(path)
    assert_same_fit(loaded, expected)
    assert (str(loaded), loaded.bic) == (str(fit), pytest.approx(expected.bic))
    assert loaded.evaluate(frame, **keywords).brier == pytest.approx(expected.evaluate().brier)
    assert_frame_equal(pr.load(path, frame, **keywords).effects(), expected.effects())
    with pytest.raises(pr.DataError, match="not the rows"):
        pr.load(path, frame.assign(n=frame.n + 1), **{k: v + 1 for k, v in keywords.items()})


def test_an_average_effect_is_weighted_by_trials():
    # The small site's difference is -0.6, and the large one's +0.1.
    frame = pd.DataFrame(
        {"site": list("aabb"), "x": [0, 1, 0, 1], "y": [8, 2, 400, 500], "n": [10, 10, 1000, 1000]}
    )
    effect = pr.Model("y ~ x * site", frame, trials="n").mle().effects("x").estimate
    assert effect.item() == pytest.approx((20 * -0.6 + 2000 * 0.1) / 2020)


@pytest.mark.parametrize(
    ("y", "n", "message"),
    [
        ([2, 11, 3], [10, 10, 10], "more events than trials.*y = 11 out of 10"),
        ([0.2, 0.5, 0.3], [10, 10, 10], "Multiply a proportion"),
        ([2, -1, 3], [10, 10, 10], "whole count of events"),
        ([2, 1, 3], [10, 7.5, 10], "trials= must be whole counts"),
        ([0, 0, 0], [0, 0, 0], "no trials"),
    ],
)
def test_impossible_counts_are_refused(y, n, message):
    with pytest.raises(pr.DataError, match=message):
        pr.Model("y ~ x", pd.DataFrame({"y": y, "n": n, "x": [1, 2, 3]}), trials="n")
