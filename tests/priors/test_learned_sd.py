"""ScaledNormal(sd="learn"), against numerical integration, closed forms and its invariances."""

import functools

import arviz
import numpy as np
import pandas as pd
import pymc as pm
import pytest
from quadrature import LEVELS, TOLERANCE, quantile_errors
from scipy import optimize, special, stats

import probreg as pr

LEARN = pr.ScaledNormal(sd="learn")
# The grid of slopes is fine near 0, where a small sd puts all their mass.
EDGES = 0.002 * np.sinh(np.linspace(-10.3, 10.3, 261))
SLOPES = (EDGES[1:] + EDGES[:-1]) / 2
LOG_SD_EDGES = np.linspace(-6, 3, 301)
LOG_SDS = (LOG_SD_EDGES[1:] + LOG_SD_EDGES[:-1]) / 2
SDS = np.exp(LOG_SDS)
SD_PRIOR = stats.halfnorm.pdf(SDS, scale=2.5) * SDS
SLOPE_PRIOR = np.diff(special.ndtr(EDGES / SDS[:, None]))
# Two indicators, the events and the trials. Only one row has b, so its posterior is skewed.
CELLS = np.array([(0, 0, 2, 14), (1, 0, 6, 8), (0, 1, 1, 1)])


def skewed():
    rows = [(a, b, int(i < events)) for a, b, events, trials in CELLS for i in range(trials)]
    return pr.Model("y ~ a + b", pd.DataFrame(rows, columns=["a", "b", "y"]))


@functools.cache
def likelihood_of_slopes(events=(2, 6, 1), trials=(14, 8, 1)):
    """On the grid, with the intercept integrated out. The prior keeps the means of all rows."""
    means, total = CELLS[:, 3] @ CELLS[:, :2] / CELLS[:, 3].sum(), 0
    for level in np.linspace(-6, 5, 45):
        log_lik = stats.norm.logpdf(level, scale=5)
        for (a, b), k, n in zip(CELLS[:, :2] - means, events, trials, strict=True):
            logit = level + a * SLOPES[:, None] + b * SLOPES
            log_lik = log_lik + k * logit - n * np.logaddexp(0, logit)
        total = total + np.exp(log_lik)
    return total


def of_log_sd(likelihood):
    return SD_PRIOR * ((SLOPE_PRIOR @ likelihood) * SLOPE_PRIOR).sum(axis=1)


def worst_error(draws, mass, edges):
    quantiles = np.interp(LEVELS, np.append(0, mass.cumsum() / mass.sum()), edges)
    return np.abs(quantile_errors(np.asarray(draws), quantiles)).max()


@pytest.fixture(scope="module")
def posterior():
    return skewed().posterior(LEARN, seed=1)


def test_the_marginal_mode_is_near_that_of_numerical_integration():
    log_density = np.log(of_log_sd(likelihood_of_slopes()))
    near = slice(log_density.argmax() - 2, log_density.argmax() + 3)
    square, linear, _ = np.polyfit(LOG_SDS[near], log_density[near], 2)
    mode, error = -linear / square / 2, (-2 * square) ** -0.5
    sd, _, upper = skewed().map(LEARN).slope_sd().iloc[0]
    # What is left is the error of Laplace's approximation to the integral, on 23 rows.
    assert np.log(sd) == pytest.approx(mode, abs=0.1 * error)
    assert np.log(upper / sd) / 1.96 == pytest.approx(error, rel=0.05)


def test_the_map_is_that_at_its_sd_with_errors_widened_by_the_doubt_in_it():
    model = skewed()
    fit = model.map(LEARN)
    sd, _, upper = fit.slope_sd().iloc[0]
    below, at, above = (
        model.map(pr.ScaledNormal(sd * np.exp(step))).coefficients() for step in (-0.01, 0, 0.01)
    )
    added = (above.estimate - below.estimate) / 0.02 * np.log(upper / sd) / 1.959964
    np.testing.assert_allclose(fit.coefficients().estimate, at.estimate, rtol=1e-6)
    np.testing.assert_allclose(fit.coefficients().std_error, np.hypot(at.std_error, added), 1e-4)


