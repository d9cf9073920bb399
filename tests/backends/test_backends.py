"""JAX and Dask give the answers that NumPy gives."""

import os
import pickle
import subprocess
import sys
import warnings

import dask
import dask.dataframe as dd
import jax
import numpy as np
import pandas as pd
import pytest
from cases import simulated, two_by_two
from dask.callbacks import Callback
from dask.distributed import Client, LocalCluster
from numpy.testing import assert_allclose
from scipy import sparse

import probreg as pr
from probreg.backends import device_rows
from probreg.backends.device_matrices import Compact
from probreg.backends.matrices import Dense

FORMULA = "y ~ center(age) + poly(dose, 2) + region + smoker"


@pytest.fixture(autouse=True)
def quick_scheduler():
    with dask.config.set(scheduler="synchronous"):
        yield


def awkward_partitions(frame):
    """One partition is empty, and the others each lack a level or a class."""
    first = frame.region == "south"
    second = ~first & (frame.y == 0)
    parts = [frame[first], frame.iloc[:0], frame[second], frame[~first & ~second]]
    return dd.from_delayed([dask.delayed(part) for part in parts], meta=frame.iloc[:0])


def model_on(backend, frame, formula=FORMULA, **options):
    if backend == "jax":
        return pr.Model(formula, frame, device=jax.devices()[0], **options)
    return pr.Model(formula, awkward_partitions(frame) if backend == "dask" else frame, **options)


def weighted_model(backend, classes, rows):
    offset = "shift" if classes == 2 else None
    return model_on(backend, simulated(rows, classes), weights="count", offset=offset)


def assert_same_table(ours, expected):
    pd.testing.assert_frame_equal(ours, expected, rtol=1e-6, atol=1e-9)


def assert_same_posterior(fit, other):
    ours, theirs = fit.coefficients(), other.coefficients()
    ess = np.minimum(ours[["ess_bulk", "ess_tail"]], theirs[["ess_bulk", "ess_tail"]]).min(axis=1)
    error = theirs.std_error * np.sqrt(2 / ess)
    # The Monte Carlo error of a 2.5% quantile is 2.7 times that of the mean.
    for column, factor in {"estimate": 1, "std_error": 1, "lower": 2.7, "upper": 2.7}.items():
        assert (np.abs(ours[column] - theirs[column]) < 4 * factor * error).all(), column


@pytest.mark.parametrize("backend", ["jax", "dask"])
@pytest.mark.parametrize("classes", [2, 3])
def test_every_fit_agrees_with_numpy(backend, classes):
    model, plain = (
        weighted_model(each, classes, 12_000 if backend == "jax" else 60_000)
        for each in (backend, "numpy")
    )
    for method in ("mle", "map"):
        ours, expected = (getattr(each, method)().coefficients() for each in (model, plain))
        columns = ["outcome", "term", "estimate", "std_error"]
        assert_same_table(ours[columns], expected[columns])
    assert_same_posterior(model.posterior(seed=1), plain.posterior(seed=2))


@pytest.mark.parametrize(("classes", "sampler"), [(2, "auto"), (3, "auto"), (2, "nuts")])
def test_hamiltonian_samplers_on_a_device_agree_with_numpy(classes, sampler):
    fit = weighted_model("jax", classes, 120).posterior(seed=1, sampler=sampler)
    assert ("NumPyro" if sampler == "nuts" else "Hamiltonian") in fit._describe().how
    assert_same_posterior(fit, weighted_model("numpy", classes, 120).posterior(seed=2))


@pytest.mark.parametrize("backend", ["jax", "dask"])
def test_derived_results_agree_with_numpy(backend):
    frame = simulated(400, 3).assign(site=np.arange(400) % 20)
    model, plain = model_on(backend, frame), model_on("numpy", frame)
    for result in (
        lambda m: m.mle(cluster="site").coefficients().iloc[:, :4],
        lambda m: m.mle().test_terms(),
        lambda m: m.mle().effects(by="region").iloc[:, :6],
        lambda m: m.mle().evaluate().confusion,
    ):
        assert_same_table(result(model), result(plain))
    assert_allclose(model.firth().loglik, plain.firth().loglik)


@pytest.mark.parametrize("backend", ["jax", "dask"])
def test_separation_and_aliasing_are_reported(backend):
    frame = two_by_two((10, 20), (8, 8)).assign(twin=lambda f: f.x, region="east")
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        table = model_on(backend, frame, "y ~ x + twin").mle().coefficients()
    assert {pr.SeparationWarning, pr.CollinearityWarning} <= {each.category for each in caught}
    assert_allclose(table.estimate, [0, np.inf, np.nan], atol=1e-9)


def test_predictions_for_a_dask_frame_are_a_dask_frame():
    frame = simulated(200, 3)
    fit, plain = model_on("dask", frame).mle(), model_on("numpy", frame).mle()
    for lazy in (fit.predict_proba(), plain.predict_proba(awkward_partitions(frame))):
        assert isinstance(lazy, dd.DataFrame)
        assert_allclose(lazy.compute().sort_index(), plain.predict_proba(), rtol=1e-6)
    assert list(fit.predict().compute().sort_index()) == list(plain.predict())
    assert len(fit.predict_interval().compute()) == 600


def test_dask_spends_few_passes():
    passes = []
    frame = dd.from_pandas(simulated(50_000), npartitions=3)
    with Callback(start=passes.append):
        model = pr.Model("y ~ age + dose + region", frame)
        model.mle()
        assert len(passes) <= 12
        model.posterior(seed=1)
    assert len(passes) <= 40


