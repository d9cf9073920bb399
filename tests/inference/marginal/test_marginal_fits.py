"""Grouped MLE and MAP, against R and against properties that define them."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from grouped_cases import STRUCTURES, case, reference, simulated, small_case
from numpy.testing import assert_allclose
from scipy import optimize, special, stats

from probreg.errors import ConvergenceError, DataError
from probreg.inference.marginal.effects import GroupEffects
from probreg.inference.marginal.error import laplace_error
from probreg.inference.marginal.fit import held_maximum, marginal_map, marginal_mle
from probreg.inference.marginal.likelihood import MarginalLikelihood
from probreg.inference.marginal.profile import contrast_limits, scale_limits
from probreg.inference.mle import maximum_likelihood
from probreg.inference.optimise.objective import WorkingPrior
from probreg.priors.groups import HalfNormal, ScalesPrior

DROP = stats.chi2.ppf(0.95, 1) / 2


def mle(model, nodes=None):
    return marginal_mle(MarginalLikelihood.of(*model), nodes)


def coefficients(fit):
    """Estimates and errors in the data's units."""
    contrasts, size = fit.likelihood.parameters.contrasts(), len(fit.theta)
    covariance = contrasts @ fit.covariance[:size, :size] @ contrasts.T
    return contrasts @ fit.theta, np.sqrt(covariance.diagonal())


def reported(fit):
    return fit.likelihood.scales.reported(fit.entries)[0]


def alike_groups(**columns):
    """Every group has the same rows, so the groups differ less than by chance."""
    one = simulated(rows=20)
    return pd.concat([one.assign(a=level, **columns) for level in range(8)], ignore_index=True)


@pytest.mark.parametrize("structure", ["slope", "uncorrelated"])
def test_units_and_origins_do_not_matter(structure):
    frame, shift = simulated(rows=400), 2e9 * (structure == "slope")
    moved = frame.assign(x=1e6 * frame.x + shift)
    plain, other = (mle(case("y ~ x", each, STRUCTURES[structure])) for each in (frame, moved))
    assert_allclose(other.loglik, plain.loglik, rtol=0, atol=1e-6)
    assert_allclose(1e6 * coefficients(other)[0][1], coefficients(plain)[0][1])
    # The information is from before the last Newton step, a point that rounding moves by 1e-6.
    assert_allclose(1e6 * coefficients(other)[1][1], coefficients(plain)[1][1], rtol=1e-5)
    assert_allclose(1e6 * reported(other)[1], reported(plain)[1])
    limits = 1e6 * scale_limits(other, 0.95)[1]
    assert_allclose(limits, scale_limits(plain, 0.95)[1], rtol=1e-3)


@pytest.mark.parametrize("structure", ["intercept", "nested", "crossed"])
@pytest.mark.parametrize("nodes", [1, None])
def test_errors_with_many_coefficients_are_those_of_the_hessian(structure, nodes):
    frame = simulated(rows=240, levels=60)
    fit = mle(case("y ~ x * w + shift + count + C(c)", frame, STRUCTURES[structure]), nodes)
    hessian = optimize.approx_fprime(
        fit.vector, lambda v: fit.likelihood.evaluate(v).gradient, 1e-5
    )
    expected = -np.linalg.inv(hessian).diagonal()[: len(fit.theta)]
    assert_allclose(fit.covariance.diagonal()[: len(fit.theta)], expected, rtol=3e-3)


def test_the_softmax_reference_does_not_matter():
    frame = simulated(classes=3)
    turned = frame.assign(y=(frame.y + 1) % 3)
    first, second = (mle(case("y ~ x", each, STRUCTURES["intercept"])) for each in (frame, turned))
    assert_allclose(first.loglik, second.loglik, rtol=0, atol=2e-4)
    assert_allclose(reported(first), reported(second), rtol=1e-3)


@pytest.mark.parametrize("structure", ["intercept", "slope"])
def test_an_sd_of_zero_gives_the_ungrouped_fit_and_an_upper_limit(structure):
    fit = mle(case("y ~ x", alike_groups(), STRUCTURES[structure]))
    ungrouped = maximum_likelihood(fit.likelihood.ungrouped())
    assert fit.boundary.all() and not fit.entries.any()
    assert_allclose(fit.loglik, ungrouped.loglik)
    assert_allclose(fit.covariance[:2, :2], ungrouped.covariance, rtol=1e-3)
    lower, upper = scale_limits(fit, 0.95)[0]
    assert lower == 0 and 0.1 < upper < 2


