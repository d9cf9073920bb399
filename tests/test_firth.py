"""Firth's fit, against R, closed forms and the penalised likelihood itself."""

import brute_force
import numpy as np
import pandas as pd
import pytest
from cases import beside, reference_model, simulated, two_by_two
from numpy.testing import assert_allclose
from scipy import sparse

import probreg as pr

COLUMNS = ["estimate", "std_error"]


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
