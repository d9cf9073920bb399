"""Tests, intervals, separation and collinearity for ordered outcomes, on each back end."""

import itertools
import warnings

import dask.dataframe as dd
import numpy as np
import ordered
import pandas as pd
import pytest
from brute_force import separated_pairs, sign_on_cone, slope
from numpy.testing import assert_allclose, assert_array_equal
from ordered import design_of, flat, graded
from scipy import stats

import probreg as pr

pytestmark = pytest.mark.filterwarnings("ignore:The curves of two cuts cross")


def mle(formula, frame, **options):
    return pr.Model(formula, frame, ordinal=True).mle(**options)


@pytest.fixture(scope="module")
def frame():
    return graded(300, spread=0.2).assign(age=lambda frame: frame.age / 50)


@pytest.mark.filterwarnings("ignore:With a slope at each cut")
def test_term_tests_and_proportional_odds_equal_refits(frame):
    def loglik(shared, own):
        return ordered.maximum(design_of(frame, shared, own), frame.y)[0]

    fit, full = mle("y ~ age + each_cut(dose)", frame), loglik(["age"], ["dose"])
    terms, odds = fit.test_terms(), fit.test_proportional_odds()
    assert (list(terms.df), list(odds.df)) == ([1, 3], [2, 2])
    without = np.array([loglik([], ["dose"]), loglik(["age"], [])])
    assert_allclose(terms.statistic, 2 * (full - without), 1e-6)
    gains = [loglik([], ["age", "dose"]) - full, full - loglik(["age", "dose"], [])]
    assert_allclose(odds.statistic, 2 * np.array(gains), 1e-6)


@pytest.mark.filterwarnings("ignore:With a slope at each cut")
def test_an_interaction_is_tested_for_proportional_odds_whatever_the_origin(frame):
    tests = mle("y ~ age * dose", frame).test_proportional_odds()
    moved = mle("y ~ age * dose", frame.assign(age=frame.age - 7)).test_proportional_odds()
    assert list(tests.df) == [2, 2, 6]
    assert_allclose(tests.statistic, moved.statistic, 1e-6)


def test_proportional_odds_says_what_it_cannot_test(frame):
    with pytest.raises(pr.DataError, match="would ignore this fit's errors"):
        mle("y ~ dose", frame, robust=True).test_proportional_odds()
    with pytest.raises(pr.DataError, match="is for a model with ordinal="):
        pr.Model("y ~ dose", frame).mle().test_proportional_odds()
    two = mle("y ~ dose", graded(classes=2)).test_proportional_odds()
    assert two.df[0] == 0 and np.isnan(two.p_value[0])
    gap = frame[(frame.region != "south") | (frame.y != 1)]
    with pytest.warns(pr.ProbregWarning, match="for 'region', the curves cross"):
        mle("y ~ region", gap).test_proportional_odds()


@pytest.mark.parametrize("own", [[], ["dose"]])
@pytest.mark.parametrize("rows", [30, 100])
def test_profile_limits_are_where_the_deviance_reaches_its_quantile(own, rows):
    frame = graded(rows, 3, spread=0.5).assign(age=lambda frame: frame.age / 50)
    shared = [name for name in ("age", "dose") if name not in own]
    fit = mle("y ~ age + " + ("each_cut(dose)" if own else "dose"), frame)
    table, design = fit.coefficients(interval="profile"), design_of(frame, shared, own)
    for position, limits in zip(
        [0, 2, 4] if own else [0, 1], table[["lower", "upper"]].values, strict=True
    ):
        for limit in limits:
            held = ordered.maximum(design, frame.y, held=(position, limit))[0]
            assert_allclose(2 * (fit.loglik - held), stats.chi2.ppf(0.95, 1), 1e-4)


def test_sandwich_errors_equal_brute_force(frame):
    y, design, clusters = frame.y.to_numpy(), design_of(frame, ["age"], ["dose"]), frame.index // 6
    beta = ordered.maximum(design, y)[1]
    bread = np.linalg.inv(ordered.hessian(lambda b: ordered.row_logliks(design, y, b).sum(), beta))
    scores = slope(lambda b: ordered.row_logliks(design, y, b), beta).T
    robust = mle("y ~ age + each_cut(dose)", frame, robust=True)
    covariance = bread @ scores.T @ scores @ bread
    assert_allclose(flat(robust, "std_error") ** 2, covariance.diagonal(), 1e-4)
    wald = beta[2::2] @ np.linalg.solve(covariance[2::2, 2::2], beta[2::2])
    assert_allclose(robust.test_terms().statistic[1], wald, 1e-4)
    clustered = mle("y ~ age + each_cut(dose)", frame.assign(site=clusters), cluster="site")
    sums = pd.DataFrame(scores).groupby(clusters).sum().to_numpy()
    expected = (bread @ sums.T @ sums @ bread).diagonal() * 50 / 49
    assert_allclose(flat(clustered, "std_error") ** 2, expected, 1e-4)


def small_problem(seed):
    rng = np.random.default_rng(seed)
    while True:
        rows, classes = rng.integers(7, 22), rng.integers(3, 5)
        kinds = (
            rng.integers(0, 2, (rows, 2)),
            rng.integers(-2, 3, (rows, 2)),
            rng.normal(size=(rows, 2)),
        )
        frame = pd.DataFrame({name: kinds[rng.integers(3)][:, j] for j, name in enumerate("ab")})
        latent = frame.to_numpy() @ rng.normal(0, rng.choice([1, 4, 10]), 2) + rng.logistic(
            size=rows
        )
        frame["y"] = np.digitize(latent, np.sort(rng.choice(latent, classes - 1)))
        if (
            frame.y.nunique() == classes
            and np.linalg.matrix_rank(frame[["a", "b"]].assign(c=1)) == 3
        ):
            return frame


