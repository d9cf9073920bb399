"""One rule for labels, wherever a column's values are compared or coded."""

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from cases import simulated, two_by_two
from numpy.testing import assert_allclose

import probreg as pr

TABLE = two_by_two().assign(s=lambda f: f.x.map({0: "no", 1: "yes"}), one=1.0)
LOG_ODDS_RATIO = np.log(3)
TESTS = [
    "I(s == 'yes')",
    "I('yes' == s)",
    "I(~(s != 'yes'))",
    "C(s == 'yes')",
    "s.eq('yes')",
    "s.isin(['yes'])",
    "np.isin(s, ['yes'])",
    "s.map({'yes': 1, 'no': 0})",
    "I(s.map({'yes': 1}).fillna(0))",
    "s.replace({'yes': 'sure'})",
    "np.where(s == 'yes', one, 0)",
    "center(s == 'yes')",
    "I(s.str.strip() == 'yes')",
    "s.str.startswith('y')",
    "s.str.contains('yes')",
]


def slope(formula, frame):
    return pr.Model(formula, frame).mle().coefficients().estimate.iloc[-1]


def with_label(label, rows=(45, 70)):
    return TABLE.assign(s=TABLE.s.mask(TABLE.index.isin(rows), label))


@pytest.mark.parametrize("term", TESTS)
def test_a_tested_column_is_held_to_a_factors_rules(term):
    fit = pr.Model(f"y ~ {term}", TABLE).mle()
    assert_allclose(fit.predict_proba({"s": ["no", "yes"], "one": 1})[1], [0.25, 0.5])
    for label in ("Yes", "n/a"):
        with pytest.raises(pr.DataError, match=f"'{label}'|is nan in row"):
            pr.Model(f"y ~ {term}", with_label(label))
        with pytest.raises(pr.DataError, match=f"'{label}'"):
            fit.predict_proba({"s": label, "one": 1})


@pytest.mark.parametrize(
    "term",
    [
        "I(s.str.lower() == 'yes')",
        "s.isin(['yes', 'Yes', 'YES'])",
        "I((s == 'yes') | (s == 'Yes'))",
        "s.replace({'Yes': 'yes'})",
        "s.map({'yes': 1, 'Yes': 1, 'no': 0, 'unsure': 0})",
        "s.str.contains('yes', case=False)",
        "I(s != 'no')",
        "s.map(lambda label: label != 'no')",
        "np.select([s == k for k in ['yes', 'Yes']], [1, 1])",
    ],
)
def test_spellings_that_the_formula_treats_alike_are_fine(term):
    assert slope(f"y ~ {term}", with_label("Yes")) == pytest.approx(LOG_ODDS_RATIO)


def test_a_label_that_the_formula_fills_in_can_be_tested():
    frame = TABLE.assign(s=TABLE.s.where(TABLE.x == 0))
    assert slope("y ~ I(s.fillna('gap') == 'gap')", frame) == pytest.approx(LOG_ODDS_RATIO)


def test_labels_that_differ_only_in_case_can_each_be_given_a_value():
    frame = TABLE.assign(s=TABLE.x.map({0: "aa", 1: "AA"}))
    assert slope("y ~ s.map({'aa': 0, 'AA': 2})", frame) == pytest.approx(LOG_ODDS_RATIO / 2)


@pytest.mark.parametrize(
    ("formula", "cause"),
    [
        ("y ~ I(s == 'Yes')", "several ways: 'yes', 'Yes'"),
        ("y ~ I(s == 'yse')", "'yse' matches no row.*'no', 'yes'"),
        ("y ~ s.isin(['yes', 'mabye'])", "'mabye' matches no row"),
        ("y ~ I(s.str.upper() == 'yes')", "'yes' matches no row"),
        ("y ~ s.str.startswith('Y')", "'Y' matches no row"),
        ("I(s == 'yse') ~ y", "'yse' matches no row"),
        ("y ~ I(s == t)", "several ways: 'no', 'No'"),
    ],
)
def test_a_label_that_matches_no_row_is_refused(formula, cause):
    with pytest.raises(pr.DataError, match=cause):
        pr.Model(formula, TABLE.assign(t="No"))


