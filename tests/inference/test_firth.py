"""Firth's fit, against R, closed forms and the penalised likelihood itself."""

import itertools

import brute_force
import numpy as np
import pandas as pd
import pytest
from cases import beside, reference_model, simulated, two_by_two
from numpy.testing import assert_allclose
from scipy import optimize, sparse, special, stats

import probreg as pr

COLUMNS = ["estimate", "std_error", "lower", "upper", "p_value"]


@pytest.mark.parametrize("name", ["endometrial", "iris", "alligators"])
def test_agrees_with_r(name):
    model, answers = reference_model(name)
    table = beside(model.firth().coefficients(), answers["firth"])
    assert_allclose(table.estimate, table.estimate_r, rtol=1e-4)
    assert_allclose(table.std_error, table.std_error_r, rtol=1e-4)


def test_a_group_with_only_events_has_a_finite_slope():
    fit = pr.Model("y ~ x", two_by_two(unexposed=(10, 20), exposed=(8, 8))).firth()
    assert fit.coefficients().estimate[1] == pytest.approx(np.log(8.5 / 0.5), rel=1e-6)
    assert fit.loglik == pytest.approx(20 * np.log(0.5) + 8 * np.log(8.5 / 9), rel=1e-6)


def test_a_saturated_model_adds_a_half_to_each_cell():
    counts = np.array([[4, 0, 7], [1, 9, 0]])
    frame = pd.DataFrame({"x": [0, 0, 0, 1, 1, 1], "y": [0, 1, 2] * 2, "n": counts.ravel()})
    predicted = pr.Model("y ~ x", frame, weights="n").firth().predict_proba(frame[::3])
    assert_allclose(predicted, (counts + 0.5) / (counts + 0.5).sum(axis=1)[:, None], rtol=1e-5)


@pytest.mark.parametrize("seed", range(15))
def test_maximises_the_penalised_likelihood(seed):
    classes, rng = 2 + seed % 3, np.random.default_rng(seed)
    x, y = brute_force.small_problem(seed, classes)
    counts = rng.integers(1, 5, len(y))
    offset = rng.normal(size=len(y)) if classes == 2 else None
    table = pr.Model.from_arrays(x[:, 1:], y, weights=counts, offset=offset).firth().coefficients()

    def penalised(beta):
        return brute_force.jeffreys(x, y, classes, counts, beta, 0 if offset is None else offset)

    beta = table.estimate.to_numpy()
    assert_allclose(brute_force.slope(lambda b: penalised(b)[0], beta), 0, atol=1e-4)
    assert_allclose(table.std_error**2, np.linalg.inv(penalised(beta)[1]).diagonal(), rtol=1e-6)


@pytest.mark.parametrize("separated", [False, True])
@pytest.mark.parametrize(("outliers", "code"), [(1, 999), (5, 1e8)])
def test_outliers_on_the_expected_side_leave_the_fit_as_without_them(outliers, code, separated):
    rng = np.random.default_rng(1)
    x = rng.normal(size=(2_000, 2))
    y = rng.random(2_000) < special.expit(x @ [0.5, -0.3] - 1)
    if separated:
        x[:, 1] = np.arange(2_000) >= 1_994
        y[-6:] = True
    x[:outliers, 0], y[:outliers] = code, True
    table = pr.Model.from_arrays(x, y).firth().coefficients()
    expected = pr.Model.from_arrays(x[outliers:], y[outliers:]).firth().coefficients()
    columns = ["estimate", "std_error", "lower", "upper"]
    assert_allclose(table[columns], expected[columns], rtol=1e-3)


def test_a_slope_that_the_penalty_flattens_is_named():
    rng = np.random.default_rng(1)
    x = rng.normal(size=(300, 3))
    y = rng.random(300) < special.expit(x @ [0.5, -0.3, 1] - 1)
    clean = pr.Model.from_arrays(x[1:], y[1:]).firth().coefficients().estimate.to_numpy()
    x[0, 0], y[0] = 99_999, True
    with pytest.warns(pr.ProbregWarning, match="penalty holds 'x0' over 10 standard errors"):
        beta = pr.Model.from_arrays(x, y).firth().coefficients().estimate.to_numpy()
    rows = np.column_stack([np.ones(300), x]), y.astype(int), 2, np.ones(300)
    assert brute_force.jeffreys(*rows, beta)[0] > brute_force.jeffreys(*rows, clean)[0]