@pytest.mark.parametrize("sampler", ["auto", "nuts"])
def test_the_posterior_is_that_of_numerical_integration(sampler, posterior):
    fit = posterior if sampler == "auto" else skewed().posterior(LEARN, seed=1, sampler="nuts")
    assert ("NUTS" in fit._run.description) == (sampler == "nuts")
    likelihood, draws = likelihood_of_slopes(), fit.idata.posterior
    joint = likelihood * (SLOPE_PRIOR.T * SD_PRIOR @ SLOPE_PRIOR)
    assert worst_error(np.log(draws["slope_sd"]), of_log_sd(likelihood), LOG_SD_EDGES) < TOLERANCE
    assert worst_error(draws["beta"][:, :, 0, 1], joint.sum(axis=1), EDGES) < TOLERANCE
    assert worst_error(draws["beta"][:, :, 0, 2], joint.sum(axis=0), EDGES) < TOLERANCE


def graded():
    counts = {(0, 0): 9, (0, 1): 1, (0, 2): 2, (1, 0): 1, (1, 1): 1, (1, 2): 6}
    frame = pd.DataFrame([key for key, n in counts.items() for _ in range(n)], columns=["x", "y"])
    low, gap = np.meshgrid(np.linspace(-6, 6, 61), np.arange(0.025, 6, 0.05))
    density = stats.norm.pdf(low, scale=5) * stats.norm.pdf(low + gap, scale=5)
    cuts = [-np.inf, low, low + gap, np.inf]
    for (x, y), n in counts.items():
        logit = (x - frame.x.mean()) * SLOPES[:, None, None]
        chance = special.expit(cuts[y + 1] - logit) - special.expit(cuts[y] - logit)
        density = density * chance**n
    return pr.Model("y ~ x", frame, ordinal=True), density.sum(axis=(1, 2))


def paired():
    """The case is the exposed one in seven pairs of eight."""
    frame = pd.DataFrame({"pair": np.arange(16) // 2, "y": [1, 0] * 8, "x": [1, 0] * 7 + [0, 1]})
    likelihood = special.expit(SLOPES) ** 7 * special.expit(-SLOPES)
    return pr.Model("y ~ x", frame, sets="pair"), likelihood


@pytest.mark.parametrize("case", [graded, paired])
@pytest.mark.parametrize("sampler", ["auto", "nuts"])
def test_so_is_that_of_grades_and_of_sets(case, sampler):
    model, likelihood = case()
    fit = model.posterior(LEARN, seed=2, sampler=sampler)
    assert ("NUTS" in fit._run.description) == (sampler == "nuts")
    draws, of_sd = fit.idata.posterior, SD_PRIOR * (SLOPE_PRIOR @ likelihood)
    assert worst_error(np.log(draws["slope_sd"]), of_sd, LOG_SD_EDGES) < TOLERANCE
    of_slope = likelihood * (SD_PRIOR @ SLOPE_PRIOR)
    assert worst_error(draws["beta"][:, :, 0, 0], of_slope, EDGES) < TOLERANCE


@pytest.mark.parametrize("formula", ["y ~ g", "y ~ 0 + g"])
def test_with_the_slopes_known_the_mode_has_a_closed_form(formula):
    counts = np.array([[5, 2, 1], [2, 2, 3], [1, 4, 2]])
    frame = pd.DataFrame({"g": np.repeat([*"abc"], 3), "y": [*"uvw"] * 3, "n": counts.ravel()})
    logits = np.log(counts[:, 1:] / counts[:, :1])
    whitened = np.linalg.solve((np.eye(2) + 1) / 2, logits[1:] - logits[0])
    squares = np.vdot(whitened, np.linalg.solve((np.eye(2) + 1) / 2, (logits[1:] - logits[0]).T).T)
    # Four contrasts, less one for the Jacobian.
    expected = optimize.brentq(lambda sd: squares / sd**2 - 3 - (sd / 2.5) ** 2, 0.01, 10)
    model = pr.Model(formula, frame.assign(n=frame.n * 100_000), weights="n")
    assert model.map(LEARN).slope_sd().sd[0] == pytest.approx(expected, rel=1e-3)


def test_trials_are_rows_counted():
    frame = pd.DataFrame(CELLS, columns=["a", "b", "y", "n"])
    fit = pr.Model("y ~ a + b", frame, trials="n").map(LEARN)
    np.testing.assert_allclose(fit.slope_sd(), skewed().map(LEARN).slope_sd(), rtol=1e-4)


def test_units_origins_baselines_and_the_reference_do_not_matter():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"x": rng.normal(size=90), "g": rng.choice([*"abc"], 90)})
    frame["y"] = np.digitize(frame.x + rng.logistic(size=90), [-0.7, 0.7])
    other = frame.assign(x=2000 + 50 * frame.x, g=frame.g.replace("a", "z"))
    first = pr.Model("y ~ x * g", frame).map(LEARN)
    second = pr.Model("y ~ x * g", other, reference=2).map(LEARN)
    np.testing.assert_allclose(first.slope_sd(), second.slope_sd(), rtol=1e-4)
    expected = first.predict_proba(frame)
    np.testing.assert_allclose(second.predict_proba(other)[expected.columns], expected, rtol=1e-4)


