"""A schema survives JSON, and a file cannot bring code with it."""

import copy
import datetime as dt
import json
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
from cases import simulated
from designs import FORMULAS, design, fitted_matrix, new_matrix

from probreg.data.design import Design, Options
from probreg.errors import DataError
from probreg.storage.schema_json import schema_from_json, schema_to_json

SCOPE = {"cuts": np.array([45.0, 55.0]), "codes": {"east": 1, "north": 2, "south": 5}, "k": 2}
MORE_FORMULAS = [
    "bs(age, knots=cuts) + I(region.map(codes) ** k)",
    "I(age - age.mean()) + I(dose > np.quantile(dose, 0.3))",
    "pd.cut(age, [-np.inf, 45, 55, np.inf])",
    "I(region.isin(['east'])) + I(region.str.upper()) + Q('age')",
    "bs(age, knots=np.quantile(age, [0.2, 0.4, 0.6])[2:]) + I(dose.astype('f8') * 2)",
    "I((region == 'east') * age / 10**3) + I(np.where(region == 'east', 1, 2) * dose % 2)",
    "I(region.map(codes) * age) + I(region.isin(['east']).astype(int) * cuts[0])",
    "bs(age, knots=np.linspace(age.min(), age.max(), 5)[1:-1]) + I(round(dose, 1))",
    "C(region, np.array([[1, 0], [0, 1], [-1, -1]]) / 2) + pd.cut(age, np.arange(0, 151, 50))",
]


def through_json(schema):
    text = json.dumps(schema_to_json(schema), allow_nan=False, sort_keys=True)
    return schema_from_json(json.loads(text))


@pytest.mark.parametrize("predictors", FORMULAS + MORE_FORMULAS)
def test_a_loaded_schema_builds_the_same_matrix(predictors):
    frame = simulated()
    made = design(f"y ~ {predictors}", frame, SCOPE)
    loaded = through_json(made.schema)
    assert loaded.terms == made.schema.terms
    assert loaded.encoder.terms == made.schema.encoder.terms
    np.testing.assert_allclose(new_matrix(loaded, frame[:9]), fitted_matrix(made)[:9], atol=1e-14)
    assert schema_to_json(loaded) == schema_to_json(made.schema)


@pytest.mark.parametrize("names", [["age", "dose"], ["age", "region"], ["one"]])
def test_training_rows_can_be_attached_again(names):
    frame = simulated().assign(one="level")
    options = Options(weights=frame["count"], offset=frame["shift"])
    made = Design.from_arrays(frame[names], frame.y, True, options)
    again = Design.from_schema(through_json(made.schema), frame, None, options)
    np.testing.assert_array_equal(fitted_matrix(again), fitted_matrix(made))
    assert (again.fingerprint, again.schema.nobs) == (made.fingerprint, frame["count"].sum())
    assert again.schema.offset == again.schema.weights == (None,)


@pytest.mark.parametrize(
    "labels",
    [
        [False, True],
        [1, 2],
        [0.5, 2.0],
        ["1", "é"],
        [1, "other"],
        [b"a", b"b"],
        [(1, 2), (3, 4)],
        [Decimal("1.50"), Decimal(2)],
        [dt.date(2020, 1, 1), dt.date(2021, 1, 1)],
        [dt.time(9), dt.time(17, 30)],
        pd.date_range("2020", periods=2),
        pd.date_range("2020", periods=2, tz="Europe/Paris"),
        pd.period_range("2020", periods=2, freq="Q"),
        pd.to_timedelta([1, 2], "h"),
        pd.interval_range(0, 2),
    ],
)
def test_labels_keep_their_types(labels):
    categories = pd.Index(labels, tupleize_cols=False)
    frame = pd.DataFrame({"y": [0, 1, 1], "x": [1, 0, 1]}).apply(
        lambda codes: pd.Categorical.from_codes(codes, categories)
    )
    loaded = through_json(design("y ~ x", frame).schema)
    for kept in (loaded.classes, loaded.encoder.factors["x"].levels):
        assert [(type(each), each) for each in kept] == [(type(each), each) for each in labels]
    assert new_matrix(loaded, frame).tolist() == [[1], [0], [1]]