def test_tall_separated_data_reach_the_maximum():
    x = np.column_stack([np.ones(10_000), np.random.default_rng(0).normal(size=(10_000, 2))])
    y = (x.sum(axis=1) > 0).astype(int)
    beta = pr.Model.from_arrays(x[:, 1:], y).firth().coefficients().estimate.to_numpy()
    gradient = brute_force.slope(
        lambda b: brute_force.jeffreys(x, y, 2, y * 0 + 1, b)[0], beta, 1e-3
    )
    assert_allclose(gradient, 0, atol=1e-5)


@pytest.mark.parametrize("classes", [2, 3])
def test_counts_equal_repeated_rows(classes):
    frame = simulated(rows=60, classes=classes)
    counted = pr.Model("y ~ age + region", frame, weights="count").firth()
    repeated = pr.Model("y ~ age + region", frame.loc[frame.index.repeat(frame["count"])]).firth()
    assert_allclose(counted.coefficients()[COLUMNS], repeated.coefficients()[COLUMNS], rtol=1e-5)


def test_dask_and_sparse_rows_give_the_same_fit():
    dask_frames = pytest.importorskip("dask.dataframe")
    frame = simulated(classes=3)
    expected = pr.Model("y ~ age + smoker", frame).firth().coefficients()[COLUMNS]
    for model in (
        pr.Model("y ~ age + smoker", dask_frames.from_pandas(frame, npartitions=2)),
        pr.Model.from_arrays(sparse.csr_array(frame[["age", "smoker"]].to_numpy()), frame.y),
    ):
        assert_allclose(model.firth().coefficients()[COLUMNS], expected, rtol=1e-5)


def test_sampling_weights_are_refused():
    with pytest.raises(pr.DataError, match=r"sampling_weights=.*mle\(\)"):
        pr.Model("y ~ age", simulated(), sampling_weights="dose").firth()


def assert_profiled(table, x, y, classes, counts, level=0.95, offset=0):
    beta, critical = table.estimate.to_numpy(), stats.chi2.ppf(level, 1)
    for position in range(len(beta)):
        row = table.iloc[position]
        found = [
            brute_force.penalised_deviance(x, y, classes, counts, beta, {position: value}, offset)
            for value in (row.lower, row.upper, 0)
        ]
        expected = [critical, critical, stats.chi2.isf(row.p_value, 1)]
        assert_allclose(found, expected, atol=1e-5, rtol=1e-5)
        assert row.lower < row.estimate < row.upper


def test_a_group_with_only_events_has_penalised_profile_limits():
    fit = pr.Model("y ~ x", two_by_two(unexposed=(10, 20), exposed=(8, 8))).firth()

    def loglik(slope):
        """A saturated model's penalty adds a half to each cell."""
        fitted = optimize.minimize_scalar(
            lambda a: np.logaddexp(0, [a, -a, a + slope, -a - slope]) @ [10.5, 10.5, 0.5, 8.5]
        )
        return -fitted.fun

    ratios, top = fit.odds_ratios().iloc[-1], loglik(np.log(17))
    for limit in (ratios.lower, ratios.upper):
        assert 2 * (top - loglik(np.log(limit))) == pytest.approx(stats.chi2.ppf(0.95, 1))
    assert fit.coefficients().p_value[1] == pytest.approx(stats.chi2.sf(2 * (top - loglik(0)), 1))
    assert "17.0 (1.72, 2304)  0.011" in str(fit)
    wald = fit.odds_ratios(interval="wald").iloc[-1]
    assert (wald.lower, wald.upper) == pytest.approx((0.73, 397), rel=0.01)


@pytest.mark.parametrize(("classes", "level"), [(2, 0.95), (2, 0.5), (3, 0.99)])
def test_limits_and_tests_agree_with_brute_force(classes, level):
    frame = simulated(rows=50, classes=classes).assign(age=lambda f: f.age / 12 - 4)
    frame.loc[frame.region == "south", "y"] = 1
    offset = frame["shift"].to_numpy() if classes == 2 else None
    fit = pr.Model("y ~ age + region", frame, weights="count", offset=offset).firth()
    x = np.column_stack([np.ones(50), frame.age, frame.region == "north", frame.region == "south"])
    rows, table = (
        (x, frame.y.to_numpy(), classes, frame["count"].to_numpy()),
        fit.coefficients(level),
    )
    offset = 0 if offset is None else offset
    assert_profiled(table, *rows, level, offset)
    held = dict.fromkeys(np.flatnonzero(table.term.str.contains("region")), 0)
    deviance = brute_force.penalised_deviance(*rows, table.estimate.to_numpy(), held, offset)
    assert fit.test_terms().iloc[1, 1:].tolist() == pytest.approx(
        [len(held), deviance, stats.chi2.sf(deviance, len(held))], rel=1e-5
    )