@pytest.mark.parametrize("outcome", ["I(s == 'yes')", "s.map({'yes': 1, 'no': 0})"])
def test_a_computed_outcome_follows_the_rule(outcome):
    fit = pr.Model(f"{outcome} ~ y", TABLE).mle()
    for label in ("Yes", "?"):
        with pytest.raises(pr.DataError, match=f"'[{label}]+'"):
            pr.Model(f"{outcome} ~ y", with_label(label))
    for label in ("Yes", "?", "oui"):
        with pytest.raises(pr.DataError, match=f"'[{label}]+'"):
            fit.evaluate(with_label(label))


def test_the_rule_holds_across_partitions():
    frame = dd.from_pandas(with_label("Yes", range(60, 80)), 4)
    with dask.config.set(scheduler="synchronous"):
        with pytest.raises(pr.DataError, match="several ways"):
            pr.Model("y ~ I(s == 'yes')", frame)
        assert slope("y ~ I(s == 'yes')", dd.from_pandas(TABLE, 4)) == pytest.approx(np.log(3))


def test_a_saved_fit_knows_a_few_labels_and_keeps_none_of_many(tmp_path):
    pr.Model("y ~ I(s == 'yes')", TABLE).mle().save(tmp_path / "few")
    with pytest.raises(pr.DataError, match="'Y', which no training row had"):
        pr.load(tmp_path / "few").predict({"s": "Y"})
    names = TABLE.assign(s=TABLE.s.where(TABLE.x == 1, "name " + TABLE.index.astype(str)))
    pr.Model("y ~ I(s == 'yes')", names).mle().save(tmp_path / "many")
    fit = pr.load(tmp_path / "many")
    assert_allclose(fit.predict_proba({"s": "a new name"})[1], 0.25)
    with pytest.raises(pr.DataError, match="several ways"):
        fit.predict({"s": "YES"})


def test_a_dropped_rows_label_does_not_stop_predictions_of_the_training_rows():
    frame = with_label("maybe", [3]).assign(y=TABLE.y.where(TABLE.index != 3))
    predicted = pr.Model("y ~ I(s == 'yes')", frame).mle().predict_proba()
    assert list(predicted.index[predicted[1].isna()]) == [3]


@pytest.mark.parametrize("stray", ["?", "n/a", "nan", "NA"])
def test_a_stray_missing_mark_is_not_a_level_unless_asked_for(stray):
    frame = with_label(stray)
    with pytest.raises(pr.DataError, match=r"looks like a missing value.*C\(s\)"):
        pr.Model("y ~ s", frame)
    assert len(pr.Model("y ~ C(s)", frame).terms) == 3
    assert len(pr.Model("y ~ s", frame.astype({"s": "category"})).terms) == 3
    assert len(pr.Model(f"y ~ s.fillna('{stray}')", with_label(None)).terms) == 3


@pytest.mark.parametrize(("label", "cause"), [("Yes", "several ways"), ("?", "missing value")])
def test_clusters_and_groups_follow_the_rule(label, cause):
    model = pr.Model("y ~ x", with_label(label))
    with pytest.raises(pr.DataError, match=cause):
        model.mle(cluster="s")
    with pytest.raises(pr.DataError, match=cause):
        model.mle().effects(by="s")


@pytest.mark.parametrize(
    "term",
    ["I(dose > 0.3)", "I(dose != 0.3)", "dose.between(0.31, 0.7)", "np.floor(dose * 10 / 7)"],
)
@pytest.mark.parametrize("dtype", ["float32", "Float32", "float32[pyarrow]", "polars"])
def test_float32_is_compared_as_pandas_compares_it(term, dtype, tmp_path):
    plain = TABLE[["y"]].assign(dose=TABLE.x.map({0: 0.3, 1: 0.7}))
    frame = plain.astype({"dose": "float32" if dtype == "polars" else dtype})
    fit = pr.Model(f"y ~ {term}", pl.from_pandas(frame) if dtype == "polars" else frame).mle()
    fit.save(tmp_path / "fit")
    for each in (fit, pr.load(tmp_path / "fit")):
        for new in (frame, plain, frame.astype(float)):
            assert_allclose(each.predict_proba(new)[1], 0.25 + 0.25 * TABLE.x)


