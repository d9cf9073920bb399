"""Whatever is paired with the rows reaches its own row, or is refused."""

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest
from cases import simulated
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.special import expit

import probreg as pr

ROWS = simulated(60).assign(site=np.arange(60) % 7)
COLUMNS = {"y": "y", "weights": "count", "sampling_weights": "dose", "offset": "shift"}
BOTH_WAYS = r"to_numpy\(\).*\.loc\["


@pytest.fixture(autouse=True, scope="module")
def in_this_thread():
    with dask.config.set(scheduler="synchronous"):
        yield


def numbers(fit):
    return fit.coefficients()[["estimate", "std_error"]].to_numpy()


def with_offset():
    return pr.Model("y ~ age", ROWS, offset="shift").mle()


def keyword(name):
    return lambda frame, values: numbers(pr.Model("y ~ age", frame, **{name: values}).mle())


# For each argument: the column that it stands for, and a result that depends on the pairing.
USES = {
    **{name: (COLUMNS[name], keyword(name)) for name in list(COLUMNS)[1:]},
    "y": ("y", lambda f, v: numbers(pr.Model.from_arrays(f[["age"]], v).mle())),
    "cluster": ("site", lambda f, v: numbers(pr.Model("y ~ age", f).mle(cluster=v))),
    "predict": ("shift", lambda f, v: np.asarray(with_offset().predict_proba(f, offset=v))),
    "evaluate y": ("y", lambda f, v: with_offset().evaluate(f, v).log_loss),
    "evaluate weights": ("count", lambda f, v: with_offset().evaluate(f, weights=v).log_loss),
    "dict": ("y", lambda f, v: numbers(pr.Model("y ~ age", {"age": f["age"], "y": v}).mle())),
}


def moved(rows, steps, seed):
    rng = np.random.default_rng(seed)
    for step in steps:
        if step == "shuffle":
            rows = rows.iloc[rng.permutation(len(rows))]
        else:
            rows = rows[rng.random(len(rows)) < 0.9] if step == "filter" else rows[:-3]
    return rows


STEPS = st.lists(st.sampled_from(["shuffle", "filter", "head"]), max_size=2)


@pytest.mark.parametrize("use", USES)
@settings(max_examples=40, deadline=None, derandomize=True, database=None)
@given(
    index=st.sampled_from([ROWS.index, ROWS.index * 3 + 5, ROWS.index.astype(str)]),
    steps=STEPS,
    further=STEPS,
    from_whole=st.booleans(),
    renumber=st.sampled_from(["", "", "frame", "series", "both"]),
    lazy=st.sampled_from(["", "", "", "frame", "series"]),
    seed=st.integers(0, 1000),
)
def test_any_history_gives_the_right_pairing_or_an_error(
    use, index, steps, further, from_whole, renumber, lazy, seed
):
    name, result = USES[use]
    whole = ROWS.set_axis(index)
    rows = frame = moved(whole, steps, seed)
    series = moved((whole if from_whole else rows)[name], further, seed + 1)
    in_step, has_value = series.index.equals(rows.index), rows.index.isin(series.index)
    if renumber in ("series", "both"):
        # Values that lose both their labels and the rows' order are beyond any rule.
        assume(in_step)
        series = series.reset_index(drop=True)
    if renumber in ("frame", "both"):
        frame = frame.reset_index(drop=True)
        assume(in_step or not frame.index.equals(series.index))
    if use == "dict":
        assume(not lazy)
        rows = rows[has_value]
    with dask.config.set({"dataframe.convert-string": False}):
        frame = dd.from_pandas(frame, 2, sort=False) if lazy == "frame" else frame
        series = dd.from_pandas(series, 2, sort=False) if lazy == "series" else series
    try:
        found = result(frame, series)
    except pr.DataError as error:
        assert "index of" in str(error) or "Dask frame" in str(error)
        assert lazy == "frame" or not in_step or renumber in ("frame", "series")
    else:
        assert_allclose(found, result(rows, rows[name].set_axis(rows.index)), rtol=1e-6)


def test_rows_renumbered_after_dropna_are_refused_and_rows_only_filtered_are_not():
    x = ROWS[["age"]].where(ROWS.site > 0).dropna()
    with pytest.raises(pr.DataError, match=BOTH_WAYS):
        pr.Model.from_arrays(x.reset_index(drop=True), ROWS.y)
    expected = pr.Model.from_arrays(x.to_numpy(), ROWS.y[x.index].to_numpy()).mle()
    assert_allclose(numbers(pr.Model.from_arrays(x, ROWS.y).mle()), numbers(expected))


