"""The rules for input: dtypes, outcomes, missing values, weights, new rows and arrays."""

from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from cases import simulated
from designs import design, fitted_matrix, new_matrix
from scipy import sparse

from probreg.data.design import Design, Options
from probreg.errors import DataError

FORMULA = "y ~ age + smoker + region"
TERMS = ("Intercept", "age", "smoker", "region[T.north]", "region[T.south]")


def by_hand(frame):
    columns = [frame.age, frame.smoker, frame.region == "north", frame.region == "south"]
    return np.column_stack(columns).astype(float)


def labels(made):
    return np.concatenate(made.observations.collect(lambda rows: rows.labels))


def from_arrays(x, y, **options):
    return Design.from_arrays(x, y, True, Options(**options))


def with_value(frame, name, row, value):
    frame = frame.astype({name: object if isinstance(value, str) else float})
    frame.loc[row, name] = value
    return frame


STORES = {
    "nullable": lambda f: f.convert_dtypes(),
    "arrow dtypes": lambda f: f.convert_dtypes(dtype_backend="pyarrow"),
    "object": lambda f: f.astype(object),
    "object with NA": lambda f: f.convert_dtypes().astype(object),
    "string": lambda f: f.astype({"region": "string[python]"}),
    "boolean": lambda f: f.astype({"smoker": "boolean"}),
    "object booleans": lambda f: f.astype({"smoker": "boolean"}).astype({"smoker": object}),
    "decimal": lambda f: f.assign(age=f.age.map(Decimal, na_action="ignore")),
    "sparse": lambda f: f.astype({"smoker": pd.SparseDtype(float, 0)}),
    "category": lambda f: f.astype({"region": "category", "y": "category"}),
    "unused category": lambda f: f.astype(
        {"region": pd.CategoricalDtype(["central", "east", "north", "south", "west"])}
    ),
    "blank text": lambda f: f.fillna({"region": " "}),
    "blank category": lambda f: f.fillna({"region": ""}).astype({"region": "category"}),
    "duplicate index": lambda f: f.set_axis([0] * len(f)),
    "multi-index": lambda f: f.set_index(["count", "dose"]),
    "mapping": lambda f: {name: f[name].to_numpy() for name in f},
    "polars": lambda f: pl.from_pandas(f.convert_dtypes()),
    "polars NaN": lambda f: pl.from_pandas(f).with_columns(pl.col(pl.Float64).fill_null(np.nan)),
    "polars lazy": lambda f: pl.from_pandas(f).lazy(),
    "polars boolean": lambda f: pl.from_pandas(f).cast({"smoker": pl.Boolean}),
    "polars categorical": lambda f: pl.from_pandas(f).cast({"region": pl.Categorical}),
    "polars enum": lambda f: pl.from_pandas(f).cast(
        {"region": pl.Enum(["east", "north", "south"])}
    ),
    "pyarrow": lambda f: pa.table(f.convert_dtypes()),
    "pyarrow chunks": lambda f: pa.concat_tables([pa.table(f)[:100], pa.table(f)[100:]]),
    "pyarrow dictionary": lambda f: pa.table(f.astype({"region": "category"})),
    "arrow dictionary dtype": lambda f: pa.table(f.astype({"region": "category"})).to_pandas(
        types_mapper=pd.ArrowDtype
    ),
}


@pytest.mark.parametrize("store", STORES)
def test_storage_changes_nothing(store):
    frame = simulated().astype({"smoker": float, "y": float})
    for row, name in enumerate(["age", "smoker", "region", "y", "shift"]):
        frame.loc[row, name] = np.nan
    made, plain = design(FORMULA, STORES[store](frame)), design(FORMULA, frame)
    assert (made.schema.terms, made.schema.classes) == (TERMS, (0, 1))
    assert (made.schema.nobs, made.schema.n_dropped) == (296, 4)
    np.testing.assert_array_equal(fitted_matrix(made), by_hand(frame[4:]))
    np.testing.assert_array_equal(labels(made), frame.y[4:])
    np.testing.assert_array_equal(
        new_matrix(plain.schema, STORES[store](frame)), by_hand(frame[3:])
    )
    assert made.fingerprint == plain.fingerprint


def test_small_integers_do_not_overflow_in_a_formula():
    frame = simulated().assign(age=lambda f: f.age.astype("int8"))
    x = fitted_matrix(design("y ~ I(age ** 2)", frame))
    np.testing.assert_array_equal(x[:, 0], frame.age.astype(int) ** 2)