def test_only_the_named_terms_share_the_sd():
    fit = skewed().map({"b": LEARN, "a": pr.ScaledNormal(1)})
    given = skewed().map({"b": pr.ScaledNormal(fit.slope_sd().sd[0]), "a": pr.ScaledNormal(1)})
    np.testing.assert_allclose(fit.coefficients().estimate, given.coefficients().estimate, 1e-6)
    of_b = np.diff(special.ndtr(EDGES)) @ likelihood_of_slopes()
    mode = LOG_SDS[np.argmax(SD_PRIOR * (SLOPE_PRIOR @ of_b))]
    assert np.log(fit.slope_sd().sd[0]) == pytest.approx(mode, abs=0.1)


def test_a_repeated_column_counts_as_one_that_is_longer():
    """With more columns than rows: k copies at an sd s are one column at s √k."""
    rng = np.random.default_rng(1)
    x, y = rng.normal(size=(12, 3)), np.arange(12) % 2
    wide = pr.Model.from_arrays(np.tile(x, 9), y).map(LEARN)
    narrow = pr.Model.from_arrays(x, y).map(pr.ScaledNormal(3 * wide.slope_sd().sd[0]))
    np.testing.assert_allclose(wide.predict_proba(np.tile(x, 9)), narrow.predict_proba(x), 1e-6)


def test_more_columns_than_rows_fit_however_near_singular_the_first_are():
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(40, 50)), np.arange(40) % 2
    x[:, 38] = x[:, :38] @ rng.normal(size=38) + 3e-3 * rng.normal(size=40)
    fit = pr.Model.from_arrays(x, y).map(LEARN)
    slopes, sd = fit.coefficients().estimate[1:], fit.slope_sd().sd[0]
    score = (y - np.asarray(fit.predict_proba(x))[:, 1]) @ (x - x.mean(axis=0))
    np.testing.assert_allclose(score, slopes * x.var(axis=0) / sd**2, atol=1e-6)
    assert "understates how large" in " ".join(str(fit).split())


def test_loo_is_that_of_numerical_integration(posterior):
    whole, elpd = of_log_sd(likelihood_of_slopes()).sum(), posterior.loo()
    without = of_log_sd(likelihood_of_slopes((2, 6, 0), (14, 8, 0))).sum()
    assert elpd.pareto_k.refitted[-1]
    assert float(elpd.elpd_i[-1]) == pytest.approx(np.log(whole / without), abs=0.1)


