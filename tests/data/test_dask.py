"""A Dask frame gives the design that pandas gives."""

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from cases import simulated
from designs import design, fitted_matrix

from probreg.data.design import Design, Options
from probreg.errors import DataError


@pytest.fixture(autouse=True)
def in_this_thread():
    with dask.config.set(scheduler="synchronous"):
        yield


def awkward_parts():
    """One part is empty, one has no usable row, and the others each lack a level or a class."""
    frame = simulated(classes=3).sort_values(["region", "y"], ignore_index=True)
    frame.loc[20:29, "age"] = np.nan
    return [frame[:20], frame[20:20], frame[20:30], frame[30:200], frame[200:]]


def lazy(parts):
    return dd.from_map(lambda i: parts[i], range(len(parts)), meta=parts[0][:0])


@pytest.mark.parametrize("options", [{}, {"weights": "count"}, {"sampling_weights": "dose"}])
@pytest.mark.parametrize(
    "formula",
    [
        "y ~ center(age) * region + scale(dose) + C(smoker)",
        "y ~ poly(age, 3) + bs(dose, knots=[1, 2]) + I(region == 'east')",
    ],
)
def test_partitions_give_the_design_of_the_whole(formula, options):
    parts = awkward_parts()
    made, whole = (
        design(formula, lazy(parts), **options),
        design(formula, pd.concat(parts), **options),
    )
    for name in ("terms", "classes", "n_rows", "n_dropped", "nobs"):
        assert getattr(made.schema, name) == getattr(whole.schema, name)
    np.testing.assert_allclose(made.schema.class_weights, whole.schema.class_weights)
    np.testing.assert_allclose(fitted_matrix(made), fitted_matrix(whole), atol=1e-11)
    np.testing.assert_allclose(made.moments.variance, whole.moments.variance)
    (rows,), pieces = (each.observations.collect(lambda rows: rows) for each in (whole, made))
    np.testing.assert_array_equal(np.concatenate([piece.labels for piece in pieces]), rows.labels)
    if options:
        np.testing.assert_allclose(
            np.concatenate([piece.weights for piece in pieces]), rows.weights
        )
    again = Design.from_schema(whole.schema, lazy(parts), None, Options())
    assert made.fingerprint == whole.fingerprint == again.fingerprint
    assert made.rows_fingerprint == whole.rows_fingerprint


def test_categories_that_each_partition_finds_for_itself_are_merged():
    frame = lazy(awkward_parts()).astype({"region": "category"})
    assert design("y ~ region", frame).schema.terms[1:] == ("region[T.north]", "region[T.south]")


@pytest.mark.parametrize("term", ["bs(age, df=6)", "cr(age, df=4)", "I(age - age.median())"])
def test_a_transform_that_needs_all_rows_is_refused_by_name(term):
    with pytest.raises(DataError, match=r"(bs|cr|median)\(\) in .* one partition at a time"):
        design(f"y ~ {term}", lazy(awkward_parts()))


def test_the_input_rules_hold_across_partitions():
    parts = awkward_parts()
    parts[0] = parts[0].assign(region="North")
    with pytest.raises(DataError, match="spells one label"):
        design("y ~ region", lazy(parts))
    with pytest.raises(DataError, match="no rows"):
        design("y ~ center(age)", lazy([parts[1], parts[1]]))
    with pytest.raises(DataError, match="column names"):
        design("y ~ age", lazy(parts), weights=np.ones(300))


@pytest.mark.parametrize("kind", ["weights", "sampling_weights"])
@pytest.mark.parametrize("name", ["age", "count"])
def test_a_file_that_changes_between_passes_is_noticed(tmp_path, name, kind):
    frame, path = simulated(), tmp_path / "rows.pickle"
    frame.to_pickle(path)
    made = design("y ~ age", dd.from_map(pd.read_pickle, [path]), **{kind: "count"})
    np.testing.assert_array_equal(fitted_matrix(made)[:, 0], frame.age)
    frame.loc[0, name] += 1
    frame.to_pickle(path)
    with pytest.raises(DataError, match="have changed"):
        fitted_matrix(made)