def test_the_size_does_not_grow_with_the_rows():
    def shape(stored):
        if isinstance(stored, dict):
            return {key: shape(value) for key, value in stored.items()}
        return [shape(item) for item in stored] if isinstance(stored, list) else None

    formula = "y ~ bs(age, df=5) + cr(dose, df=4, constraints='center') + scale(shift) + region"
    few, many = (schema_to_json(design(formula, simulated(n)).schema) for n in (100, 1000))
    assert shape(few) == shape(many)


@pytest.mark.parametrize(
    ("formula", "cause"),
    [
        ("y ~ twice(age)", r"twice\(age\) cannot be saved, because it uses twice"),
        ("I(twice(y) > 0) ~ age", "uses twice"),
        ("y ~ age.apply(lambda a: a + 1)", "uses age.apply"),
        ("y ~ age.map(twice)", "a function is not a plain value"),
        ("y ~ np.sinc(age)", "uses np.sinc"),
    ],
)
def test_saving_names_the_expression_outside_the_list(formula, cause):
    schema = design(formula, simulated(), {"twice": lambda x: 2 * x}).schema
    with pytest.raises(DataError, match=cause):
        schema_to_json(schema)


def document(source="center(age)"):
    """A schema in the current format, spelt out."""
    state = {"type": "dict", "value": [["ddof", 1], ["center", 50.0], ["scale", None]]}
    blank = {"is_column": True, "context": {}, "state": []}
    numbers = {"names": [source], "matrix": None}
    age = {**blank, "source": source, "variables": ["age"], "is_column": False, "state": [state]}
    full = {"height": 2, "rows": [0, 1], "columns": [0, 1], "values": [1.0, 1.0]}
    reduced = {"height": 2, "rows": [1], "columns": [0], "values": [1.0]}
    factors = [
        {"expression": age, "levels": None, "full": numbers, "reduced": numbers},
        {
            "expression": {**blank, "source": "g", "variables": ["g"]},
            "levels": ["a", "b"],
            "full": {"names": ["g[a]", "g[b]"], "matrix": full},
            "reduced": {"names": ["g[T.b]"], "matrix": reduced},
        },
    ]
    return {
        "formula": f"y ~ {source} + g",
        "outcome_name": "y",
        "outcome": {**blank, "source": "y", "variables": ["y"]},
        "encoder": {
            "kind": "formula",
            "intercept": True,
            "factors": [{**factor, "text_variables": []} for factor in factors],
            "products": [
                {"term": name, "factors": [{"source": name, "reduced": name == "g"}], "scale": 1.0}
                for name in (source, "g")
            ],
        },
        "classes": [False, True],
        "class_weights": [30.0, 12.0],
        "n_rows": 20,
        "n_dropped": 1,
        **{key: [] for key in ("rest", "empty_classes", "each_cut", "groups")},
        **{"trials": None, "sets": None, "n_sets": 0, "n_sets_dropped": 0, "n_set_rows_dropped": 0},
        **{"ordinal": False, "is_ordered": False},
        "dropped_by": [{"column": "age", "rows": 1}],
        "weights": {"column": "n"},
        "sampling_weights": None,
        "survey": None,
        "offset": None,
    }


def test_a_document_is_read():
    schema = schema_from_json(document())
    assert schema.terms == ("Intercept", "center(age)", "g[T.b]")
    assert (schema.nobs, schema.n_dropped, schema.weights.column) == (42, 1, "n")
    assert schema.dropped_by == (("age", 1),)
    assert new_matrix(schema, {"age": [47, 60], "g": ["b", "a"]}).tolist() == [[-3, 1], [10, 0]]


