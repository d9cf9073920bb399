"""Sparse matrices, and models too wide for an information matrix."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from cases import simulated
from numpy.testing import assert_allclose
from scipy import sparse, special

import probreg as pr
from probreg.inference import mode


def word_counts(rows, columns, classes=2):
    rng = np.random.default_rng(0)
    share = 1 / (np.arange(columns) + 10)
    where = np.repeat(np.arange(rows), 20), rng.choice(columns, rows * 20, p=share / share.sum())
    x = sparse.csr_array((np.ones(rows * 20), where), shape=(rows, columns))
    logits = x @ rng.normal(0, 0.3, (columns, classes))
    return x, (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("method", ["mle", "map"])
def test_sparse_equals_dense(classes, method):
    x, y = word_counts(600, 8, classes)
    x = sparse.hstack([x[:, 1:], 2000 + np.arange(600)[:, None] % 9])
    fits = [getattr(pr.Model.from_arrays(each, y), method)() for each in (x, x.toarray())]
    pd.testing.assert_frame_equal(*(fit.coefficients() for fit in fits), rtol=1e-5)
    assert_allclose(fits[0].predict_proba(x.toarray()), fits[1].predict_proba(x), rtol=1e-6)


@pytest.mark.parametrize("classes", [2, 4])
@pytest.mark.parametrize("prior", [None, pr.Normal(0.1, 1)])
def test_the_matrix_free_mode_equals_newtons(classes, prior, monkeypatch):
    options = {"weights": "count", "offset": "shift" if classes == 2 else None}
    model = pr.Model(
        "y ~ age + bs(dose, df=4) + region * smoker", simulated(300, classes), **options
    )
    newton = model.map(prior).coefficients()
    monkeypatch.setattr(mode, "_MOST_COEFFICIENTS_FOR_NEWTON", 0)
    monkeypatch.setattr(mode.LogPosterior, "mode", None)
    table = model.map(prior).coefficients()
    assert np.abs((table.estimate - newton.estimate) / newton.std_error).max() < 1e-5
    assert_allclose(table.std_error, newton.std_error, rtol=1e-5)


def test_a_wide_sparse_map_stays_sparse_and_is_the_optimum():
    x, y = word_counts(5_000, 30_000)
    tracemalloc.start()
    fit = pr.Model.from_arrays(x, y, intercept=False).map(pr.Normal(0, 1))
    table, p = fit.coefficients(), fit.predict_proba()[1]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 0.1 * 8 * 5_000 * 30_000
    assert_allclose(p, special.expit(x @ table.estimate))
    assert_allclose(x.T @ (y - p), table.estimate, atol=1e-5)
    assert table.std_error.isna().all()
    assert "limit for intervals" in " ".join(str(fit.summary()).split())


@pytest.mark.parametrize("method", ["mle", "firth", "posterior"])
def test_other_fits_of_a_wide_model_point_to_map(method):
    with pytest.raises(pr.DataError, match=r"map\(\)"):
        getattr(pr.Model.from_arrays(*word_counts(100, 6_000)), method)()
