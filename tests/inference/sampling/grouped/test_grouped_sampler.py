"""The grouped samplers' draws against NumPyro's, quadrature and importance sampling."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from arviz_stats.base import array_stats
from cases import design_case
from numpy.testing import assert_allclose, assert_array_equal
from posteriors import independent, posterior_of
from scipy import special, stats

import probreg as pr
from probreg import ConvergenceWarning, DataError
from probreg.inference.optimise.objective import WorkingPrior
from probreg.inference.sampling import job
from probreg.inference.sampling.grouped import density, warm_up
from probreg.inference.sampling.grouped.run import sample_grouped
from probreg.inference.sampling.grouped.sweeps import Drift
from probreg.predictors.group_scales import GroupScales
from probreg.priors.groups import HalfNormal, ScalesPrior

LEVELS = np.array([0.005, 0.025, 0.16, 0.5, 0.84, 0.975, 0.995])
# In Monte Carlo errors: a right sampler exceeds it in one comparison of 150,000.
TOLERANCE = 4.5
ONE = [["Intercept"]]


def grouped(formula, frame, structure, prior=None, sd=2.5, spare=0, **options):
    """`structure` has each factor's blocks of correlated terms. `spare` levels have no rows."""
    for name, blocks in structure.items():
        for block in blocks:
            terms = ["1" if "Intercept" in block else "0", *(t for t in block if t != "Intercept")]
            formula += f" + ({' + '.join(terms)} | {name})"
    target, design = posterior_of(formula, frame, prior, **options)
    factors = [replace(g.factor, n_levels=g.factor.n_levels + spare) for g in design.schema.groups]
    rows = design.observations.parts[0]
    scales = GroupScales.of(factors, rows.groups, rows.weights)
    return target, design, ScalesPrior.of(scales, dict.fromkeys(structure, HalfNormal(sd)))


def beta_of(model, run):
    return model[0].likelihood.parameters.to_data_units(run.theta)


def share_errors(draws, quantiles, levels=LEVELS, other_variance=0.0):
    """In Monte Carlo errors, how far the share of draws below each true quantile is from right."""
    below = 1.0 * (draws <= quantiles[:, None, None])
    ess = np.minimum(array_stats.ess(below, method="mean"), draws.size)
    variance = levels * (1 - levels) / ess + other_variance
    return np.abs(below.mean(axis=(1, 2)) - levels) / np.sqrt(variance)


@pytest.mark.filterwarnings("ignore::probreg.ConvergenceWarning")
@pytest.mark.parametrize("name", ["cbpp", "toenail", "verbagg"])
def test_the_draws_match_numpyros(name):
    frame, answers = design_case(name)
    model = pr.Model(answers["formula"], frame, **answers["options"])
    fit = model.posterior(dict.fromkeys(model.terms, pr.Normal(0, 2.5)), draws=300, seed=1)
    assert fit._run.sampler == "split_hmc"
    posterior = fit.idata.posterior
    ours = {term: posterior["beta"].sel(term=term).values[..., 0] for term in fit.terms}
    ours |= zip(
        fit.group_sds().group, np.moveaxis(posterior["group_sd"].values, -1, 0), strict=True
    )
    for part, key in [("coefficients", "term"), ("sds", "group")]:
        for row in pd.DataFrame(answers["posterior"][part]).to_dict("records"):
            draws = ours[row[key]]
            error = np.hypot(array_stats.mcse(draws), row["mcse_mean"])
            assert abs(draws.mean() - row["mean"]) < TOLERANCE * error
            for level, field in [(0.025, "q025"), (0.975, "q975")]:
                error = array_stats.mcse(draws, method="quantile", prob=level)
                error = np.hypot(error, row[f"mcse_{field}"])
                assert abs(np.quantile(draws, level) - row[field]) < TOLERANCE * error