@pytest.mark.parametrize(("seed", "own"), list(itertools.product(range(20), [[], ["b"]])))
def test_separation_agrees_with_linear_programming(seed, own, tmp_path):
    frame = small_problem(seed)
    y, design = frame.y.to_numpy(), design_of(frame, ["a"] if own else ["a", "b"], own)
    rows, low, high = np.arange(len(y)), y > 0, y < y.max()
    margins = np.vstack([design[rows[low], y[low] - 1], -design[rows[high], y[high]]])
    signs = np.array([sign_on_cone(margins, each) for each in np.eye(design.shape[2])])
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", pr.SeparationWarning)
        fit = mle("y ~ a + " + ("each_cut(b)" if own else "b"), frame)
    notes = [str(each.message) for each in caught if each.category is pr.SeparationWarning]
    assert bool(notes) == separated_pairs(margins).any()
    assert not any("firth" in note for note in notes)
    estimates = flat(fit)
    assert_array_equal(np.where(np.isfinite(estimates), 0, np.sign(estimates)), signs)
    loglik, beta = ordered.maximum(design, y)
    assert_allclose(fit.loglik, loglik, atol=1e-4)
    assert_allclose(estimates[signs == 0], beta[signs == 0], atol=2e-3, rtol=1e-3)
    fit.save(tmp_path / "fit")
    loaded = pr.load(tmp_path / "fit")
    for column in ("estimate", "std_error"):
        assert_allclose(flat(loaded, column), flat(fit, column), atol=1e-9)
    assert str(loaded) == str(fit)


@pytest.mark.filterwarnings("ignore::probreg.SeparationWarning")
def test_a_saved_separated_fit_does_not_depend_on_the_rows_at_the_boundary(tmp_path):
    def saved(tie):
        x = np.r_[np.linspace(10, 20, 9), tie, tie, np.linspace(22, 40, 9), 50, 51, 52]
        frame = pd.DataFrame({"x": x, "y": np.repeat([0, 1, 2], [10, 10, 3])})
        mle("y ~ x", frame).save(tmp_path / "fit")
        return pr.load(tmp_path / "fit"), frame

    (first, frame), (second, _) = saved(20.7316), saved(21.2948)
    for each in ("directions", "rising"):
        assert_allclose(*(getattr(fit._estimates.separation, each) for fit in (first, second)))
    assert not first._point.theta.any() and not first._point.covariance.any()
    with pytest.raises(pr.DataError, match="which a saved fit does not hold"):
        first.predict_proba(frame)


@pytest.mark.parametrize("formula", ["dose + each_cut(copy)", "each_cut(copy) + dose"])
def test_of_two_equal_columns_the_shared_one_is_aliased(frame, formula):
    with pytest.warns(pr.CollinearityWarning, match="cannot tell 'dose'"):
        fit = mle(f"y ~ age + {formula}", frame.assign(copy=2 * frame.dose + 1))
    free, shared = mle("y ~ age + each_cut(dose)", frame), mle("y ~ age + dose", frame)
    assert_allclose([fit.loglik, fit.aic], [free.loglik, free.aic])
    tests = fit.test_terms().set_index("term")
    assert dict(tests.df) == {"age": 1, "dose": 0, "copy": 2}
    assert_allclose(tests.statistic["copy"], 2 * (free.loglik - shared.loglik), 1e-6)


@pytest.mark.parametrize("method", ["mle", "map"])
@pytest.mark.parametrize("noise", [1e-4, 1e-6])
@pytest.mark.parametrize("free", ["each_cut(dose)", "each_cut(dose + age)"])
def test_nearly_collinear_columns_keep_their_kind_of_slope(frame, method, noise, free):
    near = frame.assign(near=frame.dose + noise * frame["shift"])
    clean = frame.assign(near=frame["shift"])
    models = [pr.Model(f"y ~ near + {free}", each, ordinal=True) for each in (near, clean)]
    flat_prior = () if method == "mle" else (pr.Normal(0, 1e12),)
    tangled, plain = (getattr(model, method)(*flat_prior) for model in models)
    assert_allclose(tangled.loglik, plain.loglik, 1e-8)
    for column in ("estimate", "std_error"):
        assert_allclose(noise * flat(tangled, column)[0], flat(plain, column)[0], 1e-4)


def test_tall_data_whose_subsample_fit_is_impossible_for_some_row():
    frame = graded(20_000, spread=0.9, seed=1)
    frame.loc[:2, ["dose", "y"]] = [[-6.0, 1], [-7.0, 2], [-5.0, 1]]
    fit, design = mle("y ~ each_cut(dose)", frame), design_of(frame, [], ["dose"])
    scores = slope(lambda b: ordered.row_logliks(design, frame.y, b).sum(), flat(fit), 1e-7)
    assert_allclose(scores, 0, atol=0.01)


@pytest.mark.parametrize("method", ["mle", "map"])
@pytest.mark.parametrize("formula", ["y ~ age + region", "y ~ region + each_cut(dose)"])
@pytest.mark.parametrize("back_end", ["dask", "jax"])
def test_back_ends_agree_with_memory(method, formula, back_end):
    frame, options = graded(200, spread=0.9), {"ordinal": True, "weights": "count"}
    if back_end == "dask":
        model = pr.Model(formula, dd.from_pandas(frame, npartitions=2), **options)
    else:
        model = pr.Model(
            formula, frame, device=pytest.importorskip("jax").devices("cpu")[0], **options
        )
    fit, expected = (
        getattr(each, method)() for each in (model, pr.Model(formula, frame, **options))
    )
    for column in ("estimate", "std_error"):
        assert_allclose(flat(fit, column), flat(expected, column), 1e-5)
