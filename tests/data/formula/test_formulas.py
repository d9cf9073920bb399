"""Design matrices against formulaic's on clean data, and weights against repeated rows."""

import pickle

import numpy as np
import pandas as pd
import pytest
from cases import simulated
from designs import FORMULAS, design, fitted_matrix, new_matrix
from formulaic import model_matrix
from scipy import sparse

import probreg as pr
from probreg.errors import DataError


@pytest.mark.parametrize("predictors", FORMULAS)
def test_names_and_matrices_are_formulaics_in_training_and_on_new_rows(predictors):
    frame = simulated()
    new = frame.iloc[[7, 3, 11]].assign(age=[41.0, 50.5, 62.0])
    made = design(f"y ~ {predictors}", frame)
    expected = model_matrix(f"y ~ {predictors}", frame).rhs
    assert list(made.schema.terms) == list(expected.columns)
    slopes = expected.columns != "Intercept"
    np.testing.assert_allclose(
        fitted_matrix(made), expected.loc[:, slopes].astype(float), atol=1e-11
    )
    schema = pickle.loads(pickle.dumps(made)).schema
    expected_new = expected.model_spec.get_model_matrix(new).loc[:, slopes].astype(float)
    np.testing.assert_allclose(new_matrix(schema, new), expected_new, atol=1e-11)
    np.testing.assert_allclose(new_matrix(schema, new[:1]), expected_new[:1], atol=1e-11)
    assert new_matrix(schema, new[:0]).shape == (0, slopes.sum())


def test_a_wide_factor_is_sparse_and_equals_formulaics():
    frame = simulated(1000).assign(site=lambda f: [f"s{i % 90}" for i in range(len(f))])
    made = design("y ~ site * age + region", frame)
    expected = model_matrix("site * age + region", frame)
    assert made.observations.collect(lambda rows: sparse.issparse(rows.x)) == [True]
    assert list(made.schema.terms) == list(expected.columns)
    np.testing.assert_allclose(fitted_matrix(made), expected.iloc[:, 1:])


@pytest.mark.parametrize(
    "predictors",
    [
        "center(age) + scale(dose)",
        "poly(age, 3)",
        "bs(age, df=6)",
        "cr(age, df=4, constraints='center')",
        "I(age - age.mean()) + I(dose > np.median(dose))",
    ],
)
def test_weights_equal_repeated_rows(predictors):
    frame = simulated()
    frame.loc[[frame.age.idxmax(), 4], "count"] = 0
    repeated = frame.loc[frame.index.repeat(frame["count"])]
    weighted = design(f"y ~ {predictors}", frame, weights="count")
    plain = design(f"y ~ {predictors}", repeated)
    assert weighted.schema.nobs == len(repeated)
    assert weighted.schema.class_weights == plain.schema.class_weights
    expected = model_matrix(predictors, repeated.reset_index()).iloc[:, 1:].astype(float)
    np.testing.assert_allclose(new_matrix(weighted.schema, repeated), expected, atol=1e-11)
    np.testing.assert_allclose(weighted.moments.mean, expected.mean(), atol=1e-11)
    np.testing.assert_allclose(weighted.moments.variance, expected.var(ddof=0))


def test_a_dot_leaves_out_the_weights_the_offset_and_the_outcomes_inputs():
    made = design("I(dose > 1) ~ . - y", simulated(), weights="count", offset="shift")
    assert made.schema.encoder.variables == ("age", "smoker", "region")


def test_a_transform_learns_from_the_fitted_rows_only():
    frame = simulated()
    frame.loc[0, "age"] = frame.loc[1, "dose"] = np.nan
    made = design("y ~ center(age) + dose", frame)
    assert (made.schema.nobs, made.schema.n_dropped) == (298, 2)
    np.testing.assert_allclose(fitted_matrix(made)[:, 0], frame.age[2:] - frame.age[2:].mean())


def test_a_summary_keeps_its_training_value():
    frame = simulated()
    schema = design("y ~ I(age - age.mean())", frame).schema
    assert new_matrix(schema, {"age": 60})[0, 0] == pytest.approx(60 - frame.age.mean())


@pytest.mark.parametrize(
    "term",
    [
        "I(age.rank())",
        "I(age.cumsum())",
        "I(age / len(age))",
        "pd.qcut(age, 3)",
        "I(age - age.groupby(region).transform('mean'))",
    ],
)
def test_an_expression_that_depends_on_other_rows_is_refused(term):
    with pytest.raises(DataError, match=r"depends on the other rows.*center\(\)"):
        design(f"y ~ {term}", simulated())


def test_the_callers_names_are_used_as_they_were_at_the_time():
    frame, knots = simulated(), [45.0, 55.0]
    made = design("y ~ bs(age, knots=knots) + I(dose / scale)", frame, {"knots": knots, "scale": 4})
    levels = ["east"]
    chosen = design("y ~ I(region.isin(levels))", frame, {"levels": levels})
    knots.append(60.0)
    levels.append("north")
    np.testing.assert_array_equal(new_matrix(made.schema, frame), fitted_matrix(made))
    np.testing.assert_allclose(fitted_matrix(made)[:, -1], frame.dose / 4)
    np.testing.assert_array_equal(new_matrix(chosen.schema, frame)[:, 0], frame.region == "east")