def worst_error_from_quadrature(events, trials, draws):
    frame = pd.DataFrame({"g": range(len(events)), "y": events, "n": trials})
    model = grouped("y ~ 1", frame, {"g": ONE}, independent(2.5), trials="n")
    run, groups = sample_grouped(*model, draws=draws, seed=1)

    edges = np.linspace(-12, 12, 481), np.linspace(0, 3.7, 121) ** 2
    intercept, sd = ((each[1:] + each[:-1]) / 2 for each in edges)
    u = np.linspace(-5, 5, 67)
    logits = intercept[:, None, None] + sd[:, None] * u
    log_total = np.logaddexp(0, logits)
    mass = np.outer(
        stats.norm.pdf(intercept, 0, 2.5), stats.norm.pdf(sd, 0, 2.5) * np.diff(edges[1])
    )
    for y, count in zip(*np.unique(events, return_counts=True), strict=True):
        mass *= (np.exp(y * logits - trials * log_total) @ stats.norm.pdf(u)) ** count
    marginals = mass.sum(axis=1) / mass.sum(), mass.sum(axis=0) / mass.sum()
    return max(
        share_errors(ours[..., 0], np.interp(LEVELS, np.append(0, marginal.cumsum()), edge)).max()
        for ours, marginal, edge in zip(
            (beta_of(model, run), groups.reported), marginals, edges, strict=True
        )
    )


@pytest.mark.parametrize(
    ("events", "trials"),
    [([0, 0, 0, 0, 1, 4, 4, 0], 4), ([5, 5, 4, 6, 5, 5], 12), ([1, 7], 8)],
    ids=["large sd", "sd near 0", "two groups"],
)
def test_the_tails_match_quadrature(events, trials):
    assert worst_error_from_quadrature(events, trials, 3000) < TOLERANCE


def test_the_tails_match_quadrature_with_a_drift(monkeypatch):
    monkeypatch.setattr(warm_up, "_WITHOUT_A_DRIFT", np.inf)
    assert worst_error_from_quadrature([0, 0, 0, 0, 1, 4, 4, 0], 4, 1500) < TOLERANCE


def test_a_drift_is_undone_by_the_opposite_step_and_knows_its_jacobian():
    rng = np.random.default_rng(0)
    drift = Drift(*rng.normal(0, 0.5, (3, 2, 5)))
    z, step = rng.normal(size=(4, 5)), rng.normal(size=(4, 2))
    moved, log_jacobian = drift(z, step)
    assert_allclose(drift(moved, -step)[0], z)
    slopes = (drift(z + 1e-6, step)[0] - drift(z - 1e-6, step)[0]) / 2e-6
    assert_allclose(np.log(slopes).sum(axis=1), log_jacobian, atol=1e-6)


@pytest.mark.filterwarnings("ignore::probreg.ConvergenceWarning")
def test_a_sampler_without_the_jacobian_is_caught(monkeypatch):
    right = density.Factorisation.of
    monkeypatch.setattr(
        density.Factorisation, "of", lambda *given: right(*given)._replace(log_jacobian=0.0)
    )
    assert worst_error_from_quadrature([0, 0, 0, 0, 1, 4, 4, 0], 4, 300) > TOLERANCE