def test_dask_announces_a_posterior_that_needs_many_passes():
    model = pr.Model("y ~ x", dd.from_pandas(two_by_two((10, 20), (8, 8)), npartitions=2))
    with pytest.raises(pr.ProbregWarning, match="passes"):
        model.posterior(seed=1)


def test_dask_refuses_what_needs_the_rows_in_memory():
    model = model_on("dask", simulated())
    with pytest.raises(pr.DataError, match="to_pymc"):
        model.to_pymc()
    with pytest.raises(pr.DataError, match="nuts"):
        model.posterior(sampler="nuts")


def test_a_distributed_cluster_gives_the_same_answer():
    frame = simulated(500, 3)
    with (
        LocalCluster(n_workers=1, processes=True, dashboard_address=None) as cluster,
        Client(cluster),
    ):
        fit = model_on("dask", frame).mle()
        effects = fit.effects("smoker")
    plain = model_on("numpy", frame).mle()
    assert_allclose(fit.coefficients().estimate, plain.coefficients().estimate, rtol=1e-6)
    assert_allclose(effects.estimate, plain.effects("smoker").estimate, rtol=1e-6)


@pytest.mark.skipif(jax.default_backend() == "gpu", reason="this machine has a GPU")
def test_no_gpu_is_an_error_that_says_what_to_install():
    with pytest.raises(pr.DataError, match=r"pip install .*gpu"):
        pr.Model("y ~ age", simulated(), device="gpu")


def test_rows_that_do_not_fit_on_the_device_are_refused(monkeypatch):
    monkeypatch.setattr(device_rows, "_free_bytes", lambda device: 1_000)
    with pytest.raises(pr.DataError, match="GB free"):
        model_on("jax", simulated()).mle()


def test_the_columns_are_sent_once_for_every_fit(monkeypatch):
    sent, send = [], device_rows.DeviceRows._sent
    monkeypatch.setattr(
        device_rows.DeviceRows,
        "_sent",
        lambda rows, arrays: sent.append(arrays) or send(rows, arrays),
    )
    on_device, plain = (weighted_model(backend, 3, 120) for backend in ("jax", "numpy"))
    assert_same_table(on_device.one_vs_rest().coefficients(), plain.one_vs_rest().coefficients())
    on_device.mle(), on_device.map(), on_device.posterior(seed=1)
    assert sum(isinstance(arrays, Dense) for arrays in sent) == 1


@pytest.mark.parametrize(("rows", "key"), [(60, "split_hmc"), (12_000, "independence")])
def test_a_device_is_called_once_for_fifty_draws_or_more(monkeypatch, rows, key):
    calls, run = [], device_rows.DeviceRows.run
    monkeypatch.setattr(device_rows.DeviceRows, "run", lambda *a: calls.append(a) or run(*a))
    model, counts = model_on("jax", simulated(rows), "y ~ age + region"), []
    for draws in (500, 1500):
        calls.clear()
        assert model.posterior(draws=draws, seed=1)._record.run.sampler == key
        counts.append(len(calls))
    assert counts[1] - counts[0] <= 1000 / 50


@pytest.mark.parametrize("ordinal", [False, True])
def test_sparse_rows_stay_sparse_and_go_in_blocks_that_fit(monkeypatch, ordinal):
    monkeypatch.setattr(device_rows, "_MOST_WORKSPACE", dict.fromkeys(["cpu", "gpu"], 2**16))
    x = sparse.random_array((2_100, 20), density=0.05, rng=0, format="csr")
    y = np.random.default_rng(0).integers(3, size=2_100)
    on_device, plain = (
        pr.Model.from_arrays(x, y, ordinal=ordinal, device=device)
        for device in (jax.devices()[0], "cpu")
    )
    assert_same_table(on_device.mle().coefficients(), plain.mle().coefficients())
    assert_same_posterior(on_device.posterior(seed=1), plain.posterior(seed=2))
    assert isinstance(on_device._training.likelihood().rows._columns, Compact)


def test_a_model_on_a_device_can_be_pickled():
    model = model_on("jax", simulated())
    assert_allclose(pickle.loads(pickle.dumps(model)).mle().loglik, model.mle().loglik)


def test_jax_settings_are_left_as_they_were_and_pymc_still_gets_float64():
    script = """
import os, jax, probreg as pr
data = {"y": [0, 1, 0, 1, 1] * 20, "x": [1, 2, 3, 4, 5] * 20}
model = pr.Model("y ~ x", data, device=jax.devices()[0])
before = dict(jax.config.values)
model.mle(), model.posterior(draws=50, sampler="nuts", seed=1)
assert all(jax.config.values[name] == value for name, value in before.items())
assert "XLA_FLAGS" not in os.environ and jax.numpy.ones(1).dtype == "float32"

import pymc as pm
with pm.Model():
    pm.Normal("a")
    own = pm.sample(10, tune=10, chains=1, nuts_sampler="numpyro", quiet=True)
assert own.posterior["a"].dtype == "float64"
"""
    environment = {name: value for name, value in os.environ.items() if name != "XLA_FLAGS"}
    # Nearly all the time goes on compiling NUTS twice, for a few draws.
    environment["JAX_DISABLE_MOST_OPTIMIZATIONS"] = "1"
    subprocess.run([sys.executable, "-c", script], check=True, env=environment)