@pytest.mark.parametrize("classes", [(False, True), ("no", "yes"), (1, 2), (-1, 1), ("0", "1")])
def test_the_outcome_keeps_its_labels(classes):
    frame = simulated()
    made = design(FORMULA, frame.assign(y=np.array(classes)[frame.y]))
    assert repr(made.schema.classes) == repr(classes)
    np.testing.assert_array_equal(labels(made), frame.y)


def test_the_reference_is_the_one_named_or_the_first_declared_that_has_rows():
    frame = simulated().astype({"region": pd.CategoricalDtype(["west", "south", "east", "north"])})
    assert design("region ~ age", frame).schema.classes == ("south", "east", "north")
    assert design("region ~ age", frame, reference="north").schema.classes[0] == "north"
    assert design("count ~ age", frame, reference="2").schema.classes == (2, 1, 3)
    with pytest.raises(DataError, match="'North'.*'south', 'east', 'north'"):
        design("region ~ age", frame, reference="North")


def test_a_computed_outcome_is_missing_where_its_input_is():
    made = design("I(dose > 1) ~ age", with_value(simulated(), "dose", 3, np.nan))
    assert (repr(made.schema.classes), made.schema.n_dropped) == ("(False, True)", 1)


BAD_FRAMES = {
    "spells one label.*'east'": lambda f: with_value(f, "region", 5, "East "),
    "spells one label.*'yes '": lambda f: f.assign(y=np.resize(["no", "yes", "Yes", "yes "], 300)),
    "spells one label.*'1'": lambda f: with_value(f, "smoker", 5, "1"),
    "only one value": lambda f: f.assign(y=1),
    "looks continuous.*300 different": lambda f: f.assign(y=f.dose),
    "looks continuous": lambda f: f.assign(y=f.age.round().astype(int)),
    "looks continuous.*12 different": lambda f: f[:12].assign(y=np.arange(12) * 37),
    "like an ID": lambda f: f.assign(y=[f"p{i}" for i in f.index]),
    "no rows": lambda f: f[:0],
    "'age' is missing in every row": lambda f: f.assign(age=None),
    r"'age' is infinite \(inf\) in row 7": lambda f: with_value(f, "age", 7, np.inf),
    r"'y' is infinite \(-inf\) in row 7": lambda f: with_value(f, "y", 7, -np.inf),
    "'age' is too large": lambda f: with_value(f, "age", 7, 1e200),
    "'age' is text.*299 of its 300.*'n/a'": lambda f: with_value(f, "age", 7, "n/a"),
    r"'age' is text.*'<5'": lambda f: with_value(f.astype({"age": str}), "age", 7, "<5"),
    r"'smoker' is text.*'\?'": lambda f: with_value(f, "smoker", 7, "?"),
    "'smoker' is text.*'#REF!'": lambda f: with_value(f, "smoker", 7, "#REF!"),
    "'age' is text": lambda f: f.astype({"age": str}),
    "'region' looks like an ID": lambda f: f.assign(region=[f"p{i}" for i in f.index]),
    "'age' holds dates": lambda f: f.assign(age=pd.date_range("2020", periods=300)),
    "'age' holds dates or": lambda f: f.assign(age=pd.to_timedelta(f["count"], "D")),
    "'region' holds dates": lambda f: f.assign(region=[f"2020-01-{i % 28 + 1}" for i in f.index]),
    "'age' holds complex": lambda f: f.assign(age=f.age + 1j),
    "'age' holds lists": lambda f: f.assign(age=[[1]] * 300),
    "'age' holds lists or": lambda f: pl.from_pandas(f).with_columns(age=pl.concat_list("age")),
    "several columns named 'age'": lambda f: f.rename(columns={"dose": "age"}),
    "must be a pandas": lambda f: f.to_numpy(),
    "not str": lambda f: "births.csv",
}


@pytest.mark.parametrize("cause", BAD_FRAMES)
def test_a_bad_frame_names_its_cause(cause):
    with pytest.raises(DataError, match=cause):
        design(FORMULA, BAD_FRAMES[cause](simulated()))