def few_rows(classes):
    """a is nested in outer, and outer in top. b is crossed with them."""
    rng, a = np.random.default_rng(0), np.arange(12) // 2
    columns = {"a": a, "outer": a // 2, "top": a // 4, "b": np.arange(12) % 2}
    columns |= {"x": rng.normal(1, 2, 12), "w": rng.integers(0, 2, 12)}
    y = np.array([0, 0, 0, 1, 2, 2, 1, 0, 2, 2, 1, 2]).clip(max=classes - 1)
    return pd.DataFrame(columns).assign(y=y, n=1 + (a == 5), shift=rng.normal(0, 0.3, 12))


def from_the_prior(model, frame, count):
    """Draws of beta, the sds, correlations and effects, and the likelihood of each."""
    (target, design, prior), rng = model, np.random.default_rng(0)
    groups = design.observations.parts[0].groups
    parameters, scales, schema = target.likelihood.parameters, prior.scales, design.schema
    theta = rng.multivariate_normal(target.prior.mean, np.linalg.inv(target.prior.precision), count)
    beta = parameters.to_data_units(theta)
    x = frame.assign(Intercept=1.0)[list(schema.terms)].to_numpy(float)
    logits = parameters.predictor.matrix(beta) @ x.T
    # LKJ(2) is the determinant. It is no more than 1, so uniform draws can be thinned to it.
    correlation = np.tile(np.eye(scales.n_terms), (count, 1, 1))
    for factor, terms in zip(scales.factors, scales.terms, strict=True):
        for block in (terms.start + np.array(each) for each in factor.correlated if len(each) > 1):
            upper = np.triu(rng.uniform(-1, 1, (5 * count, len(block), len(block))), 1)
            matrices = upper + upper.mT + np.eye(len(block))
            kept = matrices[rng.random(5 * count) < np.linalg.det(matrices)][:count]
            correlation[:, block[:, None], block] = kept
    sds = np.abs(rng.normal(0, prior.sds, (count, scales.n_terms)))
    root = scales.transform @ (sds[..., None] * np.linalg.cholesky(correlation))
    sds, (first, second) = np.linalg.norm(root, axis=2), scales.pairs
    values = [beta, sds, (root @ root.mT)[:, first, second] / sds[:, first] / sds[:, second]]
    channels = 1 if schema.ordinal else len(schema.classes) - 1
    for factor, terms, rows in zip(scales.factors, scales.terms, groups, strict=True):
        # Each class has its own effect, and the logits are differences from the first's.
        u = rng.normal(0, 0.5**0.5, (count, factor.n_levels, len(factor.terms), channels + 1))
        effects = root[:, None, terms, terms] @ (u[..., 1:] - u[..., :1])
        logits += np.einsum("dntc,nt->dcn", effects[:, rows.codes], rows.x)
        values.append(effects[:, [0, -1]].reshape(count, -1))
    if schema.offset is not None:
        logits += frame["shift"].to_numpy()
    if schema.ordinal:
        p = -np.diff(special.expit(logits), axis=1, prepend=1, append=0)
    else:
        p = special.softmax(np.insert(logits, 0, 0, axis=1), axis=1)
    likelihood = (p[:, frame.y, np.arange(len(frame))] ** frame.n.to_numpy()).prod(axis=1)
    return np.hstack(values), likelihood * (p >= 0).all(axis=(1, 2))


SLOPES = {"outer": [["Intercept", "x", "w"]], "b": ONE}
DEEP = {"top": ONE, "a": [["Intercept"], ["x"]], "outer": ONE, "b": [["Intercept", "x"]]}


@pytest.mark.parametrize(
    ("formula", "structure", "classes", "options"),
    [
        ("y ~ x", SLOPES, 2, {"offset": "shift"}),
        ("y ~ x", DEEP, 2, {}),
        ("y ~ x", {"a": [["Intercept", "x"]], "outer": ONE}, 3, {"ordinal": True}),
        ("y ~ each_cut(w)", {"a": ONE}, 3, {"ordinal": True}),
        ("y ~ w", {"a": ONE, "outer": [["Intercept", "x"]], "b": ONE}, 3, {}),
    ],
    ids=["slopes", "deep", "ordinal", "each cut", "softmax"],
)
def test_every_structure_matches_importance_sampling(formula, structure, classes, options):
    assert checked_run(formula, structure, classes, options).sampler == "split_hmc"


def checked_run(formula, structure, classes, options):
    frame = (
        few_rows(classes)
        .iloc[[0, 1, 3, 4, 5, 6, 8, 11]]
        .assign(**{"each_cut(w)": lambda frame: frame.w})
    )
    target, *rest = grouped(formula, frame, structure, sd=0.7, spare=1, weights="n", **options)
    # A narrow prior, so that its draws often land where the posterior is.
    start = target.likelihood.parameters.start()
    model = replace(target, prior=WorkingPrior(start, 1.2 * np.eye(len(start)))), *rest
    run, groups = sample_grouped(*model, seed=1)
    effects = [each[:, :, [0, -1]].reshape(4, 1000, -1) for each in groups.effects]
    ours = np.concatenate([beta_of(model, run), groups.reported, *effects], axis=-1)
    # With one sd the weights have a long tail, which few draws miss. Those draws are cheap.
    count = 600_000 if model[2].scales.size == 1 else 60_000
    values, weights = from_the_prior(model, frame, count)
    is_used, levels = weights > 1e-4 * weights.mean(), LEVELS[1:-1]
    weights = weights[is_used] / weights.sum()
    assert 1 / (weights @ weights) > 500
    for draws, each in zip(np.moveaxis(ours, -1, 0), values[is_used].T, strict=True):
        quantiles = np.quantile(each, levels, weights=weights, method="inverted_cdf")
        variance = ((each <= quantiles[:, None]) - levels[:, None]) ** 2 @ weights**2
        assert share_errors(draws, quantiles, levels, variance).max() < TOLERANCE
    return run


def test_the_pymc_model_names_its_parts_and_pairs_trials_with_their_groups():
    import pymc as pm

    frame = pd.DataFrame({"g": list("babca"), "y": [0, 2, 3, 1, 1], "n": [2, 5, 3, 4, 2]})
    frame["x"] = [1.0, 0.0, 2.0, 4.0, 3.0]
    model = pr.Model("y ~ x + (1 + x | g)", frame, trials="n").to_pymc(observed=False)
    assert model.coords["effect_g_level"] == tuple("abc")
    assert model.coords["group_term"] == ("Intercept | g", "x | g")
    names = ["logits", "beta", "effect_g"]
    logits, beta, effects = pm.draw([model[n] for n in names], random_seed=1, mode="FAST_COMPILE")
    intercepts, slopes = (beta + effects[[1, 0, 1, 2, 0], :, 0]).T
    assert_allclose(logits[:, 0], intercepts + slopes * frame.x)


@pytest.mark.parametrize("ordinal", [False, True])
def test_the_pymc_model_gives_each_logit_its_effect(ordinal):
    import pymc as pm

    frame = few_rows(3)
    model = pr.Model("y ~ 1 + (1 | a)", frame, ordinal=ordinal).to_pymc(observed=False)
    model = pm.do(model, {"whitened": np.zeros(2)})
    parts = [model[name] for name in ("logits", "effect_a", "spherical_0", "group_sd")]
    logits, effects, u, sd = pm.draw(parts, random_seed=1, mode="FAST_COMPILE")
    assert_allclose(np.ptp(logits - effects[frame.a, 0], axis=0), 0, atol=1e-12)
    root = np.linalg.lstsq(u[:, 0], effects[:, 0] / sd)[0]
    assert_allclose(root.T @ root, 1 if ordinal else [[1, 0.5], [0.5, 1]])


def small():
    return grouped("y ~ x", few_rows(3), {"a": ONE}, ordinal=True)


@pytest.mark.parametrize("chains", [1, 5])
def test_a_short_run_is_seeded_and_warns(chains):
    with pytest.warns(ConvergenceWarning, match="worth only"):
        first, second = (sample_grouped(*small(), draws=20, chains=chains, seed=3) for _ in "ab")
    assert first[1].effects[0].shape == (chains, 20, 6, 1, 1)
    assert first[1].effects[0].dtype == np.float32
    assert_array_equal(first[1].effects[0], second[1].effects[0])
    assert_array_equal(first[0].theta, second[0].theta)


def test_scales_that_do_not_move_are_noticed_and_nuts_takes_over(monkeypatch):
    from probreg.inference.sampling.grouped import run as module

    right, seen, mixes_badly = module.warm_up, [], job.mixes_badly

    def stuck(*given):
        tuned = right(*given)
        tuned.transition.tries = 0
        return tuned

    monkeypatch.setattr(module, "warm_up", stuck)
    monkeypatch.setattr(job, "mixes_badly", lambda run: seen.append(run) or mixes_badly(run))
    run = checked_run("y ~ x", {"outer": [["Intercept", "x"]]}, 2, {})
    assert "by 'outer'" in seen[0].problems[0]
    assert run.sampler == "nuts"
    assert "mixed poorly" in run.description


def test_draws_that_would_not_fit_in_memory_are_refused():
    model = grouped("y ~ x", few_rows(2), {"a": ONE}, spare=10**9)
    with pytest.raises(DataError, match=r"1,000,000,006 group effects would take .* GB"):
        sample_grouped(*model)
