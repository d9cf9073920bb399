"""LOO, prior sensitivity and predictive checks, against quadrature, closed forms and ArviZ."""

import dataclasses
import functools
import inspect
import tracemalloc

import arviz_stats
import matplotlib
import numpy as np
import pandas as pd
import pytest
import xarray
from arviz_stats.base import array_stats
from cases import simulated, two_by_two
from scipy import special, stats

import probreg as pr
from probreg.results.checks.psis import leave_one_out

matplotlib.use("Agg")
PRIOR = {"Intercept": pr.Normal(0.5, 1.5), "x": pr.Normal(-0.5, 1)}
COUNTED = pd.DataFrame({"x": [0, 0, 1, 1], "y": [0, 1, 0, 1], "n": [9, 3, 2, 6]})


@functools.cache
def counted_fit():
    return pr.Model("y ~ x", COUNTED, weights="n").posterior(PRIOR, seed=1)


@functools.cache
def simulated_fit(classes, formula="y ~ age + smoker"):
    frame = simulated(120, classes).set_axis(np.arange(120)[::-1] * 2)
    offset = "shift" if classes == 2 else None
    model = pr.Model(formula, frame, weights="count", offset=offset)
    return model.posterior(draws=500, seed=1), frame


def tree(idata):
    return idata if isinstance(idata, xarray.DataTree) else idata.to_datatree()


def log_likelihood_by_hand(fit, frame):
    """(chain, draw, observation), for `simulated_fit`."""
    rows = frame.loc[frame.index.repeat(frame["count"])]
    logits = fit.idata.posterior["beta"].to_numpy() @ [np.ones(len(rows)), rows.age, rows.smoker]
    logits += rows["shift"].to_numpy() * (len(fit.classes) == 2)
    log_p = special.log_softmax(np.insert(logits, 0, 0, axis=2), axis=2)
    return log_p[:, :, rows.y, np.arange(len(rows))]


def quadrature():
    """For COUNTED: the prior's mass on a grid, and each row's likelihood there."""
    a, b = (each.ravel() for each in np.meshgrid(*[np.linspace(-8, 8, 201)] * 2))
    prior = stats.norm.pdf(a, 0.5, 1.5) * stats.norm.pdf(b, -0.5, 1)
    event = special.expit(a + np.outer(COUNTED.x, b))
    return prior / prior.sum(), np.where(COUNTED[["y"]], event, 1 - event)


def test_loo_agrees_with_exact_refits_that_leave_out_one_observation():
    prior, likelihood = quadrature()
    joint = prior * np.prod(likelihood ** COUNTED[["n"]].to_numpy(), axis=0)
    exact = np.log(joint.sum() / (joint / likelihood).sum(axis=1)).repeat(COUNTED.n)
    fitted = np.log(likelihood @ joint / joint.sum()) @ COUNTED.n
    loo = counted_fit().loo()
    # A log-likelihood's posterior sd is about 0.4 here, so its Monte Carlo error is about 0.01.
    np.testing.assert_allclose(loo.elpd_i, exact, atol=0.04)
    assert loo.elpd == pytest.approx(exact.sum(), abs=0.15)
    assert loo.p == pytest.approx(fitted - exact.sum(), abs=0.15)
    assert loo.se == pytest.approx(np.sqrt(20 * exact.var(ddof=1)), rel=0.05)
    assert counted_fit()._loo_summary()[:2] == (loo.elpd, loo.se)


@pytest.mark.parametrize("classes", [2, 3])
def test_loo_equals_arviz_on_repeated_rows(classes):
    fit, frame = simulated_fit(classes)
    data, by_hand = tree(fit.to_arviz(seed=1)), log_likelihood_by_hand(fit, frame)
    np.testing.assert_allclose(data.log_likelihood["y"], by_hand, atol=1e-10)
    ours, theirs = fit.loo(), arviz_stats.loo(data, pointwise=True)
    assert (ours.elpd, ours.p) == pytest.approx((theirs.elpd, theirs.p), rel=1e-9)
    assert ours.se == pytest.approx(np.sqrt(fit.nobs * theirs.elpd_i.var(ddof=1).item()))
    assert (ours.n_data_points, ours.good_k) == (theirs.n_data_points, theirs.good_k)
    np.testing.assert_allclose(ours.elpd_i, theirs.elpd_i, atol=1e-10)
    np.testing.assert_allclose(ours.pareto_k, theirs.pareto_k, atol=1e-7)
    assert ours.elpd_i["row"].values.tolist() == frame.index.repeat(frame["count"]).tolist()