def test_arithmetic_means_what_it_says():
    frame = pd.DataFrame({"y": [0, 1, 0], "a": [0, 1, 2], "a b": [3, 4, 5], "a b c": [1, 1, 2]})
    frame["day"] = pd.to_datetime(["2020-01-05", "2020-01-03", "2020-02-03"])
    terms = "I((a > 0) + (a > 1)) + exp10(a) + I(`a b c` * `a b`) + I((day - day.min()).dt.days)"
    made = design(f"y ~ {terms}", frame)
    np.testing.assert_allclose(fitted_matrix(made), [[0, 1, 3, 2], [1, 10, 4, 0], [2, 100, 10, 31]])
    assert new_matrix(made.schema, frame[:1].assign(day=None)).shape == (0, 4)


def test_a_formula_can_give_missing_values_a_meaning():
    frame = simulated()
    frame.loc[:9, "dose"] = np.nan
    made = design("y ~ I(dose.fillna(0)) + I(dose.isna())", frame)
    expected = np.column_stack([frame.dose.fillna(0), frame.dose.isna()])
    np.testing.assert_array_equal(fitted_matrix(made), expected)


@pytest.mark.parametrize("name", ["mother age", "âge (années)", "µg", "a.b", "class", "2nd", "a'b"])
def test_any_name_works_in_backticks(name):
    frame = simulated()
    formula = f"`the y` ~ `{name}` + center(`{name}`) + I(`{name}` * 2) + C(`the region`)"
    made = design(
        formula, frame.rename(columns={"age": name, "y": "the y", "region": "the region"})
    )
    expected = model_matrix("age + center(age) + I(age * 2) + region", frame)
    np.testing.assert_allclose(fitted_matrix(made), expected.iloc[:, 1:])


@pytest.mark.parametrize("name", ["âge", "µg", "log", "C"])
def test_accents_and_names_of_functions_need_no_backticks(name):
    frame = simulated()
    made = design(f"y ~ {name} + log({name})", frame.rename(columns={"age": name}))
    np.testing.assert_allclose(fitted_matrix(made), np.c_[frame.age, np.log(frame.age)])


@pytest.mark.parametrize(
    ("name", "term"),
    [("mother age", "{}"), ("age-years", "{}"), ("a.b", "log({})"), ("class", "C({})")],
)
def test_the_error_points_to_backticks(name, term):
    with pytest.raises(DataError, match=f"backticks: `{name}`"):
        design("y ~ " + term.format(name), simulated().rename(columns={"age": name}))


@pytest.mark.parametrize(
    ("formula", "cause"),
    [
        ("y ~ agee", "Did you mean 'age'"),
        ("y ~ log(doze)", "Did you mean 'dose'"),
        ("y ~ centre(age)", "Did you mean 'center'"),
        ("age + dose", "outcome ~ predictors"),
        ("", "outcome ~ predictors"),
        ("~ age", "outcome ~ predictors"),
        ("y ~ age | dose", "group term in parentheses"),
        ("y ~ age + offset(shift)", "offset="),
        ("y + smoker ~ age", "one outcome"),
        ("y ~ age +", "cannot be read"),
        ("y ~ (age", "cannot be read"),
        ("y ~ age + y", "also a predictor"),
        ("y ~ 0", "no terms"),
        ("y ~ age + age^2", r"I\(age \*\* 2\)"),
        ("y ~ log(dose) ** 2", "crosses terms"),
        ("y ~ poly(age, 0)", "no columns"),
        ("y ~ C(region, levels=3)", "must be a list"),
        ("y ~ C(region, [[1], [np.nan], [2]])", "cannot be coded"),
        ("y ~ log(smoker)", r"log\(smoker\) is -inf in row"),
        ("y ~ center(log(smoker))", "not all finite"),
        ("y ~ log(region)", "'region' does not hold numbers"),
        ("y ~ center(region)", "'region' does not hold numbers"),
        ("y ~ poly(smoker, 2)", "different values"),
        ("y ~ bs(age, df=1)", "cannot be computed"),
        ("y ~ C(region, Treatment('west'))", "levels are 'east', 'north', 'south'"),
        ("y ~ C(region, levels=['east', 'north'])", "does not list: 'south'"),
        ("y ~ C(region, 'sum')", "cannot be coded"),
        ("y ~ I(age.mean())", "one value for each row"),
    ],
)
def test_a_bad_formula_names_its_cause(formula, cause):
    with pytest.raises(DataError, match=cause):
        design(formula, simulated())


def test_a_spline_says_where_its_range_ends():
    schema = design("y ~ bs(age, df=4)", simulated()).schema
    with pytest.raises(DataError, match="500 is outside"):
        new_matrix(schema, pd.DataFrame({"age": [50, 500]}))


def test_formulaic_itself_is_left_as_it_was():
    design("y ~ region", simulated())
    materializer = model_matrix("age", simulated()).model_spec.get_materializer(simulated())
    assert type(materializer).__module__.startswith("formulaic")


def test_a_dropped_row_past_a_splines_range_has_no_prediction():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"x": np.linspace(0, 1, 80), "y": rng.integers(0, 2, 80).astype(float)})
    frame.loc[[40, 79], "y"] = np.nan
    predicted = pr.Model("y ~ bs(x, df=4)", frame).mle().predict_proba()
    assert predicted.index[predicted.isna().any(axis=1)].tolist() == [79]


def test_a_formula_seen_before_is_coded_for_its_own_data_and_order():
    rng = np.random.default_rng(0)
    numbers = pd.DataFrame(rng.integers(2, size=(40, 3)), columns=["y", "a", "b"])
    labels = numbers.assign(a=np.where(numbers.a, "p", "q"))
    assert list(pr.Model("y ~ a:b", numbers).terms) == ["Intercept", "a:b"]
    assert list(pr.Model("y ~ b:a", numbers).terms) == ["Intercept", "b:a"]
    assert list(pr.Model("y ~ a:b", labels).terms) == ["Intercept", "a[p]:b", "a[q]:b"]
