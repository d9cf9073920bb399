"""The PyMC model, and the step method that users can run on it."""

import numpy as np
import pymc as pm
import pytest
from arviz_stats.base import array_stats
from cases import simulated, two_by_two
from posteriors import beta_of, of_design, posterior_of, sample
from scipy import sparse, special, stats

import probreg as pr
from probreg.data.design import Design
from probreg.data.options import Options
from probreg.inference.sampling.pymc_model import GivenRows, build_model, to_pymc
from probreg.inference.sampling.step import SplitHamiltonian

FORMULA = "y ~ age + dose + region"


def with_trials():
    rng = np.random.default_rng(0)
    trials = rng.integers(0, 6, 40)
    return simulated(40).assign(n=trials, y=rng.binomial(trials, 0.3))


def with_sets():
    frame = simulated(60).assign(set=np.random.default_rng(0).integers(0, 15, 60))
    return frame.assign(count=1 + frame["set"] % 3)


def from_sparse():
    frame = simulated(60, classes=3)
    x = sparse.csr_array(frame[["smoker", "dose"]].to_numpy())
    return of_design(Design.from_arrays(x, frame.y, True, Options()))


@pytest.mark.parametrize(
    "make",
    [
        lambda: posterior_of(FORMULA, simulated(60), weights="count", offset="shift"),
        lambda: posterior_of(
            FORMULA, simulated(60, 4), {"age": pr.Normal(0.1, 1)}, weights="count"
        ),
        lambda: posterior_of("y ~ 0 + age + I(2 * age)", simulated(60, 3)),
        lambda: posterior_of("y ~ 1", simulated(60)),
        lambda: posterior_of(FORMULA, with_trials(), trials="n", weights="count", offset="shift"),
        lambda: posterior_of(FORMULA, with_sets(), sets="set", weights="count", offset="shift"),
        from_sparse,
    ],
)
@pytest.mark.parametrize("for_nuts", [False, True])
def test_log_density_equals_ours_up_to_a_constant(make, for_nuts):
    target, design = make()
    model = to_pymc(target, design)
    if for_nuts:
        model = build_model(model.probreg_origin.posterior, GivenRows.of(design, "NUTS"))
    outputs = [model.logp(), *model.replace_rvs_by_values([model["beta"]])]
    evaluate = model.compile_fn(outputs, inputs=model.value_vars, mode="FAST_COMPILE")
    differences = []
    for u in 2 * np.random.default_rng(0).standard_normal((5, design.schema.size)):
        logp, beta = evaluate({"whitened": u})
        differences.append(
            logp - target.value(target.likelihood.parameters.to_working(beta.ravel()))
        )
    assert np.ptp(differences) < 1e-8