@pytest.mark.parametrize(("draws", "efficiency"), [(100, 1.0), (1000, 0.4), (4000, 1.3)])
def test_smoothing_equals_arviz_for_light_and_heavy_tails(draws, efficiency):
    spread = np.geomspace(0.01, 30, 25)[:, None]
    log_lik = special.log_expit(spread * np.random.default_rng(0).normal(size=(25, draws)))
    weights, k = array_stats.psislw(log_lik, r_eff=efficiency)
    ours = leave_one_out(log_lik, efficiency)
    np.testing.assert_allclose(ours[0], special.logsumexp(weights + log_lik, axis=1), rtol=1e-9)
    np.testing.assert_allclose(ours[2], k, atol=1e-7)


def test_smoothing_of_constant_rows_dominated_rows_and_few_draws():
    log_lik = np.full((2, 1000), np.log(0.5))
    log_lik[1, 0] = -2000
    without_row, _, k = leave_one_out(log_lik, 1.0)
    assert without_row == pytest.approx([np.log(0.5), np.log(1000) - 2000])
    assert np.isnan(k[0]) and k[1] == np.inf
    assert leave_one_out(log_lik[:1, :4], 1.0)[:, 0] == pytest.approx([-np.log(2)] * 2 + [np.inf])


def test_arviz_compares_our_loo():
    results = {"full": simulated_fit(3)[0].loo(), "age": simulated_fit(3, "y ~ age")[0].loo()}
    # Only later releases round, and take the keyword that stops it.
    rounds = "round_to" in inspect.signature(arviz_stats.compare).parameters
    table = arviz_stats.compare(results, **({"round_to": "none"} if rounds else {}))
    gaps = (results["full"].elpd_i - results["age"].elpd_i).to_numpy()
    assert table["elpd_diff"].abs().max() == pytest.approx(abs(gaps.sum()))
    assert table["dse"].max() == pytest.approx(np.sqrt(len(gaps) * gaps.var()), rel=0.01)


def test_checks_never_hold_rows_by_draws(monkeypatch):
    monkeypatch.setattr("probreg.threads.worker_count", lambda: 2)
    fit = pr.Model("y ~ age", simulated(10_000)).posterior(draws=500, seed=1)
    tracemalloc.start()
    fit.loo(), fit.predictive_check(seed=1), fit.prior_sensitivity()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * 10_000 * 2_000 / 2


def test_huge_counts_are_not_expanded():
    frame = COUNTED.assign(n=COUNTED.n * 10**8)
    fit = pr.Model("y ~ x", frame, weights="n").posterior(seed=1)
    assert fit.loo().elpd == pytest.approx(frame.n @ np.log([0.75, 0.25, 0.25, 0.75]), abs=4)
    assert fit.loo().p == pytest.approx(2, abs=0.3)
    assert fit.predictive_check(seed=1).table.p_value.min() > 0.5
    with pytest.raises(pr.DataError, match="GB"):
        fit.to_arviz()


@pytest.mark.filterwarnings("ignore:DataTree.ds")
def test_prior_sensitivity_equals_arviz_on_densities_written_by_hand():
    fit = counted_fit()
    data = tree(fit.to_arviz(seed=1))
    beta = data.posterior["beta"]
    by_hand = beta.copy(data=stats.norm.logpdf(beta, [0.5, -0.5], [1.5, 1])).sum(beta.dims[2:])
    assert np.ptp((data.log_prior["beta"] - by_hand).to_numpy()) < 1e-9
    data["log_prior"] = by_hand.to_dataset()
    table = fit.prior_sensitivity()
    assert list(table) == ["outcome", "term", "prior", "likelihood", "diagnosis"]
    for group in ("prior", "likelihood"):
        expected = arviz_stats.psense(data, group=group)["beta"].to_numpy().ravel()
        np.testing.assert_allclose(table[group], expected, rtol=1e-5)


@pytest.mark.parametrize(
    ("prior", "diagnosis"),
    [(None, "little"), (pr.Normal(-2, 0.4), "conflict"), (pr.Normal(1.1, 0.02), "outweighs")],
)
def test_prior_sensitivity_diagnoses(prior, diagnosis):
    fit = pr.Model("y ~ x", two_by_two()).posterior(prior, seed=1)
    assert diagnosis in fit.prior_sensitivity().diagnosis[1]


@pytest.mark.parametrize("kind", ["prior", "posterior"])
@pytest.mark.parametrize("as_counts", [True, False])
def test_predictive_shares_agree_with_quadrature(kind, as_counts):
    mass, likelihood = quadrature()
    if kind == "posterior":
        mass = mass * np.prod(likelihood ** COUNTED[["n"]].to_numpy(), axis=0)
    repeated = pr.Model("y ~ x", COUNTED.loc[COUNTED.index.repeat(COUNTED.n)])
    fit = counted_fit() if as_counts else repeated.posterior(PRIOR, seed=1)
    row = fit.predictive_check(kind, by="x", seed=1).table.iloc[-1]
    chance = stats.binom.pmf(np.arange(9)[:, None], 8, likelihood[3]) @ mass / mass.sum()
    assert (row.group, row.outcome, row.nobs, row.observed) == (1, 1, 8, 0.75)
    assert row.replicated == pytest.approx(chance @ np.arange(9) / 8, abs=0.02)
    assert row.p_value == pytest.approx(2 * chance[6:].sum(), abs=0.06)
    limits = np.searchsorted(chance.cumsum(), [0.025, 0.975]) / 8
    assert [row.lower, row.upper] == pytest.approx(limits, abs=1 / 8)