@pytest.mark.parametrize(
    "code",
    [
        "print(age)",
        "age.__class__",
        "age.to_csv()",
        "age.agg('sum')",
        "age.map(print)",
        "np.lib",
        "np",
        "pd.eval('1')",
        "[a for a in age]",
        "(lambda: age)()",
        "(a := age)",
        "f'{age}'",
        "log(*[age])",
        "log(age, **{})",
        "log(age, where=len(age))",
        "{1: age}[len(age)]",
        "`age`.T",
    ],
)
def test_loading_refuses_code_outside_the_list(code):
    with pytest.raises(DataError, match="is not loaded"):
        schema_from_json(document(f"center({code})"))


@pytest.mark.parametrize(
    ("code", "cause"),
    [
        ("9**9**9", "whole number"),
        ("1 << 10**10", "whole number"),
        ("np.array([9, None])[:1] ** 10**9", "objects"),
        ("np.arange(2e8)", "100,000 values"),
        ("np.arange(0, 1, step=1e-9)", "100,000 values"),
        ("np.linspace(0, 1, 10**9)", "100,000 values"),
        ("age.isin(range(10**12))", "100,000 values"),
        ("pd.cut(age, 10**9)", "100,000 values"),
        ("np.array(age)[:, None]", "axis"),
        ("'a' * 10**10", "repeats"),
        ("10**10 * [age]", "repeats"),
        ("I([age]) * 10**10", "repeats"),
        ("'%9999999999d' % 1", "repeats"),
        ("age.astype(str) * 10**10", "repeats"),
        ("age.map({47: 'a'}) * 10**10", "repeats"),
        ("age.astype('U999999999')", "type"),
        ("age.astype(int).astype('object') ** 10**9", "objects"),
        ("round(5, -10**9)", "places"),
    ],
)
def test_loading_refuses_a_formula_past_the_limits(code, cause):
    with pytest.raises(DataError, match=f"is not loaded.*{cause}"):
        schema_from_json(document(f"center(age + ({code}))"))


@pytest.mark.parametrize(
    ("term", "edited", "cause"),
    [
        ("poly(age, 2)", "poly(age, 10**6)", "degree"),
        ("poly(age, 2)", "poly(age, degree=10**6, raw=True)", "degree"),
        ("bs(age, df=4)", "bs(age, df=10**9)", "knots"),
        ("I(region == 'east')", "I(region * 10**10 == 'east')", "repeats"),
        ("I(age - age.max())", "I(age - np.arange(age.max() ** 5))", "values"),
    ],
)
def test_an_edited_term_is_held_to_the_limits(term, edited, cause):
    text = json.dumps(schema_to_json(design(f"y ~ {term}", simulated()).schema))
    with pytest.raises(DataError, match=f"is not loaded.*{cause}"):
        schema_from_json(json.loads(text.replace(term, edited)))


def damaged(stored, replacement):
    """Copies with one value, at any depth, replaced."""
    keys = stored if isinstance(stored, dict) else range(len(stored))
    for key in keys:
        inner = damaged(stored[key], replacement) if isinstance(stored[key], dict | list) else []
        for value in (replacement, *inner):
            changed = copy.copy(stored)
            changed[key] = value
            yield changed


@pytest.mark.parametrize("replacement", [None, "x", -1, [], {}, [[]]])
def test_damage_is_a_data_error_or_leaves_a_working_schema(replacement):
    refused = 0
    for stored in damaged(document(), replacement):
        try:
            schema = schema_from_json(stored)
            width = new_matrix(schema, {"age": [47, 60], "g": ["b", "a"]}).shape[1]
        except DataError:
            refused += 1
        else:
            assert width == len(schema.terms) - schema.encoder.intercept
    assert refused > 50


@pytest.mark.parametrize("stored", [None, [], "text", {}, {"version": 1}])
def test_what_is_not_a_schema_is_damaged(stored):
    with pytest.raises(DataError, match="damaged"):
        schema_from_json(stored)


def test_a_transform_without_its_state_is_damaged():
    stored = document()
    stored["encoder"]["factors"][0]["expression"]["state"][0]["value"].pop(1)
    with pytest.raises(DataError, match="lacks its state"):
        schema_from_json(stored)
