"""A formula gives the model that was meant, or an error; dropped rows are accounted for."""

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from cases import simulated
from formulaic import model_matrix
from numpy.testing import assert_allclose
from scipy import sparse

import probreg as pr

ROWS = simulated().assign(**{"dose-mg": lambda f: f.dose * 2, "age-1": lambda f: f.age - 1})


@pytest.mark.parametrize(
    ("formula", "cause"),
    [
        ("y ~ . - Region", "'Region' cannot be removed.*region"),
        ("y ~ . - C(region)", "cannot be removed"),
        ("y ~ dose-mg", "backticks: `dose-mg`"),
        ("y ~ age-1", "backticks: `age-1`"),
        ("y ~ (age - 50) * smoker", r"'50' cannot be removed.*I\("),
        ("y ~ (age - 1) * smoker", "outside parentheses"),
        ("y ~ age - dose", "'dose' cannot be removed"),
        ("y ~ -age", "'age' cannot be removed"),
        ("y ~ (-age) * smoker", "'age' cannot be removed"),
        ("y ~ age + smoker - age:smoker", "cannot be removed"),
        ("y - smoker ~ age", "'smoker' cannot be removed"),
        ("y ~ hashed(region, levels=10)", r"not supported. Write C\(\)"),
        ("cbind(y, count) ~ age", "trials="),
        ("y ~ age + strata(count)", "sets="),
        ("y + count ~ age", "trials="),
        ("dose ~ age", "trials="),
    ],
)
def test_a_formula_that_would_mean_something_else_is_refused(formula, cause):
    with pytest.raises(pr.DataError, match=cause):
        pr.Model(formula, ROWS)


@pytest.mark.parametrize(
    ("predictors", "terms"),
    [
        ("age * smoker - smoker:age", ["Intercept", "age", "smoker"]),
        ("age - 1", ["age"]),
        ("-1 + age", ["age"]),
        ("0 + age - 1", ["age"]),
        ("I(age - 1) + `dose-mg`", ["Intercept", "I(age - 1)", "dose-mg"]),
        (". - y - count - `dose-mg`", ["Intercept", "age", "smoker"]),
    ],
)
def test_what_is_there_can_be_removed(predictors, terms):
    frame = ROWS[["y", "age", "smoker", "count", "dose-mg"]]
    assert list(pr.Model(f"y ~ {predictors}", frame, weights="count").terms) == terms


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("spline", ["cr(age, df=4)", "cs(age, knots=[45, 55])", "cc(age, df=4)"])
@pytest.mark.parametrize("by", ["", " * smoker"])
def test_a_cubic_spline_gives_its_curve_with_no_aliased_column(spline, by):
    basis = model_matrix(f"0 + {spline}", ROWS).to_numpy()
    x = np.hstack([basis, basis * ROWS[["smoker"]].to_numpy()]) if by else basis
    expected = pr.Model.from_arrays(x, ROWS.y, intercept=False).mle()
    fit = pr.Model(f"y ~ {spline}{by}", ROWS).mle()
    assert np.isfinite(fit.coefficients().std_error).all()
    assert_allclose(fit.predict_proba(ROWS), expected.predict_proba(), rtol=1e-6)


@pytest.mark.parametrize(
    "dead", [[1, 4, 9, 13, 18, 20, 0, 2, 6, 10, 12, 16], [0, 1, 2, 3, 4], [10, 20], [0, 0, 3, 20]]
)
def test_counts_of_events_with_their_totals_as_weights_point_to_trials(dead):
    frame = pd.DataFrame({"dead": dead, "dose": range(len(dead)), "n": 20})
    with pytest.raises(pr.DataError, match="trials="):
        pr.Model("dead ~ dose", frame, weights="n")
    assert pr.Model("C(dead) ~ dose", frame, weights="n").classes == sorted(set(dead))


@pytest.mark.parametrize("codes", [[0, 1], [1, 2, 3], [10, 20, 30], [1, 2, 3, 4, 5, 6, 7]])
def test_a_table_of_numbered_classes_and_their_frequencies_is_not_taken_for_counts(codes):
    frame = pd.DataFrame({"y": codes * 2, "x": np.repeat([0, 1], len(codes)), "n": 40})
    assert pr.Model("y ~ x", frame, weights="n").classes == codes


@pytest.mark.parametrize("outcome", ["y", "I(y > 0)"])
@pytest.mark.parametrize("lazy", [False, True])
def test_dropped_rows_are_counted_by_column(outcome, lazy):
    gaps = {"age": 50, "region": 40, "y": 30, "count": 20, "shift": 10, "dose": 60, "smoker": 70}
    frame = ROWS.sample(frac=1, random_state=0)
    frame = frame.assign(**{name: frame[name].where(frame.index >= n) for name, n in gaps.items()})
    with dask.config.set(scheduler="synchronous"):
        model = pr.Model(
            f"{outcome} ~ region + np.log(age) + dose.fillna(0)",
            dd.from_pandas(frame, 3, sort=False) if lazy else frame,
            weights="count",
            offset="shift",
        )
    assert model._schema.dropped_by == tuple(gaps.items())[:5]


@pytest.mark.parametrize("store", [np.asarray, sparse.csr_array])
def test_dropped_rows_of_arrays_are_counted_by_column(store):
    x, weights = ROWS[["age", "dose"]].to_numpy(copy=True), np.ones(300)
    x[:3, 1] = weights[2] = np.nan
    model = pr.Model.from_arrays(store(x), ROWS.y, sampling_weights=weights)
    assert model._schema.dropped_by == (("x1", 3), ("sampling_weights", 1))