def test_float32_levels_have_their_typed_names_and_curves_keep_double_precision():
    frame = TABLE.assign(dose=TABLE.x.map({0: 0.3, 1: 0.7}).astype("float32"))
    fit = pr.Model("y ~ C(dose)", frame).mle()
    assert list(fit.terms) == ["Intercept", "C(dose)[T.0.7]"]
    assert_allclose(fit.predict_proba({"dose": [0.3, 0.7]})[1], [0.25, 0.5])
    rows = simulated().astype({"dose": "float32"})
    narrow, wide = (
        pr.Model("y ~ np.where(dose > 0, np.log(dose), 0)", each).mle().effects().estimate
        for each in (rows, rows.astype({"dose": float}))
    )
    assert_allclose(narrow, wide, rtol=1e-12)


@pytest.mark.parametrize("ordered", [False, True])
@pytest.mark.parametrize("as_pandas", [False, True])
def test_an_arrow_dictionary_keeps_its_order_only_if_ordered(ordered, as_pandas):
    def coded(values):
        return pa.DictionaryArray.from_arrays(pa.array(1 - values), ["yes", "no"], ordered=ordered)

    table = pa.table({"y": coded(TABLE.y), "s": coded(TABLE.x)})
    model = pr.Model("y ~ s", table.to_pandas(types_mapper=pd.ArrowDtype) if as_pandas else table)
    first, second = ("yes", "no") if ordered else ("no", "yes")
    assert (model.classes, model.terms[1]) == ([first, second], f"s[T.{second}]")


PASTED = ["\u200byes", "<b>yes</b>&nbsp;", "**yes**", "\x1b[31myes\x1b[0m"]


@pytest.mark.parametrize("label", ["yes.", "yes,", "Yes ;", "n.a.", ".", "??", "NaT", *PASTED])
def test_a_stray_stop_or_mark_does_not_make_a_level(label):
    for formula in ("y ~ s", "s ~ y", "y ~ I(s == 'yes')"):
        with pytest.raises(pr.DataError, match=r"several ways|looks like a missing value"):
            pr.Model(formula, with_label(label))


@pytest.mark.parametrize("labels", [("A+", "A-"), ("<5", ">5"), (".5", "5"), ("A", "A*")])
def test_signs_tell_labels_apart(labels):
    frame = TABLE.assign(s=TABLE.x.map(dict(enumerate(labels))))
    assert_allclose(abs(slope("y ~ s", frame)), LOG_ODDS_RATIO)


@pytest.mark.parametrize(
    ("slip", "rows"), [("about 0", [3]), ("~1", [3, 4, 5]), ("O", [3]), ("1?", [3]), ("yes", [3])]
)
def test_a_word_among_codes_is_not_a_class_or_a_level(slip, rows):
    frame = TABLE.assign(code=TABLE.y.astype(int).astype(str).mask(TABLE.index.isin(rows), slip))
    for formula in ("code ~ x", "x ~ code"):
        with pytest.raises(pr.DataError, match=r"are numbers \(.* is not\).*C\(code\)"):
            pr.Model(formula, frame)
    assert set(pr.Model("C(code) ~ x", frame).map().classes) == {"0", "1", slip}


@pytest.mark.parametrize(
    ("label", "rows"), [("2+", [3]), ("2 or more", [3]), ("2-4", [3]), ("other", range(8))]
)
def test_a_band_or_a_common_word_among_codes_is_a_class(label, rows):
    frame = TABLE.assign(code=TABLE.y.astype(int).astype(str).mask(TABLE.index.isin(rows), label))
    assert set(pr.Model("code ~ x", frame).map().classes) == {"0", "1", label}
