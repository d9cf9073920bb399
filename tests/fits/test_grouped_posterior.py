"""What follows from a grouped posterior, against brute force from its own draws."""

import functools
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from arviz_stats.base import array_stats
from grouped_cases import simulated
from numpy.testing import assert_allclose
from scipy import special, stats

import probreg as pr

pytestmark = pytest.mark.filterwarnings("ignore::probreg.ProbregWarning")
DATA = simulated(rows=120).assign(
    a=lambda d: "unit " + d.a.astype(str), grade=simulated(rows=120, classes=3).y
)
MODELS = {
    "slope": ("y ~ x + w + (1 + x | a) + (1 | b)", {}),
    "ordinal": ("grade ~ x + w + (1 | a) + (1 | b)", {"ordinal": True}),
    "softmax": ("grade ~ x + w + (1 | a) + (1 | b)", {}),
}


@functools.cache
def fitted(name):
    formula, options = MODELS[name]
    return pr.Model(formula, DATA, **options).posterior(draws=50, seed=1)


def drawn(fit, name):
    return np.concatenate(fit.idata.posterior[name].to_numpy())


def by_brute_force(name, rows, known):
    """(draws, classes, rows), with the factors that are not `known` integrated out."""
    fit, rows = fitted(name), rows.assign(Intercept=1.0)
    posterior = fit.idata.posterior
    logits = drawn(fit, "beta") @ rows[posterior["term"].values].to_numpy(float).T
    if name == "ordinal":
        logits = logits - drawn(fit, "cutpoints")[..., None]
    sds, variance = drawn(fit, "group_sd"), np.zeros((len(logits), len(rows)))
    for factor, own in [("a", sds[:, :-1]), ("b", sds[:, -1:])]:
        x = rows[posterior[f"effect_{factor}_term"].values].to_numpy(float)
        if factor in known:
            effects = posterior[f"effect_{factor}"]
            effects = effects.sel({f"effect_{factor}_level": rows[factor].tolist()})
            logits = logits + np.einsum("dntl,nt->dln", np.concatenate(effects.values), x)
        else:
            variance += own**2 @ (x**2).T
            if x.shape[1] == 2:
                variance += 2 * drawn(fit, "group_correlation") * own[:, :1] * own[:, 1:] * x[:, 1]
    nodes, weights = special.roots_hermitenorm(30 if name == "softmax" else 150)
    weights, nodes = weights / weights.sum(), nodes[:, None]
    if name == "softmax":
        grid = np.stack(np.meshgrid(nodes, nodes), axis=-1).reshape(-1, 2)
        nodes = grid @ np.linalg.cholesky([[1, 0.5], [0.5, 1]]).T
        weights = np.outer(weights, weights).ravel()
    logits = logits + nodes[:, None, :, None] * np.sqrt(variance)[:, None]
    if name == "ordinal":
        p = -np.diff(special.expit(logits), axis=2, prepend=1, append=0)
    else:
        p = special.softmax(np.insert(logits, 0, 0, axis=2), axis=2)
    return np.tensordot(weights, p, 1)


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize(("groups", "known"), [("known", "ab"), ("any", "b"), ("average", "")])
def test_predictions_are_those_of_the_draws(name, groups, known):
    rows = DATA[:5].assign(a="new") if groups == "any" else DATA[:5]
    p = by_brute_force(name, rows, known)
    tolerance = 1e-6 if groups == "known" else 1e-3
    ours = fitted(name).predict_proba(rows, groups=groups)
    assert_allclose(ours, p.mean(axis=0).T, atol=tolerance)
    limits = fitted(name).predict_interval(rows, groups=groups)[["lower", "upper"]]
    assert_allclose(limits, np.quantile(p, [0.025, 0.975], axis=0).T.reshape(-1, 2), atol=tolerance)


@pytest.mark.parametrize("name", ["slope", "ordinal"])
def test_effects_average_over_the_population_of_groups(name):
    low, high = (by_brute_force(name, DATA.assign(w=w), "").mean(axis=2) for w in (0, 1))
    row = fitted(name).effects("w").iloc[-1]
    change = (high - low)[:, -1]
    expected = [change.mean(), *np.quantile(change, [0.025, 0.975])]
    assert_allclose(row[["estimate", "lower", "upper"]].astype(float), expected, atol=2e-4)