def test_limits_name_the_column():
    frame = simulated(12_000).assign(a=lambda f: f.index // 2, b=lambda f: f.index % 200)
    with pytest.raises(DataError, match="'a' has 6,000 levels"):
        design("y ~ C(a)", frame)
    with pytest.raises(DataError, match=r"The term C\(b\):C\(a // 40\)"):
        design("y ~ C(b) * C(a // 40)", frame)


def test_long_codes_are_not_merged_by_rounding():
    frame = simulated().assign(code=lambda f: 2**60 + f["count"])
    with pytest.raises(DataError, match="'code'.*astype"):
        design("y ~ C(code)", frame)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"weights": "shift"}, "cannot be negative"),
        ({"sampling_weights": "shift"}, "cannot be negative"),
        ({"weights": "dose"}, "sampling_weights="),
        ({"weights": "region"}, "must hold numbers.*'east'"),
        ({"weights": "counts"}, "Did you mean 'count'"),
        ({"weights": np.ones(5)}, "5 values, but there are 300 rows"),
        ({"weights": np.zeros(300)}, "weight of zero"),
        ({"weights": np.full(300, np.inf)}, "infinite"),
        ({"weights": 2}, "one value for each row"),
        ({"weights": pd.Series(1, index=range(1, 301))}, "index of weights"),
        ({"weights": "count", "sampling_weights": "dose"}, "not both"),
    ],
)
def test_bad_weights_name_their_cause(options, cause):
    with pytest.raises(DataError, match=cause):
        design(FORMULA, simulated(), **options)


def test_a_level_or_class_with_no_weight_is_absent():
    frame = simulated(classes=3)
    kept = (frame.region != "east") & (frame.y != 0)
    schema = design(FORMULA, frame, weights=kept * 2).schema
    assert (schema.terms[3:], schema.classes) == (("region[T.south]",), (1, 2))
    assert (schema.nobs, schema.n_dropped) == (2 * kept.sum(), 0)


def test_only_the_ratios_of_sampling_weights_matter():
    frame = simulated().assign(site=lambda f: [f"s{i % 30}" for i in f.index])
    made = design("y ~ center(age) + site", frame, sampling_weights=frame.dose * 1e-6)
    (rows,) = made.observations.collect(lambda rows: rows)
    np.testing.assert_allclose(rows.weights, frame.dose / frame.dose.mean())
    np.testing.assert_allclose(rows.x[:, 0], frame.age - np.average(frame.age, weights=frame.dose))
    assert made.schema.nobs == 300


def test_an_offset_is_read_from_new_rows_or_asked_for():
    frame = simulated()
    schema = design(FORMULA, frame, offset="shift").schema
    np.testing.assert_array_equal(schema.read(frame[:5]).offset, frame["shift"][:5])
    with pytest.raises(DataError, match="Add the column 'shift'"):
        schema.read(frame.drop(columns="shift"))
    with pytest.raises(DataError, match="Pass offset="):
        design(FORMULA, frame, offset=frame["shift"].to_numpy()).schema.read(frame)
    with pytest.raises(DataError, match="offset needs two classes"):
        design("region ~ age", frame, offset="shift")


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"region": "west"}, "'region' has the level 'west'"),
        ({"region": 1}, "'region' has the level 1"),
        ({"age": "old"}, "'age' must hold numbers.*'old'"),
        ({"age": np.inf}, "'age' is infinite"),
    ],
)
def test_bad_new_rows_name_their_cause(change, cause):
    with pytest.raises(DataError, match=cause):
        new_matrix(design(FORMULA, simulated()).schema, simulated()[:3].assign(**change))


@pytest.mark.parametrize(("trained", "given"), [(str, int), (str, float), (int, str)])
def test_a_number_and_its_text_are_the_same_level_or_an_error(trained, given):
    frame = simulated().astype({"count": trained})
    new = {"count": [given(3), given(1)]}
    assert new_matrix(design("y ~ C(count)", frame).schema, new).tolist() == [[0, 1], [0, 0]]
    with pytest.raises(DataError, match="'count' held .* in training"):
        new_matrix(design(f"y ~ I(count == {trained(3)!r})", frame).schema, new)


def test_new_rows_keep_their_count_and_index_when_values_are_missing():
    schema = design("y ~ bs(age, df=4) + region", simulated()).schema
    new = pd.DataFrame({"region": ["east", None, "south"], "age": [50, 50, None]}, list("aab"))
    sample = schema.read(new)
    assert (list(sample.index), list(sample.complete)) == (list("aab"), [True, False, False])
    assert new_matrix(schema, {"region": None, "age": None}).shape == (0, 6)


def test_one_scored_row_keeps_its_class():
    schema = design(FORMULA, simulated()).schema
    row = simulated()[:1]
    assert schema.labels(schema.read_labelled(row.assign(y=1))).tolist() == [1]
    with pytest.raises(DataError, match="label 2"):
        schema.labels(schema.read_labelled(row.assign(y=2)))


