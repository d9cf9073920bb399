"""The PyMC model, and the step method that users can run on it."""

import numpy as np
import pymc as pm
import pytest
from arviz_stats.base import array_stats
from cases import simulated, two_by_two
from posteriors import beta_of, of_design, posterior_of, sample
from scipy import sparse

import probreg as pr
from probreg.data.design import Design
from probreg.data.options import Options
from probreg.inference.sampling.pymc_model import to_pymc
from probreg.inference.sampling.step import SplitHamiltonian

FORMULA = "y ~ age + dose + region"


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
        from_sparse,
    ],
)
def test_log_density_equals_ours_up_to_a_constant(make):
    target, design = make()
    model = to_pymc(target, design)
    outputs = [model.logp(), *model.replace_rvs_by_values([model["beta"]])]
    evaluate = model.compile_fn(outputs, inputs=model.value_vars, mode="FAST_COMPILE")
    differences = []
    for u in 2 * np.random.default_rng(0).standard_normal((5, design.schema.size)):
        logp, beta = evaluate({"whitened": u})
        differences.append(
            logp - target.value(target.likelihood.parameters.to_working(beta.ravel()))
        )
    assert np.ptp(differences) < 1e-8


@pytest.mark.parametrize(("classes", "name"), [(2, "bernoulli"), (3, "categorical")])
def test_the_model_is_named_and_observed(classes, name):
    model = to_pymc(*posterior_of("y ~ age", simulated(60, classes)))
    assert [each.owner.op.name for each in model.free_RVs + model.observed_RVs] == ["normal", name]
    assert tuple(model.named_vars_to_dims["beta"]) == ("outcome", "term")
    assert model.coords["outcome"] == tuple(range(1, classes))
    assert model.coords["term"] == ("Intercept", "age")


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