def test_draws_from_the_prior_have_an_sd_each(posterior):
    ours = posterior.to_arviz(seed=1).prior["beta"]
    theirs = pm.draw(skewed().to_pymc(LEARN)["beta"], 4000, random_seed=1)
    means = CELLS[:, 3] @ CELLS[:, :2] / CELLS[:, 3].sum()
    for beta in (np.reshape(np.asarray(ours), (-1, 3)), theirs[:, 0]):
        assert worst_error(beta[None, :, 1], SD_PRIOR @ SLOPE_PRIOR, EDGES) < TOLERANCE
        assert stats.kstest(beta @ [1, *means], stats.norm(0, 5).cdf).pvalue > 0.001


def test_sensitivity_is_to_the_prior_of_the_sd(posterior):
    idata = posterior.to_arviz(seed=1)
    means = CELLS[:, 3] @ CELLS[:, :2] / CELLS[:, 3].sum()
    level = idata.posterior["beta"].to_numpy()[:, :, 0] @ [1, *means]
    expected = -((level / 5) ** 2 + (idata.posterior["slope_sd"] / 2.5) ** 2) / 2
    np.testing.assert_allclose(idata.log_prior["beta"], expected)
    assert posterior.prior_sensitivity().prior.idxmax() == 2


def test_a_short_run_is_warned_of_and_counts_the_sd():
    with pytest.warns(pr.ConvergenceWarning):
        fit = skewed().posterior(LEARN, draws=50, seed=1)
    assert fit._mixing[1] <= float(arviz.ess(fit.idata.posterior["slope_sd"].to_numpy())) + 1e-6


def test_the_sd_is_stated_and_saved(posterior, tmp_path):
    both = pr.compare(skewed().map(LEARN), posterior)
    both.save(tmp_path / "both.probreg")
    loaded = pr.load(tmp_path / "both.probreg")
    for name in both:
        pd.testing.assert_frame_equal(loaded[name].slope_sd(0.8), both[name].slope_sd(0.8))
        assert str(loaded[name]) == str(both[name])
        for text in (str(both), str(both[name])):
            assert f"{both[name].slope_sd().sd[0]:.3g} (95% interval" in " ".join(text.split())
    assert "HalfNormal(2.5)" in str(both)
    assert loaded["posterior"].idata.posterior["slope_sd"].shape == (4, 1000)


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda f: pr.ScaledNormal("learned"), 'one number or "learn"'),
        (lambda f: pr.Model("y ~ x + (1 | g)", f).map(LEARN), "group-level effects"),
        (lambda f: pr.Model("y ~ x + (1 | g)", f).posterior(LEARN), "group-level effects"),
        (lambda f: pr.Model("g ~ each_cut(x)", f, ordinal=True).map(LEARN), "each_cut"),
        (lambda f: pr.Model("y ~ x", f).gradient_descent(prior=LEARN), "gradient_descent"),
        (lambda f: pr.Model("y ~ x", f).map({"Intercept": LEARN}), "is for slopes"),
        (lambda f: pr.Model("y ~ 0 + C(g) + x", f).map({"x": LEARN}), "every term"),
        (lambda f: pr.Model("y ~ x", f).map().slope_sd(), "no sd to learn"),
    ],
)
def test_what_cannot_work_is_refused_by_name(call, cause):
    rows = np.arange(30)
    with pytest.raises(pr.DataError, match=cause):
        call(pd.DataFrame({"x": np.sin(rows), "y": rows % 2, "g": rows % 3}))


@pytest.mark.parametrize(("rows", "columns", "suggested"), [(100, 10, 1), (400, 10, 0), (20, 3, 0)])
def test_a_comparison_suggests_it_only_for_many_predictors_an_event(rows, columns, suggested):
    x = np.random.default_rng(0).normal(size=(rows, columns))
    model = pr.Model.from_arrays(x, np.arange(rows) % 2)
    assert str(pr.compare(model.mle(), model.map())).count('(sd="learn")') == suggested
    assert '(sd="learn")' not in str(pr.compare(model.mle(), model.map(pr.ScaledNormal(1))))