@pytest.mark.parametrize("classes", [2, 3])
def test_simulated_outcomes_follow_the_predicted_probabilities(classes):
    fit, frame = simulated_fit(classes)
    p = fit.predict_proba().loc[frame.index.repeat(frame["count"])].to_numpy()
    data = fit.to_arviz(seed=1)
    simulated_y = data.posterior_predictive["y"].to_numpy()
    shares = (simulated_y[..., None] == np.arange(classes)).mean(axis=(0, 1))
    np.testing.assert_allclose(shares, p, atol=5 * 0.5 / np.sqrt(2000))
    np.testing.assert_array_equal(data.observed_data["y"], frame.y.repeat(frame["count"]))
    check = fit.predictive_check(seed=1)
    np.testing.assert_allclose(check.table.replicated, p.mean(axis=0), atol=0.004)
    pd.testing.assert_frame_equal(check.table, fit.predictive_check(seed=1).table)


def test_prior_draws_have_the_stated_moments():
    beta = counted_fit().to_arviz(seed=1).prior["beta"].to_numpy().reshape(-1, 2)
    np.testing.assert_allclose(beta.mean(axis=0), [0.5, -0.5], atol=0.1)
    np.testing.assert_allclose(np.cov(beta.T), np.diag([2.25, 1]), atol=0.2)
    assert not hasattr(counted_fit().idata, "observed_data")


def test_a_check_by_an_omitted_column_flags_it_and_keeps_labels_as_text():
    import matplotlib.pyplot as plt

    frame = two_by_two((10, 100), (60, 100))
    frame["site"] = frame.x.map({0: r"<b>$\nonsense$", 1: "a long name " * 9})
    frame.loc[50:52, "site"] = None
    check = pr.Model("y ~ 1", frame).posterior(draws=500, seed=1).predictive_check(by="site")
    assert "2 of 2" in repr(check) and "3 observations with no value" in repr(check)
    assert max(map(len, repr(check).splitlines())) <= 80
    assert "<b>" not in check._repr_html_()
    figure, ax = plt.subplots()
    assert check.plot(ax=ax) is figure
    figure.canvas.draw()
    simulated_fit(3)[0].predictive_check(by="region").plot().canvas.draw()
    plt.close("all")


def test_identical_dask_partitions_simulate_independently():
    import dask.dataframe

    frame = pd.concat([two_by_two()] * 4)
    lazy = dask.dataframe.concat([dask.dataframe.from_pandas(two_by_two(), npartitions=1)] * 4)
    fit = pr.Model("y ~ x", frame).posterior(seed=1)
    training = type(fit._training)(pr.Model("y ~ x", lazy)._training.design())
    remote = dataclasses.replace(fit, _training=training)
    assert remote.loo().elpd == pytest.approx(fit.loo().elpd)
    ours, theirs = (each.predictive_check(seed=1).table for each in (remote, fit))
    np.testing.assert_allclose(ours[["lower", "upper"]], theirs[["lower", "upper"]], atol=0.012)


def test_posterior_log_loss_averages_probabilities_even_where_they_underflow():
    fit = counted_fit()
    narrow = pr.Model("y ~ x", COUNTED, weights="n").posterior(pr.Normal(2, 0.01), seed=1)
    for each, x in ((fit, 1.0), (narrow, 1000.0)):
        logits = each.idata.posterior["beta"].to_numpy().reshape(-1, 2) @ [1, x]
        expected = -special.logsumexp(special.log_expit(-logits), b=1 / len(logits))
        scores = each.evaluate(pd.DataFrame({"x": [x], "y": [0]}))
        assert scores.log_loss == pytest.approx(expected)


def test_bad_arguments_and_a_fit_without_rows():
    fit = counted_fit()
    for arguments in ({"kind": "post"}, {"by": "z"}, {"seed": -1}, {"level": 95}):
        with pytest.raises(pr.DataError):
            fit.predictive_check(**arguments)
    loaded = dataclasses.replace(fit, _training=None)
    for name in ("loo", "prior_sensitivity", "predictive_check", "to_arviz"):
        with pytest.raises(pr.DataError, match=f"{name}.. needs the training rows"):
            getattr(loaded, name)()