ARRAYS = [np.asarray, np.asfortranarray, np.ndarray.tolist, np.ma.masked_invalid, pd.DataFrame]
ARRAYS += [sparse.csc_matrix, sparse.coo_array, pl.DataFrame, lambda x: x.astype(object)]


@pytest.mark.parametrize("store", ARRAYS)
def test_arrays_drop_missing_rows_and_refuse_infinity(store):
    frame = simulated()
    x = by_hand(frame)
    x[0, 1] = np.nan
    made = from_arrays(store(x), frame.y.tolist())
    np.testing.assert_array_equal(fitted_matrix(made), x[1:])
    np.testing.assert_array_equal(labels(made), frame.y[1:])
    np.testing.assert_array_equal(new_matrix(made.schema, x[:3]), x[1:3])
    np.testing.assert_allclose(made.moments.variance, x[1:].var(axis=0))
    x[5, 2] = -np.inf
    if store is not np.ma.masked_invalid:
        with pytest.raises(DataError, match="2' is infinite.*row 5"):
            from_arrays(store(x), frame.y.tolist())


@pytest.mark.parametrize("names", [["age", "smoker"], ["age", "smoker", "region"]])
def test_frames_are_matched_by_index_and_by_column_name(names):
    frame = simulated()
    frame.index += 1
    made = from_arrays(frame[names], frame.y[::-1])
    np.testing.assert_array_equal(labels(made), frame.y)
    expected = by_hand(frame)[:, : len(made.schema.terms) - 1]
    np.testing.assert_array_equal(new_matrix(made.schema, frame.iloc[:, ::-1]), expected)
    with pytest.raises(DataError, match="no column 'age'"):
        made.schema.read(frame.drop(columns="age"))


@pytest.mark.parametrize(
    ("x", "y", "cause"),
    [
        (np.eye(4), [0, 1, 0], "3 values, but there are 4 rows"),
        (np.eye(4), np.eye(4), "one value for each row"),
        (np.eye(2), [[0], [1, 1]], "each cell one value"),
        (np.eye(4), None, "y is None"),
        (np.ones((0, 2)), [], "no rows"),
        (np.ones((2, 2, 2)), [0, 1], "rows by columns"),
        ([["a"], ["b"]], [0, 1], "table of numbers"),
        (pd.DataFrame({"Intercept": [1, 2]}), [0, 1], "named 'Intercept'"),
    ],
)
def test_bad_arrays_name_their_cause(x, y, cause):
    with pytest.raises(DataError, match=cause):
        from_arrays(x, y)


def over(values):
    """Designs whose input shares memory with `values`."""
    frame = pd.DataFrame(values, columns=["y", "w", "a", "b"], copy=False)
    table = pa.table(dict(zip(frame, values.T, strict=True)))
    return [
        from_arrays(values, values[:, 0], weights=values[:, 1]),
        from_arrays(frame, frame.y, weights=frame.w),
        design("y ~ a + b", frame, weights="w"),
        design("y ~ a + b", table, weights="w"),
    ]


def test_a_later_edit_does_not_reach_small_data():
    values = np.asfortranarray(np.random.default_rng(0).integers(1, 3, (50, 4)), dtype=float)
    designs, twins = over(values), over(values.copy())
    values[0] = 3 - values[0]
    for made, twin in zip(designs, twins, strict=True):
        made.check_unchanged()
        assert made.fingerprint == twin.fingerprint
        np.testing.assert_array_equal(made.moments.mean, twin.moments.mean)


@pytest.mark.skipif(pd.__version__ < "3", reason="frames are copied where pandas edits in place")
def test_large_data_are_not_copied_and_a_later_edit_is_noticed():
    values = np.asfortranarray(np.random.default_rng(0).integers(1, 3, (600_000, 4)), dtype=float)
    designs = over(values)
    for made in designs[:2]:
        assert made.observations.collect(lambda rows: np.shares_memory(rows.x, values)) == [True]
    values[0] = 3 - values[0]
    for made in designs:
        with pytest.raises(DataError, match="have changed"):
            made.check_unchanged()


def test_editing_a_large_frame_through_pandas_changes_nothing():
    frame = pd.DataFrame(np.zeros((300_000, 4)))
    made = from_arrays(frame, np.arange(len(frame)) % 2)
    frame.iloc[0, 0] = 5.0
    made.check_unchanged()
    assert not fitted_matrix(made).any()