def test_rows_renumbered_and_then_filtered_are_refused():
    x = ROWS[["age"]].drop(index=[3, 20]).reset_index(drop=True).drop(index=7)
    with pytest.raises(pr.DataError, match=BOTH_WAYS):
        pr.Model.from_arrays(x, ROWS.y)


@pytest.mark.parametrize("use", USES)
@pytest.mark.parametrize("kept", [60, 50])
def test_shuffled_rows_beside_a_fresh_series_are_refused(use, kept):
    (name, result), frame = USES[use], ROWS.sample(frac=1, random_state=0)
    with pytest.raises(pr.DataError, match=BOTH_WAYS):
        result(frame[:kept], pd.Series(frame[name].to_numpy()))


def test_repeated_labels_pair_only_if_the_indexes_are_the_same():
    frame = ROWS.set_index("site")
    fit = pr.Model("y ~ age", frame, weights=frame["count"])
    assert fit.nobs == ROWS["count"].sum()
    with pytest.raises(pr.DataError, match="repeated labels"):
        pr.Model("y ~ age", frame, weights=frame["count"][::-1])


@pytest.mark.parametrize("store", [np.asarray, pl.from_pandas])
def test_rows_with_no_index_pair_by_position_if_the_series_agree(store):
    frame = ROWS.sample(frac=1, random_state=0)
    x = store(frame[["age"]])
    model = pr.Model.from_arrays(x, frame.y, weights=frame["count"])
    assert_allclose(numbers(model.mle()), keyword("weights")(ROWS, "count"))
    with pytest.raises(pr.DataError, match="weights differs from that of y"):
        pr.Model.from_arrays(x, frame.y, weights=ROWS["count"])
    with pytest.raises(pr.DataError, match="cluster differs from that of y"):
        model.mle(cluster=ROWS.site)


def test_a_dict_cannot_mix_an_array_with_series_in_two_orders():
    frame = ROWS.set_axis(ROWS.index + 5)
    with pytest.raises(pr.DataError, match="no index"):
        pr.Model("y ~ a + b", {"y": frame.y[::-1], "a": frame.age, "b": frame.dose.to_numpy()})


def test_loading_pairs_by_the_same_rule(tmp_path):
    frame, path = ROWS.sample(frac=1, random_state=0), tmp_path / "fit.probreg"
    pr.Model("y ~ age", ROWS, weights=ROWS["count"]).mle().save(path)
    assert pr.load(path, data=frame, weights=frame["count"]).evaluate().n_rows == 60
    with pytest.raises(pr.DataError, match=BOTH_WAYS):
        pr.load(path, data=frame, weights=pd.Series(frame["count"].to_numpy()))
    with pytest.raises(pr.DataError, match="Dask frame"):
        pr.load(path, data=dd.from_pandas(ROWS, 2), weights=np.ones(30))


@pytest.mark.parametrize("new", [True, False])
def test_dask_predictions_reach_their_own_rows_when_the_index_restarts(tmp_path, new):
    rows = ROWS.assign(y=ROWS.y.map({0: "no", 1: "yes"}), age=ROWS.age.where(ROWS.index != 25))
    for start in (0, 20, 40):
        rows[start : start + 20].to_parquet(tmp_path / f"{start}.parquet", index=False)
    frame = dd.read_parquet(tmp_path)
    fit, data = pr.Model("y ~ age", frame).mle(), frame if new else None
    limits = fit.predict_interval(data)
    found = frame.assign(
        p=fit.predict_proba(data)["yes"],
        label=fit.predict(data, threshold=0.4),
        centre=limits[limits.outcome == "yes"]["probability"],
    ).compute()
    intercept, slope = fit.coefficients().estimate
    expected = expit(intercept + slope * found.age)
    assert len(found) == 60
    assert_allclose(found.p, expected)
    assert_allclose(found.centre, expected)
    assert list(found.label.dropna() == "yes") == list(expected.dropna() >= 0.4)


def test_a_dask_frame_that_differs_between_passes_is_told_to_persist():
    rng = np.random.default_rng(0)
    frame = dd.from_pandas(ROWS, 2).map_partitions(lambda f: f.assign(age=rng.random(len(f))))
    with pytest.raises(pr.DataError, match=r"persist\(\)"):
        pr.Model("y ~ age", frame).mle()
    assert pr.Model("y ~ age", frame.persist()).mle().nobs == 60
