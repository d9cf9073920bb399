"""Untidy input gives what its tidy form gives, or says why it cannot."""

from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
from cases import simulated
from designs import design, fitted_matrix

import probreg as pr


@pytest.fixture
def frame():
    rows = simulated()
    return rows.assign(
        flag=(rows.smoker == 1).astype("boolean").where(rows.index % 5 > 0),
        old=rows.age > 50,
        gappy=rows.dose.where(rows.index % 4 > 0),
        limit=rows["count"].where(rows.index % 7 > 0),
    )


@pytest.mark.parametrize(
    "code",
    [
        "flag.fillna(False) & old",
        "flag.isna() | old",
        "np.where(flag.fillna(False), age, 0)",
        "(flag.fillna(False) & old) + old.astype(int)",
        "gappy.fillna(age)",
    ],
)
def test_missing_values_reach_the_functions_that_handle_them(frame, code):
    expected = np.asarray(eval(code, {"np": np}, dict(frame.items())), dtype=float)
    np.testing.assert_array_equal(fitted_matrix(design(f"y ~ I({code})", frame))[:, 0], expected)


@pytest.mark.parametrize(
    "formula",
    [
        "y ~ I(gappy.fillna(0) > limit)",
        "y ~ I(gappy.fillna(0) * limit)",
        "I(gappy.fillna(0) > limit) ~ age",
    ],
)
def test_filling_one_column_does_not_excuse_another(frame, formula):
    assert pr.Model(formula, frame).n_dropped == frame.limit.isna().sum()


@pytest.mark.parametrize("gap", ["", " ", pd.NaT])
@pytest.mark.parametrize("name", ["count", "age"])
def test_numbers_among_blank_cells_are_numbers(frame, name, gap):
    blanked = frame.assign(x=frame[name].astype(object).where(frame.index > 3, gap))
    np.testing.assert_array_equal(fitted_matrix(design("y ~ x", blanked)), frame[[name]][4:])


def test_numbers_of_mixed_types_are_numbers(frame):
    mixed = [Decimal(count) if count == 2 else count for count in frame["count"]]
    made = design("y ~ x", frame.assign(x=mixed))
    np.testing.assert_array_equal(fitted_matrix(made), frame[["count"]])


@pytest.mark.parametrize(
    ("term", "cause"),
    [
        ("I(level.cat.codes)", "can change on new data"),
        ("I(smoker == '1')", "no row equals the text '1'"),
        ("I(region != 1)", "no row equals the number 1"),
        ("I(smoker.astype(str) == '1')", "spelt '1.0'"),
        ("I(count.astype(str).str[-1])", "spelt '1.0'"),
        ("I(level > 'east')", "isin"),
        ("I(age ^ 2)", "in place of \\^"),
        ("factor(region)", "write C"),
        ("relevel(region, 'south')", "contr.treatment"),
    ],
)
def test_expressions_that_do_not_mean_what_they_say_are_refused(frame, term, cause):
    with pytest.raises(pr.DataError, match=cause):
        pr.Model(f"y ~ {term}", frame.assign(level=frame.region.astype("category")))


@pytest.mark.parametrize("stray", ["n/a", "nan", "#N/A", "?"])
def test_a_stray_missing_mark_is_not_a_class_unless_asked_for(frame, stray):
    frame["y"] = frame.y.map({0: "no", 1: "yes"}).where(frame.index > 2, stray)
    with pytest.raises(pr.DataError, match="looks like a missing value"):
        pr.Model("y ~ age", frame)
    assert pr.Model("C(y) ~ age", frame).classes == sorted([stray, "no", "yes"])


def test_a_computed_outcome_is_not_scored_on_numbers_stored_as_text(frame):
    fit = pr.Model("I(count == 1) ~ age", frame).map()
    with pytest.raises(pr.DataError, match="'count' holds text"):
        fit.evaluate(frame.astype({"count": str}))


def test_new_dates_written_as_text_are_asked_for_as_dates(frame):
    frame["day"] = pd.Timestamp("2020") + pd.to_timedelta(frame.index, "D")
    fit = pr.Model("y ~ I(day.dt.month)", frame).map()
    with pytest.raises(pr.DataError, match="Convert it to dates"):
        fit.predict_proba({"day": "2020-02-01"})


def test_an_outcome_in_one_column_keeps_its_missing_values(frame):
    listed = [[np.nan]] * 3 + [[label] for label in frame.region[3:]]
    masked = np.ma.masked_array(frame.y, frame.index < 3)[:, None]
    for y in (listed, masked):
        assert pr.Model.from_arrays(frame[["age"]], y).n_dropped == 3


@pytest.mark.parametrize("names", [["age"], ["age", "dose"], ["region", "old", "age"]])
def test_new_rows_can_be_records_or_a_series(frame, names):
    for model in [
        pr.Model(f"y ~ {' + '.join(names)}", frame),
        pr.Model.from_arrays(frame[names], frame.y),
    ]:
        fit = model.map()
        expected = fit.predict_proba(frame)
        pd.testing.assert_frame_equal(fit.predict_proba(frame.to_dict("records")), expected)
        pd.testing.assert_frame_equal(fit.predict_proba(frame.iloc[3]), expected.iloc[[3]])


def test_a_series_of_the_only_predictor_keeps_its_index(frame):
    fit = pr.Model.from_arrays(frame.age, frame.y).map()
    pd.testing.assert_frame_equal(fit.predict_proba(frame.age[::-1]), fit.predict_proba()[::-1])


def test_wrong_arguments_are_named(frame):
    with pytest.raises(pr.DataError, match="intercept must be True or False"):
        pr.Model.from_arrays(frame.age, frame.y, intercept="False")
    with pytest.raises(pr.DataError, match="probreg.read"):
        pr.Model("y ~ age", "rows.csv")
    with pytest.raises(pr.DataError, match="Did you mean 'data'"):
        pr.load("fit.probreg", dta=frame)
    with pytest.raises(pr.DataError, match="not a DataFrame"):
        pr.Model("y ~ age", frame).map().effects(frame)