@pytest.mark.parametrize(
    ("formula", "classes"),
    [(FORMULA, 4), (FORMULA, 2), ("y ~ 1", 3), ("y ~ each_cut(age) + each_cut(region) + dose", 4)],
)
def test_an_ordered_log_density_equals_ours_with_the_jacobian(formula, classes):
    options = {"ordinal": True, "weights": "count", "offset": "shift"}
    target, design = posterior_of(formula, simulated(60, classes), **options)
    model, parameters = to_pymc(target, design), target.likelihood.parameters
    outputs = [model.logp(), *model.replace_rvs_by_values([model["beta"], model["cutpoints"]])]
    evaluate = model.compile_fn(outputs, inputs=model.value_vars, mode="FAST_COMPILE")

    def theta(u):
        _, beta, cutpoints = evaluate({"whitened": u})
        matrix = np.column_stack([-cutpoints, beta.repeat(len(cutpoints) // len(beta), axis=0)])
        return parameters.to_working(parameters.predictor.vector(matrix))

    differences = []
    for u in np.random.default_rng(0).standard_normal((3, parameters.size)):
        jacobian = [(theta(u + h) - theta(u - h)) / 2e-5 for h in 1e-5 * np.eye(len(u))]
        ours = target.value(theta(u)) + np.linalg.slogdet(jacobian).logabsdet
        differences.append(evaluate({"whitened": u})[0] - ours)
    assert np.ptp(differences) < 1e-6


@pytest.mark.parametrize(("classes", "name"), [(2, "bernoulli"), (3, "categorical")])
def test_the_model_is_named_and_observed(classes, name):
    model = to_pymc(*posterior_of("y ~ age", simulated(60, classes)))
    assert [each.owner.op.name for each in model.free_RVs + model.observed_RVs] == ["normal", name]
    assert tuple(model.named_vars_to_dims["beta"]) == ("outcome", "term")
    assert model.coords["outcome"] == tuple(range(1, classes))
    assert model.coords["term"] == ("Intercept", "age")


def log_likelihood_at_two_draws(model):
    with model:
        options = {"tune": 0, "chains": 1, "compute_convergence_checks": False, "quiet": True}
        idata = pm.sample(2, step=SplitHamiltonian(), random_seed=1, **options)
        pm.compute_log_likelihood(idata, progressbar=False)
    return idata.posterior["beta"].to_numpy()[0, :, 0], idata.log_likelihood["y"].to_numpy()[0]


@pytest.mark.parametrize("trials", [None, "n"])
def test_the_log_likelihood_of_counted_rows_is_that_of_repeated_rows(trials):
    frame = with_trials() if trials else simulated(40).assign(n=1)
    model = pr.Model("y ~ age", frame, weights="count", trials=trials)
    beta, found = log_likelihood_at_two_draws(model.to_pymc())
    rows = frame.loc[frame.index.repeat(frame["count"])].query("n > 0")
    p = special.expit(beta[:, :1] + beta[:, 1:] * rows.age.to_numpy())
    np.testing.assert_allclose(found, stats.binom.logpmf(rows.y, rows.n, p))


def test_counts_too_large_to_repeat_are_refused_with_a_way_out():
    model = pr.Model("y ~ age", simulated(40).assign(count=10**12), weights="count")
    with pytest.raises(pr.DataError, match="observed=False"):
        model.to_pymc()
    assert (model.to_pymc(observed=False)["counts"].get_value() == 10**12).all()


def test_a_model_without_its_outcome_has_the_prior_and_the_logits():
    frame = simulated(40, classes=3)
    frame.loc[[3, 7], "age"] = np.nan
    prior = {"Intercept": pr.Normal(1, 2), "age": pr.Normal(0, 0.1)}
    model = pr.Model("y ~ age", frame, weights="count").to_pymc(prior, observed=False)
    assert not model.observed_RVs + model.potentials
    draws = pm.sample_prior_predictive(2000, model=model, random_seed=1).prior.isel(chain=0)
    rows, beta = frame.iloc[draws["row"].to_numpy()], draws["beta"].to_numpy()
    assert rows.equals(frame.dropna())
    assert draws["logits"].dims == ("draw", "row", "outcome")
    expected = beta[:, None, :, 0] + beta[:, None, :, 1] * rows.age.to_numpy()[:, None]
    np.testing.assert_allclose(draws["logits"], expected)
    np.testing.assert_array_equal(model["labels"].get_value(), rows.y)
    np.testing.assert_array_equal(model["counts"].get_value(), rows["count"])
    assert stats.kstest(((beta - [1, 0]) / [2, 0.1]).ravel(), "norm").pvalue > 0.001
    with model, pytest.raises(pr.DataError, match="observed=True"):
        SplitHamiltonian()


@pytest.mark.parametrize("is_sparse", [False, True])
def test_an_ordered_model_without_its_outcome_has_a_logit_for_each_cut(is_sparse):
    frame = simulated(40, classes=4)
    x = frame[["dose", "smoker"]].to_numpy()
    model = pr.Model.from_arrays(sparse.csr_array(x) if is_sparse else x, frame.y, ordinal=True)
    model = model.to_pymc(observed=False)
    assert tuple(model.named_vars_to_dims["logits"]) == ("row", "between")
    outputs = model.replace_rvs_by_values([model[name] for name in ("logits", "beta", "cutpoints")])
    evaluate = model.compile_fn(outputs, inputs=model.value_vars, mode="FAST_COMPILE")
    logits, beta, cutpoints = evaluate({"whitened": np.array([3.0, -9, 6, 1, -7])})
    np.testing.assert_allclose(logits, x @ beta.T - cutpoints)
    assert (np.diff(cutpoints) > 0).all()


def test_the_step_serves_a_users_own_call():
    """The prior's mean, where PyMC starts, is far out, and the skew makes it whiten again."""
    ours = posterior_of("y ~ x", two_by_two((1000, 40_000), (0, 400)))
    with to_pymc(*ours):
        options = {"tune": 20, "chains": 2, "cores": 1, "random_seed": 1, "quiet": True}
        first, again = (pm.sample(step=SplitHamiltonian(), **options) for _ in range(2))
    beta, expected = first.posterior["beta"].to_numpy(), beta_of(ours, sample(ours))
    np.testing.assert_array_equal(beta, again.posterior["beta"])
    assert not np.isin(beta[0], beta[1]).any()
    for method, statistic in (("mean", np.mean), ("sd", np.std)):
        both = (beta, expected)
        errors = [array_stats.mcse(each, 0, 1, method=method) for each in both]
        difference = np.subtract(*(statistic(each, axis=(0, 1)) for each in both))
        assert (np.abs(difference) < 4 * np.hypot(*errors)).all()


@pytest.mark.parametrize(
    "change",
    [
        lambda model: pm.Normal("extra"),
        lambda model: pm.Normal("study", model["beta"][0, 1], 1, observed=0.3),
        lambda model: pm.Potential("penalty", -model["beta"].sum()),
        lambda model: pm.set_data({"labels": 1 - model["labels"].get_value()}),
    ],
)
def test_the_step_refuses_a_changed_model(change):
    with to_pymc(*posterior_of("y ~ age", simulated(60))) as model:
        pm.Deterministic("odds_ratio", pm.math.exp(model["beta"]))
        step = SplitHamiltonian()
        change(model)
        with pytest.raises(pr.DataError, match="without step="):
            SplitHamiltonian()
        with pytest.raises(pr.DataError, match="without step="):
            step.step({"whitened": np.zeros(2)})


def test_the_step_refuses_another_model():
    with pm.Model(), pytest.raises(pr.DataError, match="to_pymc"):
        pm.Normal("x")
        SplitHamiltonian()
