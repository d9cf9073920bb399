"""The samplers' draws against NumPyro's and against quadrature."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from arviz_stats.base import array_stats
from cases import reference_case, simulated, two_by_two
from posteriors import beta_of, independent, posterior_of, sample
from quadrature import LEVELS, TOLERANCE, quadrature, worst_error
from scipy import special, stats

from probreg.backends.rows import MemoryRows
from probreg.inference.sampling import run as run_module
from probreg.inference.sampling import transitions
from probreg.inference.sampling.transitions import Hamiltonian, Independence, State
from probreg.inference.sampling.whitening import Whitened


def logistic_case(x, y, n, sd, *ranges):
    """A model of counted rows, with x as its slope unless there is one range, and its quantiles."""

    def log_density(a, b=0.0):
        rows = zip(x, y, n, strict=True)
        total = sum(k * special.log_expit((2 * yi - 1) * (a + b * xi)) for xi, yi, k in rows)
        return total - (a**2 + b**2) / (2 * sd**2)

    frame = pd.DataFrame({"x": x, "y": y, "n": n})
    formula = "y ~ x" if len(ranges) == 2 else "y ~ 1"
    model = posterior_of(formula, frame, independent(sd), weights="n")
    return model, quadrature(log_density, *ranges)


def rare_events():
    return logistic_case([0, 0], [0, 1], [500, 1], 10, (-30, 0))


def separated(sd=50):
    x = np.linspace(-1, 1, 10)
    return logistic_case(x, 1 * (x > 0.2), [1] * 10, sd, (-2 * sd, sd / 2), (-sd / 2, 5.5 * sd))


def level_without_events():
    return logistic_case([0, 0, 1], [0, 1, 0], [80_000, 20_000, 60], 2.5, (-1.45, -1.33), (-18, 1))


def nearly_gaussian():
    return logistic_case([0, 0, 1, 1], [0, 1, 0, 1], [90, 40, 60, 70], 2.5, (-2.2, 0.5), (-1, 3))


def nearly_empty_class():
    def log_density(a, b):
        return 150 * a + b - 351 * np.log(1 + np.exp(a) + np.exp(b)) - (a**2 + b**2) / 50

    frame = pd.DataFrame({"y": np.repeat(list("abc"), [200, 150, 1])})
    return posterior_of("y ~ 1", frame, independent(5)), quadrature(log_density, (-1, 1), (-22, 0))


@pytest.mark.parametrize("sampler", ["auto", "nuts"])
@pytest.mark.parametrize("name", ["birthwt", "endometrial", "housing"])
def test_draws_agree_with_numpyro(name, sampler):
    frame, answers = reference_case(name)
    options = {key: answers[key] for key in ("reference", "weights")}
    model = posterior_of(answers["formula"], frame, independent(2.5), **options)
    run = sample(model, sampler=sampler)
    assert (run.sampler == "nuts") == (sampler == "nuts")
    schema, expected, beta = model[1].schema, answers["posterior"], beta_of(model, run)
    outcomes = [str(each) for each in schema.classes[1:]]
    for i, (outcome, term) in enumerate(zip(expected["outcome"], expected["term"], strict=True)):
        draws = beta[:, :, outcomes.index(outcome), schema.terms.index(term)]
        for key, value in (("mean", draws.mean()), ("sd", draws.std())):
            error = np.hypot(array_stats.mcse(draws, method=key), expected[f"mcse_{key}"][i])
            assert abs(value - expected[key][i]) < TOLERANCE * error
        for key, level in (("q025", 0.025), ("q975", 0.975)):
            ours = array_stats.mcse(draws, method="quantile", prob=level)
            error = np.hypot(ours, expected[f"mcse_{key}"][i])
            assert abs(np.quantile(draws, level) - expected[key][i]) < TOLERANCE * error


@pytest.mark.parametrize(
    ("case", "expected"),
    [
        (rare_events, "split_hmc"),
        (separated, "split_hmc"),
        (level_without_events, "split_hmc"),
        (nearly_empty_class, "split_hmc"),
        (nearly_gaussian, "independence"),
    ],
)
def test_draws_agree_with_quadrature(case, expected):
    model, quantiles = case()
    run = sample(model, chains=16)
    assert run.sampler == expected
    assert worst_error(beta_of(model, run), quantiles) < TOLERANCE


def run_by_hand(model, make_transition, chains=16, draws=1000):
    target, rng = model[0], np.random.default_rng(0)
    posterior = Whitened.at_mode(target, target.mode())
    transition = make_transition(posterior)
    state = State.at(posterior, np.zeros((chains, posterior.size)))
    theta = posterior.theta(transition(state, rng, draws + 50).position[50:].swapaxes(0, 1))
    parameters = target.likelihood.parameters
    return parameters.predictor.matrix(parameters.to_data_units(theta))


def test_quadrature_catches_a_coarse_step_without_the_correction(monkeypatch):
    model, quantiles = rare_events()
    assert worst_error(run_by_hand(model, lambda p: Hamiltonian(p, 1)), quantiles) < TOLERANCE
    monkeypatch.setattr(
        transitions, "metropolis", lambda state, u, density, *_: State(u, density, state.acceptance)
    )
    assert worst_error(run_by_hand(model, lambda p: Hamiltonian(p, 1)), quantiles) > 2 * TOLERANCE


def test_a_coarse_force_leaves_the_draws_exact():
    model, quantiles = level_without_events()
    beta = run_by_hand(
        model,
        lambda p: Hamiltonian(
            replace(p, coarse_rows=MemoryRows(p.coarse_rows.blocks, np.float16)), 3
        ),
    )
    assert worst_error(beta, quantiles) < TOLERANCE


@pytest.mark.parametrize(("tries", "is_skewed"), [(3, False), (1, True), (2, True)])
def test_proposals_are_exact(tries, is_skewed):
    model, quantiles = nearly_gaussian()
    beta = run_by_hand(model, lambda p: Independence(p, tries, is_skewed))
    assert worst_error(beta, quantiles) < TOLERANCE


def test_a_coarse_density_changes_no_move():
    target, _ = posterior_of("y ~ age + region", simulated(20_000, classes=3))
    exact = Whitened.at_mode(target, target.mode())
    # Wide proposals are often refused, which leaves many decisions to rounding.
    exact = Whitened.of(target, exact.centre, 1.2 * exact.axes)
    coarse = exact.with_fast_density(np.random.default_rng(0).standard_normal((32, exact.size)))
    assert coarse.coarse_rows.dtype == np.float32
    state = State.at(exact, np.zeros((4, exact.size)))
    first, second = (
        Independence(each, 1, False)(state, np.random.default_rng(1), 500)
        for each in (exact, coarse)
    )
    np.testing.assert_array_equal(first.position, second.position)
    assert 0 < np.abs(first.log_density - second.log_density).max() < coarse.coarse_error / 2


def test_a_trajectory_is_reversible():
    target, _ = posterior_of("y ~ age + region", simulated(60, classes=3))
    rows, force = target.likelihood.rows, Whitened.at_mode(target, target.mode()).force
    rng = np.random.default_rng(0)
    noise = transitions.Noise.of((3, 8), 3, rng)
    start = rng.standard_normal((3, 8)) + noise.momentum
    there = transitions.trajectory(rows, force, start, noise, 3)
    back = transitions.trajectory(rows, force, there.conj(), noise, 3)
    np.testing.assert_allclose(back, start.conj(), atol=1e-10)


def test_more_terms_than_rows():
    """With orthonormal rows, each row's logit is a one-dimensional problem of its own."""
    rows, terms, sd = 12, 30, 4.0
    rotation = stats.ortho_group.rvs(terms, random_state=0)
    frame = pd.DataFrame(rotation[:rows]).add_prefix("x")
    formula, y = f"y ~ 0 + {' + '.join(frame)}", np.arange(rows) % 2
    model = posterior_of(formula, frame.assign(y=y), independent(sd))
    logits = beta_of(model, sample(model, chains=8))[:, :, 0] @ rotation.T
    logits[..., :rows] *= 2 * y - 1
    seen = quadrature(lambda a: special.log_expit(a) - a**2 / (2 * sd**2), (-15, 25))
    unseen = [stats.norm.ppf(LEVELS, scale=sd)]
    assert worst_error(logits, seen * rows + unseen * (terms - rows)) < TOLERANCE


def test_poor_mixing_falls_back_to_nuts(monkeypatch):
    def badly_whitened(laplace, chains, *rest):
        tuned = warm_up(laplace, chains, *rest)
        narrow = Whitened.of(laplace.target, laplace.centre, laplace.axes / 30)
        state = State.at(narrow, np.zeros((chains, narrow.size)))
        return tuned._replace(transition=Hamiltonian(narrow, 1), state=state, forks=1)

    warm_up = run_module.warm_up
    monkeypatch.setattr(run_module, "warm_up", badly_whitened)
    _, quantiles = nearly_gaussian()
    model = posterior_of("y ~ x", two_by_two((40, 130), (70, 130)), independent(2.5))
    run = sample(model, chains=2)
    assert run.sampler == "nuts"
    assert "mixed poorly" in run.description
    assert worst_error(beta_of(model, run), quantiles) < TOLERANCE


@pytest.mark.parametrize("seed", [1, 2, 3])
@pytest.mark.parametrize("rows", [30, 60])
def test_few_rows_do_not_linger_in_a_tail_that_lies_between_the_coefficients(rows, seed):
    run = sample(posterior_of("y ~ age + region", simulated(rows)), seed=seed)
    assert run.sampler != "nuts" and run.ess_tail.min() > 1_500
