"""The marginal likelihood, against brute-force integration and finite differences."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from grouped_cases import STRUCTURES, case, simulated, small_case
from numpy.testing import assert_allclose
from scipy import special, stats

from probreg.backends.rows import MemoryRows
from probreg.errors import DataError
from probreg.inference.marginal import likelihood as module
from probreg.inference.marginal.information import by_formula
from probreg.inference.marginal.likelihood import MarginalLikelihood

GRID = np.linspace(-7, 7, 141)
LOG_WEIGHTS = stats.norm.logpdf(GRID) + np.log(GRID[1] - GRID[0])


def somewhere(likelihood):
    start = np.append(likelihood.parameters.start(), likelihood.scales.start())
    return start + np.random.default_rng(0).normal(0, 0.15, len(start))


def in_data_units(likelihood, model, vector):
    """The fixed logits (rows, logits), then the sds and correlations."""
    parameters, rows = model.parameters, model.rows
    beta = parameters.predictor.matrix(parameters.to_data_units(vector[: parameters.size]))
    logits = (
        beta[:, 0] + rows.x @ beta[:, 1:].T + (0 if rows.offset is None else rows.offset[:, None])
    )
    return logits, likelihood.scales.reported(vector[parameters.size :])[0]


def log_prob(logits, label, outcome):
    """For logits as (..., logits)."""
    if outcome == "ordinal":
        above = [1, *np.moveaxis(special.expit(logits), -1, 0), 0]
        return np.log(np.maximum(above[label] - above[label + 1], 1e-300))
    padded = np.concatenate([np.zeros_like(logits[..., :1]), logits], axis=-1)
    return special.log_softmax(padded, axis=-1)[..., label]


def on_the_grid(model, rows, logits, effect, outcome):
    """The log-likelihood of these rows, at each point of the grid."""
    labels, weights = model.rows.labels, model.rows.weights
    return sum(weights[i] * log_prob(logits[i] + effect(i), labels[i], outcome) for i in rows)


@pytest.mark.parametrize(
    ("structure", "outcome"),
    [("slope", "binary"), ("uncorrelated", "ordinal"), ("intercept", "softmax")],
)
def test_two_dimensions_agree_with_brute_force(structure, outcome):
    model = small_case(structure, outcome, rows=30, levels=6)
    likelihood, (group,) = MarginalLikelihood.of(*model), model.groups
    vector = somewhere(likelihood)
    logits, reported = in_data_units(likelihood, model, vector)
    if outcome == "softmax":
        sds, correlation = reported[[0, 0]], 0.5
    else:
        sds, correlation = reported[:2], reported[2:].sum()
    root = sds[:, None] * np.linalg.cholesky([[1, correlation], [correlation, 1]])
    effects = np.stack(np.meshgrid(GRID, GRID), axis=-1) @ root.T

    def effect(i):
        return effects if outcome == "softmax" else effects @ group.x[i, :, None]

    members = (np.flatnonzero(group.codes == level) for level in np.unique(group.codes))
    terms = (on_the_grid(model, rows, logits, effect, outcome) for rows in members)
    expected = sum(special.logsumexp(each + LOG_WEIGHTS + LOG_WEIGHTS[:, None]) for each in terms)
    assert_allclose(likelihood.with_nodes(31).evaluate(vector).value, expected, atol=1e-6)


@pytest.mark.parametrize("outcome", ["binary", "ordinal"])
def test_nesting_agrees_with_brute_force(outcome):
    model = small_case("nested", outcome, rows=30, levels=9)
    likelihood, (outer, inner) = MarginalLikelihood.of(*model), model.groups
    vector = somewhere(likelihood)
    logits, sds = in_data_units(likelihood, model, vector)
    effects = (sds[0] * GRID[:, None] + sds[1] * GRID)[..., None]
    given_outer = np.tile(LOG_WEIGHTS, (outer.codes.max() + 1, 1))
    for level in np.unique(inner.codes):
        rows = np.flatnonzero(inner.codes == level)
        terms = on_the_grid(model, rows, logits, lambda _: effects, outcome) + LOG_WEIGHTS
        given_outer[outer.codes[rows[0]]] += special.logsumexp(terms, axis=1)
    expected = special.logsumexp(given_outer, axis=1).sum()
    assert_allclose(likelihood.with_nodes(21).evaluate(vector).value, expected, atol=1e-6)


def test_outer_nodes_follow_the_peak_where_many_small_levels_move_it():
    y = np.random.default_rng(0).random(20_000) < 0.15
    frame = pd.DataFrame({"y": y, "a": np.arange(len(y)), "outer": 0})
    model = case("y ~ 1", frame, STRUCTURES["nested"])
    outer = np.linspace(-2, 2, 4001)
    p = special.expit(-2 + outer[:, None] + 1.2 * GRID) @ np.exp(LOG_WEIGHTS)
    terms = y.sum() * np.log(p) + (~y).sum() * np.log1p(-p) + stats.norm.logpdf(outer)
    value = MarginalLikelihood.of(*model).with_nodes(21).evaluate(np.array([-2, 1, 1.2])).value
    assert_allclose(value, special.logsumexp(terms) + np.log(1e-3), atol=1e-4)


@pytest.mark.parametrize("outcome", ["binary", "ordinal", "softmax"])
@pytest.mark.parametrize("structure", STRUCTURES)
def test_gradients_are_exact_for_any_count_of_nodes(structure, outcome):
    likelihood = MarginalLikelihood.of(*small_case(structure, outcome))
    vector = somewhere(likelihood)
    for nodes in (1, 2, 7) if likelihood.dimensions else (1,):
        evaluate, steps = likelihood.with_nodes(nodes).evaluate, 1e-5 * np.eye(len(vector))
        changes = [evaluate(vector + h).value - evaluate(vector - h).value for h in steps]
        assert_allclose(evaluate(vector).gradient, np.array(changes) / 2e-5, atol=1e-6)


@pytest.mark.parametrize(
    ("structure", "outcome", "nodes"),
    [("slope", "binary", 1), ("slope", "ordinal", 21), ("intercept", "softmax", 21)],
)
def test_formulas_for_the_information_of_one_factor(structure, outcome, nodes):
    likelihood = MarginalLikelihood.of(*small_case(structure, outcome)).with_nodes(nodes)
    vector, evaluate = somewhere(likelihood), likelihood.evaluate
    size = len(vector) if nodes > 1 else likelihood.parameters.size
    steps = 1e-5 * np.eye(size, len(vector))
    changes = np.array(
        [evaluate(vector - h).gradient - evaluate(vector + h).gradient for h in steps]
    )
    assert_allclose(by_formula(likelihood, vector), changes[:, :size] / 2e-5, atol=1e-4)


@pytest.mark.parametrize("structure", ["slope", "nested"])
def test_runs_of_whole_groups_add_up(structure, monkeypatch):
    model = small_case(structure, "binary")
    whole = MarginalLikelihood.of(*model).with_nodes(3)
    monkeypatch.setattr(module, "_LOGITS_IN_A_RUN", 30)
    split = MarginalLikelihood.of(*model).with_nodes(3)
    assert len(split.rows.blocks) > 2
    vector = somewhere(whole)
    parts = [replace(split, rows=MemoryRows([run])).evaluate(vector) for run in split.rows.blocks]
    assert_allclose(sum(each.value for each in parts), whole.evaluate(vector).value)
    assert_allclose(split.evaluate(vector).gradient, whole.evaluate(vector).gradient, atol=1e-5)


@pytest.mark.parametrize("terms", [["x"], ["Intercept", "x"]])
def test_a_run_of_one_row_keeps_its_slope(terms, monkeypatch):
    frame = simulated(rows=40)
    frame.loc[0, "a"] = 99
    model = case("y ~ x", frame, {"a": [terms]})
    whole = MarginalLikelihood.of(*model)
    monkeypatch.setattr(module, "_LOGITS_IN_A_RUN", 1)
    split, vector = MarginalLikelihood.of(*model), somewhere(whole)
    assert split.rows.blocks[-1].block.fixed.size == 1
    assert_allclose(split.evaluate(vector).value, whole.evaluate(vector).value)
    assert_allclose(split.evaluate(vector).gradient, whole.evaluate(vector).gradient, atol=1e-5)


def test_a_weight_repeats_a_row_within_its_group():
    frame = simulated()
    repeated = frame.loc[frame.index.repeat(frame["count"])]
    values = []
    for data, weights in ((frame, "count"), (repeated, None)):
        model = case("y ~ 1", data, STRUCTURES["slope"], weights=weights)
        likelihood = MarginalLikelihood.of(*model).with_nodes(5)
        values.append(likelihood.evaluate(np.array([0.2, 1, 0.5, 0.3])).value)
    assert_allclose(*values)


@pytest.mark.parametrize(("structure", "outcome"), [("crossed", "binary"), ("slope", "softmax")])
def test_quadrature_is_refused_where_it_is_not_feasible(structure, outcome):
    with pytest.raises(DataError, match="Quadrature needs one grouping factor"):
        MarginalLikelihood.of(*small_case(structure, outcome)).with_nodes(5)