def test_a_correlation_of_one_is_reached():
    # In each group both halves have the same count of events, doubled on the logit scale.
    logits = np.linspace(-1, 1, 9)[:, None] * [1, 2]
    events = np.round(60 * special.expit(logits)).ravel()
    cells = pd.DataFrame({"a": np.arange(18) // 2, "x": np.arange(18) % 2})
    frame = pd.concat([cells.assign(y=1, n=events), cells.assign(y=0, n=60 - events)])
    fit = mle(case("y ~ x", frame, STRUCTURES["slope"], weights="n"))
    assert list(fit.boundary) == [False, True]
    assert_allclose([reported(fit)[2], scale_limits(fit, 0.95)[2, 1]], 1)


def test_scale_limits_are_where_the_profile_has_fallen_enough():
    fit = mle(reference("contraception")[0], nodes=1)
    scales, size = fit.likelihood.scales, len(fit.theta)

    def loss(free, position, value):
        first, second, correlation = np.insert(free[size:], position, value)
        root = np.array([[first, 0], [second * correlation, second * (1 - correlation**2) ** 0.5]])
        root = np.linalg.solve(scales.transform, root)
        entries = np.linalg.cholesky(root @ root.T)[scales.positions]
        return fit.loglik - fit.likelihood.evaluate(np.append(free[:size], entries)).value

    for position, side in ((0, 0), (1, 1), (2, 0)):
        held = position, scale_limits(fit, 0.95)[position, side]
        start = np.append(fit.theta, np.delete(reported(fit), position))
        bounds = [(None, None)] * size + [*np.delete([(0.1, 3), (0.1, 3), (-0.99, 0)], position, 0)]
        least = optimize.minimize(loss, start, held, bounds=bounds, tol=1e-6).fun
        assert_allclose(least, DROP, atol=2e-3)


def test_holding_a_coefficient_at_zero_is_leaving_it_out():
    frame = simulated()
    likelihood = MarginalLikelihood.of(*case("y ~ x + w", frame, STRUCTURES["nested"]))
    fit, held = marginal_mle(likelihood), likelihood.parameters.contrasts()[[1]]
    without = mle(case("y ~ w", frame, STRUCTURES["nested"]))
    assert_allclose(held_maximum(likelihood, fit, held).loglik, without.loglik, rtol=0, atol=2e-4)
    for limit in contrast_limits(fit, held, 0.95)[0]:
        drop = fit.loglik - held_maximum(likelihood, fit, held, limit).loglik
        assert_allclose(drop, DROP, atol=2e-3)


def test_an_aliased_column_is_held_at_zero():
    frame = simulated().assign(twice=lambda frame: 2 * frame.x)
    plain, aliased = (
        mle(case(f, frame, STRUCTURES["intercept"])) for f in ("y ~ x", "y ~ x + twice")
    )
    assert_allclose(coefficients(aliased), np.pad(coefficients(plain), ((0, 0), (0, 1))), atol=1e-4)


@pytest.mark.parametrize(("classes", "ordinal"), [(2, False), (3, True), (3, False)])
def test_separated_rows_drop_out_in_the_limit(classes, ordinal):
    frame = simulated(classes=classes)
    frame["rare"] = (frame.y == classes - 1) & (frame.index < 30)
    fit = mle(case("y ~ x + rare", frame, STRUCTURES["intercept"], ordinal))
    rest = mle(case("y ~ x", frame[~frame.rare], STRUCTURES["intercept"], ordinal))
    assert fit.separation is not None and rest.separation is None
    assert_allclose(fit.loglik, rest.loglik, rtol=0, atol=2e-4)
    assert_allclose(reported(fit), reported(rest), rtol=1e-3)


def test_very_large_counts_pin_the_effects_down():
    """The sds are then the same whatever the counts, to within their reciprocal."""
    cells = simulated(rows=600).drop_duplicates(["a", "b"])
    p = special.expit(np.sin(cells.a) + np.cos(cells.b))
    frame = pd.concat([cells.assign(y=1, share=p), cells.assign(y=0, share=1 - p)])
    frames = (frame.assign(n=count * frame.share) for count in (1e4, 1e7))
    large, vast = (mle(case("y ~ 1", f, STRUCTURES["crossed"], weights="n")) for f in frames)
    assert_allclose(reported(vast), reported(large), rtol=1e-3)
    assert_allclose(coefficients(vast)[1], coefficients(large)[1], rtol=1e-2)


def test_groups_of_one_outcome_are_refused():
    frame = simulated().assign(a=lambda frame: frame.index)
    with pytest.raises(DataError, match="No level of 'a' has two different outcomes"):
        mle(case("y ~ x", frame, STRUCTURES["intercept"]))


def test_an_infinite_sd_is_refused():
    frame = simulated().assign(y=lambda frame: frame.x > frame.a / 2 - 2)
    with pytest.raises(ConvergenceError, match="sd may be infinite"):
        mle(case("y ~ x", frame, STRUCTURES["intercept"]))


def test_scales_that_the_data_cannot_tell_apart_are_flagged():
    frame = simulated().assign(outer=lambda frame: frame.a)
    twice, once = (mle(case("y ~ x", frame, STRUCTURES[s]), 1) for s in ("nested", "intercept"))
    assert not twice.is_identified
    assert_allclose(np.linalg.norm(reported(twice)), reported(once), rtol=1e-3)
    assert_allclose(coefficients(twice), coefficients(once), rtol=1e-3)


@pytest.mark.parametrize("sd", [2.5, 0.01])
def test_the_map_is_the_mode_in_log_sds_and_atanh_correlations(sd):
    likelihood = MarginalLikelihood.of(*case("y ~ x", alike_groups(), STRUCTURES["slope"]))
    scales, prior = likelihood.scales, WorkingPrior(np.zeros(2), np.eye(2))
    scales_prior = ScalesPrior.of(scales, {"a": HalfNormal(sd)})
    fit = marginal_map(likelihood, prior, scales_prior)

    def loss(point):
        theta, phi = np.split(point, [2])
        value = fit.likelihood.evaluate(np.append(theta, scales.entries(phi))).value
        return -value - prior.value(theta) - scales_prior.value(phi)

    expected = optimize.minimize(loss, np.array([0, 0, -2, -2, 0.0]), jac="3-point").x
    assert_allclose(np.append(fit.theta, scales.phi(fit.entries)[0]), expected, atol=1e-3)
    assert_allclose(fit.loglik, fit.likelihood.evaluate(fit.vector).value, rtol=0, atol=1e-4)
    assert not fit.boundary.any()


@pytest.mark.parametrize("name", ["cbpp", "contraception", "toenail"])
def test_the_estimate_of_laplaces_error(name):
    model = reference(name)[0]
    rough, exact = mle(model, 1), mle(model)
    error = laplace_error(rough)
    gap = exact.likelihood.evaluate(rough.vector).value - rough.loglik
    assert_allclose(error.loglik, gap, rtol=0.02)
    if name == "toenail":
        # One Newton step cannot go that far, but it shows that the sd is much too large.
        assert error.shift[-1] < 0 and error.standard_errors > 1
    else:
        assert_allclose(error.shift[-1], (exact.vector - rough.vector)[-1], rtol=0.1)


def test_the_error_is_estimated_by_seeded_draws_in_many_dimensions():
    fit = mle(small_case("slope", "softmax", rows=60))
    exact = replace(fit.likelihood, dimensions=4)
    assert laplace_error(fit, seed=1).loglik == pytest.approx(laplace_error(fit, seed=1).loglik)
    gap = exact.with_nodes(7).evaluate(fit.vector).value - fit.loglik
    assert_allclose(laplace_error(fit, seed=1).loglik, gap, rtol=0.5)


@pytest.mark.parametrize("structure", ["slope", "nested", "crossed"])
def test_conditional_modes_against_a_dense_penalised_fit(structure):
    model = small_case(structure, "binary", rows=300, sd=2.0)
    fit, rows = mle(model, 1), model.rows
    scales, size = fit.likelihood.scales, len(fit.theta)

    def dense(vector):
        """Each row's group effect, and its conditional variance."""
        root = scales.transform @ scales.root(vector[size:])
        terms = (np.hstack([each.x for each in model.groups]) @ root).T
        z = np.hstack(
            [
                np.eye(factor.n_levels)[group.codes] * column[:, None]
                for factor, group, own in zip(
                    model.factors, model.groups, scales.terms, strict=True
                )
                for column in terms[own]
            ]
        )
        beta, u = model.parameters.to_data_units(vector[:size]), np.zeros(z.shape[1])
        for _ in range(25):
            p = special.expit(beta[0] + rows.x @ beta[1:] + rows.offset + z @ u)
            inverse = np.linalg.inv(np.eye(len(u)) + z.T * (rows.weights * p * (1 - p)) @ z)
            u += inverse @ (z.T @ (rows.weights * (rows.labels - p)) - u)
        return z @ u, (z @ inverse * z).sum(axis=1)

    effects = GroupEffects.at(fit.likelihood, fit.vector)
    part, (value, variance) = effects.of_rows(model.groups), dense(fit.vector)
    assert_allclose(part.value[0], value, atol=1e-5)
    assert_allclose(part.covariance[0, 0], variance, atol=1e-5)
    jacobian = optimize.approx_fprime(fit.vector, lambda vector: dense(vector)[0])
    assert_allclose(part.jacobian[:, 0], jacobian.T, atol=1e-4)
    columns = [(each.codes, column) for each in model.groups for column in each.x.T]
    by_term = (effects.of_term(t).value[0, codes] * x for t, (codes, x) in enumerate(columns))
    assert_allclose(sum(by_term), value, atol=1e-5)