@pytest.mark.parametrize("name", MODELS)
def test_the_group_tables_summarise_idata(name):
    fit = fitted(name)
    expected = np.quantile(drawn(fit, "group_sd"), [0.5, 0.05, 0.95], axis=0).T
    assert_allclose(fit.group_sds(0.9)[["sd", "lower", "upper"]], expected)
    effects = fit.idata.posterior["effect_a"].mean(["chain", "draw"])
    for row in fit.group_effects().query("group == 'a'").itertuples():
        own = effects.sel(effect_a_level=row.level, effect_a_term=row.term)
        assert row.estimate == pytest.approx(own.sel(group_outcome=row.outcome).item(), abs=1e-5)
    if name == "slope":
        median = np.median(drawn(fit, "group_correlation"))
        assert fit.group_correlations().correlation.item() == pytest.approx(median)


def test_the_summary_counts_the_sds_and_effects_in_its_diagnostics(tmp_path):
    fit = fitted("slope")
    series = [np.moveaxis(each.values, (0, 1), (-2, -1)) for each in fit.idata.posterior.values()]
    r_hat = max(array_stats.rhat(each).max() for each in series)
    assert r_hat > fit.coefficients().r_hat.max()
    fit.save(tmp_path / "fit")
    loaded = pr.load(tmp_path / "fit")
    assert f"{r_hat:.3f}" in str(fit) and str(loaded) == str(fit)
    assert set(loaded.idata.posterior.data_vars) == {"beta", "group_sd", "group_correlation"}


def test_many_rows_of_known_groups_are_predicted_in_blocks():
    fit, rows = fitted("slope"), pd.concat([DATA] * 1000)
    tracemalloc.start()
    p = fit.predict_proba(rows)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * 200 * len(rows) / 2
    assert_allclose(p[-120:], fit.predict_proba(DATA))


@pytest.mark.parametrize(("shift", "unit"), [(1e8, 1.0), (0, 1e60)])
def test_a_group_slope_in_other_units_predicts_the_same(shift, unit):
    fits = [
        pr.Model("y ~ x + (1 + x | a)", data).posterior(draws=100, seed=1)
        for data in (DATA, DATA.assign(x=DATA.x * unit + shift))
    ]
    assert_allclose(*(fit.predict_proba() for fit in fits), atol=0.08)


def test_compare_sets_the_three_fits_side_by_side():
    comparison = pr.Model("y ~ x + (1 | a)", DATA).compare(seed=1)
    assert list(comparison) == ["mle", "map", "posterior"]
    # The posterior's mean is near the maximum, on the same scale.
    assert 0 < comparison["mle"].loglik - comparison["posterior"].loglik < 0.5
    assert "Posterior" in str(comparison)


def test_a_treatment_given_to_whole_groups_has_the_error_of_so_few_groups():
    """With many rows in each, the groups' log-odds are data for a linear model."""
    rng, treated = np.random.default_rng(0), np.arange(24) % 2
    events = rng.binomial(2000, special.expit(0.5 * treated + rng.normal(0, 0.8, 24)))
    frame = pd.DataFrame({"g": range(24), "treated": treated, "y": events, "n": 2000})
    fit = pr.Model("y ~ treated + (1 | g)", frame, trials="n").posterior(draws=500, seed=1)
    line = stats.linregress(treated, special.logit(events / 2000))
    # Under flat priors the slope is Student's t, with one degree of freedom fewer than usual.
    assert fit.coefficients().std_error[1] == pytest.approx(line.stderr * (22 / 19) ** 0.5, rel=0.1)
    assert fit.coefficients().estimate[1] == pytest.approx(line.slope, abs=0.04)


def test_two_groups_are_said_to_be_too_few():
    fit = pr.Model("y ~ x + (1 | top)", DATA).posterior(draws=50, seed=1)
    assert "only 2 groups" in " ".join(str(fit).split())


def test_a_separated_term_is_finite_and_an_unseen_group_is_refused():
    data = DATA.assign(y=DATA.y | DATA.w)
    fit = pr.Model("y ~ w + (1 | a)", data).posterior(draws=100, seed=1)
    assert 1 < fit.coefficients().lower[1] < fit.coefficients().upper[1] < 15
    with pytest.raises(pr.DataError, match='groups="any"'):
        fit.predict_proba(data.assign(a="new"))