def test_limits_follow_the_highest_of_several_maxima():
    x, y = brute_force.small_problem(2, 2)
    table = pr.Model.from_arrays(x[:, 1:], y).firth().coefficients()
    beta = table.estimate.to_numpy()
    deviance = brute_force.penalised_deviance(x, y, 2, y * 0 + 1, beta, {1: table.lower[1]})
    assert deviance == pytest.approx(stats.chi2.ppf(0.95, 1), abs=1e-5)


@pytest.mark.parametrize(("seed", "position", "side"), [(9, 2, 0), (21, 2, 0), (56, 1, 1)])
def test_no_start_finds_a_higher_maximum_at_a_limit(seed, position, side):
    x, y = brute_force.small_problem(seed, 2)
    table = pr.Model.from_arrays(x[:, 1:], y).firth().coefficients()
    limit, counts = table[["lower", "upper"]].iloc[position, side], np.ones(len(y))

    def loss(others):
        return -brute_force.jeffreys(x, y, 2, counts, np.insert(others, position, limit))[0]

    # The penalty is high where as many rows as there are free coefficients have even odds.
    rest = np.delete(x, position, axis=1)
    subsets = np.array(list(itertools.combinations(range(len(y)), rest.shape[1])))
    starts = (np.linalg.pinv(rest[subsets]) @ (-limit * x[subsets, position, None]))[..., 0]
    with np.errstate(all="ignore"):
        lowest = min(optimize.minimize(loss, start).fun for start in sorted(starts, key=loss)[:8])
    top = brute_force.jeffreys(x, y, 2, counts, table.estimate.to_numpy())[0]
    assert 2 * (top + lowest) == pytest.approx(stats.chi2.ppf(0.95, 1), abs=1e-5)


def test_large_data_agree_with_brute_force():
    rng = np.random.default_rng(0)
    x = np.column_stack([np.ones(8_000), rng.normal(size=(8_000, 10)), np.arange(8_000) < 6])
    y = (0.1 * x[:, 1] + 9 * x[:, -1] + rng.logistic(size=8_000) > 2).astype(int)
    table = pr.Model.from_arrays(x[:, 1:], y).firth().coefficients()

    def profile(position, value):
        """Firth's modified scores, solved for the other coefficients."""
        beta, free = table.estimate.to_numpy(copy=True), np.arange(12) != position
        beta[position] = value
        for _ in range(30):
            p = special.expit(x @ beta)
            information = x.T * (p * (1 - p)) @ x
            leverage = p * (1 - p) * (x @ np.linalg.inv(information) * x).sum(axis=1)
            score = x.T @ (y - p + leverage * (0.5 - p))
            curvature = x.T * (p * (1 - p) * (1 + leverage)) @ x
            beta[free] += np.linalg.solve(curvature[free][:, free], score[free])
        return brute_force.jeffreys(x, y, 2, y * 0 + 1, beta)[0]

    for row in table.iloc[[1, 11]].itertuples():
        top, *held = (profile(row.Index, v) for v in (row.estimate, row.lower, row.upper, 0))
        expected = stats.chi2.isf([0.05, 0.05, row.p_value], 1)
        assert_allclose(2 * (top - np.array(held)), expected, rtol=1e-4)


def test_sparse_levels_give_the_limits_of_dense_ones():
    frame = simulated()
    x = np.column_stack([frame.age, np.arange(300)[:, None] % 12 == np.arange(1, 12)])
    dense, stored = (pr.Model.from_arrays(v, frame.y).firth() for v in (x, sparse.csr_array(x)))
    pd.testing.assert_frame_equal(stored.coefficients(), dense.coefficients(), rtol=1e-5)


@pytest.mark.parametrize("classes", [2, 3])
def test_another_reference_equals_a_refit(classes):
    frame, limits = simulated(rows=60, classes=classes), ["lower", "upper"]
    fit, refit = (pr.Model("y ~ age + smoker", frame, reference=r).firth() for r in (0, 1))
    assert_allclose(fit.odds_ratios(reference=1)[limits], refit.odds_ratios()[limits], rtol=1e-5)


def test_a_saved_fit_keeps_its_limits_and_needs_rows_for_others(tmp_path):
    frame = simulated(rows=60)
    fit = pr.Model("y ~ age + region", frame).firth()
    fit.save(path := tmp_path / "fit.probreg")
    pd.testing.assert_frame_equal(pr.load(path).coefficients(), fit.coefficients())
    with pytest.raises(pr.DataError, match=r'interval="wald".*data='):
        pr.load(path).coefficients(0.9)
    pd.testing.assert_frame_equal(pr.load(path, frame).coefficients(0.9), fit.coefficients(0.9))
